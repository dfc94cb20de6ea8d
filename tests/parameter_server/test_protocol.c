/* The test plays the one worker of a real chief and server, and sends them what it likes. */
#include "base/machine.h"
#include "harness.h"
#include "parameter_server/rows.h"

#include <unistd.h>

enum { CHIEF, WORKER, SERVER, WIDTH = 4, FROZEN = 1 << 18 };

typedef struct model {
    coh_tensor weights, average, frozen;
    coh_optimizer *optimizer;
    float result[WIDTH];
} model;

static void descend(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)inputs, (void)outputs;
    const model *self = user;
    const coh_tensor gradient = coh_read(self->weights);
    coh_apply_gradients(self->optimizer, &gradient, &self->weights, 1);
    coh_assign_add(self->average, coh_mean(self->frozen, COH_AXES(0)));
}

static coh_function *make_step(model *self) {
    self->weights = coh_variable(coh_zeros(COH_FLOAT32, COH_SHAPE(WIDTH)));
    self->average = coh_variable(coh_scalar(0));
    self->frozen = coh_variable(coh_ones(COH_FLOAT32, COH_SHAPE(FROZEN)));
    self->optimizer = coh_sgd(.learning_rate = 1);
    return coh_trace(descend, .user = self);
}

static coh_status take_one_step(task *self, coh_strategy *strategy) {
    model *state = self->user;
    coh_function *step = make_step(state);
    coh_coordinator *coordinator = coh_coordinator_for(strategy);
    TRY(coh_coordinator_add(coordinator, step));
    if (!coh_is_chief(strategy))
        return coh_coordinator_serve(coordinator);
    coh_coordinator_schedule(coordinator, step, NULL);
    TRY(coh_coordinator_join(coordinator));
    memcpy(state->result, coh_data(state->weights), sizeof state->result);
    return coh_item(state->average) == 1 ? COH_OK : coh_fail(COH_ERROR_DATA, "a wrong average");
}

static void await_message(endpoint *carrier, message_kind kind, void *head, size_t bytes) {
    for (const double end = machine_seconds() + PATIENCE; machine_seconds() < end;) {
        comm_message *item = endpoint_next(carrier);
        const bool is_it = item && item->kind == kind && message_read(item, head, bytes);
        if (!item)
            assert_int_equal(endpoint_wait(carrier, INFINITY), COH_OK);
        message_free(item);
        if (is_it)
            return;
    }
    fail_msg("no letter of kind %d came", kind);
}

typedef struct push {
    request head;
    float gradient[WIDTH], old, fresh;
} push;

static int64_t outcome_of(endpoint *carrier, push sent, size_t bytes, size_t padding) {
    static uint64_t tickets;
    void *zeros = memory_new(1, padding);
    sent.head.ticket = ++tickets;
    endpoint_send(carrier, SERVER, MESSAGE_PUSH, (chunk[]){{&sent, bytes}, {zeros, padding}}, 2);
    memory_free(zeros);
    answer reply = {0};
    while (reply.ticket != tickets)
        await_message(carrier, MESSAGE_ANSWER, &reply, sizeof reply);
    return reply.outcome;
}

#define OUTCOME_WITH(change) (bad = good, (bad.change), outcome_of(carrier, bad, sizeof bad, 0))

static void send_bad_pushes(endpoint *carrier, push good) {
    push bad;
    good.gradient[0] = 1000;
    assert_int_equal(OUTCOME_WITH(gradient[3] = NAN), OUTCOME_NOT_FINITE);
    assert_int_equal(OUTCOME_WITH(gradient[1] = -INFINITY), OUTCOME_NOT_FINITE);
    assert_int_equal(OUTCOME_WITH(fresh = NAN), OUTCOME_NOT_FINITE);
    assert_int_equal(OUTCOME_WITH(head.era++), OUTCOME_OTHER_ERA);
    assert_int_equal(OUTCOME_WITH(head.step = -1), OUTCOME_MALFORMED);
    assert_int_equal(OUTCOME_WITH(head.step = INT64_MAX), OUTCOME_MALFORMED);
    assert_int_equal(OUTCOME_WITH(head.routine = 1), OUTCOME_MALFORMED);
    assert_int_equal(OUTCOME_WITH(head.routine = -1), OUTCOME_MALFORMED);
    assert_int_equal(OUTCOME_WITH(head.wanted = 3), OUTCOME_MALFORMED);
    assert_int_equal(OUTCOME_WITH(head.row_lists = 1), OUTCOME_MALFORMED);
    for (size_t bytes = sizeof(request); bytes < sizeof good; bytes++)
        assert_int_equal(outcome_of(carrier, good, bytes, 0), OUTCOME_MALFORMED);
    assert_int_equal(outcome_of(carrier, good, sizeof good, 1), OUTCOME_MALFORMED);
    assert_int_equal(outcome_of(carrier, good, sizeof good, 3 << 20), OUTCOME_MALFORMED);
}

