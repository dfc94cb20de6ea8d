/* Shares a graph's work among workers, in the same way on each.
 *
 * A sum over replicas becomes two nodes: each worker sums the subtrees that it holds, and
 * OP_REDUCE_SCATTER finishes the tree. A large sum is finished in slices, one on each worker.
 * Elementwise ops on a slice stay in that slice, so an optimizer's rule and state are sharded
 * without knowing it. Where anything else needs a sliced value, such as the new weight, the workers
 * collect it. */
#include "backend/cpu/passes/plan.h"

#include "backend/cpu/kernels/reduce.h"
#include "base/error.h"
#include "base/integers.h"
#include "graph/embedding.h"

static const op_type join_op = {OP_REDUCE_SCATTER, "join", NULL};
static const op_type piece_sums_op = {OP_PIECE_SUMS, "piece_sums", NULL};
static const op_type copy_op = {OP_CAST, "copy", NULL};

coh_status list_subtrees(plan *self) {
    const replica_group *all = &self->graph->replica_group;
    const int replicas = all->range.replicas, workers = all->comm ? all->comm->workers : 1;
    for (int worker = 0, first = 0; worker < workers; worker++) {
        const int end = first_replica_of(replicas, workers, worker + 1);
        while (first < end) {
            /* A branch starts at a multiple of its size. Only the last may be cut short. */
            int size = first ? first & -first : replicas;
            while (first + size > end && end < replicas)
                size = first ? size / 2 : 1 << (31 - __builtin_clz((unsigned)end));
            size = size < end - first ? size : end - first;
            TRY(LIST_PUSH(self->subtrees, (subtree){worker, first, size}));
            self->own_subtrees += !all->comm || worker == all->comm->worker;
            first += size;
        }
    }
    return COH_OK;
}

typedef struct finding {
    int source; /* through reshapes */
    bool is_sliced, is_collected;
    int leaf, place; /* in the new graph: a variable's own node, and the node that readers use */
} finding;

static bool is_sharded(const node *n) {
    return n->variable && n->variable->shards;
}

/* True if a node works on this input where it is stored, in slices: see table.h. */
static bool takes_slices(const graph *old, const node *n, int input) {
    return input < embedding_operands(n) && is_sharded(&old->nodes.items[n->inputs[input]]);
}

static void need_whole(finding *findings, int index) {
    finding *source = &findings[findings[index].source];
    source->is_collected = source->is_sliced;
}

/* True for the sum of all of a long, sliced value, as in a gradient's norm. Each worker can sum its
 * own pieces, so that only their sums travel. */
static bool sums_slices(const graph *old, const finding *findings, const node *n) {
    _Static_assert((int)SHARD_PIECE == (int)ROW_PIECE, "slices must hold whole pieces");
    if (node_kind(n) != OP_REDUCE_SUM || shape_count(&n->spec.shape) != 1)
        return false;
    const int64_t count = shape_count(&old->nodes.items[n->inputs[0]].spec.shape);
    return findings[findings[n->inputs[0]].source].is_sliced && count > LONG_ROW &&
           shard_alignment(old->replica_group.comm, count) == SHARD_PIECE;
}

static void find_slices(const graph *old, finding *findings) {
    for (int i = 0; i < graph_size(old); i++) {
        const node *n = &old->nodes.items[i];
        finding *own = &findings[i];
        own->source = node_kind(n) == OP_RESHAPE ? findings[n->inputs[0]].source : i;
        own->is_sliced = is_sharded(n) || (node_kind(n) == OP_ALL_REDUCE &&
                                           shape_count(&n->spec.shape) > SHARDED_ABOVE);
        for (int k = 0; own->source == i && k < n->input_count; k++) {
            const int input = n->inputs[k];
            if (op_is_elementwise(node_kind(n)) && !n->varies &&
                shape_same_size(&old->nodes.items[input].spec.shape, &n->spec.shape))
                own->is_sliced |= findings[findings[input].source].is_sliced;
            else if (!sums_slices(old, findings, n) && !takes_slices(old, n, k))
                need_whole(findings, input);
        }
    }
    for (int i = 0; i < graph_size(old); i++)
        if (graph_assigns(old, i) && !is_sharded(&old->nodes.items[i]))
            need_whole(findings, old->nodes.items[i].assigned);
    for (size_t i = 0; i < old->outputs.count; i++)
        need_whole(findings, old->outputs.items[i]);
}

