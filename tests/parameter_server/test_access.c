/* Who gets in, and what a task does about those who do not come. */
#include "base/machine.h"
#include "comm/endpoint.h"
#include "harness.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define KEY "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"
#define OTHER_KEY "ff112233445566778899aabbccddeeff00112233445566778899aabbccddee00\n"

enum { EPOCHS = 3 };

static coh_status count_rows(task *self, coh_strategy *strategy) {
    (void)self;
    coh_model *model = counting_model();
    TRY(coh_fit(model, counting_data(NULL, true), .epochs = EPOCHS));
    return coh_is_chief(strategy) && coh_worker_count(strategy) == 1 ? check_counts(model, EPOCHS)
                                                                     : COH_OK;
}

static coh_status train_otherwise(task *self, coh_strategy *strategy) {
    const char *what = self->user;
    coh_set_seed(strstr(what, "seed") != NULL);
    coh_model *model = counting_model();
    coh_dataset *data = counting_data(NULL, true);
    if (strstr(what, "variables"))
        coh_recompile(model, .metrics = "mae");
    if (strstr(what, "optimizer"))
        coh_recompile(model, .optimizer = coh_sgd(.weight_decay = 0.5));
    if (strstr(what, "computes"))
        coh_recompile(model, .loss = coh_mean_squared_error());
    if (strstr(what, "such as"))
        coh_workers_agree(strategy, "the scale", "2");
    if (strstr(what, "order"))
        data = coh_shuffle(data, 2);
    return coh_fit(model, strstr(what, "size") ? coh_take(data, 3) : data);
}

/* Greets the chief with an envelope of its own making, and gives the answer. */
static void assert_turned_away(const roster *cluster, void (*alter)(envelope *),
                               const char *reason) {
    coh_cluster *own = coh_tf_config_cluster(config_of(cluster, 1).text);
    coh_cluster_set_access(own, .key = KEY);
    endpoint *carrier = endpoint_open(own, PATIENCE, false);
    assert_non_null(carrier);
    alter(&carrier->own);
    endpoint_dial(carrier, 0);
    const double end = machine_seconds() + PATIENCE;
    while (endpoint_check_welcome(carrier, 0) == COH_OK && machine_seconds() < end) {
        endpoint_send(carrier, 0, MESSAGE_HELLO, NULL, 0);
        endpoint_wait(carrier, INFINITY);
    }
    assert_error(COH_ERROR_CLUSTER, "the chief", "turns worker 0", reason);
    coh_release(carrier);
}

static void make_newer(envelope *head) {
    strcpy(head->version, "9.9.9");
}

static void add_worker(envelope *head) {
    head->workers++;
}

typedef struct caller {
    const roster *cluster;
    const char *key;
} caller;

static bool blames_the_key(double timeout, const void *user) {
    const caller *self = user;
    task stranger = {count_rows, .key = self->key, .timeout = timeout};
    task_start(&stranger, self->cluster, 1);
    return task_ends_with(&stranger, COH_ERROR_CLUSTER, "is COHORT_CLUSTER_KEY the same");
}

TEST(strangers_are_turned_away_and_training_goes_on) {
    const roster cluster = roster_of(1, 1, 1, 0);
    task chief = {count_rows, .key = KEY}, server = chief, worker = chief;
    task_start(&chief, &cluster, 0);
    task_start(&server, &cluster, 2);

    static const char *const differences[] = {
        "another seed", "other variables",         "its optimizer has", "order",
        "such as",      "computes something else", "another size"};
    for (size_t i = 0; i < sizeof differences / sizeof *differences; i++) {
        task stranger = {train_otherwise, (void *)differences[i], .key = KEY};
        task_start(&stranger, &cluster, 1);
        task_expect(&stranger, COH_ERROR_CLUSTER, differences[i]);
    }
    expect_with_some_timeout(blames_the_key, &(caller){&cluster, OTHER_KEY});
    expect_with_some_timeout(blames_the_key, &(caller){&cluster, NULL});
    assert_turned_away(&cluster, make_newer, "cohort 9.9.9");
    assert_turned_away(&cluster, add_worker, "2 worker");

    task_start(&worker, &cluster, 1);
    task_expect(&chief, COH_OK, NULL);
    task_expect(&worker, COH_OK, NULL);
    task_expect(&server, COH_OK, NULL);
    assert_non_null(strstr(chief.notices, "turned away worker 0"));
}

