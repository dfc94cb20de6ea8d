#include "nn/layers/resample.h"

#include "tensor/tensor.h"

#include <math.h>

coh_tensor resample_repeat(coh_tensor x, int axis, int64_t times, bool tiled) {
    coh_shape shape = coh_shape_of(x);
    if (times == 1)
        return x;
    if (shape_resolve_axis("repeat", &shape, shape.rank, &axis) != COH_OK)
        return INVALID_TENSOR;
    if (times < 0) {
        coh_fail(COH_ERROR_ARGUMENT, "cannot repeat %lld times", (long long)times);
        return INVALID_TENSOR;
    }
    const int added = tiled ? axis : axis + 1;
    x = coh_expand_dims(x, added);
    x = coh_is_valid(x) ? coh_broadcast_to(x, shape_insert(&shape, added, times)) : x;
    if (!coh_is_valid(x))
        return INVALID_TENSOR;
    shape.dims[axis] *= times;
    return coh_reshape(x, shape);
}

/* How many cells on each side of a place count. */
static int reach_of(coh_interpolation interpolation) {
    static const int reaches[] = {
        [COH_BILINEAR] = 1, [COH_BICUBIC] = 2, [COH_LANCZOS3] = 3, [COH_LANCZOS5] = 5};
    return reaches[interpolation];
}

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static double weight_at(coh_interpolation interpolation, double distance) {
    if (interpolation == COH_BILINEAR)
        return 1 - distance;
    if (interpolation != COH_BICUBIC)
        return sinc(distance) * sinc(distance / reach_of(interpolation));
    /* Keys's cubic, exact as on JAX. TensorFlow rounds the distance to 1/1024. */
    const double d = distance;
    return d <= 1 ? (1.5 * d - 2.5) * d * d + 1 : ((-0.5 * d + 2.5) * d - 4) * d + 2;
}

/* For each tap and output cell, the input cell and its weight. Taps beyond the edge weigh nothing,
 * and the others make up for them. */
static void find_taps(coh_interpolation interpolation, int64_t length, int factor, int64_t *cells,
                      float *weights) {
    const int reach = reach_of(interpolation);
    const int64_t count = length * factor;
    for (int64_t i = 0; i < count; i++) {
        const double place = ((double)i + 0.5) / factor - 0.5;
        double total = 0;
        for (int tap = 0; tap < 2 * reach; tap++) {
            const int64_t cell = (int64_t)floor(place) - reach + 1 + tap;
            const bool inside = cell >= 0 && cell < length;
            const double weight = inside ? weight_at(interpolation, fabs(place - (double)cell)) : 0;
            cells[tap * count + i] = inside ? cell : i / factor;
            weights[tap * count + i] = (float)weight;
            total += weight;
        }
        for (int tap = 0; tap < 2 * reach; tap++)
            weights[tap * count + i] /= (float)total;
    }
}

static coh_tensor row_of(const tensor *table, int row) {
    return coh_squeeze(coh_slice(table->handle, 0, row, row + 1), 0);
}

coh_tensor resample_enlarge(coh_tensor x, int axis, int factor, coh_interpolation interpolation) {
    if (interpolation != COH_NEAREST)
        x = coh_cast(x, COH_FLOAT32);
    /* With a whole factor, each new cell's area lies inside one old cell. */
    if (interpolation == COH_NEAREST || interpolation == COH_AREA || factor == 1)
        return resample_repeat(x, axis, factor, false);
    const int taps = 2 * reach_of(interpolation);
    const int64_t length = coh_dim(x, axis);
    if (shape_check(&COH_SHAPE(taps, length, factor), false) != COH_OK)
        return INVALID_TENSOR;
    const coh_shape table = COH_SHAPE(taps, length * factor);
    const tensor *cells = tensor_new(COH_INT64, &table), *weights = tensor_new(COH_FLOAT32, &table);
    if (!cells || !weights)
        return INVALID_TENSOR;
    find_taps(interpolation, length, factor, cells->storage->data, weights->storage->data);
    coh_tensor sum = INVALID_TENSOR;
    for (int tap = 0; tap < taps; tap++) {
        coh_tensor weight = row_of(weights, tap);
        for (int later = axis + 1; later < coh_rank(x); later++)
            weight = coh_expand_dims(weight, -1);
        const coh_tensor term = coh_mul(coh_gather(x, row_of(cells, tap), axis), weight);
        sum = tap ? coh_add(sum, term) : term;
    }
    return sum;
}
