#include "graph/op.h"

#include <cohort/decoder.h>
#include <cohort/random.h>

#include <math.h>

static coh_tensor times(coh_tensor x, double factor) {
    return coh_mul(x, coh_scalar(factor));
}

static coh_tensor gelu_tanh(coh_tensor given) {
    const coh_tensor x = op_wide_float(given);
    const coh_tensor bend = coh_add(times(coh_square(x), 0.044715), coh_scalar(1));
    /* 1 + tanh(y) is 2 sigmoid(2y), which loses no digits where it is small. */
    const coh_tensor gate = coh_sigmoid(coh_mul(times(x, M_2_SQRTPI * M_SQRT2), bend));
    return coh_cast(coh_mul(x, gate), op_float_type(given));
}

coh_tensor coh_gelu_tanh(coh_tensor x) {
    return OP_NAMED("gelu_tanh", gelu_tanh(x));
}

static coh_tensor rms_normalize(coh_tensor given, coh_tensor scale, double epsilon) {
    const coh_tensor x = op_wide_float(given);
    const coh_tensor power =
        coh_add(coh_mean(coh_square(x), COH_KEPT_AXES(-1)), coh_scalar(epsilon));
    return coh_cast(coh_mul(coh_mul(x, coh_rsqrt(power)), coh_cast(scale, coh_dtype_of(x))),
                    op_float_type(given));
}

coh_tensor coh_rms_normalize(coh_tensor x, coh_tensor scale, double epsilon) {
    return OP_NAMED("rms_normalize", rms_normalize(x, scale, epsilon));
}

static coh_tensor rotary(coh_tensor given, coh_tensor positions, double base) {
    const coh_shape shape = coh_shape_of(given), places = coh_shape_of(positions);
    if (shape.rank != 4 || shape.dims[3] <= 0 || shape.dims[3] % 2 || places.rank < 1 ||
        places.rank > 2 || places.dims[places.rank - 1] != shape.dims[1] || !(base > 0))
        return OP_FAIL("needs (rows, steps, heads, an even width), a position for each step and a "
                       "positive base, not %s, %s and %g",
                       describe_shape(&shape).text, describe_shape(&places).text, base);
    const coh_tensor x = op_wide_float(given);
    const int64_t half = shape.dims[3] / 2;
    const coh_tensor pairs = coh_cast(coh_range(half), coh_dtype_of(x));
    const coh_tensor rates = coh_pow(coh_scalar(base), coh_div(pairs, coh_scalar((double)-half)));
    positions = coh_expand_dims(coh_expand_dims(coh_cast(positions, coh_dtype_of(x)), -1), -1);
    const coh_tensor angles = coh_mul(positions, rates);
    const coh_tensor cosines = coh_cos(angles), sines = coh_sin(angles);
    const coh_tensor first = coh_slice(x, 3, 0, half), second = coh_slice(x, 3, half, COH_OPEN);
    const coh_tensor turned[] = {coh_sub(coh_mul(first, cosines), coh_mul(second, sines)),
                                 coh_add(coh_mul(second, cosines), coh_mul(first, sines))};
    return coh_cast(coh_concatenate(turned, 2, 3), op_float_type(given));
}

coh_tensor coh_rotary(coh_tensor x, coh_tensor positions, double base) {
    return OP_NAMED("rotary", rotary(x, positions, base));
}

static coh_tensor heads_first(coh_tensor x) {
    return coh_move_axis(x, 2, 1);
}

static coh_tensor store(coh_tensor cache, coh_tensor steps, coh_tensor position) {
    const coh_tensor filled = coh_dynamic_update_slice(cache, 2, position, heads_first(steps));
    return coh_assign(cache, filled) == COH_OK ? filled : INVALID_TENSOR;
}

static coh_tensor cached_attention(coh_tensor query, coh_tensor key, coh_tensor value,
                                   coh_tensor key_cache, coh_tensor value_cache,
                                   coh_tensor position) {
    const coh_shape q = coh_shape_of(query), k = coh_shape_of(key), v = coh_shape_of(value);
    if (q.rank != 4 || k.rank != 4 || v.rank != 4 || shape_batch_axes(&q) || k.dims[2] <= 0 ||
        q.dims[2] % k.dims[2] || k.dims[2] != v.dims[2] || k.dims[1] != q.dims[1] ||
        v.dims[1] != q.dims[1])
        return OP_FAIL("cannot take queries of %s with keys of %s and values of %s",
                       describe_shape(&q).text, describe_shape(&k).text, describe_shape(&v).text);
    const int64_t steps = q.dims[1], groups = k.dims[2], capacity = coh_dim(key_cache, 2);
    position = coh_cast(position, COH_INT64);
    const coh_tensor fits =
        coh_logical_and(coh_greater_equal(position, coh_scalar(0)),
                        coh_less_equal(position, coh_scalar((double)(capacity - steps))));
    if (coh_check(fits, position, COH_ERROR_DATA,
                  "the steps from position {} on do not fit the key-value cache") != COH_OK)
        return INVALID_TENSOR;
    const coh_tensor keys = store(key_cache, key, position);
    const coh_tensor values = store(value_cache, value, position);

    /* The heads of a group are more rows of one product, so no key is repeated. */
    const coh_shape grouped = COH_SHAPE(q.dims[0], groups, q.dims[2] / groups * steps, -1);
    const coh_tensor queries =
        coh_reshape(heads_first(times(query, 1 / sqrt((double)q.dims[3]))), grouped);
    const coh_tensor scores = coh_reshape(coh_matmul_transposed(queries, keys, false, true),
                                          COH_SHAPE(q.dims[0], q.dims[2], steps, capacity));
    const coh_tensor own = coh_add(coh_cast(coh_range(steps), COH_INT64), position);
    const coh_tensor is_seen =
        coh_less_equal(coh_cast(coh_range(capacity), COH_INT64), coh_expand_dims(own, 1));
    const coh_tensor weights = coh_softmax(coh_where(is_seen, scores, coh_scalar(-INFINITY)), -1);
    const coh_tensor mixed = coh_matmul(coh_reshape(weights, grouped), values);
    return heads_first(coh_reshape(mixed, COH_SHAPE(q.dims[0], q.dims[2], steps, v.dims[3])));
}

coh_tensor coh_cached_attention(coh_tensor query, coh_tensor key, coh_tensor value,
                                coh_tensor key_cache, coh_tensor value_cache, coh_tensor position) {
    return OP_NAMED("cached_attention",
                    cached_attention(query, key, value, key_cache, value_cache, position));
}

/* The Gumbel-max trick. The noise is finite, so a logit of minus infinity is never drawn. */
static coh_tensor categorical(coh_tensor key, coh_tensor logits) {
    const coh_tensor uniform = coh_random_uniform(key, coh_shape_of(logits), 0, 1);
    const coh_tensor noise = coh_log(coh_neg(coh_log(coh_maximum(uniform, coh_scalar(0x1p-25)))));
    return coh_argmax(coh_sub(coh_cast(logits, COH_FLOAT32), noise), -1);
}

coh_tensor coh_random_categorical(coh_tensor key, coh_tensor logits) {
    return OP_NAMED("random_categorical", categorical(key, logits));
}

coh_tensor coh_random_top_k(coh_tensor key, coh_tensor logits, int64_t k) {
    coh_tensor classes;
    const coh_tensor drawn = coh_random_categorical(key, coh_top_k(logits, k, &classes));
    return coh_squeeze(coh_take_along_axis(classes, coh_expand_dims(drawn, -1), -1), -1);
}
