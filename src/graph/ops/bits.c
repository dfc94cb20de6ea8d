/* Ops on the bits of elements. */
#include "graph/ops/elementwise.h"

#define DEFINE_OPERATOR(name, kind)                      \
    coh_tensor coh_##name(coh_tensor a, coh_tensor b) {  \
        static const op_type type = {kind, #name, NULL}; \
        return apply_binary(&type, INTEGERS_ONLY, a, b); \
    }

DEFINE_OPERATOR(bitwise_and, OP_BITWISE_AND)
DEFINE_OPERATOR(bitwise_or, OP_BITWISE_OR)
DEFINE_OPERATOR(bitwise_xor, OP_BITWISE_XOR)
DEFINE_OPERATOR(shift_left, OP_SHIFT_LEFT)
DEFINE_OPERATOR(shift_right, OP_SHIFT_RIGHT)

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
