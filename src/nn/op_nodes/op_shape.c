/* Ops that move, join and repeat elements. */
#include "nn/keras/values.h"
#include "nn/layers/resample.h"
#include "nn/op_nodes/op_node.h"

/* Their options are one or two lists of integers. */
typedef struct mover {
    coh_tensor (*move)(coh_tensor x, coh_axes first, coh_axes second);
    const char *keys[2];
    coh_axes lists[2];
} mover;

static void map_mover(coh_layer *self, config *c) {
    mover *op = self->options;
    for (int i = 0; i < 2 && op->keys[i]; i++) {
        coh_axes *list = &op->lists[i];
        /* The class's variant is true if Keras takes no bare number. */
        if (c->writing && self->type->variant && list->count > 0)
            config_int_list(c, op->keys[i], list->axes, &list->count, COH_MAX_RANK);
        else
            op_node_map_axes(c, op->keys[i], list);
    }
}

static void call_mover(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    (void)inputs;
    const mover *op = self->options;
    outputs[0] = op->move(op_node_operand(context, 0), op->lists[0], op->lists[1]);
}

static coh_tensor refuse(const char *what) {
    return FAIL_TENSOR(COH_ERROR_UNSUPPORTED, "not supported: %s", what);
}

static coh_shape shape_from(coh_axes extents) {
    coh_shape shape = {0};
    for (; shape.rank < extents.count; shape.rank++)
        shape.dims[shape.rank] = extents.axes[shape.rank];
    return shape;
}

static coh_tensor reshape(coh_tensor x, coh_axes extents, coh_axes unused) {
    (void)unused;
    for (int i = 0; i < extents.count; i++)
        if (extents.axes[i] < -1)
            return refuse("a length below -1");
    return coh_reshape(x, shape_from(extents));
}

static coh_tensor transpose(coh_tensor x, coh_axes order, coh_axes unused) {
    (void)unused;
    return coh_transpose(x, order);
}

static coh_tensor expand_dims(coh_tensor x, coh_axes axes, coh_axes unused) {
    (void)unused;
    unsigned added = 0;
    if (axes.count < 0)
        return refuse("axis=None");
    if (op_node_resolve_axes(&axes, x, coh_rank(x) + axes.count, &added) != COH_OK)
        return INVALID_TENSOR;
    for (; added; added &= added - 1)
        x = coh_expand_dims(x, __builtin_ctz(added));
    return x;
}

/* Without axes, all of length 1 go, except the first: a batch may have one row. */
static coh_tensor squeeze(coh_tensor x, coh_axes axes, coh_axes unused) {
    (void)unused;
    const bool any = axes.count < 0;
    unsigned selected = 0;
    if (op_node_resolve_axes(&axes, x, coh_rank(x), &selected) != COH_OK)
        return INVALID_TENSOR;
    for (int axis = coh_rank(x) - 1; axis >= 0; axis--)
        if (any ? axis > 0 && coh_dim(x, axis) == 1 : selected >> axis & 1)
            x = coh_squeeze(x, axis);
    return x;
}

static coh_tensor move_axes(coh_tensor x, coh_axes from, coh_axes to) {
    const int rank = coh_rank(x);
    unsigned moved = 0, filled = 0;
    if (op_node_resolve_axes(&from, x, rank, &moved) != COH_OK ||
        op_node_resolve_axes(&to, x, rank, &filled) != COH_OK)
        return INVALID_TENSOR;
    if (from.count != to.count)
        return refuse("more or fewer destinations than sources");
    coh_axes order = {.count = rank};
    for (int i = 0; i < from.count; i++)
        order.axes[to.axes[i]] = from.axes[i];
    for (int place = 0; place < rank; place++)
        if (!(filled >> place & 1)) {
            order.axes[place] = __builtin_ctz(~moved);
            moved |= 1U << order.axes[place];
        }
    return coh_transpose(x, order);
}

static coh_tensor swap_axes(coh_tensor x, coh_axes first, coh_axes second) {
    const int a = first.axes[0], b = second.axes[0];
    if (a == b || (int64_t)a - b == (a < 0 ? -1 : 1) * coh_rank(x))
        return x;
    return move_axes(x, COH_AXES(a, b), COH_AXES(b, a));
}