/* Messages of every kind and length, half of them with the right era in front. */
static void send_noise(endpoint *carrier, uint64_t era) {
    dice choices = {.seed = 1};
    for (int i = 0; i < 2000; i++) {
        uint64_t words[12];
        for (int word = 0; word < 12; word++)
            words[word] = random_fold(i, word);
        words[0] = i % 2 ? era : words[0];
        const int to = roll(&choices, 0, 1) ? SERVER : CHIEF;
        endpoint_send(carrier, to, roll(&choices, 0, MESSAGE_ANSWER + 2),
                      &(chunk){words, roll(&choices, 0, sizeof words)}, 1);
    }
    /* Only the chief's line may load a server. */
    static struct {
        loading head;
        char values[(WIDTH + FROZEN) * 4 + 4 + 8 + 4];
    } load;
    load.head.era = era + 2;
    endpoint_send(carrier, SERVER, MESSAGE_LOAD, &(chunk){&load, sizeof load}, 1);
}

static void send_raw(const roster *cluster, const void *bytes, size_t count, bool is_cut_off) {
    const int connection = connect_to(cluster->hosts[SERVER], cluster->ports[SERVER]);
    assert_int_equal(send(connection, bytes, count, MSG_NOSIGNAL), count);
    char ignored[256];
    while (is_cut_off && recv(connection, ignored, sizeof ignored, 0) > 0) {
    }
    close(connection);
}

/* By ZeroMQ's socket format (RFC 23): a greeting and a READY command. Gives their end. */
static char *put_handshake(char *to) {
    static const char greeting[64] = "\xff\0\0\0\0\0\0\0\0\x7f\x03\0NULL";
    static const char ready[] = "\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06"
                                "DEALER";
    return mempcpy(mempcpy(to, greeting, sizeof greeting), ready, sizeof ready - 1);
}

/* One of 2^60 bytes. */
static void announce_huge_frame(const roster *cluster) {
    char bytes[128];
    const char *end = mempcpy(put_handshake(bytes), "\x02\x10\0\0\0\0\0\0\0", 9);
    send_raw(cluster, bytes, end - bytes, true);
}

/* Asks for all weights again and again, and reads no answer. */
static void pull_without_reading(const roster *cluster, endpoint *carrier, uint64_t era) {
    const int connection = connect_to(cluster->hosts[SERVER], cluster->ports[SERVER]);
    char bytes[128];
    size_t size = put_handshake(bytes) - bytes;
    assert_int_equal(send(connection, bytes, size, MSG_NOSIGNAL), size);
    assert_int_equal(recv(connection, bytes, size, MSG_WAITALL), size);
    envelope head = carrier->own;
    head.kind = MESSAGE_PULL;
    const request all = {.era = era, .wanted = WANTED_ALL};
    char *end = mempcpy(bytes, (char[]){0, sizeof head + sizeof all}, 2);
    size = (char *)mempcpy(mempcpy(end, &head, sizeof head), &all, sizeof all) - bytes;
    for (int i = 0; i < 200; i++)
        assert_int_equal(send(connection, bytes, size, MSG_NOSIGNAL), size);

    const channel *over = &carrier->channels[SERVER];
    for (const double until = machine_seconds() + PATIENCE; !over->rejection;) {
        assert_true(machine_seconds() < until);
        endpoint_send(carrier, SERVER, MESSAGE_PULL, &(chunk){&(request){0}, sizeof all}, 1);
        endpoint_wait(carrier, INFINITY);
    }
    assert_non_null(strstr(over->rejection, "MiB of answers unread"));
    close(connection);
    for (comm_message *item = NULL; (item = endpoint_next(carrier));)
        message_free(item);
    /* Once that connection has gone, so have its answers. */
    for (bool is_served = false; !is_served;) {
        endpoint_send(carrier, SERVER, MESSAGE_PULL, &(chunk){&(request){.ticket = ~0}, sizeof all},
                      1);
        endpoint_wait(carrier, INFINITY);
        answer reply;
        for (comm_message *item = NULL; (item = endpoint_next(carrier)); message_free(item))
            is_served |= item->kind == MESSAGE_ANSWER && message_read(item, &reply, sizeof reply) &&
                         reply.ticket;
    }
}

