/* Matrix products and einsum. */
#include "nn/formulas.h"
#include "nn/op_nodes/op_node.h"

#include <cohort/strategy.h>

enum { MAX_OPERANDS = 6 };

typedef struct product {
    coh_tensor (*multiply)(const struct product *op, const coh_tensor *operands, int count);
    const char *subscripts; /* of einsum */
    char *owned_subscripts;
} product;

/* Keras multiplies integers as floats too. A product that sums over the batch axis covers the rows
 * of all replicas. */
static void call_product(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    (void)inputs;
    const product *op = self->options;
    const char *const *names = self->type->parameters;
    coh_tensor operands[MAX_OPERANDS] = {0};
    coh_dtype dtype = COH_BOOL;
    bool has_rows = false;
    int count = 0;
    for (; names[count] && op_node_argument(context, count)->kind; count++) {
        const coh_tensor x = op_node_operand(context, count);
        const coh_shape shape = coh_shape_of(x);
        has_rows |= shape_batch_axes(&shape) != 0;
        dtype = promote_types(dtype, coh_dtype_of(x));
        operands[count] = coh_cast(x, COH_FLOAT32);
    }
    coh_tensor result = op->multiply(op, operands, count);
    const coh_shape shape = coh_shape_of(result);
    if (has_rows && !shape_batch_axes(&shape))
        result = coh_all_reduce(COH_REDUCE_SUM, result);
    outputs[0] = op_node_unless_pairing_rows(coh_cast(result, dtype));
}

static coh_tensor matmul(const product *op, const coh_tensor *operands, int count) {
    (void)op, (void)count;
    return coh_matmul(operands[0], operands[1]);
}

/* Unlike matmul, it pairs all leading axes of the two. */
static coh_tensor dot(const product *op, const coh_tensor *operands, int count) {
    const int rank = coh_rank(operands[1]);
    if (rank == 0 || coh_rank(operands[0]) == 0)
        return coh_mul(operands[0], operands[1]);
    if (rank <= 2)
        return matmul(op, operands, count);
    char equation[64];
    snprintf(equation, sizeof equation, "...y,%.*syz->...%.*sz", rank - 2, "abcdef", rank - 2,
             "abcdef");
    return coh_einsum(equation, operands, count);
}

static coh_tensor einsum(const product *op, const coh_tensor *operands, int count) {
    return coh_einsum(op->subscripts, operands, count);
}

static void map_einsum(coh_layer *self, config *c) {
    config_text(c, "subscripts", &((product *)self->options)->subscripts);
}

static coh_status prepare_einsum(coh_layer *self) {
    product *op = self->options;
    if (!op->subscripts)
        return coh_fail(COH_ERROR_DATA, "it has no subscripts");
    op->subscripts = op->owned_subscripts = memory_copy_text(op->subscripts);
    return op->subscripts ? COH_OK : COH_ERROR_MEMORY;
}

static void destroy_einsum(coh_layer *self) {
    memory_free(((product *)self->options)->owned_subscripts);
}

static const layer_class classes[] = {
    {OP_NODE("Matmul", NUMPY, product, .multiply = matmul), OP_PARAMETERS("x1", "x2"),
     .call = call_product},
    {OP_NODE("Dot", NUMPY, product, .multiply = dot), OP_PARAMETERS("x1", "x2"),
     .call = call_product},
    {OP_NODE("Einsum", NUMPY, product, .multiply = einsum),
     OP_PARAMETERS("x1", "x2", "x3", "x4", "x5", "x6"), .map = map_einsum,
     .prepare = prepare_einsum, .call = call_product, .destroy = destroy_einsum},
};
DEFINE_LAYER_FAMILY(op_product, classes);
