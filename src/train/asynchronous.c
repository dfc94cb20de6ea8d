/* A fit on parameter servers. The chief runs the ordinary fit, except that workers take its steps.
 * Whenever that fit looks at the model, the chief has just taken a snapshot of the servers. */
#include "base/error.h"
#include "base/integers.h"
#include "base/interrupt.h"
#include "base/machine.h"
#include "checkpoint/checkpoints.h"
#include "distribute/datasets.h"
#include "parameter_server/chief.h"
#include "parameter_server/member.h"
#include "train/run.h"

#include <math.h>

/* Snapshots bound what a lost server costs, and move the progress bar. They are spaced so that they
 * take a small share of the time. */
static const double SHORTEST_INTERVAL = 1, LONGEST_INTERVAL = 120, INTERVAL_PER_SNAPSHOT = 50;
enum { STEPS_BETWEEN_HOOKS = 100 };

static job *describe_job(coh_run *run) {
    const feed *source = run->source;
    const bool has_own_data = dataset_is_local(source->data);
    if (training_settings(run->model)->run_eagerly)
        return FAIL_NULL(COH_ERROR_UNSUPPORTED,
                         "run_eagerly cannot be used with parameter servers");
    if (has_own_data && !run->limit)
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "with parameter servers and rows of each worker's own, "
                         "steps_per_epoch must be set");
    job *work = job_new(run_strategy(run->model));
    const routine_plan plan = {step_function(run->worker), source->data, source->arguments,
                               .has_own_data = has_own_data};
    const error_mark mark = error_mark_now();
    if (work)
        work->facts[FACT_WEIGHTS] = training_of(run->model)->loaded;
    if (work && job_add(work, &plan) == COH_OK)
        return work;
    if (data_may_cause(error_since(mark)))
        error_add_context(mark, "%s", coh_dataset_description(source->data));
    return NULL;
}

static coh_status open_job(coh_run *run) {
    job *work = describe_job(run);
    if (!work)
        return error_pending();
    if (!coh_is_chief(work->strategy)) {
        TRY(member_run(work));
        return COH_END;
    }
    run->runner_state = chief_new(work);
    return run->runner_state ? COH_OK : error_pending();
}

static coh_status close_job(coh_run *run, coh_status status) {
    return chief_finish(run->runner_state, status);
}

/* Keeps the workers supplied until the steps, the data or the interval have run out. */
static coh_status hand_out(chief *leader, const feed *source, int64_t count) {
    const double interval =
        fmax(SHORTEST_INTERVAL, INTERVAL_PER_SNAPSHOT * leader->snapshot_seconds);
    const double start = machine_seconds();
    for (int64_t scheduled = 0; scheduled < count && !leader->without_batch;) {
        if (leader->steps.count - leader->handed_out < (size_t)leader->job->workers) {
            if (!chief_schedule(leader, 0, source->pass, source->taken + scheduled++, NULL))
                return error_pending();
            continue;
        }
        if (interrupt_is_pending() || machine_seconds() - start > fmin(interval, LONGEST_INTERVAL))
            break;
        TRY(chief_work(leader, INFINITY));
    }
    return COH_OK;
}

static coh_status stop(const coh_run *run) {
    return checkpoints_stop(run->checkpoints, run->global_step, interrupt_cause());
}

static coh_status take_steps(coh_run *run, int64_t count, int64_t *done) {
    const int64_t every = run->checkpoints ? run->checkpoints->options.every_steps : 0;
    if (every)
        count = min64(count, every - run->global_step % every);
    chief *leader = run->runner_state;
    feed *source = run->source;
    const bool is_shared = !dataset_is_local(source->data);
    const int64_t cardinality = is_shared ? coh_dataset_cardinality(source->data) : -1;
    const int64_t left = cardinality < 0 ? INT64_MAX : cardinality - source->taken;
    if (run->checkpoints && interrupt_is_pending())
        return stop(run);
    const error_mark mark = error_mark_now();
    coh_status status = hand_out(leader, source, min64(count, left));
    const int64_t scheduled = (int64_t)leader->steps.count;
    if (status == COH_OK)
        status = chief_snapshot(leader, done);
    /* The servers were stopped too, but the model here is as it was at the last snapshot. */
    if (status == COH_ERROR_INTERRUPTED && run->checkpoints) {
        error_rewind(mark);
        return stop(run);
    }
    TRY(status);
    if (is_shared)
        TRY(coh_iterator_skip(source->iterator, *done));
    source->taken += *done;
    const bool has_ended = *done < scheduled || (*done == left && left < count);
    return has_ended ? feed_end(source) : COH_OK;
}

/* A snapshot after each step would leave nothing asynchronous. */
static int64_t period(const coh_run *run) {
    const int64_t asked = step_count_per_execution(run->worker);
    for (int i = 0; i < run->callbacks.count; i++) {
        const coh_callback_options *hooks = &run->callbacks.items[i]->hooks;
        if (hooks->on_train_batch_begin || hooks->on_train_batch_end)
            return asked > 1 ? asked : STEPS_BETWEEN_HOOKS;
    }
    return INT64_MAX;
}

const step_runner asynchronous_runner = {open_job, close_job, period, take_steps,
                                         .is_in_order = false};
