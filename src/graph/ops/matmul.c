#include "graph/op.h"

static const op_type matmul_op;

/* The primitive: both operands are stacks of matrices with the same leading axes. */
static coh_tensor product(coh_tensor a, coh_tensor b, bool transpose_a, bool transpose_b) {
    coh_spec result = spec_of(a);
    const int rank = result.shape.rank;
    if (rank < 2)
        return INVALID_TENSOR;
    result.shape.dims[rank - 2] = coh_dim(a, transpose_a ? -1 : -2);
    result.shape.dims[rank - 1] = coh_dim(b, transpose_b ? -2 : -1);
    return op_apply_to(&(op){&matmul_op, .transpose_a = transpose_a, .transpose_b = transpose_b},
                       &result, (coh_tensor[]){a, b}, 2);
}

static coh_tensor matmul_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor a = applied->inputs[0], b = applied->inputs[1];
    const bool transpose_a = applied->op.transpose_a, transpose_b = applied->op.transpose_b;
    if (input == 0)
        return transpose_a ? product(b, upstream, transpose_b, true)
                           : product(upstream, b, false, !transpose_b);
    return transpose_b ? product(upstream, a, true, transpose_a)
                       : product(a, upstream, !transpose_a, false);
}

static const op_type matmul_op = {OP_MATMUL, "matmul", matmul_gradient};

/* With one right-hand matrix, all of a's leading axes are simply more rows. */
static coh_tensor product_of_rows(coh_tensor a, coh_tensor b, bool transpose_b) {
    coh_shape shape = coh_shape_of(a);
    const int last = shape.rank - 1;
    const int64_t rows = shape_span(&shape, 0, last) * (shape.dims[0] < 0 ? COH_BATCH : 1);
    const coh_tensor flat =
        product(coh_reshape(a, COH_SHAPE(rows, shape.dims[last])), b, false, transpose_b);
    shape.dims[last] = coh_dim(flat, 1);
    return coh_reshape(flat, shape);
}

/* Broadcasts a matrix, or a stack of them, to these leading axes. */
static coh_tensor stacked(const coh_shape *leading, coh_tensor x) {
    coh_shape shape = shape_insert(leading, leading->rank, coh_dim(x, -2));
    return coh_broadcast_to(x, shape_insert(&shape, shape.rank, coh_dim(x, -1)));
}

coh_tensor coh_matmul_transposed(coh_tensor a, coh_tensor b, bool transpose_a, bool transpose_b) {
    const tensor *left = op_operand(a), *right = op_operand(b);
    if (!left || !right || op_require_float("matmul", left) != COH_OK ||
        op_require_float("matmul", right) != COH_OK)
        return INVALID_TENSOR;
    if (left->spec.dtype != right->spec.dtype)
        return OP_FAIL("matmul: %s and %s differ in type; convert one with coh_cast",
                       describe_spec(&left->spec).text, describe_spec(&right->spec).text);
    const bool a_is_vector = left->spec.shape.rank == 1, b_is_vector = right->spec.shape.rank == 1;
    transpose_a &= !a_is_vector;
    transpose_b &= !b_is_vector;
    a = a_is_vector ? coh_expand_dims(left->handle, 0) : left->handle;
    b = b_is_vector ? coh_expand_dims(right->handle, 1) : right->handle;

    coh_shape leading_a = coh_shape_of(a), leading_b = coh_shape_of(b), leading;
    const bool is_tall = leading_a.rank > 2 && leading_b.rank == 2 && !transpose_a &&
                         shape_batch_axes(&leading_a) <= 1 && !shape_batch_axes(&leading_b) &&
                         shape_count(&leading_a) != 0 && shape_count(&leading_b) != 0;
    leading_a.rank -= 2;
    leading_b.rank -= 2;
    if (leading_a.rank < 0 || leading_b.rank < 0 ||
        coh_dim(a, transpose_a ? -2 : -1) != coh_dim(b, transpose_b ? -1 : -2) ||
        !shape_broadcast(&leading_a, &leading_b, &leading))
        return OP_FAIL("matmul: cannot multiply shapes %s%s and %s%s",
                       describe_shape(&left->spec.shape).text, transpose_a ? " transposed" : "",
                       describe_shape(&right->spec.shape).text, transpose_b ? " transposed" : "");

    coh_tensor result =
        is_tall ? product_of_rows(a, b, transpose_b)
                : product(stacked(&leading, a), stacked(&leading, b), transpose_a, transpose_b);
    result = a_is_vector ? coh_squeeze(result, -2) : result;
    return b_is_vector ? coh_squeeze(result, -1) : result;
}

coh_tensor coh_matmul(coh_tensor a, coh_tensor b) {
    return coh_matmul_transposed(a, b, false, false);
}
