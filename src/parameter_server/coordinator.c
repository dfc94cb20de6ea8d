/* The public face of a job, for custom loops. */
#include "base/error.h"
#include "base/options.h"
#include "distribute/datasets.h"
#include "distribute/strategy.h"
#include "parameter_server/chief.h"
#include "parameter_server/member.h"

#include <cohort/cluster_strategy.h>

#include <math.h>

DEFINE_OPTIONS(step, .data = NULL);

struct coh_coordinator {
    object base;
    job *job;
    chief *chief; /* made by the first call that is the chief's */
};

static bool is_chief(const coh_coordinator *self) {
    return coh_cluster_is_chief(self->job->endpoint->cluster);
}

static chief *chief_of(coh_coordinator *self) {
    if (!self)
        error_invalid("the coordinator");
    else if (!is_chief(self))
        coh_fail(COH_ERROR_ARGUMENT,
                 "only the chief schedules steps; the other tasks call coh_coordinator_serve");
    else if (!self->chief) {
        const coh_scope scope = coh_scope_begin();
        self->chief = coh_keep(chief_new(self->job));
        coh_scope_end(scope);
    }
    return self ? self->chief : NULL;
}

static void destroy(void *pointer) {
    coh_coordinator *self = pointer;
    if (self->job && is_chief(self) && chief_of(self))
        chief_finish(self->chief, coh_error_status());
    coh_release(self->chief);
    coh_release(self->job);
}

coh_coordinator *coh_coordinator_for(coh_strategy *strategy) {
    if (!strategy_has_servers(strategy))
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "a coordinator needs a strategy with parameter servers");
    coh_coordinator *self = scope_adopt(object_new(sizeof *self, destroy));
    if (self)
        self->job = coh_keep(job_new(strategy));
    return self && self->job ? self : NULL;
}

coh_dataset *coh_worker_shard(const coh_strategy *strategy, coh_dataset *dataset) {
    if (!strategy_has_servers(strategy))
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "worker_shard needs a strategy with parameter servers");
    const coh_cluster *cluster = coh_strategy_cluster(strategy);
    const int workers = cluster_first(cluster, COH_TASK_SERVER) - 1, own = cluster->own - 1;
    return own >= 0 && own < workers ? coh_shard(dataset, workers, own) : dataset;
}

static routine *const *find_routine(const job *work, const coh_function *step) {
    for (size_t i = 0; i < work->routines.count; i++)
        if (work->routines.items[i]->step == step)
            return &work->routines.items[i];
    return NULL;
}

coh_status coh_coordinator_add_with(coh_coordinator *self, coh_function *step,
                                    const coh_step_options *given) {
    const coh_step_options options = step_options(given);
    if (!self)
        return error_invalid("the coordinator");
    TRY(coh_error_status()); /* data that could not be made looks like none */
    if (find_routine(self->job, step))
        return coh_fail(COH_ERROR_ARGUMENT, "the coordinator has this step already");
    coh_dataset *data =
        options.data ? dataset_distributed(self->job->strategy, options.data) : NULL;
    if (options.data && !data)
        return error_pending();
    return job_add(self->job, &(routine_plan){step, data, options.columns, true, options.arguments,
                                              options.argument_count});
}

coh_status coh_coordinator_serve(coh_coordinator *self) {
    if (!self)
        return error_invalid("the coordinator");
    if (is_chief(self))
        return coh_fail(COH_ERROR_ARGUMENT, "the chief does not serve, but schedules steps");
    TRY(coh_error_status());
    return coh_cluster_role(self->job->endpoint->cluster) == COH_TASK_EVALUATOR
               ? COH_OK
               : member_run(self->job);
}

static coh_status pack_arguments(const routine *source, const coh_tensor *arguments, char *packed) {
    for (int i = 0; i < source->input_count - source->column_count; i++) {
        const coh_spec *wanted_spec = &source->inputs[source->column_count + i];
        const void *values = arguments ? coh_data(arguments[i]) : NULL;
        if (!values)
            return error_invalid("an argument of the step");
        const coh_spec spec = {coh_dtype_of(arguments[i]), coh_shape_of(arguments[i])};
        if (!spec_equal(&spec, wanted_spec))
            return coh_fail(COH_ERROR_SHAPE, "argument %d is %s, but the step was added with %s", i,
                            describe_spec(&spec).text, describe_spec(wanted_spec).text);
        packed = mempcpy(packed, values, spec_bytes(&spec));
    }
    return COH_OK;
}

coh_remote_value *coh_coordinator_schedule(coh_coordinator *self, coh_function *step,
                                           const coh_tensor *arguments) {
    chief *leader = chief_of(self);
    routine *const *found = leader ? find_routine(self->job, step) : NULL;
    if (!found)
        return FAIL_NULL(COH_ERROR_ARGUMENT, "the step was not given to coh_coordinator_add");
    storage *packed = storage_new((*found)->argument_bytes);
    coh_remote_value *value =
        packed && pack_arguments(*found, arguments, packed->data) == COH_OK
            ? chief_schedule(leader, (int)(found - self->job->routines.items), 0, 0, packed)
            : NULL;
    coh_release(packed);
    return value && chief_work(leader, 0) == COH_OK ? scope_adopt(coh_keep(value)) : NULL;
}

coh_status coh_coordinator_fetch(coh_coordinator *self, const coh_remote_value *value,
                                 coh_tensor *outputs) {
    chief *leader = chief_of(self);
    if (!leader || !value)
        return error_invalid("the remote value");
    if (value->owner != leader)
        return coh_fail(COH_ERROR_ARGUMENT, "the remote value is another coordinator's");
    const routine *source = self->job->routines.items[value->routine];
    if (source->output_count && !outputs)
        return error_invalid("the list of outputs");
    while (!value->outputs)
        TRY(chief_work(leader, INFINITY));
    const char *values = value->outputs->data;
    for (int i = 0; i < source->output_count; i++) {
        const coh_spec *spec = &source->outputs[i];
        outputs[i] = coh_tensor_from(spec->dtype, spec->shape, values);
        if (!outputs[i].id)
            return error_pending();
        values += spec_bytes(spec);
    }
    return COH_OK;
}

coh_status coh_coordinator_join(coh_coordinator *self) {
    chief *leader = chief_of(self);
    return leader ? chief_snapshot(leader, NULL) : error_pending();
}

int64_t coh_coordinator_pending(coh_coordinator *self) {
    chief *leader = chief_of(self);
    return leader && chief_work(leader, 0) == COH_OK ? (int64_t)(leader->steps.count - leader->done)
                                                     : -1;
}
