/* Ops on the bits of elements. */
#include "graph/ops/elementwise.h"

DEFINE_BINARY(bitwise_and, OP_BITWISE_AND, INTEGERS_ONLY, NULL)
DEFINE_BINARY(bitwise_or, OP_BITWISE_OR, INTEGERS_ONLY, NULL)
DEFINE_BINARY(bitwise_xor, OP_BITWISE_XOR, INTEGERS_ONLY, NULL)
DEFINE_BINARY(shift_left, OP_SHIFT_LEFT, INTEGERS_ONLY, NULL)
DEFINE_BINARY(shift_right, OP_SHIFT_RIGHT, INTEGERS_ONLY, NULL)

coh_tensor coh_bitcast(coh_tensor x, coh_dtype dtype) {
    static const op_type bitcast_op = {OP_BITCAST, "bitcast", NULL};
    const tensor *operand = op_operand(x);
    if (!operand || operand->spec.dtype == dtype)
        return op_unchanged(operand);
    const coh_dtype from = operand->spec.dtype;
    if (coh_dtype_size(from) != coh_dtype_size(dtype) || from == COH_BOOL || dtype == COH_BOOL)
        return OP_FAIL("bitcast: needs two number types of one size, not %s and %s",
                       coh_dtype_name(from), coh_dtype_name(dtype));
    return op_apply(&(op){.type = &bitcast_op}, &(coh_spec){dtype, operand->spec.shape}, &operand,
                    1);
}
