/* Rematerialization, also known as gradient checkpointing. */
#include "graph/passes/passes.h"
#include "graph/passes/rewrite.h"

/* Indices are kept, because an op that may fail on them runs first. So is whatever the workers
 * compute together. */
static bool is_repeated(const node *n) {
    const op_kind kind = node_kind(n);
    const bool is_plain =
        (kind > OP_CONSTANT && kind < OP_SCAN && kind != OP_LOOKUP && kind != OP_UPDATE_ROWS) ||
        kind == OP_RANDOM;
    return n->is_recomputed && is_plain && !dtype_is_integer(n->spec.dtype);
}

/* What the pass knows of an old node. */
typedef struct finding {
    int repetition; /* a new node, or 0 while there is none */
    int next;       /* on the stack of nodes that wait for their inputs */
} finding;

static int first_missing_input(const rewrite *r, int index) {
    const finding *found = r->user;
    const node *n = old_node(r, index);
    for (int k = 0; k < n->input_count; k++)
        if (is_repeated(old_node(r, n->inputs[k])) && !found[n->inputs[k]].repetition)
            return n->inputs[k];
    return -1;
}

static int copy_onto_repetitions(const rewrite *r, int index) {
    const finding *found = r->user;
    const int added = rewrite_copy(r, index);
    const node *n = old_node(r, index);
    for (int k = 0; added >= 0 && k < n->input_count; k++)
        if (found[n->inputs[k]].repetition)
            new_node(r, added)->inputs[k] = found[n->inputs[k]].repetition;
    return added;
}

static int copy_node(const rewrite *r, int reader) {
    finding *found = r->user;
    if (!old_node(r, reader)->origin.is_backward || old_node(r, reader)->is_recomputed)
        return rewrite_copy(r, reader);
    for (int top = reader;;) {
        const int missing = first_missing_input(r, top);
        if (missing >= 0) {
            found[missing].next = top;
            top = missing;
            continue;
        }
        const int added = copy_onto_repetitions(r, top);
        if (added < 0 || top == reader)
            return added;
        new_node(r, added)->origin.is_backward = true;
        found[top].repetition = added;
        top = found[top].next;
    }
}

coh_status graph_recompute_marked_values(graph *self) {
    bool has_any = false;
    for (int i = 0; i < graph_size(self); i++)
        has_any |= self->nodes.items[i].is_recomputed;
    if (!has_any)
        return COH_OK;
    finding *found = scoped_memory(self->nodes.count, sizeof *found);
    return found ? graph_rewrite(self, copy_node, found) : COH_ERROR_MEMORY;
}