static coh_tensor flip(coh_tensor x, coh_axes axes, coh_axes unused) {
    (void)unused;
    unsigned selected = 0;
    if (op_node_resolve_axes(&axes, x, coh_rank(x), &selected) != COH_OK)
        return INVALID_TENSOR;
    for (int i = 0; i < axes.count; i++)
        x = coh_strided_slice(x, axes.axes[i], COH_OPEN, COH_OPEN, -1);
    return x;
}

static coh_tensor repeat(coh_tensor x, coh_axes times, coh_axes axes) {
    if (times.count != 1 || axes.count != 1)
        return refuse("repeating without one number and one axis");
    return resample_repeat(x, axes.axes[0], times.axes[0], false);
}

static coh_tensor tile(coh_tensor x, coh_axes times, coh_axes unused) {
    (void)unused;
    for (int rank = coh_rank(x); rank < times.count; rank++)
        x = coh_expand_dims(x, 0);
    for (int i = 0; i < times.count; i++) {
        if (times.axes[i] != 1 && op_node_expect_row_axis(x, i - times.count) != COH_OK)
            return INVALID_TENSOR;
        x = resample_repeat(x, i - times.count, times.axes[i], true);
    }
    return x;
}

static void map_join(coh_layer *self, config *c) {
    config_int(c, "axis", self->options);
}

/* The class's variant is true for stack. */
static void call_join(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                      coh_tensor *outputs) {
    (void)inputs;
    const int axis = *(const int *)self->options;
    int count = 0;
    const coh_tensor *parts = op_node_list(context, &count);
    if (self->type->variant)
        outputs[0] = coh_stack(parts, count, axis);
    else if (!parts || !count || op_node_expect_row_axis(parts[0], axis) == COH_OK)
        outputs[0] = coh_concatenate(parts, count, axis);
}

/* The option is an int64 array with a pair for each axis, or one pair for them all. */
static void map_pad(coh_layer *self, config *c) {
    coh_tensor *widths = self->options;
    json_object *json = config_take(c, "pad_width");
    if (c->writing)
        config_put(c, "pad_width", value_from_tensor(*widths));
    else if (json)
        *widths = value_to_tensor(json, COH_INT64);
    config_require(c, "mode", "\"constant\"");
}

static coh_status prepare_pad(coh_layer *self) {
    return layer_hold(self, *(const coh_tensor *)self->options);
}

static void call_pad(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                     coh_tensor *outputs) {
    (void)inputs;
    const coh_tensor widths = *(const coh_tensor *)self->options;
    const int64_t *ends = coh_data(widths), count = coh_size(widths);
    const argument *fill = argument_get(context, "constant_values");
    coh_tensor x = op_node_operand(context, 0);
    const int rank = coh_rank(x);
    if (!ends || (fill->kind && !argument_is_number(fill)) ||
        (count != 1 && count != 2 && count != 2 * rank)) {
        refuse("padding without a pair of widths for each axis and a plain number");
        return;
    }
    for (int axis = 0; axis < rank; axis++)
        x = coh_pad(x, axis, ends[2 * axis % count], ends[(2 * axis + 1) % count], fill->number);
    outputs[0] = x;
}

#define MOVER(NAME, MOVE, ...)                                                        \
    OP_NODE(NAME, NUMPY, mover, MOVE, {__VA_ARGS__}, {{.count = -1}, {.count = -1}}), \
        OP_PARAMETERS("x"), .map = map_mover, .call = call_mover
#define JOIN(NAME, PARAMETER) \
    OP_NODE(NAME, NUMPY, int, 0), OP_PARAMETERS(PARAMETER), .map = map_join, .call = call_join

static const layer_class classes[] = {
    {MOVER("Reshape", reshape, "newshape"), .variant = true},
    {MOVER("Transpose", transpose, "axes"), .variant = true},
    {MOVER("ExpandDims", expand_dims, "axis")},
    {MOVER("Squeeze", squeeze, "axis")},
    {MOVER("Moveaxis", move_axes, "source", "destination")},
    {MOVER("Swapaxes", swap_axes, "axis1", "axis2")},
    {MOVER("Flip", flip, "axis")},
    {MOVER("Repeat", repeat, "repeats", "axis")},
    {MOVER("Tile", tile, "repeats"), .variant = true},
    {JOIN("Concatenate", "xs")},
    {JOIN("Stack", "x"), .variant = true},
    {OP_NODE("Pad", NUMPY, coh_tensor, 0), OP_PARAMETERS("x", "constant_values"), .map = map_pad,
     .prepare = prepare_pad, .call = call_pad},
};
DEFINE_LAYER_FAMILY(op_shape, classes);
