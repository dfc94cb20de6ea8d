/* The public ops that a traced program may call, apart from those in control.c. */
#include "nn/traced/program.h"
#include "tensor/shape.h"
#include "tensor/tensor.h"

#include <cohort/attention.h>
#include <cohort/decoder.h>
#include <cohort/layer.h>
#include <cohort/random.h>
#include <cohort/replica.h>

#include <string.h>

/* With a plain batch extent, every replica has all rows, so there is nothing to join. */
static bool is_split(const operands *o) {
    return o->run->rows < 0;
}

static coh_tensor count_of_rows(const operands *o, coh_tensor (*count)(void), int64_t plain) {
    if (!is_split(o))
        return coh_full(COH_INT64, COH_SCALAR_SHAPE, (double)plain);
    return o->run->rows == -1 ? count() : coh_mul(count(), coh_scalar((double)-o->run->rows));
}

static int hex_digit(char c) {
    return c <= '9' ? c - '0' : c - 'a' + 10;
}

static coh_tensor from_bytes(const operands *o) {
    const size_t size = strlen(o->text) / 2, each = coh_dtype_size(o->dtype);
    if (shape_check(&o->shape, false) != COH_OK)
        return INVALID_TENSOR;
    if (size % each || (int64_t)(size / each) != shape_count(&o->shape)) {
        coh_fail(COH_ERROR_DATA, "%zu bytes do not fill shape %s", size,
                 describe_shape(&o->shape).text);
        return INVALID_TENSOR;
    }
    unsigned char *bytes = memory_new(size, 1);
    for (size_t i = 0; bytes && i < size; i++) {
        const int byte = 16 * hex_digit(o->text[2 * i]) + hex_digit(o->text[2 * i + 1]);
        bytes[i] = (unsigned char)(o->dtype == COH_BOOL ? byte != 0 : byte);
    }
    const coh_tensor made = bytes ? coh_tensor_from(o->dtype, o->shape, bytes) : INVALID_TENSOR;
    memory_free(bytes);
    return made;
}

static coh_tensor from_numbers(const operands *o) {
    json_object *list = call_argument(o->call, 2);
    const size_t count = json_length(list);
    coh_tensor *parts = scoped_tensors(count);
    for (size_t i = 0; parts && i < count; i++)
        parts[i] = coh_full(o->dtype, COH_SCALAR_SHAPE, replay_number(o->run, json_item(list, i)));
    return parts ? coh_reshape(coh_stack(parts, (int)count, 0), o->shape) : INVALID_TENSOR;
}

static coh_tensor attend(const operands *o) {
    return coh_attention(o->t[0], o->t[1], o->t[2], .mask = o->t[3], .query_mask = o->t[4],
                         .bias = o->t[5], .dropout_key = o->t[6], .scale = o->f[0],
                         .soft_cap = o->f[1], .dropout = o->f[2], .window = o->i[0],
                         .causal = o->i[1], .average_if_masked = o->i[2]);
}

#define T0 o->t[0]
#define T1 o->t[1]
#define T2 o->t[2]
#define A0 ((int)o->i[0])
#define LIST0 o->lists[0], o->counts[0]

/* Each op is coh_NAME, with arguments in the order of its declaration. */
#define UNARY(X, name) X(name, "t", coh_##name(T0))
#define BINARY(X, name) X(name, "tt", coh_##name(T0, T1))
#define REDUCTION(X, name) X(name, "tx", coh_##name(T0, o->axes))
#define ALONG(X, name) X(name, "ta", coh_##name(T0, A0))
#define RANDOM(X, name) X(name, "tsff", coh_##name(T0, o->shape, o->f[0], o->f[1]))

