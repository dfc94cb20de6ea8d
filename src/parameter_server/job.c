/* Finding out what a routine does to variables. */
#include "parameter_server/job.h"

#include "base/error.h"
#include "base/index_map.h"
#include "data/dataset.h"
#include "distribute/datasets.h"
#include "distribute/strategy.h"
#include "graph/trace.h"

static void routine_free(routine *self) {
    coh_release(self->step);
    coh_release(self->diverted);
    coh_release(self->data);
    void *arrays[] = {self->columns,         self->inputs,           self->outputs,
                      self->updates.items,   self->trained.items,    self->assigned.items,
                      self->gradients.items, self->term_counts.items};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        memory_free(arrays[i]);
    memory_free(self);
}

static void destroy(void *pointer) {
    job *self = pointer;
    for (size_t i = 0; i < self->routines.count; i++)
        routine_free(self->routines.items[i]);
    for (size_t i = 0; i < self->shared.count; i++)
        coh_release(self->shared.items[i].variable);
    for (size_t i = 0; i < self->optimizers.count; i++)
        coh_release(self->optimizers.items[i]);
    memory_free((void *)self->routines.items);
    memory_free(self->shared.items);
    memory_free((void *)self->optimizers.items);
    memory_free(self->pieces.items);
    coh_release(self->strategy);
}

job *job_new(coh_strategy *strategy) {
    job *self = scope_adopt(object_new(sizeof *self, destroy));
    if (!self)
        return NULL;
    self->strategy = coh_keep(strategy);
    self->endpoint = strategy->endpoint;
    self->number = self->endpoint->jobs++;
    self->workers = cluster_first(self->endpoint->cluster, COH_TASK_SERVER) - 1;
    self->servers = coh_cluster_task_count(self->endpoint->cluster, COH_TASK_SERVER);
    self->facts[FACT_SEED] = coh_seed();
    self->facts[FACT_AGREED] = self->endpoint->agreed;
    return self;
}

/* The names are those that the library's own layers, metrics and models give. */
static merge_rule rule_for(const char *name, coh_dtype dtype) {
    if (strcmp(name, "total") == 0 || strcmp(name, "rounding") == 0)
        return MERGE_TALLY;
    if (strcmp(name, "random_counter") == 0 && dtype == COH_INT64)
        return MERGE_COUNTER;
    return strstr(name, "variance") || strstr(name, "stddev") ? MERGE_VARIANCE : MERGE_CHANGE;
}

int job_add_variable(job *self, coh_tensor variable) {
    for (size_t i = 0; i < self->shared.count; i++)
        if (self->shared.items[i].variable.id == variable.id)
            return (int)i;
    const coh_spec spec = {coh_dtype_of(variable), coh_shape_of(variable)};
    const int64_t count = shape_count(&spec.shape);
    const int64_t width = count && spec.shape.rank > 1 ? spec.shape.dims[spec.shape.rank - 1] : 1;
    const shared added = {variable,
                          spec,
                          count / width,
                          width,
                          .is_used_whole = !tensor_get(variable)->is_embedding,
                          .merge = rule_for(coh_variable_name(variable), spec.dtype),
                          .optimizer = -1,
                          .weight = -1};
    if (LIST_PUSH(self->shared, added) != COH_OK)
        return -1;
    coh_keep(variable);
    return (int)self->shared.count - 1;
}

bool job_sends_by_row(const job *self, int index) {
    return self->shared.items[index].travels_by_row && !self->strategy->replica_group.devices;
}

static coh_status find_optimizer(job *self, coh_optimizer *optimizer, int *place) {
    for (*place = 0; *place < (int)self->optimizers.count; ++*place)
        if (self->optimizers.items[*place] == optimizer)
            return COH_OK;
    const optimizer_common *common = &optimizer->options.common;
    if (common->gradient_accumulation_steps &&
        (common->clipnorm > 0 || common->global_clipnorm > 0))
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "parameter servers cannot clip accumulated gradients by their norm, since "
                        "none of them has a whole gradient; use clipvalue");
    if (self->optimizers.count == MAX_OPTIMIZERS)
        return coh_fail(COH_ERROR_UNSUPPORTED, "parameter servers run at most %d optimizers",
                        MAX_OPTIMIZERS);
    TRY(LIST_PUSH(self->optimizers, optimizer));
    coh_keep(optimizer);
    return COH_OK;
}

static coh_status note_update(routine *self, coh_optimizer *optimizer, const coh_tensor *variables,
                              int count) {
    update added = {.count = count};
    TRY(find_optimizer(self->job, optimizer, &added.optimizer));
    TRY(LIST_PUSH(self->updates, added));
    for (int i = 0; i < count; i++) {
        const int index = job_add_variable(self->job, variables[i]);
        TRY(index < 0 ? COH_ERROR_MEMORY : LIST_PUSH(self->trained, index));
        self->job->shared.items[index].changes = true;
    }
    return COH_OK;
}

