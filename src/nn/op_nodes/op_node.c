#include "nn/op_nodes/op_node.h"

#include "nn/formulas.h"
#include "nn/keras/values.h"

#include <cohort/strategy.h>

#include <string.h>

coh_tensor op_node_operand(const coh_context *context, int place) {
    const argument *given = op_node_argument(context, place);
    return argument_is_number(given) ? coh_scalar(given->number) : argument_tensor(context, given);
}

static coh_dtype type_with_number(coh_dtype others, const argument *number) {
    if (number->kind == ARGUMENT_FLOAT)
        return COH_FLOAT32;
    const double value = number->number;
    if (others != COH_BOOL && dtype_holds(others, value))
        return others;
    return promote_types(others, dtype_holds(COH_INT32, value) ? COH_INT32 : COH_INT64);
}

void op_node_operands(const coh_context *context, int first, int count, coh_tensor *operands) {
    coh_dtype dtype = COH_BOOL;
    for (int i = 0; i < count; i++) {
        operands[i] = op_node_operand(context, first + i);
        if (!argument_is_number(op_node_argument(context, first + i)))
            dtype = promote_types(dtype, coh_dtype_of(operands[i]));
    }
    for (int i = 0; i < count; i++)
        if (argument_is_number(op_node_argument(context, first + i)))
            dtype = type_with_number(dtype, op_node_argument(context, first + i));
    for (int i = 0; i < count; i++)
        operands[i] = coh_cast(operands[i], dtype);
}

coh_tensor *op_node_list(const coh_context *context, int *count) {
    const argument *list = op_node_argument(context, 0);
    *count = list->count;
    coh_tensor *parts = scoped_tensors((size_t)*count);
    for (int i = 0; parts && i < *count; i++)
        parts[i] = argument_tensor(context, &list->items[i]);
    return parts ? promote_tensors(parts, *count) : NULL;
}

void op_node_map_axes(config *c, const char *key, coh_axes *axes) {
    if (config_is_null(c, key))
        axes->count = -1;
    /* Some ops take only a bare number. */
    if (c->writing && axes->count == 1)
        config_int(c, key, &axes->axes[0]);
    else if (c->writing && axes->count == 0)
        config_put(c, key, json_object_new_array());
    else
        config_int_list(c, key, axes->axes, &axes->count, COH_MAX_RANK);
}

coh_status op_node_resolve_axes(coh_axes *axes, coh_tensor x, int rank, unsigned *selected) {
    const coh_shape shape = coh_shape_of(x);
    *selected = 0;
    if (axes->count < 0)
        for (axes->count = 0; axes->count < shape.rank; axes->count++)
            axes->axes[axes->count] = axes->count;
    for (int i = 0; i < axes->count; i++) {
        TRY(shape_resolve_axis("axes", &shape, rank, &axes->axes[i]));
        if (*selected >> axes->axes[i] & 1)
            return coh_fail(COH_ERROR_SHAPE, "axis %d is given twice", axes->axes[i]);
        *selected |= 1U << axes->axes[i];
    }
    return COH_OK;
}

void op_node_map_dtype(config *c, const char *key, coh_dtype *dtype) {
    const char *name = c->writing && *dtype ? coh_dtype_name(*dtype) : NULL;
    config_text(c, key, &name);
    if (c->writing || !name)
        return;
    *dtype = value_to_dtype(name);
    if (!*dtype || strcmp(name, coh_dtype_name(*dtype)) != 0)
        config_refuse_value(c, key);
}

coh_status op_node_expect_row_axis(coh_tensor x, int axis) {
    if (coh_dim(x, axis) >= 0)
        return coh_is_valid(x) ? COH_OK : error_pending();
    return coh_fail(COH_ERROR_UNSUPPORTED, "not supported: this op along the batch axis");
}

coh_tensor op_node_unless_pairing_rows(coh_tensor x) {
    const coh_shape shape = coh_shape_of(x);
    if (coh_replica_count() == 1 || __builtin_popcount(shape_batch_axes(&shape)) < 2)
        return x;
    return FAIL_TENSOR(COH_ERROR_UNSUPPORTED,
                       "not supported on several replicas: pairing a batch's rows");
}