/* clang-format off */
#define PLAIN_OPS(X) \
    BINARY(X, add) BINARY(X, sub) BINARY(X, mul) BINARY(X, div) BINARY(X, floor_div) \
    BINARY(X, mod) BINARY(X, maximum) BINARY(X, minimum) BINARY(X, pow) BINARY(X, atan2) \
    BINARY(X, bitwise_and) BINARY(X, bitwise_or) BINARY(X, bitwise_xor) BINARY(X, shift_left) \
    BINARY(X, shift_right) BINARY(X, equal) BINARY(X, not_equal) BINARY(X, less) \
    BINARY(X, less_equal) BINARY(X, greater) BINARY(X, greater_equal) BINARY(X, logical_and) \
    BINARY(X, logical_or) BINARY(X, matmul) BINARY(X, random_fold) \
    UNARY(X, neg) UNARY(X, abs) UNARY(X, sign) UNARY(X, square) UNARY(X, sqrt) UNARY(X, rsqrt) \
    UNARY(X, exp) UNARY(X, expm1) UNARY(X, log) UNARY(X, log1p) UNARY(X, sin) UNARY(X, cos) \
    UNARY(X, tanh) UNARY(X, erf) UNARY(X, floor) UNARY(X, ceil) UNARY(X, round) UNARY(X, relu) \
    UNARY(X, sigmoid) UNARY(X, softplus) UNARY(X, is_nan) UNARY(X, is_finite) \
    UNARY(X, logical_not) UNARY(X, stop_gradient) UNARY(X, zeros_like) UNARY(X, ones_like) \
    UNARY(X, alias) UNARY(X, read) UNARY(X, gelu) UNARY(X, gelu_tanh) \
    REDUCTION(X, sum) REDUCTION(X, mean) REDUCTION(X, prod) REDUCTION(X, max) REDUCTION(X, min) \
    REDUCTION(X, any) REDUCTION(X, all) REDUCTION(X, logsumexp) REDUCTION(X, transpose) \
    ALONG(X, softmax) ALONG(X, log_softmax) ALONG(X, argmax) ALONG(X, argmin) ALONG(X, cumsum) \
    ALONG(X, extent) ALONG(X, cumprod) ALONG(X, sort) ALONG(X, argsort) \
    RANDOM(X, random_uniform) RANDOM(X, random_normal) RANDOM(X, random_truncated_normal) \
    X(random_integers, "tsaa", coh_random_integers(T0, o->shape, A0, (int)o->i[1])) \
    X(full, "dsf", coh_full(o->dtype, o->shape, o->f[0])) \
    X(zeros, "ds", coh_zeros(o->dtype, o->shape)) \
    X(tensor_from, "dsh", from_bytes(o)) \
    X(numbers, "dsn", from_numbers(o)) \
    X(range, "s", coh_range(o->shape.dims[0])) \
    X(variable, "v", o->run->variables.items[o->i[0]]) \
    X(clip, "ttt", coh_clip(T0, T1, T2)) \
    X(where, "ttt", coh_where(T0, T1, T2)) \
    X(cast, "td", coh_cast(T0, o->dtype)) \
    X(bitcast, "td", coh_bitcast(T0, o->dtype)) \
    X(reshape, "ts", coh_reshape(T0, o->shape)) \
    X(broadcast_to, "ts", coh_broadcast_to(T0, o->shape)) \
    X(slice, "taii", coh_slice(T0, A0, o->i[1], o->i[2])) \
    X(strided_slice, "taiii", coh_strided_slice(T0, A0, o->i[1], o->i[2], o->i[3])) \
    X(pad, "taiif", coh_pad(T0, A0, o->i[1], o->i[2], o->f[0])) \
    X(concatenate, "la", coh_concatenate(LIST0, A0)) \
    X(stack, "la", coh_stack(LIST0, A0)) \
    X(dynamic_slice, "tati", coh_dynamic_slice(T0, A0, T1, o->i[1])) \
    X(dynamic_update_slice, "tatt", coh_dynamic_update_slice(T0, A0, T1, T2)) \
    X(gather, "tta", coh_gather(T0, T1, A0)) \
    X(take_along_axis, "tta", coh_take_along_axis(T0, T1, A0)) \
    X(scatter_add, "tti", coh_scatter_add(T0, T1, o->i[0])) \
    X(scatter, "ttta", coh_scatter(T0, T1, T2, (coh_scatter_mode)A0)) \
    X(one_hot, "ti", coh_one_hot(T0, o->i[0])) \
    X(matmul_transposed, "ttaa", coh_matmul_transposed(T0, T1, o->i[0], o->i[1])) \
    X(einsum, "cl", coh_einsum(o->text, LIST0)) \
    X(attention_with, "tttoooofffiaa", attend(o)) \
    X(conv_with, "ttw", coh_conv_with(T0, T1, &o->window)) \
    X(conv_transpose_with, "ttsw", coh_conv_transpose_with(T0, T1, o->shape, &o->window)) \
    X(max_pool_with, "tw", coh_max_pool_with(T0, &o->window)) \
    X(average_pool_with, "tw", coh_average_pool_with(T0, &o->window)) \
    X(context_random_key, "", coh_context_random_key(o->run->context)) \
    X(global_rows, "", count_of_rows(o, coh_global_rows, o->run->rows)) \
    X(rows_before, "", count_of_rows(o, coh_rows_before, 0)) \
    X(all_reduce, "at", is_split(o) ? coh_all_reduce((coh_reduce_op)A0, T0) : T0) \
    X(all_gather, "ta", is_split(o) ? coh_all_gather(T0, A0) : T0) \
    X(scale_regularization_loss, "t", is_split(o) ? coh_scale_regularization_loss(T0) : T0)

#define DEFINE(name, arguments, call) static coh_tensor make_##name(const operands *o) { return call; }
PLAIN_OPS(DEFINE)

#define ROW(name, arguments, call) {#name, arguments, make_##name, NULL},
const traced_op traced_plain_ops[] = {PLAIN_OPS(ROW) {NULL, NULL, NULL, NULL}};
/* clang-format on */

const traced_op *traced_op_named(const char *name) {
    const traced_op *const lists[] = {traced_plain_ops, traced_control_ops};
    for (size_t i = 0; name && i < COUNT_OF(lists); i++)
        for (const traced_op *each = lists[i]; each->name; each++)
            if (*each->name == *name && strcmp(each->name, name) == 0)
                return each;
    return NULL;
}

coh_dtype traced_dtype(json_object *name) {
    for (int dtype = COH_NO_DTYPE + 1; json_text(name) && dtype < COH_STRING; dtype++)
        if (strcmp(coh_dtype_name((coh_dtype)dtype), json_text(name)) == 0)
            return (coh_dtype)dtype;
    return COH_NO_DTYPE;
}
