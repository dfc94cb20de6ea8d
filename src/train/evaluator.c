#include "train/evaluator.h"

#include "base/error.h"
#include "base/index_map.h"
#include "base/interrupt.h"
#include "base/machine.h"
#include "base/notice.h"
#include "comm/endpoint.h"
#include "distribute/strategy.h"

#include <math.h>

/* In seconds. */
static const double CALL_EVERY = 1;

/* MESSAGE_WEIGHTS, with the model's weights or else the message of a failure. MESSAGE_WATCH has
 * only the number of fits that the evaluator has seen end. */
typedef struct weights_header {
    int64_t fit, epoch, step, is_last, status;
    uint64_t shapes;
} weights_header;

static size_t bytes_of(coh_tensor weight) {
    return coh_size(weight) * coh_dtype_size(coh_dtype_of(weight));
}

static uint64_t hash_shapes(coh_weights weights) {
    uint64_t hash = 0;
    for (int i = 0; i < weights.count; i++) {
        const shape_text text = describe_spec(
            &(coh_spec){coh_dtype_of(weights.items[i]), coh_shape_of(weights.items[i])});
        hash = hash_bytes(hash, text.text, strlen(text.text));
    }
    return hash;
}

/* The chief's side */

static endpoint *chiefs_endpoint(const coh_run *run) {
    endpoint *carrier = run_strategy(run->model)->endpoint;
    return carrier && carrier->context && carrier->cluster->own == 0 ? carrier : NULL;
}

static coh_status send_weights(const coh_run *run, endpoint *carrier, bool is_last,
                               coh_status status) {
    const coh_weights weights = coh_model_weights(run->model);
    const weights_header head = {carrier->fits, run->epoch, run->global_step,
                                 is_last,       status,     hash_shapes(weights)};
    chunk *parts = scoped_memory(weights.count + 2, sizeof *parts);
    if (!parts)
        return COH_ERROR_MEMORY;
    const error_mark mark = error_mark_now();
    size_t count = 0;
    parts[count++] = (chunk){&head, sizeof head};
    if (status != COH_OK)
        parts[count++] = (chunk){coh_error_message(), strlen(coh_error_message())};
    for (int i = 0; status == COH_OK && i < weights.count; i++)
        parts[count++] = (chunk){coh_data(weights.items[i]), bytes_of(weights.items[i])};
    if (error_since(mark) == COH_OK)
        endpoint_reply(carrier, &carrier->evaluator.route, MESSAGE_WEIGHTS, parts, count);
    carrier->evaluator.is_idle = false;
    return error_since(mark);
}

coh_status evaluator_offer(const coh_run *run) {
    endpoint *carrier = chiefs_endpoint(run);
    if (!carrier)
        return COH_OK;
    TRY(endpoint_wait(carrier, 0));
    return carrier->evaluator.is_idle ? send_weights(run, carrier, false, COH_OK) : COH_OK;
}

static coh_status deliver_last(const coh_run *run, endpoint *carrier, coh_status status) {
    const double ended_at = machine_seconds();
    const watcher *evaluator = &carrier->evaluator;
    route told = {0};
    TRY(endpoint_wait(carrier, 0));
    while (
        (evaluator->route.length || coh_cluster_task_count(carrier->cluster, COH_TASK_EVALUATOR)) &&
        evaluator->fits <= carrier->fits && !interrupt_is_pending() &&
        machine_seconds() <
            endpoint_farewell_until(carrier, ended_at, status, evaluator->route.length)) {
        if (!route_equal(&told, &evaluator->route))
            TRY(send_weights(run, carrier, true, status));
        told = evaluator->route;
        TRY(endpoint_wait(carrier, INFINITY));
    }
    if (status == COH_OK && !evaluator->route.length &&
        coh_cluster_task_count(carrier->cluster, COH_TASK_EVALUATOR))
        notice_send("warning: the evaluator never came");
    return COH_OK;
}

coh_status evaluator_dismiss(const coh_run *run, coh_status status) {
    endpoint *carrier = chiefs_endpoint(run);
    if (!carrier || status == COH_ERROR_INTERRUPTED)
        return status;
    const error_mark mark = error_mark_now();
    deliver_last(run, carrier, status);
    error_rewind(mark);
    carrier->fits++;
    return status;
}

