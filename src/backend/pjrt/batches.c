#include "backend/pjrt/batches.h"

#include <string.h>

static void destroy(void *pointer) {
    batches *self = pointer;
    for (int i = 0; self->inputs && i < self->node_count; i++)
        coh_object_release(self->inputs[i]);
    for (size_t i = 0; i < self->sources.count; i++)
        coh_object_release(self->sources.items[i]);
    memory_free(self->inputs);
    memory_free(self->sources.items);
    memory_free(self->rows.items);
}

static coh_status fill(batches *self, const chunk *wanted) {
    const graph *source = wanted->graph;
    for (int i = 0; i < graph_size(source); i++) {
        const node *n = &source->nodes.items[i];
        if (node_kind(n) != OP_INPUT || shape_count(&n->spec.shape) == 0)
            continue;
        self->inputs[i] = upload_input(wanted, n);
        if (!self->inputs[i])
            return error_pending();
        for (int step = 0; step < wanted->count; step++) {
            TRY(LIST_PUSH(self->sources, wanted->steps[step].inputs[n->op.index]));
            coh_object_keep(wanted->steps[step].inputs[n->op.index]);
        }
    }
    for (int step = 0; step < wanted->count; step++)
        for (int i = 0; wanted->steps[step].rows && i < source->replica_group.range.replicas; i++)
            TRY(LIST_PUSH(self->rows, wanted->steps[step].rows[i]));
    return COH_OK;
}

batches *batches_upload(const chunk *wanted) {
    batches *self = object_new(sizeof *self, destroy);
    if (!self)
        return NULL;
    self->capacity = wanted->capacity;
    self->most_steps = wanted->most_steps;
    self->count = wanted->count;
    self->node_count = graph_size(wanted->graph);
    self->inputs = memory_new(self->node_count, sizeof(device_buffers *));
    if (self->inputs && fill(self, wanted) == COH_OK)
        return self;
    coh_object_release(self);
    return NULL;
}

bool batches_hold(const batches *self, const chunk *wanted) {
    if (!self || self->capacity != wanted->capacity || self->most_steps != wanted->most_steps ||
        self->count < wanted->count)
        return false;
    storage *const *sources = self->sources.items;
    for (int i = 0; i < self->node_count; i++) {
        if (!self->inputs[i])
            continue;
        for (int step = 0; step < wanted->count; step++)
            if (sources[step] != wanted->steps[step].inputs[wanted->graph->nodes.items[i].op.index])
                return false;
        sources += self->count;
    }
    const size_t replicas = wanted->graph->replica_group.range.replicas;
    for (int step = 0; self->rows.count && step < wanted->count; step++)
        if (memcmp(self->rows.items + step * replicas, wanted->steps[step].rows,
                   replicas * sizeof(int64_t)) != 0)
            return false;
    return true;
}
