/* The ops of a traced program that have effects, bodies or several results. */
#include "graph/tape.h"
#include "nn/traced/program.h"
#include "tensor/tensor.h"

#include <cohort/control.h>

static size_t count_in(json_object *body, const char *key) {
    return json_length(json_member(body, key));
}

static size_t result_count(const operands *o) {
    return json_length(json_item(o->call, CALL_RESULTS));
}

static void set_results(const operands *o, size_t first, const coh_tensor *results, size_t count) {
    for (size_t i = 0; i < count; i++)
        replay_set(o->run, traced_index(json_item(o->call, CALL_RESULTS), first + i), results[i]);
}

static void run_body(replay *run, json_object *body, const coh_tensor *inputs,
                     coh_tensor *outputs) {
    json_object *taken = json_member(body, "inputs"), *given = json_member(body, "outputs");
    for (size_t i = 0; i < json_length(taken); i++)
        replay_set(run, traced_index(taken, i), inputs[i]);
    if (replay_ops(run, body) != COH_OK)
        return;
    /* The next trip replaces the values, so the caller gets handles of its own. */
    for (size_t i = 0; i < json_length(given); i++)
        outputs[i] = json_item(given, i) ? coh_read(run->values.items[traced_index(given, i)])
                                         : INVALID_TENSOR;
}

typedef struct bodies {
    replay *run;
    json_object *items[2];
    bool has_run[2];
} bodies;

static void first_body(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    bodies *self = user;
    self->has_run[0] = true;
    run_body(self->run, self->items[0], inputs, outputs);
}

static void second_body(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    bodies *self = user;
    self->has_run[1] = true;
    run_body(self->run, self->items[1], inputs, outputs);
}

static bodies bodies_from(const operands *o, size_t place) {
    return (bodies){.run = o->run,
                    .items = {call_argument(o->call, place), call_argument(o->call, place + 1)}};
}

static coh_status assign(const operands *o) {
    return o->run->muted ? COH_OK : coh_assign(o->t[0], coh_cast(o->t[1], coh_dtype_of(o->t[0])));
}

static coh_status check(const operands *o) {
    return o->run->muted ? COH_OK : coh_check(o->t[0], o->t[1], COH_ERROR_DATA, o->text);
}

/* Later ops choose between the branches' values, so those must exist for both. */
static coh_status cond(const operands *o) {
    bodies both = bodies_from(o, 1);
    TRY(coh_cond(o->t[0], first_body, second_body, NULL, 0, &both));
    coh_status status = COH_OK;
    o->run->muted++;
    for (int i = 0; i < 2 && status == COH_OK; i++)
        status = both.has_run[i] ? COH_OK : replay_ops(o->run, both.items[i]);
    o->run->muted--;
    return status;
}

static coh_status while_loop(const operands *o) {
    bodies both = bodies_from(o, 1);
    TRY(coh_while(first_body, second_body, o->lists[0], o->counts[0], &both));
    set_results(o, 0, o->lists[0], (size_t)o->counts[0]);
    return COH_OK;
}

static coh_status scan(const operands *o) {
    bodies step = bodies_from(o, 5);
    const size_t states = (size_t)o->counts[0], count = result_count(o) - states;
    coh_tensor *outputs = scoped_tensors(count);
    if (!outputs)
        return COH_ERROR_MEMORY;
    TRY(coh_scan(first_body, .states = o->lists[0], .state_count = o->counts[0],
                 .sequences = o->lists[1], .sequence_count = o->counts[1], .outputs = outputs,
                 .output_count = (int)count, .axis = (int)o->i[0], .length = o->i[1],
                 .reverse = o->i[2] != 0, .user = &step));
    set_results(o, 0, o->lists[0], states);
    set_results(o, states, outputs, count);
    return COH_OK;
}

static coh_status tape_begin(const operands *o) {
    coh_tape **tape = &o->run->tapes[traced_index(json_item(o->call, CALL_RESULTS), 0)];
    coh_object_release(*tape);
    *tape = coh_object_keep(coh_tape_begin());
    return *tape ? COH_OK : error_pending();
}

static coh_status tape_end(const operands *o) {
    coh_tape_end(o->run->tapes[o->i[0]]);
    return COH_OK;
}

static coh_status vjp(const operands *o) {
    coh_tensor *found = scoped_tensors((size_t)o->counts[2]);
    if (!found)
        return COH_ERROR_MEMORY;
    TRY(coh_vjp(o->run->tapes[o->i[0]], o->lists[0], o->lists[1], o->counts[0], o->lists[2],
                o->counts[2], found));
    for (int i = 0; i < o->counts[2]; i++)
        found[i] = found[i].id ? found[i] : coh_zeros_like(o->lists[2][i]);
    set_results(o, 0, found, (size_t)o->counts[2]);
    return COH_OK;
}

static void release_rule(void *user) {
    coh_object_release(((bodies *)user)->run);
    memory_free(user);
}

static coh_status custom_gradient(const operands *o) {
    const bodies rule = bodies_from(o, 2);
    bodies *kept = memory_copy(&rule, sizeof rule);
    if (!kept)
        return COH_ERROR_MEMORY;
    coh_object_keep(o->run);
    if (tapes_are_recording() && !o->run->holds_program)
        o->run->holds_program = json_object_get(o->run->program) != NULL;
    TRY(coh_custom_gradient(o->lists[0], o->counts[0], o->lists[1], o->counts[1], first_body, kept,
                            release_rule));
    set_results(o, 0, o->lists[1], (size_t)o->counts[1]);
    return COH_OK;
}

const traced_op traced_control_ops[] = {
    {"assign", "tt", NULL, assign},
    {"check", "ttc", NULL, check},
    {"cond", "tBB", NULL, cond},
    {"while", "lbb", NULL, while_loop},
    {"scan", "llaiab", NULL, scan},
    {"tape_begin", "", NULL, tape_begin},
    {"tape_end", "p", NULL, tape_end},
    {"vjp", "plll", NULL, vjp},
    {"custom_gradient", "llb", NULL, custom_gradient},
    {NULL, NULL, NULL, NULL},
};

static bool body_has(json_object *body, size_t inputs, size_t outputs) {
    return count_in(body, "inputs") == inputs && count_in(body, "outputs") == outputs;
}

bool traced_counts_agree(const traced_op *called, json_object *call) {
    const size_t results = json_length(json_item(call, CALL_RESULTS));
    json_object *given[6];
    size_t length[6];
    for (size_t i = 0; i < COUNT_OF(given); i++)
        length[i] = json_length(given[i] = call_argument(call, i));
    if (called->make || called->perform == tape_begin)
        return results == 1;
    if (called->perform == cond)
        return !results && body_has(given[1], 0, 0) && body_has(given[2], 0, 0);
    if (called->perform == while_loop)
        return results == length[0] && body_has(given[1], results, 1) &&
               body_has(given[2], results, results);
    if (called->perform == scan)
        return results >= length[0] && body_has(given[5], length[0] + length[1], results);
    if (called->perform == vjp)
        return length[1] == length[2] && results == length[3];
    if (called->perform == custom_gradient)
        return results == length[1] && body_has(given[2], length[1], length[0]);
    return !results;
}