TEST(only_one_sound_push_of_a_step_reaches_the_weights) {
    const roster cluster = roster_of(1, 1, 1, 0);
    model states[3];
    task chief = {take_one_step, .user = &states[CHIEF]},
         server = {take_one_step, .user = &states[SERVER]};
    task_start(&chief, &cluster, CHIEF);
    task_start(&server, &cluster, SERVER);

    job *work =
        job_new(coh_cluster_strategy(coh_tf_config_cluster(config_of(&cluster, WORKER).text)));
    job_add(work, &(routine_plan){.step = make_step(&states[WORKER])});
    assert_int_equal(job_seal(work), COH_OK);
    endpoint *carrier = work->endpoint;
    endpoint_dial(carrier, CHIEF);
    endpoint_dial(carrier, SERVER);
    while (!carrier->channels[CHIEF].connection || !carrier->channels[SERVER].connection)
        endpoint_wait(carrier, INFINITY);
    hello greeting = {0};
    memcpy(greeting.facts, work->facts, sizeof greeting.facts);
    endpoint_send(carrier, CHIEF, MESSAGE_HELLO, &(chunk){&greeting, sizeof greeting}, 1);
    assignment given = {0};
    await_message(carrier, MESSAGE_ASSIGN, &given, sizeof given);

    const push good = {{.era = given.era}, {1, 2, 3, 4}, 0, 1};
    send_bad_pushes(carrier, good);
    send_noise(carrier, given.era);
    send_raw(&cluster, "GET / HTTP/1.1\r\n\r\n", 18, false);
    announce_huge_frame(&cluster);
    pull_without_reading(&cluster, carrier, given.era);
    for (int copy = 0; copy < 3; copy++)
        assert_int_equal(outcome_of(carrier, good, sizeof good, 0), OUTCOME_DONE);

    endpoint_send(carrier, CHIEF, MESSAGE_REPORT,
                  &(chunk){&(report){.era = given.era}, sizeof(report)}, 1);
    job_end word;
    await_message(carrier, MESSAGE_FINISH, &word, sizeof word);
    endpoint_send(carrier, CHIEF, MESSAGE_GOODBYE, &(chunk){&(job_end){0}, sizeof word}, 1);
    task_expect(&chief, COH_OK, NULL);
    task_expect(&server, COH_OK, NULL);
    assert_memory_equal(states[CHIEF].result, ((float[]){-1, -2, -3, -4}), sizeof good.gradient);
}

TEST(a_short_list_cannot_ask_for_gigabytes_of_rows) {
    enum { MOST = 1024 };
    shared table = {coh_variable(coh_scalar(0), .name = "table"), .width = 1 << 18,
                    .piece_count = 1};
    piece part = {.rows = 2};
    const job work = {.shared = {&table, 1, 1}, .pieces = {&part, 1, 1}};
    static int64_t list[MOST + 2];
    row_bytes sent = {0};
    for (list[0] = MOST; list[0] <= MOST + 1; list[0]++) {
        comm_message item = {.left = sizeof list, .current = &(frame){NULL, {list, sizeof list}}};
        assert_int_equal(rows_skip_list(&work, &part, false, &item, &(int64_t){0}),
                         list[0] == MOST);
        assert_no_error();
        rows_list_request(&work, 0, &(row_request){0, list + 1, list[0]}, &sent);
    }
    assert_error(COH_ERROR_UNSUPPORTED, "more than 1.0 GiB of 'table'");
    memory_free(sent.items);
}

int main(void) {
    /* Some of these speak ZeroMQ's plain protocol over a socket, to tasks of this process. */
    setenv("COHORT_CLUSTER_INSECURE", "1", 1);
    const struct CMUnitTest tests[] = {SCOPED(only_one_sound_push_of_a_step_reaches_the_weights),
                                       SCOPED(a_short_list_cannot_ask_for_gigabytes_of_rows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