static coh_status take_gradients(void *user, coh_optimizer *optimizer, const coh_tensor *gradients,
                                 const coh_tensor *variables, int count) {
    routine *self = user;
    if (!self->diverted)
        TRY(note_update(self, optimizer, variables, count));
    for (int i = 0; i < count; i++) {
        TRY(LIST_PUSH(self->gradients, gradients[i]));
        coh_keep(gradients[i]);
    }
    return COH_OK;
}

/* The ids need a batch axis, or a worker with several replicas would trace something else. */
static bool is_only_looked_up(const routine *self, const graph *traced, int variable,
                              const coh_tensor *outputs) {
    for (int i = 0; i < graph_size(traced); i++) {
        const node *n = &traced->nodes.items[i];
        const bool is_lookup = node_kind(n) == OP_LOOKUP && shape_batch_axes(&n->spec.shape);
        for (int k = is_lookup; k < n->input_count; k++)
            if (n->inputs[k] == variable)
                return false;
        if (graph_assigns(traced, i) && (i == variable || n->assigned == variable))
            return false;
    }
    for (int i = 0; i < self->output_count; i++)
        if (tensor_get(outputs[i])->node == variable)
            return false;
    return true;
}

static coh_status note_variables(routine *self, const graph *traced, const coh_tensor *outputs) {
    job *owner = self->job;
    for (int i = 0; i < graph_size(traced); i++) {
        if (!traced->nodes.items[i].variable)
            continue;
        const int index = job_add_variable(owner, traced->nodes.items[i].variable->handle);
        if (index < 0)
            return COH_ERROR_MEMORY;
        owner->shared.items[index].is_read = true;
        if (!owner->shared.items[index].is_used_whole)
            owner->shared.items[index].is_used_whole = !is_only_looked_up(self, traced, i, outputs);
        owner->shared.items[index].changes |= graph_assigns(traced, i);
        if (graph_assigns(traced, i))
            TRY(LIST_PUSH(self->assigned, index));
    }
    if (!self->has_own_data || !self->data || !schema_varies(self->data->schema))
        owner->facts[FACT_STEPS] = 31 * owner->facts[FACT_STEPS] + graph_fingerprint(traced);
    return COH_OK;
}

static coh_status note_terms(routine *self, size_t place, coh_tensor gradient) {
    int count = 0;
    TRY(embedding_list_terms(gradient, NULL, 0, &count));
    self->job->shared.items[self->trained.items[place]].is_used_whole |= count == 0;
    self->term_tensors += count * TERM_INPUTS;
    return LIST_PUSH(self->term_counts, count);
}

/* Sets either the gradient or its terms, and leaves a scalar in the other outputs. */
static void put_gradient(const routine *self, size_t place, coh_tensor gradient,
                         coh_tensor *gradients) {
    coh_tensor *terms = gradients + self->trained.count;
    for (size_t i = 0; i < place; i++)
        terms += (size_t)self->term_counts.items[i] * TERM_INPUTS;
    const int expected = self->term_counts.items[place];
    const bool is_by_row = job_sends_by_row(self->job, self->trained.items[place]);
    gradients[place] = is_by_row ? coh_scalar(0) : gradient;
    for (int i = 0; !is_by_row && i < expected * TERM_INPUTS; i++)
        terms[i] = coh_scalar(0);
    int count = expected;
    if (is_by_row && embedding_list_terms(gradient, terms, expected, &count) == COH_OK &&
        count != expected)
        coh_fail(COH_ERROR_ARGUMENT, "the step has other lookups when it is traced again");
}

/* The first trace, before there is a diverted function, is only to take notes. */
static void run_diverted(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    routine *self = user;
    trace_current()->graph->replica_group.remote = &self->hooks;
    const coh_status status = coh_call(self->step, inputs, outputs);
    if (status == COH_OK && !self->diverted)
        note_variables(self, trace_current()->graph, outputs);
    else if (status == COH_OK && self->gradients.count != self->trained.count)
        coh_fail(COH_ERROR_ARGUMENT, "the step applies other gradients when it is traced again");
    for (size_t i = 0; i < self->gradients.count; i++) {
        const coh_tensor gradient =
            tensor_handle(scope_adopt(tensor_get(self->gradients.items[i])));
        if (status != COH_OK || i >= self->trained.count)
            continue;
        if (self->diverted)
            put_gradient(self, i, gradient, outputs + self->output_count);
        else
            note_terms(self, i, gradient);
    }
    self->gradients.count = 0;
}