typedef struct absence {
    int servers, absent;
    const char *name;
} absence;

/* Tasks that the chief is to tell have longer time-outs than its own. */
static bool all_name_the_absent(double timeout, const void *user) {
    const absence *missing = user;
    const roster cluster = roster_of(1, 1, missing->servers, 0);
    task tasks[MOST_TASKS];
    for (int number = cluster.total - 1; number >= 0; number--) {
        tasks[number] =
            (task){count_rows, .timeout = number && missing->absent ? 8 * timeout : timeout};
        if (number != missing->absent)
            task_start(&tasks[number], &cluster, number);
    }
    bool is_named = true;
    for (int number = 0; number < cluster.total; number++)
        if (number != missing->absent)
            is_named &= task_ends_with(&tasks[number], COH_ERROR_CLUSTER, missing->name);
    /* The user hears of it well before the time-out. */
    return is_named && strstr(tasks[missing->absent == 0].notices, missing->name);
}

TEST(a_task_that_never_starts_is_named) {
    static const absence cases[] = {
        {0, 1, "worker 0 ("}, {2, 0, "the chief ("}, {2, 1, "worker 0 ("}, {2, 3, "ps 1 ("}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_with_some_timeout(all_name_the_absent, &cases[i]);
}

static bool trains_without_second_worker(double timeout, const void *user) {
    (void)user;
    const roster cluster = roster_of(1, 2, 1, 0);
    task chief = {count_rows, .timeout = timeout}, worker = {count_rows, .timeout = 4 * timeout},
         server = worker;
    task_start(&worker, &cluster, 1);
    task_start(&server, &cluster, 3);
    task_start(&chief, &cluster, 0);
    bool is_well = task_ends_with(&chief, COH_OK, NULL);
    is_well &= task_ends_with(&worker, COH_OK, NULL);
    is_well &= task_ends_with(&server, COH_OK, NULL);
    return is_well && strstr(chief.notices, "warning: worker 1 (") &&
           strstr(chief.notices, "never came");
}

TEST(training_does_without_a_spare_worker_and_says_so) {
    expect_with_some_timeout(trains_without_second_worker, NULL);
}

/* A short job, or one that only finds its last checkpoint, ends before slow machines are up. */
TEST(a_task_that_starts_well_after_a_short_job_ends_well) {
    const roster cluster = roster_of(1, 2, 1, 0);
    task tasks[4];
    for (int i = 0; i < 4; i++) {
        tasks[i] = (task){count_rows, .user = NULL};
        if (i != 2)
            task_start(&tasks[i], &cluster, i);
    }
    task_expect(&tasks[1], COH_OK, NULL);
    task_expect(&tasks[3], COH_OK, NULL);
    sleep_seconds(10.5); /* longer than the chief waits for a task that it has lost */
    task_start(&tasks[2], &cluster, 2);
    task_expect(&tasks[2], COH_OK, NULL);
    task_expect(&tasks[0], COH_OK, NULL);
}

static coh_status validate(task *self, coh_strategy *strategy) {
    (void)self, (void)strategy;
    coh_dataset *data = counting_data(NULL, true);
    return coh_fit(counting_model(), data, .validation_data = data);
}

static coh_status fail_early(task *self, coh_strategy *strategy) {
    (void)self, (void)strategy;
    return coh_fail(COH_ERROR_IO, "the disk is full");
}

TEST(a_chief_that_fails_before_it_trains_tells_the_others) {
    const roster cluster = roster_of(1, 1, 1, 1);
    task server = {count_rows, .user = NULL}, worker = server, chief = {fail_early, .user = NULL};
    task evaluator = {validate, .user = NULL};
    task_start(&evaluator, &cluster, 3);
    task_start(&worker, &cluster, 1);
    task_start(&server, &cluster, 2);
    await_listener(&cluster, 1);
    await_listener(&cluster, 2);
    task_start(&chief, &cluster, 0);
    task_expect(&chief, COH_ERROR_IO, NULL);
    task_expect(&server, COH_ERROR_CLUSTER, "the disk is full");
    task_expect(&worker, COH_ERROR_CLUSTER, "the disk is full");
    task_expect(&evaluator, COH_ERROR_CLUSTER, "the disk is full");
}

TEST(a_port_in_use_is_named) {
    const roster cluster = roster_of(1, 1, 1, 0);
    const int taken = listen_at(cluster.hosts[2], cluster.ports[2]);
    assert_null(coh_cluster_strategy(coh_tf_config_cluster(config_of(&cluster, 2).text)));
    assert_error(COH_ERROR_CLUSTER, "ps 0 (", "cannot listen on", cluster.hosts[2], "in use");
    close(taken);
}

TEST(a_task_listens_on_its_own_address_alone) {
    const roster cluster = roster_of(1, 1, 1, 0);
    assert_non_null(coh_cluster_strategy(coh_tf_config_cluster(config_of(&cluster, 2).text)));
    const int there = connect_to(cluster.hosts[2], cluster.ports[2]);
    /* This could not be bound beside a socket on every interface. */
    const int elsewhere = listen_at("127.63.0.1", cluster.ports[2]);
    assert_true(there >= 0 && elsewhere >= 0);
    close(there);
    close(elsewhere);
}

/* Servers' strategies call nobody until there is a job, so these addresses are never used. */
TEST(beyond_loopback_it_takes_a_key_or_the_opt_out) {
    const roster ports = roster_of(1, 0, 0, 0);
    char own[32];
    snprintf(own, sizeof own, "%s:%d", ports.hosts[0], ports.ports[0]);
    coh_cluster *cluster =
        coh_explicit_cluster(.chief = own, .workers = "192.0.2.1:1", .servers = "ps.invalid:1");
    assert_null(coh_cluster_strategy(cluster));
    assert_error(COH_ERROR_ARGUMENT, "worker 0 (192.0.2.1:1) is beyond loopback",
                 "COHORT_CLUSTER_KEY");
    coh_cluster_set_access(cluster, .key = "secret");
    assert_null(coh_cluster_strategy(cluster));
    assert_error(COH_ERROR_ARGUMENT, "64 hexadecimal digits");
    for (int way = 0; way < 3; way++) {
        const coh_scope scope = coh_scope_begin();
        coh_cluster_set_access(cluster, .key = way == 0 ? KEY : NULL, .insecure = way == 1);
        setenv("COHORT_CLUSTER_INSECURE", way == 2 ? "1" : "0", 1);
        assert_non_null(coh_cluster_strategy(cluster));
        coh_scope_end(scope);
    }
    unsetenv("COHORT_CLUSTER_INSECURE");

    cluster = coh_explicit_cluster(.chief = own, .workers = "localhost:1", .servers = "[::1]:1");
    coh_cluster_set_access(cluster, .listen = "192.0.2.1");
    assert_null(coh_cluster_strategy(cluster));
    assert_error(COH_ERROR_ARGUMENT, "192.0.2.1 is beyond loopback");
}

/* Forwards a task's advertised port to the one that it has bound, and drops connections. */
enum { MOST_PAIRS = 16 };
typedef struct forwarder {
    const char *host;
    int listener, port;
    int budget; /* bytes after which a connection is dropped, on average; 0 for never */
    _Atomic bool stops;
    int dropped;
    bool has_seen_plain_text;
    pthread_t thread;
} forwarder;

static void *forward(void *pointer) {
    forwarder *self = pointer;
    struct pollfd ends[2 * MOST_PAIRS + 1];
    int left[MOST_PAIRS] = {0};
    dice choices = {.seed = (uint64_t)self->port};
    for (int i = 0; i <= 2 * MOST_PAIRS; i++)
        ends[i] = (struct pollfd){i < 2 * MOST_PAIRS ? -1 : self->listener, POLLIN, 0};
    while (!self->stops && poll(ends, 2 * MOST_PAIRS + 1, 20) >= 0) {
        for (int i = 0; i < 2 * MOST_PAIRS; i++) {
            char bytes[16384];
            if (ends[i].fd < 0 || !ends[i].revents)
                continue;
            const ssize_t count = recv(ends[i].fd, bytes, sizeof bytes, MSG_DONTWAIT);
            self->has_seen_plain_text |= count > 0 && memmem(bytes, count, "cohort", 6);
            const bool is_spent = self->budget && (left[i / 2] -= (int)count) < 0;
            if (count > 0 && !is_spent && send(ends[i ^ 1].fd, bytes, count, MSG_NOSIGNAL) == count)
                continue;
            self->dropped += is_spent;
            close(ends[i].fd);
            close(ends[i ^ 1].fd);
            ends[i].fd = ends[i ^ 1].fd = -1;
        }
        for (int i = 0; ends[2 * MOST_PAIRS].revents && i < 2 * MOST_PAIRS; i += 2) {
            if (ends[i].fd >= 0)
                continue;
            ends[i].fd = accept(self->listener, NULL, NULL);
            ends[i + 1].fd = connect_to(self->host, self->port);
            left[i / 2] = roll(&choices, 0, 2 * self->budget);
            if (ends[i + 1].fd < 0 && close(ends[i].fd) == 0)
                ends[i].fd = -1;
            break;
        }
    }
    for (int i = 0; i <= 2 * MOST_PAIRS; i++)
        if (ends[i].fd >= 0)
            close(ends[i].fd);
    return NULL;
}

static forwarder train_through_forwarders(int servers, const char *key, int budget) {
    const roster cluster = roster_of(1, 2, servers, 0), bound = roster_of(1, 2, servers, 0);
    forwarder ports[MOST_TASKS], sum = {0};
    task tasks[MOST_TASKS];
    char addresses[MOST_TASKS][32];
    for (int i = 0; i < cluster.total; i++) {
        ports[i] = (forwarder){bound.hosts[i], listen_at(cluster.hosts[i], cluster.ports[i]),
                               bound.ports[i], .budget = budget};
        pthread_create(&ports[i].thread, NULL, forward, &ports[i]);
        snprintf(addresses[i], sizeof addresses[i], "%s:%d", bound.hosts[i], bound.ports[i]);
        tasks[i] = (task){count_rows, .key = key, .listen = addresses[i]};
        task_start(&tasks[i], &cluster, i);
    }
    for (int i = 0; i < cluster.total; i++)
        task_expect(&tasks[i], COH_OK, NULL);
    for (int i = 0; i < cluster.total; i++) {
        ports[i].stops = true;
        pthread_join(ports[i].thread, NULL);
        sum.dropped += ports[i].dropped;
        sum.has_seen_plain_text |= ports[i].has_seen_plain_text;
    }
    return sum;
}

TEST(the_advertised_address_may_differ_and_a_key_hides_the_traffic) {
    setenv("COHORT_CLUSTER_INSECURE", "1", 1);
    assert_true(train_through_forwarders(0, NULL, 0).has_seen_plain_text);
    unsetenv("COHORT_CLUSTER_INSECURE");
    assert_false(train_through_forwarders(0, NULL, 0).has_seen_plain_text);
    assert_false(train_through_forwarders(1, KEY, 0).has_seen_plain_text);
}

TEST(connections_that_keep_breaking_lose_and_repeat_no_step) {
    assert_true(train_through_forwarders(2, NULL, 400000).dropped > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(strangers_are_turned_away_and_training_goes_on),
        SCOPED(a_task_that_never_starts_is_named),
        SCOPED(training_does_without_a_spare_worker_and_says_so),
        SCOPED(a_task_that_starts_well_after_a_short_job_ends_well),
        SCOPED(a_chief_that_fails_before_it_trains_tells_the_others),
        SCOPED(a_port_in_use_is_named),
        SCOPED(a_task_listens_on_its_own_address_alone),
        SCOPED(beyond_loopback_it_takes_a_key_or_the_opt_out),
        SCOPED(the_advertised_address_may_differ_and_a_key_hides_the_traffic),
        SCOPED(connections_that_keep_breaking_lose_and_repeat_no_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
