/* Chooses the values that mixed precision stores in bfloat16. Each is rounded once, where it is
 * made, and widened again for each reader, so that all arithmetic stays in float32. */
#include "graph/passes/precision.h"

#include "graph/attention.h"
#include "graph/passes/rewrite.h"

/* Narrower rows take too little memory to repay the conversions. */
enum { LEAST_ROW = 256 };

static const op_type cast_op = {OP_CAST, "cast", NULL};

typedef struct finding {
    int products_before; /* in the graph's order, itself included */
    int readers;
    bool follows_product; /* other than by way of a statistic */
    bool feeds_product;
    bool is_stored, is_summed, needs_float32;
    bool is_narrow;
} finding;

static bool only_moves(const node *n) {
    return node_kind(n) == OP_RESHAPE || node_kind(n) == OP_TRANSPOSE;
}

static bool is_statistic(const node *n) {
    return (node_kind(n) >= OP_REDUCE_SUM && node_kind(n) <= OP_ARGMAX) ||
           node_kind(n) == OP_GATHER;
}

static bool multiplies(const node *n) {
    return op_is_product(node_kind(n)) || op_is_attention(node_kind(n));
}

/* True if a back end can read that input from bfloat16 without a whole float32 copy. */
static bool widens_in_passing(const node *n, int input) {
    const op_kind kind = node_kind(n);
    if (op_is_attention(kind))
        return attention_multiplies(input);
    return op_is_elementwise(kind) || op_is_product(kind) || op_is_pool(kind) ||
           kind == OP_REDUCE_SUM;
}

static bool rounds_in_passing(const node *n) {
    const op_kind kind = node_kind(n);
    return (op_is_elementwise(kind) && kind != OP_BROADCAST && kind != OP_CAST) ||
           op_is_product(kind) || op_is_pool(kind);
}

/* A value has to be stored if a product reads it, if it waits for the backward pass while a product
 * runs, or if it is read again after its sum over the rows, as a normalization's gradient is. */
static void note_reader(const graph *source, finding *found, int reader) {
    const node *n = &source->nodes.items[reader];
    const finding *own = &found[reader];
    const bool is_product = multiplies(n), feeds = is_product || own->feeds_product;
    for (int k = 0; k < n->input_count; k++) {
        finding *input = &found[n->inputs[k]];
        input->feeds_product |= feeds;
        input->is_stored |= is_product || (feeds && own->products_before > input->products_before);
        if (only_moves(n)) {
            input->readers += own->readers;
            input->is_stored |= own->is_stored;
            input->is_summed |= own->is_summed;
            input->needs_float32 |= own->needs_float32;
        } else {
            input->readers++;
            input->is_summed |= node_kind(n) == OP_REDUCE_SUM && n->op.axis == 0;
            input->needs_float32 |= !widens_in_passing(n, k);
        }
    }
}

/* Tells whether there are any. */
static bool find_narrow_values(const graph *source, finding *found) {
    const node *nodes = source->nodes.items;
    for (int i = 0, products = 0; i < graph_size(source); i++) {
        found[i].follows_product = multiplies(&nodes[i]);
        found[i].products_before = products += found[i].follows_product;
        for (int k = 0; !is_statistic(&nodes[i]) && k < nodes[i].input_count; k++)
            found[i].follows_product |= found[nodes[i].inputs[k]].follows_product;
    }
    for (size_t i = 0; i < source->outputs.count; i++)
        found[source->outputs.items[i]].needs_float32 = true;
    for (int i = graph_size(source) - 1; i >= 0; i--)
        note_reader(source, found, i);
    bool any = false;
    for (int i = 0; i < graph_size(source); i++) {
        const coh_spec *spec = &nodes[i].spec;
        finding *own = &found[i];
        const bool is_activation = own->follows_product && own->feeds_product &&
                                   spec->dtype == COH_FLOAT32 && shape_batch_axes(&spec->shape) &&
                                   shape_count(&spec->shape) >= LEAST_ROW;
        own->is_narrow = only_moves(&nodes[i])
                             ? found[nodes[i].inputs[0]].is_narrow
                             : is_activation && rounds_in_passing(&nodes[i]) &&
                                   !own->needs_float32 &&
                                   (own->is_stored || (own->is_summed && own->readers > 1));
        any |= own->is_narrow;
    }
    return any;
}

static int append_cast(const rewrite *r, int input, coh_dtype dtype) {
    const int cast = rewrite_append(r, &cast_op, input);
    if (cast >= 0)
        new_node(r, cast)->spec.dtype = dtype;
    return cast;
}

static int copy_node(const rewrite *r, int index) {
    const finding *found = r->user;
    const node *n = old_node(r, index);
    int widened = graph_size(r->made);
    for (int k = 0; !only_moves(n) && k < n->input_count; k++) {
        if (!found[n->inputs[k]].is_narrow)
            continue;
        const int cast = append_cast(r, r->place[n->inputs[k]], COH_FLOAT32);
        if (cast < 0)
            return cast;
        new_node(r, cast)->origin = n->origin;
    }
    const int copy = rewrite_copy(r, index);
    for (int k = 0; copy >= 0 && !only_moves(n) && k < n->input_count; k++)
        if (found[n->inputs[k]].is_narrow)
            new_node(r, copy)->inputs[k] = widened++;
    if (copy < 0 || !found[index].is_narrow)
        return copy;
    if (!only_moves(n))
        return append_cast(r, copy, COH_BFLOAT16);
    new_node(r, copy)->spec.dtype = COH_BFLOAT16;
    return copy;
}

coh_status graph_store_in_bf16(graph *self) {
    if (self->replica_group.precision != COH_PRECISION_BF16)
        return COH_OK;
    finding *found = scoped_memory(self->nodes.count, sizeof *found);
    return !found                            ? COH_ERROR_MEMORY
           : find_narrow_values(self, found) ? graph_rewrite(self, copy_node, found)
                                             : COH_OK;
}
