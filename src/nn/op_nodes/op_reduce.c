/* Reductions. Along the batch axis they cover the rows of all replicas. */
#include "nn/formulas.h"
#include "nn/op_nodes/op_node.h"

#include <cohort/strategy.h>

typedef coh_tensor reducer(coh_tensor x, coh_axes axes);

/* The axes count from the start. */
static bool spans_replicas(coh_tensor x, coh_axes axes) {
    bool has_batch = false;
    for (int i = 0; i < axes.count; i++)
        has_batch |= coh_dim(x, axes.axes[i]) < 0;
    return has_batch && coh_replica_count() > 1;
}

/* The replicas' values along a new first axis. Each adds its own to the others' zeros. */
static coh_tensor gather_replicas(coh_tensor value) {
    const coh_dtype dtype = coh_dtype_of(value);
    coh_tensor is_own = coh_equal(coh_range(coh_replica_count()), coh_replica_id());
    for (int axis = 0; axis < coh_rank(value); axis++)
        is_own = coh_expand_dims(is_own, -1);
    const coh_tensor number = coh_cast(value, promote_types(dtype, COH_INT32));
    return coh_cast(coh_all_reduce(COH_REDUCE_SUM, coh_where(is_own, number, coh_scalar(0))),
                    dtype);
}

/* For a reduction that can be applied to its own partial results. */
static coh_tensor over_all_rows(reducer *reduce, coh_tensor x, coh_axes axes) {
    const coh_tensor partial = reduce(x, axes);
    return spans_replicas(x, axes) ? reduce(gather_replicas(partial), COH_AXES(0)) : partial;
}

static coh_tensor mean(coh_tensor x, coh_axes axes) {
    return spans_replicas(x, axes) ? coh_all_mean(x, axes) : coh_mean(x, axes);
}

static coh_tensor variance(coh_tensor x, coh_axes axes) {
    coh_axes kept = axes;
    kept.keep_dims = true;
    return mean(coh_square(coh_sub(x, mean(x, kept))), axes);
}

static coh_tensor deviation(coh_tensor x, coh_axes axes) {
    return coh_sqrt(variance(x, axes));
}

typedef struct reduction {
    reducer *reduce;
    coh_dtype least;  /* the operand is promoted to this type */
    bool is_global;   /* `reduce` itself covers all replicas */
    const char *null; /* an option that we support only as None */
    coh_axes axes;
} reduction;

static void map_reduction(coh_layer *self, config *c) {
    reduction *op = self->options;
    op_node_map_axes(c, "axis", &op->axes);
    config_bool(c, "keepdims", &op->axes.keep_dims);
    if (op->null)
        config_require(c, op->null, "null");
}

static void call_reduction(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                           coh_tensor *outputs) {
    (void)inputs;
    const reduction *op = self->options;
    coh_tensor x = op_node_operand(context, 0);
    x = coh_cast(x, promote_types(coh_dtype_of(x), op->least));
    coh_axes axes = op->axes;
    unsigned selected = 0;
    if (op_node_resolve_axes(&axes, x, coh_rank(x), &selected) == COH_OK)
        outputs[0] = op->is_global ? op->reduce(x, axes) : over_all_rows(op->reduce, x, axes);
}

static coh_tensor place_of_extreme(coh_tensor (*find)(coh_tensor, int), coh_tensor x,
                                   coh_axes axes) {
    if (axes.count != 1)
        return FAIL_TENSOR(COH_ERROR_UNSUPPORTED, "not supported: this op without one axis");
    if (op_node_expect_row_axis(x, axes.axes[0]) != COH_OK)
        return INVALID_TENSOR;
    const coh_tensor places = find(x, axes.axes[0]);
    return axes.keep_dims ? coh_expand_dims(places, axes.axes[0]) : places;
}

static coh_tensor argmax(coh_tensor x, coh_axes axes) {
    return place_of_extreme(coh_argmax, x, axes);
}

static coh_tensor argmin(coh_tensor x, coh_axes axes) {
    return place_of_extreme(coh_argmin, x, axes);
}

typedef struct normalize {
    coh_axes axes;
    double epsilon;
} normalize;

static void map_normalize(coh_layer *self, config *c) {
    normalize *op = self->options;
    op_node_map_axes(c, "axis", &op->axes);
    config_require(c, "order", "2");
    config_optional_number(c, "epsilon", &op->epsilon, KERAS_EPSILON);
}

static void call_normalize(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                           coh_tensor *outputs) {
    (void)inputs;
    const normalize *op = self->options;
    const coh_tensor x = coh_cast(op_node_operand(context, 0), COH_FLOAT32);
    coh_axes axes = op->axes;
    unsigned selected = 0;
    coh_status status = op_node_resolve_axes(&axes, x, coh_rank(x), &selected);
    for (int i = 0; i < axes.count && status == COH_OK; i++)
        status = op_node_expect_row_axis(x, axes.axes[i]);
    if (status == COH_OK)
        outputs[0] = unit_length(x, axes, op->epsilon);
}

#define REDUCTION(NAME, MODULE, REDUCE, LEAST, ...)                            \
    {                                                                          \
        OP_NODE(NAME, MODULE, reduction, .reduce = (REDUCE), .least = (LEAST), \
                .axes = {.count = -1}, __VA_ARGS__),                           \
            OP_PARAMETERS("x"), .map = map_reduction, .call = call_reduction   \
    }

static const layer_class classes[] = {
    REDUCTION("Sum", NUMPY, coh_sum, COH_INT32, .is_global = false),
    REDUCTION("Prod", NUMPY, coh_prod, COH_INT32, .null = "dtype"),
    REDUCTION("Max", NUMPY, coh_max, COH_BOOL, .null = "initial"),
    REDUCTION("Amax", NUMPY, coh_max, COH_BOOL, .null = "initial"),
    REDUCTION("Min", NUMPY, coh_min, COH_BOOL, .null = "initial"),
    REDUCTION("Amin", NUMPY, coh_min, COH_BOOL, .null = "initial"),
    REDUCTION("Any", NUMPY, coh_any, COH_BOOL, .is_global = false),
    REDUCTION("All", NUMPY, coh_all, COH_BOOL, .is_global = false),
    REDUCTION("Logsumexp", MATH, coh_logsumexp, COH_FLOAT32, .is_global = false),
    REDUCTION("Mean", NUMPY, mean, COH_FLOAT32, .is_global = true),
    REDUCTION("Var", NUMPY, variance, COH_FLOAT32, .is_global = true),
    REDUCTION("Std", NUMPY, deviation, COH_FLOAT32, .is_global = true),
    REDUCTION("Argmax", NUMPY, argmax, COH_BOOL, .is_global = true),
    REDUCTION("Argmin", NUMPY, argmin, COH_BOOL, .is_global = true),
    {OP_NODE("Normalize", NN, normalize, {1, {-1}, true}, KERAS_EPSILON), OP_PARAMETERS("x"),
     .map = map_normalize, .call = call_normalize},
};
DEFINE_LAYER_FAMILY(op_reduce, classes);
