/* Where a task's data is, for each part of the batch. */
#include "backend/cpu/passes/plan.h"

#include "backend/cpu/executor/exchange.h"
#include "backend/cpu/kernels/replica_tree.h"
#include "base/integers.h"

bool set_parts(plan *self, const int64_t *rows) {
    const replica_range *range = &self->graph->replica_group.range;
    part *parts = self->parts, *next = &parts[range->local + 1];
    bool changed = false;
    int64_t total = 0;
    for (int i = 0; i < range->local; i++) {
        const int64_t count = rows ? rows[range->first + i] : 0;
        changed |= count != parts[i].rows;
        parts[i] = (part){i, 1, total, count, 0, self->threads, 1, NULL};
        total += count;
    }
    parts[range->local] = (part){0, range->local, 0, total, 0, self->threads, 1, NULL};
    for (int i = 0, copy = 0; i < (int)self->subtrees.count; i++) {
        const subtree *branch = &self->subtrees.items[i];
        const int first = branch->first - range->first;
        if (first >= 0 && first < range->local)
            *next++ = (part){first,
                             branch->replicas,
                             parts[first].first_row,
                             rows ? sum_of(rows + branch->first, branch->replicas) : 0,
                             copy++,
                             self->threads,
                             1,
                             NULL};
    }
    self->rows_before = rows ? sum_of(rows, range->first) : 0;
    const int64_t in_all = rows ? sum_of(rows, range->replicas) : 0;
    changed |= in_all != self->rows_in_all;
    self->rows_in_all = in_all;
    self->rows = rows;
    return changed;
}

const part *task_parts(const plan *self, const task *t, int *count) {
    const int local = self->graph->replica_group.range.local;
    if (t->streamed != NONE && node_kind(plan_node(self, t->streamed)) == OP_ALL_REDUCE) {
        *count = self->own_subtrees;
        return &self->parts[local + 1];
    }
    *count = !t->merges_rows && plan_node(self, t->last)->varies ? local : 1;
    return t->merges_rows ? &self->parts[local] : self->parts;
}

element_range elements_on(const plan *self, int index, int worker) {
    const communicator *comm = self->graph->replica_group.comm;
    const node *n = plan_node(self, index);
    const bool is_pieces = node_kind(n) == OP_PIECE_SUMS;
    const int64_t count = shape_count(&(is_pieces ? plan_node(self, n->inputs[0]) : n)->spec.shape);
    const int64_t unit = is_pieces ? SHARD_PIECE : 1;
    return (element_range){ceil_div(shard_start_of(comm, count, worker), unit),
                           ceil_div(shard_start_of(comm, count, worker + 1), unit)};
}

element_range own_elements(const plan *self, int index, int64_t rows) {
    if (self->values[index].is_sharded)
        return elements_on(self, index, self->graph->replica_group.comm->worker);
    return (element_range){0, shape_count_with_rows(&plan_node(self, index)->spec.shape, rows)};
}

char *part_data(const plan *self, int index, const part *p) {
    const node *n = plan_node(self, index);
    const value *stored = &self->values[self->values[index].source];
    char *data = stored->data;
    if (stored->place == PLACE_TILED_FUSION)
        return p->memory ? p->memory + stored->offset : NULL;
    const unsigned batch_axes = shape_batch_axes(&n->spec.shape);
    const int copies = node_kind(n) == OP_ALL_REDUCE ? p->copy : n->varies ? p->replica : 0;
    if (!data || (batch_axes ? p->first_row : copies) == 0)
        return data;
    int64_t before = 0;
    if (batch_axes & (batch_axes - 1)) {
        for (int replica = 0; replica < p->replica; replica++)
            before += shape_count_with_rows(&n->spec.shape, self->parts[replica].rows);
    } else {
        before = batch_axes ? shape_count(&n->spec.shape) / p->units * p->first_row
                            : shape_count(&n->spec.shape) * copies;
    }
    return data + (before * coh_dtype_size(n->spec.dtype) - stored->skipped);
}

int64_t part_count(const plan *self, int index, const part *p) {
    return shape_count_with_rows(&plan_node(self, index)->spec.shape, p->rows) / p->units;
}

/* A tiled fusion's units merge leading axes into the batch axis, so those axes shrink here. */
coh_shape part_shape(const plan *self, int index, const part *p) {
    coh_shape shape = plan_node(self, index)->spec.shape;
    int64_t left = shape.rank && shape.dims[0] < 0 ? p->units : 1;
    for (int axis = 0; left > 1; axis++) {
        const int64_t taken = greatest_common_divisor(left, shape_span(&shape, axis, axis + 1));
        shape.dims[axis] /= taken;
        left /= taken;
    }
    return shape_with_rows(&shape, p->rows);
}

static array part_array(const plan *self, int index, const part *p) {
    return (array){part_data(self, index, p), plan_node(self, index)->spec.dtype,
                   part_shape(self, index, p)};
}

/* Says what a kernel that sums over replicas is to add up. */
static void add_terms(const plan *self, const task *t, const part *p, call *c) {
    const node *kernel = plan_node(self, t->kernel);
    const element_range own = own_elements(self, t->streamed, 0);
    c->first = own.first;
    c->count = own.end - own.first;
    c->summands = self->summands;
    if (node_kind(kernel) == OP_REDUCE_SCATTER) {
        c->terms = exchange_summands(self, kernel->inputs[0]);
        return;
    }
    c->terms = p->replicas;
    c->shares = t->kernel == t->streamed ? NULL : self->shares;
    for (int i = 0; i < p->replicas; i++) {
        const part *one = &self->parts[p->replica + i];
        if (c->shares)
            self->shares[i] = one->rows * -plan_node(self, kernel->inputs[0])->spec.shape.dims[0];
        else
            self->summands[i] = (summand){part_data(self, kernel->inputs[0], one),
                                          replica_tree_joins(i, p->replicas)};
    }
}

/* Narrows an array to this worker's shard. */
static void take_shard(const plan *self, int index, array *whole) {
    const int source = self->values[index].source;
    const element_range own = own_elements(self, source, 0);
    if (whole->data && self->values[source].is_gathered)
        whole->data = (char *)whole->data + own.first * coh_dtype_size(whole->dtype);
    whole->shape = COH_SHAPE(own.end - own.first);
}

call task_call(const plan *self, const task *t, const part *p, array *arguments) {
    const node *kernel = plan_node(self, t->kernel);
    for (int i = 0; i < kernel->input_count; i++)
        arguments[i] = part_array(self, kernel->inputs[i], p);
    call c = {.op = &kernel->op,
              .context = {self->set, p->threads, NULL, plan_rounds_operands(self, kernel)},
              .inputs = arguments,
              .input_count = kernel->input_count,
              .result = part_array(self, t->kernel, p),
              .replica = self->graph->replica_group.range.first + p->replica,
              .rows = {[ROWS_HERE] = p->rows,
                       [ROWS_BEFORE] = self->rows_before * p->units + p->first_row,
                       [ROWS_IN_ALL] = self->rows_in_all},
              .batch_axes = shape_batch_axes(&kernel->spec.shape)};
    const op_kind streamed =
        t->streamed == NONE ? OP_COUNT : node_kind(plan_node(self, t->streamed));
    if (streamed == OP_ALL_REDUCE || streamed == OP_REDUCE_SCATTER)
        add_terms(self, t, p, &c);
    if (node_kind(kernel) == OP_PIECE_SUMS) {
        take_shard(self, kernel->inputs[0], &arguments[0]);
        take_shard(self, t->kernel, &c.result);
    }
    return c;
}