/* The evaluator's side */

bool evaluator_is_here(const coh_run *run) {
    const endpoint *carrier = run_strategy(run->model)->endpoint;
    return carrier && coh_cluster_role(carrier->cluster) == COH_TASK_EVALUATOR;
}

static coh_status call_in(endpoint *carrier) {
    return endpoint_send(carrier, 0, MESSAGE_WATCH, &(chunk){&carrier->fits, sizeof carrier->fits},
                         1);
}

/* Keeps the newest message that is for this fit or a later one. */
static void pick_newest(endpoint *carrier, comm_message **newest, weights_header *head,
                        double *heard_at) {
    for (comm_message *item = NULL; (item = endpoint_next(carrier));) {
        weights_header read;
        *heard_at = machine_seconds();
        if (item->kind == MESSAGE_WEIGHTS && message_read(item, &read, sizeof read) &&
            read.fit >= carrier->fits && !(*newest && head->is_last)) {
            message_free(*newest);
            *newest = item;
            *head = read;
        } else {
            message_free(item);
        }
    }
}

static coh_status receive(endpoint *carrier, comm_message **newest, weights_header *head) {
    double heard_at = machine_seconds(), called_at = 0;
    uint64_t connection = 0;
    if (!carrier->channels[0].is_wanted)
        endpoint_dial(carrier, 0);
    /* Weights that came during the last evaluation are taken before it says that it is idle. */
    for (bool waits = false; !*newest; waits = true) {
        if (waits && (connection != carrier->channels[0].connection ||
                      machine_seconds() - called_at > CALL_EVERY)) {
            connection = carrier->channels[0].connection;
            called_at = machine_seconds();
            TRY(call_in(carrier));
        }
        TRY(endpoint_check_interrupt());
        TRY(endpoint_wait(carrier, waits ? INFINITY : 0));
        pick_newest(carrier, newest, head, &heard_at);
        if (!*newest)
            TRY(endpoint_check_welcome(carrier, 0));
        if (machine_seconds() - heard_at > carrier->timeout)
            return endpoint_fail_silent(carrier, 0);
    }
    return COH_OK;
}

static coh_status take_weights(coh_weights weights, comm_message *item) {
    for (int i = 0; i < weights.count; i++) {
        const coh_shape shape = coh_shape_of(weights.items[i]);
        const tensor *value = tensor_new(coh_dtype_of(weights.items[i]), &shape);
        if (!value)
            return error_pending();
        if (!message_read(item, value->storage->data, value->storage->bytes))
            return coh_fail(COH_ERROR_CLUSTER, "the chief has sent too few weights");
        TRY(coh_assign(weights.items[i], value->handle));
    }
    return COH_OK;
}

static coh_status take_message(coh_run *run, endpoint *carrier, comm_message *item,
                               const weights_header *head) {
    const bool is_behind = head->fit > carrier->fits;
    if (head->is_last || is_behind) {
        carrier->fits++;
        run->stopping = true;
        TRY(call_in(carrier));
    }
    if (head->status != COH_OK)
        return endpoint_fail_as_told(carrier, item, head->status);
    if (is_behind || (head->is_last && head->step == run->global_step))
        return COH_END;
    const coh_weights weights = coh_model_weights(run->model);
    if (head->shapes != hash_shapes(weights))
        return coh_fail(COH_ERROR_CLUSTER,
                        "the evaluator's model has other weights than that of %s",
                        describe_task(carrier->cluster, 0).text);
    if (!is_count(head->epoch) || !is_count(head->step))
        return coh_fail(COH_ERROR_CLUSTER, "the chief has sent weights of no possible epoch");
    run->epoch = head->epoch;
    run->global_step = head->step;
    return take_weights(weights, item);
}

coh_status evaluator_await(coh_run *run) {
    endpoint *carrier = run_strategy(run->model)->endpoint;
    comm_message *newest = NULL;
    weights_header head = {0};
    coh_status status = receive(carrier, &newest, &head);
    if (status == COH_OK)
        status = take_message(run, carrier, newest, &head);
    message_free(newest);
    return status;
}
