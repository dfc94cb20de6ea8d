#include "graph/passes/shard.h"

#include "graph/embedding.h"

int shard_axis(const coh_shape *shape, int parts) {
    for (int axis = 0; axis < shape->rank && !shape_batch_axes(shape); axis++)
        if (shape->dims[axis] % parts == 0)
            return axis;
    return -1;
}

bool sums_shards(const graph *source, const sharding *found, const node *n) {
    if (node_kind(n) != OP_REDUCE_SUM || shape_count(&n->spec.shape) != 1)
        return false;
    const int64_t count = shape_count(&source->nodes.items[n->inputs[0]].spec.shape);
    return found[found[n->inputs[0]].source].is_sharded && count > SUMS_SHARDS_ABOVE &&
           shard_alignment(source->replica_group.comm, count) == SHARD_PIECE;
}

static bool can_shard(const graph *source, shard_rules rules, const node *n) {
    if (n->varies || (rules.parts && shard_axis(&n->spec.shape, rules.parts) < 0))
        return false;
    if (node_kind(n) == OP_ALL_REDUCE)
        return shape_count(&n->spec.shape) > rules.above;
    for (int k = 0; rules.parts && k < n->input_count; k++) {
        const coh_shape *shape = &source->nodes.items[n->inputs[k]].spec.shape;
        if (node_kind(n) == OP_RANDOM_FOLD ||
            (!shape_equal(shape, &n->spec.shape) &&
             (shape_batch_axes(shape) || shape_count(shape) != 1)))
            return false;
    }
    return op_is_elementwise(node_kind(n));
}

/* True if a shard of the node comes from the same shard of this input. */
static bool runs_with(const graph *source, const node *n, int input) {
    return op_is_elementwise(node_kind(n)) &&
           shape_same_size(&source->nodes.items[n->inputs[input]].spec.shape, &n->spec.shape);
}

static void note_reads(const graph *source, shard_rules rules, sharding *found, int reader) {
    const node *n = &source->nodes.items[reader];
    for (int k = 0; found[reader].source == reader && k < n->input_count; k++) {
        sharding *input = &found[found[n->inputs[k]].source];
        if (k < embedding_operands(n) && source->nodes.items[n->inputs[k]].variable)
            input->is_read_by_row = true;
        else if ((found[reader].is_sharded && runs_with(source, n, k)) ||
                 (!rules.parts && sums_shards(source, found, n)))
            input->is_read_in_shards = true;
        else
            input->is_read_whole = true;
    }
}

static void note_results(const graph *source, shard_rules rules, sharding *found) {
    for (size_t i = 0; i < source->outputs.count; i++)
        found[found[source->outputs.items[i]].source].is_read_whole = true;
    for (int i = 0; i < graph_size(source); i++) {
        const node *n = &source->nodes.items[i];
        if (graph_assigns(source, i) && !is_sharded_variable(n) &&
            (!rules.parts || source->nodes.items[n->assigned].variable))
            found[found[n->assigned].source].is_read_whole = true;
    }
}

sharding *graph_find_shards(const graph *source, shard_rules rules) {
    const int size = graph_size(source);
    const node *nodes = source->nodes.items;
    sharding *found = memory_new(size, sizeof *found);
    if (!found)
        return NULL;
    for (int i = 0; i < size; i++)
        found[i].source = !rules.parts && node_kind(&nodes[i]) == OP_RESHAPE
                              ? found[nodes[i].inputs[0]].source
                              : i;
    note_results(source, rules, found);
    /* Of the nodes that can be sharded, */
    for (int i = size - 1; i >= 0; i--) {
        found[i].is_sharded =
            can_shard(source, rules, &nodes[i]) && !(rules.parts && found[i].is_read_whole);
        if (rules.parts)
            note_reads(source, rules, found, i);
    }
    /* those are that follow from a sharded sum or variable, since only that saves traffic, */
    for (int i = 0; i < size; i++) {
        bool follows = node_kind(&nodes[i]) == OP_ALL_REDUCE;
        for (int k = 0; k < nodes[i].input_count; k++)
            follows |= runs_with(source, &nodes[i], k) &&
                       found[found[nodes[i].inputs[k]].source].is_sharded;
        found[i].is_sharded = (found[i].is_sharded && follows) || is_sharded_variable(&nodes[i]);
        found[i].is_read_in_shards = false;
    }
    /* and, along an axis, those that only these read. */
    for (int i = size - 1; i >= 0; i--) {
        found[i].is_sharded |= rules.parts && found[i].is_read_in_shards &&
                               !found[i].is_read_whole && can_shard(source, rules, &nodes[i]);
        note_reads(source, rules, found, i);
    }
    for (int i = 0; rules.parts && i < size; i++)
        if (graph_assigns(source, i) && !nodes[nodes[i].assigned].variable)
            found[i].is_sharded = !found[i].is_read_whole && !found[i].is_read_by_row &&
                                  found[nodes[i].assigned].is_sharded;
    return found;
}
