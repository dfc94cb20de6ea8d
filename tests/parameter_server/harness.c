#include "harness.h"

#include <arpa/inet.h>
#include <time.h>
#include <unistd.h>

struct sockaddr_in socket_address(const char *host, int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    inet_pton(AF_INET, host, &address.sin_addr);
    return address;
}

int listen_at(const char *host, int port) {
    const struct sockaddr_in address = socket_address(host, port);
    const int own = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(own, (const struct sockaddr *)&address, sizeof address) == 0 && listen(own, 16) == 0)
        return own;
    close(own);
    return -1;
}

int connect_to(const char *host, int port) {
    const struct sockaddr_in address = socket_address(host, port);
    const int own = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(own, (const struct sockaddr *)&address, sizeof address) == 0)
        return own;
    close(own);
    return -1;
}

void await_listener(const roster *cluster, int number) {
    int probe = -1;
    for (int i = 0; i < 100 * PATIENCE; i++, sleep_seconds(0.01))
        if ((probe = connect_to(cluster->hosts[number], cluster->ports[number])) >= 0)
            break;
    assert_true(probe >= 0);
    close(probe);
}

roster roster_of(int chiefs, int workers, int servers, int evaluators) {
    static int next_port = 20000;
    roster made = {{chiefs, workers, servers, evaluators},
                   .total = chiefs + workers + servers + evaluators};
    const unsigned process = (unsigned)getpid();
    for (int i = 0; i < made.total; i++) {
        snprintf(made.hosts[i], sizeof made.hosts[i], "127.%u.%u.%u", 64 + (process >> 16 & 63),
                 process >> 8 & 255, process & 255);
        int probe = -1;
        while (probe < 0 && next_port < 30000)
            probe = listen_at(made.hosts[i], made.ports[i] = next_port++);
        assert_true(probe >= 0);
        close(probe);
    }
    return made;
}

tf_config config_of(const roster *cluster, int number) {
    tf_config config;
    FILE *stream = fmemopen(config.text, sizeof config.text, "w");
    int next = 0, own_role = 0, own_index = 0;
    fputs("{\"cluster\": {", stream);
    for (int role = 0; role < 4; role++) {
        fprintf(stream, "%s\"%s\": [", role ? ", " : "", coh_task_role_name(role));
        for (int index = 0; index < cluster->counts[role]; index++, next++) {
            fprintf(stream, "%s\"%s:%d\"", index ? ", " : "", cluster->hosts[next],
                    cluster->ports[next]);
            own_role = next == number ? role : own_role;
            own_index = next == number ? index : own_index;
        }
        fputs("]", stream);
    }
    fprintf(stream, "}, \"task\": {\"type\": \"%s\", \"index\": %d}}", coh_task_role_name(own_role),
            own_index);
    fclose(stream);
    return config;
}

static void keep_notice(const char *message, void *user) {
    task *self = user;
    const size_t used = strlen(self->notices);
    snprintf(self->notices + used, sizeof self->notices - used, "%s\n", message);
}

static coh_status join_and_run(void *pointer) {
    task *self = pointer;
    coh_cluster *cluster = coh_tf_config_cluster(self->config.text);
    coh_cluster_set_access(cluster, .key = self->key, .listen = self->listen);
    coh_strategy *strategy =
        coh_cluster_strategy(cluster, .replicas = self->replicas, .devices = self->devices,
                             .timeout = self->timeout > 0 ? self->timeout : PATIENCE,
                             .staleness = self->is_bounded ? self->staleness : -1);
    return coh_strategy_enter(strategy) == COH_OK ? self->body(self, strategy) : coh_error_status();
}

static void *run_task(void *pointer) {
    task *self = pointer;
    coh_set_threads(1);
    coh_set_notice_handler(keep_notice, self);
    self->status = coh_run_restartable(join_and_run, self);
    snprintf(self->message, sizeof self->message, "%s", coh_error_message());
    return NULL;
}

void task_start(task *self, const roster *cluster, int number) {
    self->number = number;
    self->config = config_of(cluster, number);
    assert_int_equal(pthread_create(&self->thread, NULL, run_task, self), 0);
}

