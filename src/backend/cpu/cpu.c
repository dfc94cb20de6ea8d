/* The native back end: compiles a graph to a plan, and runs that for all replicas of the process.
 */
#include "backend/cpu/cpu.h"

#include "backend/cpu/chain.h"
#include "backend/cpu/workspace.h"
#include "base/error.h"
#include "base/threads.h"

#include <string.h>

static void release(void *compiled) {
    plan *self = compiled;
    for (size_t i = 0; i < self->tasks.count; i++) {
        task *t = &self->tasks.items[i];
        memory_free(t->members.items);
        memory_free(t->reads.items);
        memory_free(t->shares);
        chain_free(t->chain);
    }
    memory_free(self->tasks.items);
    memory_free(self->assignments.items);
    memory_free(self->values);
    memory_free(self->arguments);
    memory_free(self->parts);
    memory_free(self);
    workspace_remove_user();
}

static coh_status build(plan *self) {
    int most_inputs = 0;
    for (int i = 0; i < graph_size(self->graph); i++)
        if (plan_node(self, i)->input_count > most_inputs)
            most_inputs = plan_node(self, i)->input_count;
    self->values = memory_new(self->graph->nodes.count, sizeof(value));
    self->arguments = memory_new(most_inputs, sizeof(array));
    self->parts = memory_new(self->graph->replicas + 1, sizeof(part));
    if (!self->values || !self->arguments || !self->parts)
        return COH_ERROR_MEMORY;
    TRY(isa_choose(&self->set));
    TRY(fuse(self));
    TRY(schedule(self));
    for (size_t i = 0; i < self->tasks.count; i++) {
        task *t = &self->tasks.items[i];
        if (t->kernel != NONE && t->streamed == NONE)
            continue;
        t->chain = chain_new(self, t);
        if (!t->chain)
            return COH_ERROR_MEMORY;
    }
    return COH_OK;
}

static void *compile(graph *source) {
    plan *self = memory_new(1, sizeof *self);
    if (!self)
        return NULL;
    workspace_add_user();
    self->graph = source;
    if (build(self) == COH_OK)
        return self;
    release(self);
    return NULL;
}

/* Lays the arena out again if the row counts or the threads are not those of the last run. */
static coh_status fit_to_batch(plan *self, const int64_t *rows) {
    const int threads = coh_threads(), replicas = self->graph->replicas;
    bool is_same = threads == self->threads;
    int64_t total = 0;
    for (int i = 0; i < replicas; i++) {
        const int64_t count = rows ? rows[i] : 0;
        is_same &= count == self->parts[i].rows;
        self->parts[i] = (part){i, total, count};
        total += count;
    }
    self->parts[replicas] = (part){0, 0, total};
    self->threads = threads;
    const coh_status status = is_same ? COH_OK : arena_lay_out(self);
    self->threads = status == COH_OK ? threads : 0;
    return status;
}

static storage *leaf_storage(const node *leaf, const run_request *request) {
    if (node_kind(leaf) == OP_INPUT)
        return request->inputs[leaf->op.index];
    return leaf->variable ? leaf->variable->storage : leaf->constant;
}

static void bind_value(value *v, storage *held) {
    v->storage = held;
    v->data = held->data;
}

static coh_status bind_values(plan *self, const run_request *request, char *arena) {
    for (int i = 0; i < graph_size(self->graph); i++) {
        value *v = &self->values[i];
        v->storage = NULL;
        if (v->place == PLACE_LEAF)
            bind_value(v, leaf_storage(plan_node(self, i), request));
        else if (v->place == PLACE_ARENA)
            v->data = arena + v->offset;
    }
    for (size_t i = 0; i < self->graph->outputs.count; i++) {
        value *v = &self->values[self->values[self->graph->outputs.items[i]].source];
        request->outputs[i] = v->storage ? coh_object_keep(v->storage) : storage_new(v->bytes);
        if (!request->outputs[i])
            return COH_ERROR_MEMORY;
        bind_value(v, request->outputs[i]);
    }
    return COH_OK;
}

/* A new value that has storage already is shared. Any other is written over the old one, unless
 * someone still holds that; so the sharing comes first. */
static coh_status bind_assignments(plan *self) {
    for (size_t i = 0; i < self->assignments.count; i++) {
        assignment *update = &self->assignments.items[i];
        update->target = coh_object_keep(self->values[update->source].storage);
    }
    for (size_t i = 0; i < self->assignments.count; i++) {
        assignment *update = &self->assignments.items[i];
        storage *old = self->values[update->variable].storage;
        if (!update->target)
            update->target =
                storage_is_writable(old) ? coh_object_keep(old) : storage_new(old->bytes);
        if (!update->target)
            return COH_ERROR_MEMORY;
        if (update->in_place)
            bind_value(&self->values[update->source], update->target);
    }
    return COH_OK;
}

static void finish_assignments(plan *self, bool succeeded) {
    for (size_t i = 0; i < self->assignments.count; i++) {
        assignment *update = &self->assignments.items[i];
        const value *result = &self->values[update->source];
        storage *unused = update->target;
        if (succeeded) {
            tensor *variable = plan_node(self, update->variable)->variable;
            if (result->data != update->target->data)
                memcpy(update->target->data, result->data, result->bytes);
            unused = variable->storage;
            variable->storage = update->target;
        }
        coh_object_release(unused);
        update->target = NULL;
    }
}

static coh_status run_part(const plan *self, const task *t, const part *p, char *arena) {
    if (shape_count_with_rows(&plan_node(self, t->last)->spec.shape, p->rows) == 0)
        return COH_OK;
    if (t->chain)
        chain_bind(t->chain, self, p, arena);
    if (t->kernel == NONE) {
        chain_run(t->chain, self->threads);
        return COH_OK;
    }
    const sink into_chain = chain_sink(t->chain);
    call c = task_call(self, t, p);
    c.context.scratch = arena + t->scratch_offset;
    c.sink = &into_chain;
    return lowering_of(c.op->type->kind)->run(&c);
}

static coh_status run_tasks(const plan *self, char *arena) {
    for (size_t step = 0; step < self->tasks.count; step++) {
        int count = 0;
        const part *parts = task_parts(self, &self->tasks.items[step], &count);
        for (int i = 0; i < count; i++)
            TRY(run_part(self, &self->tasks.items[step], &parts[i], arena));
    }
    return COH_OK;
}

static coh_status run(void *compiled, const run_request *request) {
    plan *self = compiled;
    TRY(fit_to_batch(self, request->rows));
    const error_mark mark = error_mark_now();
    workspace *arena = workspace_take(self->arena_bytes);
    if (!arena) {
        error_add_context(mark, "the working memory for this batch size");
        return COH_ERROR_MEMORY;
    }
    coh_status status = bind_values(self, request, arena->data);
    if (status == COH_OK)
        status = bind_assignments(self);
    if (status == COH_OK) {
        const uint64_t mode = denormals_flush();
        status = run_tasks(self, arena->data);
        denormals_restore(mode);
    }
    finish_assignments(self, status == COH_OK);
    workspace_give_back(arena);
    return status;
}

const backend cpu_backend = {compile, run, release};
