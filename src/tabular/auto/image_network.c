/* A small convolutional network, for images of one size or of many. */
#include "tabular/auto/design.h"

#include "base/error.h"
#include "base/integers.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SAMPLED = 48, WORKING_SIDE = 64, LAST_SIDE = 5, MANY_IMAGES = 10000 };

typedef struct sample {
    int field, count;
    int64_t stride, seen;
    int64_t heights[SAMPLED], widths[SAMPLED];
    bool has_colour;
} sample;

/* A damaged image is for the pass that uses it to report. */
static coh_status measure(const table_row *row, void *context) {
    sample *self = context;
    const table_value *value = &row->values[self->field];
    if (self->seen++ < self->count * self->stride || value_is_missing(value, true))
        return COH_OK;
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    const coh_tensor image =
        row->file ? coh_load_image(row->file) : coh_decode_image(value_bytes(value, 0));
    if (coh_is_valid(image)) {
        self->heights[self->count] = coh_dim(image, 0);
        self->widths[self->count++] = coh_dim(image, 1);
        self->has_colour |= coh_dim(image, 2) >= 3;
    } else {
        error_forgive(mark);
    }
    coh_scope_end(scope);
    TRY(error_since(mark));
    return self->count == SAMPLED ? COH_END : COH_OK;
}

static int compare(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

/* Keeps the proportions, and about the area that a CPU gets through in minutes. */
static bool shrink(int64_t *size) {
    enum { STEP = 8 };
    const double factor = WORKING_SIDE / sqrt((double)size[0] * (double)size[1]);
    for (int axis = 0; factor < 1 && axis < 2; axis++)
        size[axis] = STEP * max64(llround(factor * (double)size[axis] / STEP), 1);
    return factor < 1;
}

static coh_symbol *image_input(design *self, coh_shape shape) {
    const char *name = NULL;
    coh_symbol *x = design_input(self, self->image, (coh_spec){COH_FLOAT32, shape}, &name);
    const char *source = design_column(self, self->image)->name;
    return x && notes_append(self->notes, "inputs", name, source) == COH_OK ? x : NULL;
}

static coh_symbol *from_files(design *self, int64_t *size) {
    sample found = {.field = self->image, .stride = max64(self->table->scanned / SAMPLED, 1)};
    int64_t skipped = 0;
    if (table_walk(self->table, 0, measure, &found, &skipped) != COH_OK)
        return NULL;
    if (!found.count) {
        if (table_first_image_size(self->table, self->image, size) == COH_OK)
            coh_fail(COH_ERROR_DATA, "%s has no image that can be read", self->table->path);
        return NULL;
    }
    qsort(found.heights, found.count, sizeof *found.heights, compare);
    qsort(found.widths, found.count, sizeof *found.widths, compare);
    size[0] = found.heights[found.count / 2];
    size[1] = found.widths[found.count / 2];
    size[2] = found.has_colour ? 3 : 1;
    const bool resizes = shrink(size) || found.heights[0] != found.heights[found.count - 1] ||
                         found.widths[0] != found.widths[found.count - 1];
    self->row_bytes = size[0] * size[1] * size[2];
    design_say(self, "  \"%s\": %s images, %s %" PRId64 "x%" PRId64 " pixels\n",
               design_column(self, self->image)->name, found.has_colour ? "colour" : "grey",
               resizes ? "resized to" : "of", size[1], size[0]);
    coh_symbol *x = image_input(
        self, COH_SHAPE(resizes ? COH_ANY : size[0], resizes ? COH_ANY : size[1], size[2]));
    if (resizes) {
        const coh_shape noted = COH_SHAPE(size[0], size[1]);
        if (json_put(json_member(self->notes, RAW_NOTES), "image_size", value_from_shape(&noted)) !=
            COH_OK)
            return NULL;
        x = coh_apply(coh_resizing((int)size[0], (int)size[1]), x);
    }
    return coh_apply(coh_rescaling(2.0 / 255, .offset = -1), x);
}

static coh_symbol *from_array(design *self, int64_t *size) {
    const table_column *source = design_column(self, self->image);
    const coh_shape *shape = &source->shape;
    size[0] = shape->dims[0];
    size[1] = shape->dims[1];
    self->row_bytes = shape_count(shape) * (int64_t)sizeof(float);
    coh_symbol *x = image_input(self, *shape);
    if (shape->rank == 2)
        x = coh_apply(coh_reshape_layer({(int)size[0], (int)size[1], 1}), x);
    if (shrink(size))
        x = coh_apply(coh_resizing((int)size[0], (int)size[1]), x);
    design_say(self, "  \"%s\": images, normalized, at %" PRId64 "x%" PRId64 " pixels\n",
               source->name, size[1], size[0]);
    const double scale = 1 / sqrt(moments_variance(&self->pixels));
    return coh_apply(coh_rescaling(scale, .offset = -self->pixels.mean * scale), x);
}

coh_symbol *design_image_network(design *self) {
    int64_t size[3] = {0};
    const bool is_encoded = design_column(self, self->image)->stats.facts.is_image;
    coh_symbol *x = (is_encoded ? from_files : from_array)(self, size);
    if (!x)
        return NULL;
    /* No flips: they would turn some classes, such as arrows or letters, into others. */
    const bool shifts = self->classifies && self->rows < MANY_IMAGES;
    if (shifts)
        x = coh_apply(coh_random_translation(0.06, 0.06), x);
    int blocks = 0;
    for (int64_t side = max64(size[0], size[1]); side > LAST_SIDE || !blocks; blocks++) {
        const int filters = 16 << min64(blocks, 2);
        x = coh_apply(coh_conv2d(filters, 3, .padding = COH_SAME, .use_bias = false), x);
        /* Pooling first leaves a quarter of the values to normalize. */
        x = coh_apply(coh_max_pooling2d(.padding = COH_SAME), x);
        x = coh_apply(coh_relu_layer(), coh_apply(coh_batch_normalization(.momentum = 0.9), x));
        side = ceil_div(side, 2);
    }
    design_say(self, "Network: %s%d convolution%s with pooling, and a dense layer\n",
               shifts ? "random shifts, " : "", blocks, blocks == 1 ? "" : "s");
    x = coh_apply(coh_dropout(0.2), coh_apply(coh_flatten(), x));
    return coh_apply(coh_dense(128, COH_RELU), x);
}
