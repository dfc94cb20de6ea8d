/* What the op nodes share. Keras saves one for each operator or keras.ops call between layers. They
 * come only from files, so their options are private. */
#ifndef COHORT_NN_OP_NODES_OP_NODE_H
#define COHORT_NN_OP_NODES_OP_NODE_H

#include "nn/arguments.h"
#include "tensor/tensor.h"

#define NUMPY "keras.src.ops.numpy"
#define NN "keras.src.ops.nn"
#define MATH "keras.src.ops.math"
#define CORE "keras.src.ops.core"

/* The start of a class whose options are a TYPE with these initializers. */
#define OP_NODE(NAME, MODULE, TYPE, ...)                                                  \
    .name = (NAME), .module = (MODULE), .size = sizeof(TYPE), .defaults = &(const TYPE) { \
        __VA_ARGS__                                                                       \
    }
#define OP_PARAMETERS(...)                \
    .parameters = (const char *const[]) { \
        __VA_ARGS__, NULL                 \
    }

/* An argument by its place among the class's parameters. */
static inline const argument *op_node_argument(const coh_context *context, int place) {
    static const argument none;
    return context->arguments ? &context->arguments->parameters[place] : &none;
}
/* The same as a tensor. A plain number is a coh_scalar. */
coh_tensor op_node_operand(const coh_context *context, int place);
/* `count` arguments from `first` on, in the type that Keras's promotion gives them. A plain number
 * takes the others' type if it can. */
void op_node_operands(const coh_context *context, int first, int count, coh_tensor *operands);
/* The tensors of a first argument that is a list, in one type. The scope owns the array. */
coh_tensor *op_node_list(const coh_context *context, int *count);

/* Null is all axes, for which the count is negative. */
void op_node_map_axes(config *c, const char *key, coh_axes *axes);
/* Makes the axes count from the start among `rank`, and sets a bit for each. */
coh_status op_node_resolve_axes(coh_axes *axes, coh_tensor x, int rank, unsigned *selected);
/* Accepts only the types whose values we hold as they are. COH_NO_DTYPE is null. */
void op_node_map_dtype(config *c, const char *key, coh_dtype *dtype);

/* Fails if the axis of x is the batch axis, along which a replica sees only its own rows. */
coh_status op_node_expect_row_axis(coh_tensor x, int axis);
/* x itself, unless it pairs the rows of a batch that several replicas share. */
coh_tensor op_node_unless_pairing_rows(coh_tensor x);

#endif
