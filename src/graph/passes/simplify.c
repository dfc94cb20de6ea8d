#include "graph/passes/passes.h"
#include "graph/passes/rewrite.h"

enum { LEAST_TERMS_IN_A_ROW = 16 };

/* It does not ask for a batch axis, so that an eager sum has the same bits. */
static bool is_worth_splitting(const graph *source, const node *n) {
    if (node_kind(n) != OP_REDUCE_SUM || n->op.axis != 0 || n->spec.dtype != COH_FLOAT32)
        return false;
    const coh_shape *input = &source->nodes.items[n->inputs[0]].spec.shape;
    return shape_batch_axes(input) <= 1 && shape_count(&n->spec.shape) > 1 &&
           shape_span(input, 1, n->op.end_axis) >= LEAST_TERMS_IN_A_ROW;
}

static int split_sum(const rewrite *r, int index) {
    int sum = rewrite_copy(r, index);
    if (sum < 0 || !is_worth_splitting(r->old, old_node(r, index)))
        return sum;
    node *within_rows = new_node(r, sum), over_rows = *within_rows;
    within_rows->op.axis = 1;
    within_rows->spec.shape.dims[0] = new_node(r, within_rows->inputs[0])->spec.shape.dims[0];
    over_rows.op.end_axis = 1;
    over_rows.inputs = &sum;
    return graph_append(r->made, &over_rows);
}

coh_status graph_split_sums(graph *self) {
    for (int i = 0; i < graph_size(self); i++)
        if (is_worth_splitting(self, &self->nodes.items[i]))
            return graph_rewrite(self, split_sum, NULL);
    return COH_OK;
}
