#include "graph/passes/passes.h"
#include "graph/passes/rewrite.h"
#include "graph/passes/wide_layers.h"

#include "base/integers.h"

enum {
    LEAST_TERMS_IN_A_ROW = 16,
    LEAST_TERMS_IN_A_GROUP = 8,
    GROUP_FLOATS =
        16 * 1024, /* few enough to stay in cache beside the values that they come from */
};

static const op_type reshape_op = {OP_RESHAPE, "reshape", NULL};

/* It does not ask for a batch axis, so that an eager sum has the same bits. */
static bool is_worth_splitting(const graph *source, const node *n) {
    if (node_kind(n) != OP_REDUCE_SUM || n->op.axis != 0 || n->spec.dtype != COH_FLOAT32 ||
        wide_role_of(n))
        return false;
    const coh_shape *input = &source->nodes.items[n->inputs[0]].spec.shape;
    return shape_batch_axes(input) <= 1 && shape_count(&n->spec.shape) > 1 &&
           shape_span(input, 1, n->op.end_axis) >= LEAST_TERMS_IN_A_ROW;
}

/* The largest divisor of a row's terms that makes a small group, or else the smallest long one. */
static int64_t terms_in_group(int64_t terms, int64_t width) {
    const bool can_stay_in_cache = width * LEAST_TERMS_IN_A_GROUP <= 2 * (int64_t)GROUP_FLOATS;
    int64_t group = can_stay_in_cache
                        ? min64(terms, max64(GROUP_FLOATS / width, LEAST_TERMS_IN_A_GROUP))
                        : terms;
    while (group > LEAST_TERMS_IN_A_GROUP && terms % group)
        group--;
    while (terms % group)
        group++;
    return group;
}

static int append_reshape(const rewrite *r, int input, coh_shape shape) {
    const int view = rewrite_append(r, &reshape_op, input);
    if (view >= 0)
        new_node(r, view)->spec.shape = shape;
    return view;
}

static int append_sum(const rewrite *r, node sum, int input, int axis, int end_axis) {
    if (input < 0)
        return input;
    sum.inputs = &input;
    sum.op.axis = axis;
    sum.op.end_axis = end_axis;
    sum.spec.shape = new_node(r, input)->spec.shape;
    while (axis < end_axis)
        sum.spec.shape.dims[axis++] = 1;
    return graph_append(r->made, &sum);
}

static int split_sum(const rewrite *r, int index) {
    const node *n = old_node(r, index);
    if (!is_worth_splitting(r->old, n))
        return rewrite_copy(r, index);
    const coh_shape *input = &old_node(r, n->inputs[0])->spec.shape;
    const int64_t terms = shape_span(input, 1, n->op.end_axis), width = shape_count(&n->spec.shape);
    const int64_t group = terms_in_group(terms, width);
    const int groups = append_reshape(r, r->place[n->inputs[0]],
                                      COH_SHAPE(input->dims[0], terms / group, group, width));
    return append_reshape(r, append_sum(r, *n, append_sum(r, *n, groups, 2, 3), 0, 2),
                          n->spec.shape);
}

coh_status graph_split_sums(graph *self) {
    for (int i = 0; i < graph_size(self); i++)
        if (is_worth_splitting(self, &self->nodes.items[i]))
            return graph_rewrite(self, split_sum, NULL);
    return COH_OK;
}
