/* Indexing, and other ops that pick elements or cut a tensor up. */
#include "base/integers.h"
#include "nn/keras/values.h"
#include "nn/op_nodes/op_node.h"

static coh_tensor take_one(coh_tensor x, int axis, int64_t index) {
    if (op_node_expect_row_axis(x, axis) != COH_OK)
        return INVALID_TENSOR;
    const int64_t length = coh_dim(x, axis), place = index < 0 ? index + length : index;
    if (place >= 0 && place < length)
        return coh_squeeze(coh_slice(x, axis, place, place + 1), axis);
    return FAIL_TENSOR(COH_ERROR_SHAPE, "index %lld is outside an axis of length %lld",
                       (long long)index, (long long)length);
}

/* The key is one index or a list of them: numbers, slices, None for a new axis, and an ellipsis. */
static void call_get_item(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                          coh_tensor *outputs) {
    (void)self, (void)inputs;
    const argument *key = argument_get(context, "key");
    const argument *first = key->kind == ARGUMENT_LIST ? key->items : key;
    const argument *end = first + (key->kind == ARGUMENT_LIST ? key->count : 1);
    coh_tensor x = op_node_operand(context, 0);
    int elided = coh_rank(x), axis = 0;
    for (const argument *index = first; index < end; index++)
        elided -= index->kind != ARGUMENT_NONE && index->kind != ARGUMENT_ELLIPSIS;
    for (const argument *index = first; index < end && coh_is_valid(x); index++) {
        if (index->kind == ARGUMENT_NONE) {
            x = coh_expand_dims(x, axis++);
        } else if (index->kind == ARGUMENT_ELLIPSIS) {
            axis += (int)max64(elided, 0);
            elided = 0;
        } else if (index->kind == ARGUMENT_SLICE) {
            x = coh_strided_slice(x, axis++, index->slice[0], index->slice[1], index->slice[2]);
        } else if (index->kind == ARGUMENT_INTEGER && dtype_holds(COH_INT32, index->number)) {
            x = take_one(x, axis, (int64_t)index->number);
        } else {
            coh_fail(COH_ERROR_UNSUPPORTED,
                     "not supported: an index that is no integer, slice, None or ellipsis");
            return;
        }
    }
    outputs[0] = x;
}

static void map_axis(coh_layer *self, config *c) {
    coh_axes *axes = self->options;
    op_node_map_axes(c, "axis", axes);
    if (axes->count != 1)
        config_refuse(c, "%s without one axis", self->type->name);
}

/* The class's variant is true for take_along_axis. As in Keras, a negative index counts back. */
static void call_take(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                      coh_tensor *outputs) {
    (void)inputs;
    int axis = ((const coh_axes *)self->options)->axes[0];
    coh_tensor x = op_node_operand(context, 0);
    coh_tensor indices = coh_cast(op_node_operand(context, 1), COH_INT64);
    coh_shape shape = coh_shape_of(x), picks = coh_shape_of(indices);
    if (shape_resolve_axis("take", &shape, shape.rank, &axis) != COH_OK ||
        op_node_expect_row_axis(x, axis) != COH_OK)
        return;
    const int64_t length = shape.dims[axis], taken = picks.dims[axis];
    indices = coh_where(coh_less(indices, coh_scalar(0)),
                        coh_add(indices, coh_scalar((double)length)), indices);
    if (!self->type->variant) {
        outputs[0] = op_node_unless_pairing_rows(coh_gather(x, indices, axis));
        return;
    }
    shape.dims[axis] = picks.dims[axis] = 1;
    if (shape.rank == picks.rank && shape_broadcast(&shape, &picks, &shape)) {
        shape.dims[axis] = length;
        x = coh_broadcast_to(x, shape);
        shape.dims[axis] = taken;
        indices = coh_broadcast_to(indices, shape);
    }
    outputs[0] = coh_take_along_axis(x, indices, axis);
}

typedef struct one_hot {
    int classes, axis;
    coh_dtype dtype;
} one_hot;

static void map_one_hot(coh_layer *self, config *c) {
    one_hot *op = self->options;
    config_int(c, "num_classes", &op->classes);
    config_int(c, "axis", &op->axis);
    op_node_map_dtype(c, "dtype", &op->dtype);
    config_require(c, "sparse", "false");
}

static void call_one_hot(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    (void)inputs;
    const one_hot *op = self->options;
    if (layer_expect_positive("num_classes", op->classes) != COH_OK)
        return;
    const coh_tensor hot =
        coh_one_hot(coh_cast(op_node_operand(context, 0), COH_INT64), op->classes);
    outputs[0] = coh_cast(coh_move_axis(hot, -1, op->axis), op->dtype);
}

enum { MAX_PIECES = 256 };

typedef struct split {
    int axis;
    int sections; /* of equal length; zero if there are cuts */
    int cuts[MAX_PIECES - 1], cut_count;
} split;

static void map_split(coh_layer *self, config *c) {
    static const char key[] = "indices_or_sections";
    split *op = self->options;
    config_int(c, "axis", &op->axis);
    if (c->writing ? !op->sections : value_list(config_take(c, key)) != NULL)
        config_int_list(c, key, op->cuts, &op->cut_count, COUNT_OF(op->cuts));
    else
        config_int(c, key, &op->sections);
}

static coh_status prepare_split(coh_layer *self) {
    const split *op = self->options;
    self->outputs = op->cut_count ? op->cut_count + 1 : op->sections;
    if (self->outputs >= 1 && self->outputs <= MAX_PIECES)
        return COH_OK;
    self->outputs = 1;
    return coh_fail(COH_ERROR_UNSUPPORTED, "it must give 1 to %d pieces", MAX_PIECES);
}

static void call_split(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    (void)inputs;
    const split *op = self->options;
    const coh_tensor x = op_node_operand(context, 0);
    if (op_node_expect_row_axis(x, op->axis) != COH_OK)
        return;
    const int64_t length = coh_dim(x, op->axis);
    if (op->sections && length % op->sections) {
        coh_fail(COH_ERROR_SHAPE, "%lld elements cannot form %d equal sections", (long long)length,
                 op->sections);
        return;
    }
    int64_t start = 0;
    for (int i = 0; i < self->outputs; i++) {
        const int64_t cut = i < op->cut_count ? op->cuts[i] : length;
        const int64_t stop = op->sections ? start + length / op->sections : cut;
        outputs[i] = coh_slice(x, op->axis, start, stop);
        start = stop;
    }
}

#define TAKE(NAME, ALONG_AXIS)                                                       \
    {                                                                                \
        OP_NODE(NAME, NUMPY, coh_axes, .count = -1),                                 \
            .variant = (ALONG_AXIS), OP_PARAMETERS("x", "indices"), .map = map_axis, \
            .call = call_take                                                        \
    }

static const layer_class classes[] = {
    {.name = "GetItem", .module = NUMPY, OP_PARAMETERS("x", "key"), .call = call_get_item},
    TAKE("Take", false),
    TAKE("TakeAlongAxis", true),
    {OP_NODE("OneHot", NN, one_hot, .axis = -1, .dtype = COH_FLOAT32), OP_PARAMETERS("x"),
     .map = map_one_hot, .call = call_one_hot},
    {OP_NODE("Split", NUMPY, split, .axis = 0), OP_PARAMETERS("x"), .map = map_split,
     .prepare = prepare_split, .call = call_split},
};
DEFINE_LAYER_FAMILY(op_index, classes);