bool task_ends_with(task *self, coh_status status, const char *piece) {
    pthread_join(self->thread, NULL);
    if (self->status == status && (!piece || strstr(self->message, piece)))
        return true;
    print_message("task %d ended with %d: %s\n%s", self->number, self->status, self->message,
                  self->notices);
    return false;
}

void task_expect(task *self, coh_status status, const char *piece) {
    assert_true(task_ends_with(self, status, piece));
}

void expect_with_some_timeout(bool (*attempt)(double timeout, const void *user), const void *user) {
    assert_true(attempt(1, user) || attempt(4, user) || attempt(16, user));
}

void run_all(const roster *cluster, task model, task *tasks) {
    for (int i = cluster->total - 1; i >= 0; i--) {
        tasks[i] = model;
        task_start(&tasks[i], cluster, i);
    }
    for (int i = 0; i < cluster->total; i++)
        task_expect(&tasks[i], COH_OK, NULL);
}

void sleep_seconds(double seconds) {
    nanosleep(&(struct timespec){(time_t)seconds, (long)(1e9 * fmod(seconds, 1))}, NULL);
}

enum { UNITS = 512 };

coh_model *counting_model(void) {
    coh_model *model = coh_sequential(coh_input(COUNTED_ROWS), coh_dense(UNITS, .use_bias = false));
    const coh_weights weights = coh_model_weights(model);
    if (weights.count)
        coh_assign(weights.items[0], coh_zeros(COH_FLOAT32, COH_SHAPE(COUNTED_ROWS, UNITS)));
    coh_compile(model, .optimizer = coh_sgd(.learning_rate = UNITS * COUNTED_BATCH),
                .loss = coh_mean_absolute_error());
    return model;
}

static _Thread_local void (*row_hook)(void);

static coh_status make_row(int64_t index, coh_tensor *row, void *user) {
    (void)user;
    if (index >= COUNTED_ROWS)
        return COH_END;
    if (row_hook)
        row_hook();
    float input[COUNTED_ROWS] = {0}, target[UNITS];
    input[index] = 1;
    for (int i = 0; i < UNITS; i++)
        target[i] = 1000;
    row[0] = coh_floats(COH_SHAPE(COUNTED_ROWS), input);
    row[1] = coh_floats(COH_SHAPE(UNITS), target);
    return coh_error_status();
}

static bool keep_all(const coh_tensor *element, void *user) {
    (void)element, (void)user;
    return true;
}

coh_dataset *counting_data(void (*on_row)(void), bool has_known_size) {
    const coh_spec specs[] = {{COH_FLOAT32, COH_SHAPE(COUNTED_ROWS)},
                              {COH_FLOAT32, COH_SHAPE(UNITS)}};
    row_hook = on_row;
    coh_dataset *rows = coh_dataset_from_callback(make_row, specs, 2, .rows = COUNTED_ROWS);
    rows = coh_shuffle(has_known_size ? rows : coh_filter(rows, keep_all), COUNTED_ROWS);
    return coh_batch(rows, COUNTED_BATCH);
}

coh_status check_counts(coh_model *model, int epochs) {
    const float *kernel = coh_data(coh_model_weights(model).items[0]);
    const int64_t steps = coh_optimizer_iterations(coh_model_optimizer(model));
    if (steps != (int64_t)epochs * COUNTED_STEPS)
        return coh_fail(COH_ERROR_DATA, "the optimizer has taken %lld steps", (long long)steps);
    for (int i = 0; i < COUNTED_ROWS * UNITS; i++)
        if (kernel[i] != (float)epochs)
            return coh_fail(COH_ERROR_DATA, "row %d was used %g times", i / UNITS, kernel[i]);
    /* The loss before each update is 1000 less the epochs done, so the tallies are exact too. */
    for (int i = 0; i < epochs; i++)
        if (fabs(coh_logs_get(coh_history(model, i), "loss") - (1000 - i)) > 0.3)
            return coh_fail(COH_ERROR_DATA, "epoch %d has the wrong loss", i);
    return coh_error_status();
}
