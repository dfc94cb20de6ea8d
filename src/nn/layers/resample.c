#include "nn/layers/resample.h"

#include "tensor/tensor.h"

#include <math.h>

/* Each tap takes some nodes of the graph. */
enum { MAX_TAPS = 1 << 17 };

const char *const resample_names[] = {"nearest",  "bilinear", "bicubic", "lanczos3",
                                      "lanczos5", "area",     NULL};

coh_tensor resample_repeat(coh_tensor x, int axis, int64_t times, bool tiled) {
    coh_shape shape = coh_shape_of(x);
    if (times == 1)
        return x;
    if (shape_resolve_axis("repeat", &shape, shape.rank, &axis) != COH_OK)
        return INVALID_TENSOR;
    if (times < 0)
        return FAIL_TENSOR(COH_ERROR_ARGUMENT, "cannot repeat %lld times", (long long)times);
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
    if (distance >= reach_of(interpolation))
        return 0;
    if (interpolation == COH_BILINEAR)
        return 1 - distance;
    if (interpolation != COH_BICUBIC)
        return sinc(distance) * sinc(distance / reach_of(interpolation));
    /* Keys's cubic, exact as on JAX. TensorFlow rounds the distance to 1/1024. */
    const double d = distance;
    return d <= 1 ? (1.5 * d - 2.5) * d * d + 1 : ((-0.5 * d + 2.5) * d - 4) * d + 2;
}

typedef struct resampling {
    coh_interpolation interpolation;
    int64_t length, count; /* of the input and the output */
    double stretch;        /* of the filter, in input cells */
    int64_t taps;
} resampling;

static resampling plan_resampling(coh_interpolation interpolation, int64_t length, int64_t count,
                                  bool antialias) {
    const double step = (double)length / (double)count;
    resampling plan = {interpolation, length, count, antialias && step > 1 ? step : 1, 1};
    if (interpolation == COH_AREA)
        plan.taps = 2 * (int64_t)ceil((step + 1) / 2);
    else if (interpolation != COH_NEAREST)
        plan.taps = 2 * (int64_t)ceil(reach_of(interpolation) * plan.stretch);
    return plan;
}

static double weight_of_cell(const resampling *plan, double distance) {
    const double step = (double)plan->length / (double)plan->count;
    if (plan->interpolation == COH_AREA) /* how much the two cells overlap */
        return fmax(0, fmin(fmin(step, 1), (step + 1) / 2 - distance));
    return plan->interpolation == COH_NEAREST
               ? 1
               : weight_at(plan->interpolation, distance / plan->stretch);
}

/* For each tap and output cell, the input cell and its weight. Taps beyond the edge weigh nothing,
 * and the others make up for them. */
static void find_taps(const resampling *plan, int64_t *cells, float *weights) {
    const int64_t count = plan->count;
    for (int64_t i = 0; i < count; i++) {
        const double place = ((double)i + 0.5) * (double)plan->length / (double)count - 0.5;
        const int64_t nearest = (int64_t)floor(place + 0.5);
        const int64_t first =
            plan->taps == 1 ? nearest : (int64_t)floor(place) - plan->taps / 2 + 1;
        double total = 0;
        for (int64_t tap = 0; tap < plan->taps; tap++) {
            const int64_t cell = first + tap;
            const bool inside = cell >= 0 && cell < plan->length;
            const double weight = inside ? weight_of_cell(plan, fabs(place - (double)cell)) : 0;
            cells[tap * count + i] = inside ? cell : nearest;
            weights[tap * count + i] = (float)weight;
            total += weight;
        }
        for (int64_t tap = 0; tap < plan->taps; tap++)
            weights[tap * count + i] /= (float)total;
    }
}

static coh_tensor row_of(const tensor *table, int64_t row) {
    return coh_squeeze(coh_slice(table->handle, 0, row, row + 1), 0);
}

coh_tensor resample_resize(coh_tensor x, int axis, int64_t count, coh_interpolation interpolation,
                           bool antialias) {
    const int64_t length = coh_dim(x, axis);
    if (interpolation != COH_NEAREST)
        x = coh_cast(x, COH_FLOAT32);
    if (length == count || !x.id)
        return x;
    if (length < 1)
        return FAIL_TENSOR(COH_ERROR_SHAPE, "axis %d has no cells to resize", axis);
    /* With a whole factor, each new cell's area lies inside one old cell. */
    if (count % length == 0 && (interpolation == COH_NEAREST || interpolation == COH_AREA))
        return resample_repeat(x, axis, count / length, false);
    const resampling plan = plan_resampling(interpolation, length, count, antialias);
    if (plan.taps > MAX_TAPS)
        return FAIL_TENSOR(COH_ERROR_UNSUPPORTED, "it cannot smooth %lld cells down to %lld",
                           (long long)length, (long long)count);
    const coh_shape table = COH_SHAPE(plan.taps, count);
    const tensor *cells = tensor_new(COH_INT64, &table), *weights = tensor_new(COH_FLOAT32, &table);
    if (!cells || !weights)
        return INVALID_TENSOR;
    find_taps(&plan, cells->storage->data, weights->storage->data);
    if (interpolation == COH_NEAREST)
        return coh_gather(x, row_of(cells, 0), axis);
    coh_tensor sum = INVALID_TENSOR;
    for (int64_t tap = 0; tap < plan.taps; tap++) {
        coh_tensor weight = row_of(weights, tap);
        for (int later = axis + 1; later < coh_rank(x); later++)
            weight = coh_expand_dims(weight, -1);
        const coh_tensor term = coh_mul(coh_gather(x, row_of(cells, tap), axis), weight);
        sum = tap ? coh_add(sum, term) : term;
    }
    return sum;
}