/* Where lengths differ from batch to batch, only a real one has a shape to trace with. */
static coh_status describe_first_batch(routine *self) {
    coh_tensor element[COH_MAX_COLUMNS];
    const coh_status status = coh_next(coh_iterate(self->data), element);
    for (int i = 0; status == COH_OK && i < self->column_count; i++)
        self->inputs[i].shape = tensor_get(element[self->columns[i]])->spec.shape;
    return status == COH_END ? coh_fail(COH_ERROR_DATA, "it is empty: it gives no batch") : status;
}

static coh_status note_data(uint64_t *facts, const routine_plan *plan) {
    data_identity identity;
    TRY(dataset_identify(plan->data, &identity));
    facts[FACT_COLUMNS] =
        hash_bytes(facts[FACT_COLUMNS], identity.columns, strlen(identity.columns));
    facts[FACT_CLASSES] =
        hash_bytes(facts[FACT_CLASSES], identity.classes, strlen(identity.classes));
    if (!plan->has_own_data)
        facts[FACT_DATA] = 31 * facts[FACT_DATA] + dataset_checksum(plan->data);
    return COH_OK;
}

static coh_status describe_inputs(routine *self, const routine_plan *plan) {
    const int columns = plan->data ? coh_dataset_column_count(plan->data) : 0;
    if (plan->argument_count < 0 || self->column_count < 0 ||
        (self->column_count != columns && (!plan->columns || !plan->data)))
        return coh_fail(COH_ERROR_ARGUMENT,
                        "the step takes %d inputs, but gets %d columns of data and %d arguments",
                        self->input_count, columns, plan->argument_count);
    for (int i = 0; i < self->column_count; i++) {
        self->columns[i] = plan->columns ? plan->columns[i] : i;
        if (self->columns[i] < 0 || self->columns[i] >= columns)
            return coh_fail(COH_ERROR_ARGUMENT, "the data has no column %d, only 0 to %d",
                            self->columns[i], columns - 1);
        self->inputs[i] = coh_dataset_column_spec(plan->data, self->columns[i]);
    }
    if (plan->data && schema_varies(plan->data->schema))
        TRY(describe_first_batch(self));
    if (plan->data)
        TRY(note_data(self->job->facts, plan));
    for (int i = 0; i < plan->argument_count; i++) {
        TRY(dtype_check(plan->arguments[i].dtype));
        TRY(shape_check(&plan->arguments[i].shape, false));
        self->inputs[self->column_count + i] = plan->arguments[i];
        self->argument_bytes += spec_bytes(&plan->arguments[i]);
    }
    return COH_OK;
}

static coh_status trace_routine(routine *self) {
    coh_function *probe = coh_trace(run_diverted, .inputs = self->input_count,
                                    .outputs = self->output_count, .user = self);
    TRY(coh_infer(probe, self->inputs, self->outputs));
    for (int i = 0; i < self->output_count; i++) {
        if (shape_batch_axes(&self->outputs[i].shape))
            return coh_fail(COH_ERROR_SHAPE,
                            "output %d of a scheduled step has a batch axis; reduce it first", i);
        self->output_bytes += spec_bytes(&self->outputs[i]);
    }
    self->diverted = coh_keep(
        coh_trace(run_diverted, .inputs = self->input_count,
                  .outputs = self->output_count + (int)self->trained.count + self->term_tensors,
                  .user = self));
    return self->diverted ? COH_OK : error_pending();
}

coh_status job_add(job *self, const routine_plan *plan) {
    if (self->is_sealed)
        return coh_fail(COH_ERROR_ARGUMENT, "all steps must be added before the first one runs");
    if (!plan->step || (plan->argument_count > 0 && !plan->arguments))
        return error_invalid(plan->step ? "the list of arguments" : "the step");
    routine *added = memory_new(1, sizeof *added);
    if (!added)
        return COH_ERROR_MEMORY;
    const int inputs = coh_function_input_count(plan->step),
              outputs = coh_function_output_count(plan->step);
    *added = (routine){self,
                       coh_keep(plan->step),
                       .hooks = {take_gradients, .user = added},
                       .data = coh_keep(plan->data),
                       .columns = memory_new(inputs, sizeof(int)),
                       .has_own_data = plan->has_own_data,
                       .column_count = inputs - plan->argument_count,
                       .input_count = inputs,
                       .output_count = outputs,
                       .inputs = memory_new(inputs, sizeof(coh_spec)),
                       .outputs = memory_new(outputs, sizeof(coh_spec))};
    coh_status status = added->columns && added->inputs && added->outputs
                            ? describe_inputs(added, plan)
                            : COH_ERROR_MEMORY;
    if (status == COH_OK)
        status = trace_routine(added);
    if (status == COH_OK)
        status = LIST_PUSH(self->routines, added);
    if (status != COH_OK)
        routine_free(added);
    return status;
}
