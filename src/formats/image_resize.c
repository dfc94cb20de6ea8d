/* Each new row is blended from whole old rows first, which vectorizes, and then from its own
 * pixels, with a pixel's channels side by side in one vector. */
#include "formats/image_resize.h"

#include "base/memory.h"
#include "base/random.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { LANES = 4, MAX_SIDE = 1 << 20, PART_ATTEMPTS = 10 };

typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

/* New pixel i is the sum of `count` old ones from first[i] on, times weights[i * count] and on. */
typedef struct taps {
    int64_t count;
    int64_t *first;
    float *weights;
} taps;

coh_status image_check_new_size(int64_t height, int64_t width) {
    if (height > 0 && width > 0 && height <= MAX_SIDE && width <= MAX_SIDE)
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT,
                    "an image's height and width are from 1 to %d, not %" PRId64 " and %" PRId64,
                    MAX_SIDE, height, width);
}

static coh_status make_taps(int64_t from, int64_t to, bool antialias, taps *self) {
    const double scale = (double)from / (double)to, reach = antialias && scale > 1 ? scale : 1;
    self->count = (int64_t)fmin(ceil(2 * reach), (double)from);
    self->first = memory_new(to, sizeof *self->first);
    self->weights = memory_new(to * self->count, sizeof *self->weights);
    if (!self->first || !self->weights)
        return COH_ERROR_MEMORY;
    for (int64_t i = 0; i < to; i++) {
        const double centre = ((double)i + 0.5) * scale - 0.5;
        const int64_t first = (int64_t)(centre - reach + 2) - 1, last_first = from - self->count;
        self->first[i] = first < 0 ? 0 : first > last_first ? last_first : first;
        float *weights = self->weights + i * self->count, sum = 0;
        for (int64_t k = 0; k < self->count; k++) {
            const double weight = 1 - fabs((double)(self->first[i] + k) - centre) / reach;
            weights[k] = weight > 0 ? (float)weight : 0;
            sum += weights[k];
        }
        for (int64_t k = 0; k < self->count; k++)
            weights[k] /= sum;
    }
    return COH_OK;
}

static void blend_rows(const pixel_grid *from, const taps *down, int64_t y, float *restrict line) {
    const int64_t length = from->width * from->channels, start = down->first[y] * from->stride;
    const float *weights = down->weights + y * down->count;
    if (from->dtype == COH_UINT8 && down->count == 2) {
        const uint8_t *upper = (const uint8_t *)from->data + start, *lower = upper + from->stride;
        const float upper_weight = weights[0], lower_weight = weights[1];
        for (int64_t i = 0; i < length; i++)
            line[i] = upper_weight * (float)upper[i] + lower_weight * (float)lower[i];
        return;
    }
    memset(line, 0, length * sizeof *line);
    for (int64_t k = 0; k < down->count; k++) {
        const int64_t at = start + k * from->stride;
        const float weight = weights[k];
        if (from->dtype == COH_UINT8)
            for (int64_t i = 0; i < length; i++)
                line[i] += weight * (float)((const uint8_t *)from->data)[at + i];
        else
            for (int64_t i = 0; i < length; i++)
                line[i] += weight * ((const float *)from->data)[at + i];
    }
}

/* Lanes past a pixel's channels spill into the next pixel, which then overwrites them. */
static inline void blend_pixels(const float *line, const taps *across, int64_t count, int64_t width,
                                int64_t channels, float *to) {
    for (int64_t c = (channels - 1) / LANES * LANES; c >= 0; c -= LANES) {
        for (int64_t x = 0; x < width; x++) {
            const float *old = line + across->first[x] * channels + c;
            lanes sum = {0};
            for (int64_t k = 0; k < count; k++) {
                lanes values;
                memcpy(&values, old + k * channels, sizeof values);
                sum += values * across->weights[x * count + k];
            }
            memcpy(to + x * channels + c, &sum, sizeof sum);
        }
    }
}

static void resize_rows(const pixel_grid *from, const taps *down, const taps *across,
                        int64_t height, int64_t width, float *line, void *to) {
    const int64_t length = width * from->channels;
    float *row = line + from->width * from->channels + LANES;
    for (int64_t y = 0; y < height; y++) {
        blend_rows(from, down, y, line);
        /* The constant lets the usual case unroll. */
        if (across->count == 2)
            blend_pixels(line, across, 2, width, from->channels, row);
        else
            blend_pixels(line, across, across->count, width, from->channels, row);
        if (from->dtype == COH_UINT8) {
            uint8_t *restrict bytes = (uint8_t *)to + y * length;
            for (int64_t i = 0; i < length; i++)
                bytes[i] = (uint8_t)(int32_t)(row[i] + 0.5F);
        } else {
            memcpy((float *)to + y * length, row, length * sizeof *row);
        }
    }
}

coh_status image_resize(const pixel_grid *from, int64_t height, int64_t width, bool antialias,
                        void *to) {
    if (height == from->height && width == from->width) {
        const size_t size = coh_dtype_size(from->dtype), row = width * from->channels * size;
        for (int64_t y = 0; y < height; y++)
            memcpy((char *)to + y * row, (const char *)from->data + y * from->stride * size, row);
        return COH_OK;
    }
    taps down = {0}, across = {0};
    float *line = memory_new((from->width + width) * from->channels + LANES + LANES, sizeof *line);
    const bool is_ready = line && make_taps(from->height, height, antialias, &down) == COH_OK &&
                          make_taps(from->width, width, antialias, &across) == COH_OK;
    if (is_ready)
        resize_rows(from, &down, &across, height, width, line, to);
    memory_free(down.first);
    memory_free(down.weights);
    memory_free(across.first);
    memory_free(across.weights);
    memory_free(line);
    return is_ready ? COH_OK : COH_ERROR_MEMORY;
}

static pixel_grid part_of(pixel_grid whole, int64_t top, int64_t left, int64_t height,
                          int64_t width) {
    whole.data = (const char *)whole.data +
                 (top * whole.stride + left * whole.channels) * coh_dtype_size(whole.dtype);
    whole.height = height;
    whole.width = width;
    return whole;
}

static int64_t within(int64_t length, int64_t limit) {
    return length < 1 ? 1 : length > limit ? limit : length;
}

pixel_grid image_middle(pixel_grid whole, int64_t height, int64_t width) {
    const int64_t rows = within(whole.width * height / width, whole.height);
    const int64_t columns = within(whole.height * width / height, whole.width);
    return part_of(whole, (whole.height - rows) / 2, (whole.width - columns) / 2, rows, columns);
}

pixel_grid image_random_part(pixel_grid whole, double least_area, uint64_t key) {
    for (int attempt = 0; attempt < PART_ATTEMPTS; attempt++) {
        const random_block draw = philox(key, attempt, 0);
        const double share = least_area + (1 - least_area) * ldexp(draw.word[0], -32);
        const double area = share * (double)(whole.height * whole.width);
        const double aspect = pow(4.0 / 3, ldexp(draw.word[1], -31) - 1);
        const int64_t rows = llround(sqrt(area / aspect)), columns = llround(sqrt(area * aspect));
        if (rows >= 1 && columns >= 1 && rows <= whole.height && columns <= whole.width)
            return part_of(whole, draw.word[2] % (whole.height - rows + 1),
                           draw.word[3] % (whole.width - columns + 1), rows, columns);
    }
    return whole;
}
