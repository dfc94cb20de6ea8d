/* Rewrites a graph so that less of it has to travel to memory and back.
 *
 * A sum over the rows and further axes, as of a bias's gradient or a batch's statistics, becomes a
 * sum within each row and a small one over the rows. The first can then run in a tiled fusion.
 *
 * A cheap function of a value that is kept anyway, such as x - mean, is computed again where the
 * backward pass wants it. That changes no bit. */
#include "backend/cpu/passes/plan.h"

#include "base/error.h"

enum { MOST_REPEATED_OPS = 4, LEAST_TERMS_IN_A_ROW = 16 };

/* A phase is a stretch of the graph that may run in cache. A reader in a later one is far. */
typedef struct finding {
    int phase;          /* in which it reads; its own value may start the next */
    int input;          /* the only one as large as itself, if it is cheap; or NONE */
    int root, distance; /* the value from which it can be had again, and in how many ops */
    int wanted;         /* of a root: how many of its values have far readers */
    bool is_read_far, must_be_stored;
    int place, copy, copy_phase; /* in the new graph: itself, and its latest repetition */
} finding;

typedef struct rewrite {
    const graph *old;
    graph *made;
    finding *findings;
} rewrite;

static const node *old_node(const rewrite *r, int index) {
    return &r->old->nodes.items[index];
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
    if (kind == OP_CONV || kind == OP_CONV_INPUT_GRAD)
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
    return r->findings[reader].phase > r->findings[index].phase + ends_phase(r, old_node(r, index));
}

static void find_far_readers(const rewrite *r) {
    for (int i = 0, phase = 0; i < graph_size(r->old); i++) {
        const node *n = old_node(r, i);
        r->findings[i].phase = phase;
        phase += ends_phase(r, n);
        for (int k = 0; k < n->input_count; k++) {
            finding *input = &r->findings[n->inputs[k]];
            input->is_read_far |= is_far(r, n->inputs[k], i);
            input->must_be_stored |= !can_share_a_tiled_fusion(r, n);
        }
    }
    for (size_t i = 0; i < r->old->outputs.count; i++)
        r->findings[r->old->outputs.items[i]].must_be_stored = true;
    for (int i = graph_size(r->old) - 1; i >= 0; i--) {
        if (node_kind(old_node(r, i)) != OP_RESHAPE)
            continue;
        finding *source = &r->findings[old_node(r, i)->inputs[0]];
        source->must_be_stored |= r->findings[i].must_be_stored;
        source->is_read_far |= r->findings[i].is_read_far;
    }
}

static void find_roots(const rewrite *r) {
    for (int i = 0; i < graph_size(r->old); i++) {
        finding *own = &r->findings[i];
        const bool is_view = node_kind(old_node(r, i)) == OP_RESHAPE;
        own->input = own->must_be_stored ? NONE : cheap_input(r, old_node(r, i));
        own->root = i;
        own->copy_phase = NONE;
        if (own->input != NONE && r->findings[own->input].distance < MOST_REPEATED_OPS) {
            own->root = r->findings[own->input].root;
            own->distance = r->findings[own->input].distance + 1;
        }
        r->findings[own->root].wanted += !is_view && (own->is_read_far || own->must_be_stored);
    }
}

static int append_like(const rewrite *r, int index) {
    const int added = graph_append(r->made, old_node(r, index));
    for (int k = 0; added >= 0 && k < old_node(r, index)->input_count; k++)
        r->made->nodes.items[added].inputs[k] = r->findings[old_node(r, index)->inputs[k]].place;
    return added;
}

/* Computes a node again from its root, once for all of the reader's phase. */
static int repeat_for(const rewrite *r, int index, int reader) {
    finding *own = &r->findings[index];
    if (own->root == index)
        return own->place;
    if (own->copy_phase == r->findings[reader].phase)
        return own->copy;
    const int input = repeat_for(r, own->input, reader);
    own->copy = input < 0 ? input : append_like(r, index);
    own->copy_phase = r->findings[reader].phase;
    if (own->copy < 0)
        return own->copy;
    node *copy = &r->made->nodes.items[own->copy];
    copy->origin = old_node(r, reader)->origin;
    for (int k = 0; k < copy->input_count; k++)
        if (old_node(r, index)->inputs[k] == own->input)
            copy->inputs[k] = input;
    return own->copy;
}

static bool is_repeated_for(const rewrite *r, int index, int reader) {
    return is_far(r, index, reader) && r->findings[r->findings[index].root].wanted > 1;
}

/* It does not ask for a batch axis, so that an eager sum has the same bits. */
static bool sums_in_two_stages(const rewrite *r, const node *n) {
    if (node_kind(n) != OP_REDUCE_SUM || n->op.axis != 0 || n->spec.dtype != COH_FLOAT32)
        return false;
    const coh_shape *input = &old_node(r, n->inputs[0])->spec.shape;
    return shape_batch_axes(input) <= 1 && shape_count(&n->spec.shape) > 1 &&
           shape_span(input, 1, n->op.end_axis) >= LEAST_TERMS_IN_A_ROW;
}

/* Turns the sum into its first stage, and appends the second. */
static int split_sum(const rewrite *r, int sum) {
    node second = r->made->nodes.items[sum];
    node *first = &r->made->nodes.items[sum];
    first->op.axis = 1;
    first->spec.shape.dims[0] = r->made->nodes.items[first->inputs[0]].spec.shape.dims[0];
    second.op.end_axis = 1;
    second.inputs = &sum;
    return graph_append(r->made, &second);
}

static coh_status copy_node(const rewrite *r, int index) {
    const node *n = old_node(r, index);
    for (int k = 0; k < n->input_count; k++)
        if (is_repeated_for(r, n->inputs[k], index) && repeat_for(r, n->inputs[k], index) < 0)
            return COH_ERROR_MEMORY;
    int place = append_like(r, index);
    for (int k = 0; place >= 0 && k < n->input_count; k++)
        if (is_repeated_for(r, n->inputs[k], index))
            r->made->nodes.items[place].inputs[k] = repeat_for(r, n->inputs[k], index);
    if (place >= 0 && sums_in_two_stages(r, n))
        place = split_sum(r, place);
    r->findings[index].place = place;
    return place < 0 ? COH_ERROR_MEMORY : COH_OK;
}

static coh_status copy_graph(const rewrite *r) {
    find_far_readers(r);
    find_roots(r);
    for (int i = 0; i < graph_size(r->old); i++)
        TRY(copy_node(r, i));
    for (int i = 0; i < graph_size(r->old); i++)
        if (graph_assigns(r->old, i))
            r->made->nodes.items[r->findings[i].place].assigned =
                r->findings[old_node(r, i)->assigned].place;
    for (size_t i = 0; i < r->old->outputs.count; i++)
        TRY(LIST_PUSH(r->made->outputs, r->findings[r->old->outputs.items[i]].place));
    return COH_OK;
}

coh_status simplify(plan *self) {
    graph *old = self->graph;
    const rewrite r = {old, graph_new(&old->replica_group),
                       memory_new(old->nodes.count, sizeof(finding))};
    const coh_status status = r.made && r.findings ? copy_graph(&r) : COH_ERROR_MEMORY;
    if (status == COH_OK) {
        const graph before = *old;
        *old = *r.made;
        *r.made = before;
    }
    graph_free(r.made);
    memory_free(r.findings);
    return status;
}