typedef struct rewrite {
    const graph *old;
    graph *made;
    finding *findings;
    value *values; /* of the new graph */
} rewrite;

static int mark(const rewrite *r, int index, bool is_sliced, bool is_collected) {
    if (index >= 0) {
        r->values[index].is_sliced = is_sliced;
        r->values[index].is_collected = is_collected;
    }
    return index;
}

static int append_reader(const rewrite *r, const op_type *type, int input) {
    const node reader = {.op.type = type,
                         .spec = r->made->nodes.items[input].spec,
                         .inputs = &input,
                         .input_count = 1};
    return graph_append(r->made, &reader);
}

/* The stage of a sum that sums_slices has found, with the rank that the sum expects. */
static int append_piece_sums(const rewrite *r, const node *sum) {
    const int pieces = append_reader(r, &piece_sums_op, r->findings[sum->inputs[0]].place);
    if (pieces < 0)
        return pieces;
    coh_shape *shape = &r->made->nodes.items[pieces].spec.shape;
    const int64_t count = shape_count(shape);
    *shape = sum->spec.shape;
    shape->dims[sum->op.axis] = ceil_div(count, ROW_PIECE);
    return mark(r, pieces, true, true);
}

static coh_status copy_node(const rewrite *r, int index) {
    const node *n = &r->old->nodes.items[index];
    finding *own = &r->findings[index];
    const bool is_staged = sums_slices(r->old, r->findings, n);
    const int pieces = is_staged ? append_piece_sums(r, n) : 0;
    own->place = own->leaf = pieces < 0 ? pieces : graph_append(r->made, n);
    if (own->place < 0)
        return COH_ERROR_MEMORY;
    for (int k = 0; k < n->input_count; k++)
        r->made->nodes.items[own->place].inputs[k] = is_staged ? pieces
                                                     : takes_slices(r->old, n, k)
                                                         ? r->findings[n->inputs[k]].leaf
                                                         : r->findings[n->inputs[k]].place;
    if (node_kind(n) == OP_ALL_REDUCE)
        own->place = append_reader(r, &join_op, own->place);
    else if (is_sharded(n) && own->is_collected) /* its storage has no room for the rest */
        own->place = append_reader(r, &copy_op, mark(r, own->leaf, true, false));
    return mark(r, own->place, own->is_sliced, own->is_collected) < 0 ? COH_ERROR_MEMORY : COH_OK;
}

static coh_status copy_assignment(const rewrite *r, int index) {
    const node *variable = &r->old->nodes.items[index];
    const finding *source = &r->findings[r->findings[variable->assigned].source];
    int assigned = r->findings[variable->assigned].place;
    if (is_sharded(variable) && (!source->is_sliced || source->is_collected))
        assigned = mark(r, append_reader(r, &copy_op, assigned), true, false);
    if (assigned < 0)
        return COH_ERROR_MEMORY;
    r->made->nodes.items[r->findings[index].leaf].assigned = assigned;
    return COH_OK;
}

static coh_status copy_graph(const rewrite *r) {
    find_slices(r->old, r->findings);
    for (int i = 0; i < graph_size(r->old); i++)
        TRY(copy_node(r, i));
    for (int i = 0; i < graph_size(r->old); i++)
        if (graph_assigns(r->old, i))
            TRY(copy_assignment(r, i));
    for (size_t i = 0; i < r->old->outputs.count; i++)
        TRY(LIST_PUSH(r->made->outputs, r->findings[r->old->outputs.items[i]].place));
    return COH_OK;
}

coh_status partition(plan *self) {
    graph *old = self->graph;
    /* A node becomes at most three: a variable, a copy to collect, and a copy to assign. */
    self->values = memory_new(old->nodes.count * (old->replica_group.comm ? 3 : 1), sizeof(value));
    if (!self->values || !old->replica_group.comm)
        return self->values ? COH_OK : COH_ERROR_MEMORY;
    const rewrite r = {old, graph_new(&old->replica_group),
                       memory_new(old->nodes.count, sizeof(finding)), self->values};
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
