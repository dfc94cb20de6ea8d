#include "backend/pjrt/parts.h"

#include "base/integers.h"
#include "graph/embedding.h"

static bool is_needed_whole(const graph *source, int variable) {
    bool is_needed = graph_assigns(source, variable);
    for (int i = 0; i < graph_size(source); i++) {
        const node *n = &source->nodes.items[i];
        is_needed |= graph_assigns(source, i) && n->assigned == variable;
        for (int k = embedding_operands(n); k < n->input_count; k++)
            is_needed |= n->inputs[k] == variable;
    }
    for (size_t i = 0; i < source->outputs.count; i++)
        is_needed |= source->outputs.items[i] == variable;
    return is_needed;
}

static void mark(graph *source, int variable) {
    node *n = &source->nodes.items[variable];
    if (!is_in_parts(n))
        n->spec.shape.dims[0] =
            ceil_div(n->spec.shape.dims[0], source->replica_group.range.replicas);
    n->op.index = 1;
}

static void mark_embedding(graph *source, int table) {
    const node *update = NULL;
    for (int i = table; i < graph_size(source); i++)
        if (source->nodes.items[i].is_effect && source->nodes.items[i].inputs[0] == table)
            update = &source->nodes.items[i];
    const int *variables = update ? update->inputs : &table;
    const int count = update ? embedding_operands(update) : 1;
    /* For good, or the table would pass through the host whenever functions take turns. */
    tensor *variable = source->nodes.items[table].variable;
    for (int k = 0; k < count; k++)
        variable->wants_shards &= !is_needed_whole(source, variables[k]);
    for (int k = 0; variable->wants_shards && k < count; k++)
        mark(source, variables[k]);
}

void parts_mark(graph *source) {
    if (source->replica_group.comm || source->replica_group.range.replicas == 1)
        return;
    for (int i = 0; i < graph_size(source); i++) {
        const tensor *variable = source->nodes.items[i].variable;
        if (variable && variable->is_embedding && variable->wants_shards)
            mark_embedding(source, i);
    }
}
