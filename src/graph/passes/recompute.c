#include "graph/passes/passes.h"
#include "graph/passes/rewrite.h"

enum { NONE = -1, MOST_REPEATED_OPS = 4 };

/* A phase is a stretch of the graph that may run in cache. A reader in a later one is far. */
typedef struct finding {
    int phase;          /* in which it reads; its own value may start the next */
    int input;          /* the only one as large as itself, if it is cheap; or NONE */
    int root, distance; /* the value from which it can be had again, and in how many ops */
    int wanted;         /* of a root: how many of its values have far readers */
    bool is_read_far, is_result;
    int repeated_in; /* the phase of its latest copy, or NONE */
} finding;

static finding *of(const rewrite *r, int index) {
    return (finding *)r->user + index;
}

static bool has_rows(const node *n) {
    return shape_batch_axes(&n->spec.shape) != 0;
}

/* True for a reader that can take its input from the cache, just after that is made. */
static bool can_share_a_tiled_fusion(const rewrite *r, const node *n) {
    const op_kind kind = node_kind(n);
    return op_is_elementwise(kind) || kind == OP_RESHAPE || kind == OP_REDUCE_SUM ||
           (kind == OP_MATMUL && has_rows(n) && has_rows(old_node(r, n->inputs[0])) &&
            has_rows(old_node(r, n->inputs[1])));
}

static bool ends_phase(const rewrite *r, const node *n) {
    const op_kind kind = node_kind(n);
    if (kind == OP_MATMUL)
        return !can_share_a_tiled_fusion(r, n);
    if (kind == OP_CONV || kind == OP_CONV_INPUT_GRAD || op_is_attention(kind))
        return true;
    return n->input_count > 0 && has_rows(old_node(r, n->inputs[0])) && !has_rows(n);
}

static int cheap_input(const rewrite *r, const node *n) {
    const op_kind kind = node_kind(n);
    if (!has_rows(n) || (kind != OP_RESHAPE && kind != OP_CAST && kind != OP_NEG &&
                         kind != OP_RELU && (kind < OP_ADD || kind > OP_DIV)))
        return NONE;
    int found = NONE;
    for (int k = 0; k < n->input_count; k++) {
        const node *input = old_node(r, n->inputs[k]);
        if (n->inputs[k] == found || !shape_same_size(&input->spec.shape, &n->spec.shape))
            continue;
        if (found != NONE || node_kind(input) == OP_BROADCAST)
            return NONE;
        found = n->inputs[k];
    }
    return found;
}

static bool is_far(const rewrite *r, int index, int reader) {
    return of(r, reader)->phase > of(r, index)->phase + ends_phase(r, old_node(r, index));
}

static void find_far_readers(const rewrite *r) {
    for (int i = 0, phase = 0; i < graph_size(r->old); i++) {
        const node *n = old_node(r, i);
        of(r, i)->phase = phase;
        phase += ends_phase(r, n);
        for (int k = 0; k < n->input_count; k++) {
            finding *input = of(r, n->inputs[k]);
            input->is_read_far |= is_far(r, n->inputs[k], i);
        }
    }
    for (size_t i = 0; i < r->old->outputs.count; i++)
        of(r, r->old->outputs.items[i])->is_result = true;
    for (int i = graph_size(r->old) - 1; i >= 0; i--) {
        if (node_kind(old_node(r, i)) != OP_RESHAPE)
            continue;
        finding *source = of(r, old_node(r, i)->inputs[0]);
        source->is_result |= of(r, i)->is_result;
        source->is_read_far |= of(r, i)->is_read_far;
    }
}

/* Tells whether anything is worth repeating. */
static bool find_roots(const rewrite *r) {
    bool is_worth = false;
    for (int i = 0; i < graph_size(r->old); i++) {
        finding *own = of(r, i);
        const bool is_view = node_kind(old_node(r, i)) == OP_RESHAPE;
        own->input = own->is_result ? NONE : cheap_input(r, old_node(r, i));
        own->root = i;
        own->repeated_in = NONE;
        if (own->input != NONE && of(r, own->input)->distance < MOST_REPEATED_OPS) {
            own->root = of(r, own->input)->root;
            own->distance = of(r, own->input)->distance + 1;
        }
        of(r, own->root)->wanted += !is_view && (own->is_read_far || own->is_result);
        is_worth |= of(r, own->root)->wanted > 1;
    }
    return is_worth;
}

/* Computes a node again from its root, once for all of the reader's phase. */
static int repeat_for(const rewrite *r, int index, int reader) {
    finding *own = of(r, index);
    if (own->root == index)
        return r->place[index];
    if (own->repeated_in == of(r, reader)->phase)
        return r->copy[index];
    const int input = repeat_for(r, own->input, reader);
    if (input < 0 || rewrite_copy(r, index) < 0)
        return -1;
    own->repeated_in = of(r, reader)->phase;
    node *copy = new_node(r, r->copy[index]);
    copy->origin = old_node(r, reader)->origin;
    for (int k = 0; k < copy->input_count; k++)
        if (old_node(r, index)->inputs[k] == own->input)
            copy->inputs[k] = input;
    return r->copy[index];
}

static bool is_repeated_for(const rewrite *r, int index, int reader) {
    return is_far(r, index, reader) && of(r, of(r, index)->root)->wanted > 1;
}

static int copy_node(const rewrite *r, int index) {
    const node *n = old_node(r, index);
    for (int k = 0; k < n->input_count; k++)
        if (is_repeated_for(r, n->inputs[k], index) && repeat_for(r, n->inputs[k], index) < 0)
            return -1;
    const int place = rewrite_copy(r, index);
    for (int k = 0; place >= 0 && k < n->input_count; k++)
        if (is_repeated_for(r, n->inputs[k], index))
            new_node(r, place)->inputs[k] = repeat_for(r, n->inputs[k], index);
    return place;
}

coh_status graph_recompute_cheap_values(graph *self) {
    const rewrite r = {.old = self, .user = memory_new(self->nodes.count, sizeof(finding))};
    if (!r.user)
        return COH_ERROR_MEMORY;
    find_far_readers(&r);
    const coh_status status = find_roots(&r) ? graph_rewrite(self, copy_node, r.user) : COH_OK;
    memory_free(r.user);
    return status;
}
