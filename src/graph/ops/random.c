#include "graph/ops/random.h"

#include "graph/ops/elementwise.h"
#include "graph/trace.h"

#include <cohort/random.h>

#include <math.h>

static const op_type fold_op = {OP_RANDOM_FOLD, "random_fold", NULL};
static const op_type random_op = {OP_RANDOM, "random", NULL};

coh_tensor coh_random_key(uint64_t seed) {
    return coh_tensor_from(COH_INT64, COH_SCALAR_SHAPE, &seed);
}

static coh_tensor checked_key(coh_tensor key) {
    const coh_spec spec = spec_of(key);
    if (spec.dtype != COH_INT64 || spec.shape.rank != 0)
        return OP_FAIL("random: a key is an int64 scalar, but this is %s",
                       describe_spec(&spec).text);
    return key;
}

coh_tensor coh_random_fold(coh_tensor key, coh_tensor n) {
    return apply_binary(&fold_op, NUMBERS_ONLY, checked_key(key),
                        checked_key(coh_cast(n, COH_INT64)));
}

coh_tensor coh_random_next(coh_tensor variable) {
    const coh_tensor state = coh_read(variable);
    if (coh_assign(variable, coh_random_fold(state, coh_scalar(0))) != COH_OK)
        return INVALID_TENSOR;
    return coh_random_fold(state, coh_scalar(1));
}

static _Thread_local int64_t skipped;

void random_skip(int64_t elements) {
    skipped = elements;
}

static coh_tensor draw(coh_dtype dtype, coh_tensor key, const coh_shape *shape) {
    if (shape_check(shape, true) != COH_OK)
        return INVALID_TENSOR;
    if (shape_batch_axes(shape) > 1)
        return OP_FAIL("random: in shape %s, only the first axis may be the batch",
                       describe_shape(shape).text);
    key = checked_key(key);
    return op_apply_to(&(op){&random_op, .start = skipped}, &(coh_spec){dtype, *shape}, &key, 1);
}

static coh_tensor uniform(coh_tensor key, const coh_shape *shape) {
    return draw(COH_FLOAT32, key, shape);
}

/* The Box-Muller transform. */
static coh_tensor normal(coh_tensor key, const coh_shape *shape) {
    const coh_tensor height = uniform(coh_random_fold(key, coh_scalar(0)), shape);
    const coh_tensor turn = uniform(coh_random_fold(key, coh_scalar(1)), shape);
    return coh_mul(coh_sqrt(coh_mul(coh_log1p(coh_neg(height)), coh_scalar(-2))),
                   coh_cos(coh_mul(turn, coh_scalar(2 * M_PI))));
}

/* Inverts erf by Newton's method. erf is concave there, so the steps never overshoot. */
static coh_tensor truncated_normal(coh_tensor key, const coh_shape *shape) {
    enum { STEPS = 6 };
    const double limit = erf(M_SQRT2);
    const coh_tensor target =
        coh_sub(coh_mul(uniform(key, shape), coh_scalar(2 * limit)), coh_scalar(limit));
    const coh_tensor inverse_slope = coh_scalar(1 / M_2_SQRTPI);
    coh_tensor x = coh_mul(target, inverse_slope);
    for (int step = 0; step < STEPS; step++) {
        const coh_tensor miss = coh_sub(target, coh_erf(x));
        x = coh_add(x, coh_mul(coh_mul(miss, inverse_slope), coh_exp(coh_square(x))));
    }
    return coh_clip(coh_mul(x, coh_scalar(M_SQRT2)), coh_scalar(-2), coh_scalar(2));
}

/* Also outside a function this is traced, so that large weights start without temporaries. */
static coh_tensor sample(coh_tensor (*standard)(coh_tensor, const coh_shape *), coh_tensor key,
                         const coh_shape *shape, double scale, double offset, float most) {
    trace own;
    const bool is_eager = !trace_current();
    if (is_eager && trace_open(&own, &solo_replica_group) != COH_OK)
        return INVALID_TENSOR;
    const coh_scope scope = coh_scope_begin();
    coh_tensor values =
        coh_add(coh_mul(standard(key, shape), coh_scalar(scale)), coh_scalar(offset));
    if (most < INFINITY)
        values = coh_minimum(values, coh_scalar(most));
    if (is_eager) {
        values = trace_evaluate(&own, values);
        trace_close(&own);
    }
    return coh_scope_return(scope, values);
}

coh_tensor coh_random_uniform(coh_tensor key, coh_shape shape, double low, double high) {
    if (low == 0 && high == 1)
        return uniform(key, &shape);
    /* Rounding could otherwise reach `high`. */
    const float most = (float)low < (float)high ? nextafterf((float)high, -INFINITY) : INFINITY;
    return sample(uniform, key, &shape, high - low, low, most);
}

coh_tensor coh_random_normal(coh_tensor key, coh_shape shape, double mean, double stddev) {
    return sample(normal, key, &shape, stddev, mean, INFINITY);
}

coh_tensor coh_random_truncated_normal(coh_tensor key, coh_shape shape, double mean,
                                       double stddev) {
    return sample(truncated_normal, key, &shape, stddev, mean, INFINITY);
}

coh_tensor coh_random_integers(coh_tensor key, coh_shape shape, int32_t low, int32_t high) {
    if (low >= high)
        return FAIL_TENSOR(COH_ERROR_ARGUMENT, "random_integers: the range from %d to %d is empty",
                           low, high);
    const coh_tensor offsets =
        coh_mod(draw(COH_INT64, key, &shape), coh_scalar((double)high - low));
    return coh_cast(coh_add(offsets, coh_scalar(low)), COH_INT32);
}
