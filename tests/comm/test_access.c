/* Where a task plans to listen, and with which key. No socket is opened and no name looked up. */
#include "comm/access.h"
#include "scratch.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <pthread.h>
#include <sys/stat.h>

/* The names of a stock Debian machine that is called "own". */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai) {
    (void)service;
    static _Thread_local struct sockaddr_in address = {.sin_family = AF_INET};
    static _Thread_local struct addrinfo found = {.ai_family = AF_INET,
                                                  .ai_addrlen = sizeof address};
    if (!(req->ai_flags & AI_NUMERICHOST) && strcmp(name, "own") == 0)
        name = "127.0.1.1";
    found.ai_addr = (struct sockaddr *)&address;
    *pai = &found;
    return inet_pton(AF_INET, name, &address.sin_addr) == 1 ? 0 : EAI_NONAME;
}

void freeaddrinfo(struct addrinfo *ai) {
    (void)ai;
}

static access_plan plan_of(const char *workers, const char *listen, bool insecure) {
    access_plan plan = {0};
    const coh_scope scope = coh_scope_begin();
    coh_cluster *cluster = coh_explicit_cluster(.workers = workers, .role = COH_TASK_WORKER);
    coh_cluster_set_access(cluster, .listen = listen, .insecure = insecure);
    access_decide(cluster, 1, &plan);
    coh_scope_end(scope);
    return plan;
}

static void a_name_that_is_loopback_only_here_is_reached_by_other_hosts(void **state) {
    (void)state;
    assert_string_equal(plan_of("own:7,other:7", NULL, true).address, "0.0.0.0:7");
    assert_string_equal(plan_of("own:7,own:8,127.0.0.1:9", NULL, true).address, "127.0.1.1:7");
    assert_string_equal(plan_of("own:7,other:7", "own", true).address, "127.0.1.1:7");
    assert_string_equal(plan_of("127.0.1.1:7,other:7", NULL, true).address, "127.0.1.1:7");
    assert_no_error();
    assert_string_equal(plan_of("own:7,other:7", NULL, false).address, "");
    assert_error(COH_ERROR_ARGUMENT, "COHORT_CLUSTER_KEY");
}

static void *plan_on_loopback(void *plan) {
    *(access_plan *)plan = plan_of("127.0.0.1:7,127.0.0.1:8", NULL, false);
    return NULL;
}

static void loopback_tasks_share_a_key_that_only_their_user_can_read(void **state) {
    (void)state;
    char home[256], path[64];
    setenv("HOME", getcwd(home, sizeof home), 1);
    unsetenv("XDG_CONFIG_HOME");
    umask(0);
    access_plan plans[8];
    pthread_t tasks[COUNT_OF(plans)];
    for (size_t i = 0; i < COUNT_OF(plans); i++)
        pthread_create(&tasks[i], NULL, plan_on_loopback, &plans[i]);
    for (size_t i = 0; i < COUNT_OF(plans); i++) {
        pthread_join(tasks[i], NULL);
        assert_true(plans[i].has_key);
        assert_memory_equal(plans[i].key, plans[0].key, KEY_BYTES);
    }
    struct stat facts;
    snprintf(path, sizeof path, ".config/cohort/cohort-cluster-%u.key", geteuid());
    assert_int_equal(stat(path, &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0600);

    chmod(path, 0640);
    plan_on_loopback(&plans[1]);
    assert_error(COH_ERROR_IO, path, "closed to all others");
    unlink(path);
    plan_on_loopback(&plans[1]);
    assert_no_error();
    assert_memory_not_equal(plans[1].key, plans[0].key, KEY_BYTES);
    assert_false(plan_of("127.0.0.1:7,127.0.0.1:8", NULL, true).has_key);
}

int main(void) {
    unsetenv("COHORT_CLUSTER_KEY");
    const struct CMUnitTest tests[] = {
        scratch_test(a_name_that_is_loopback_only_here_is_reached_by_other_hosts),
        scratch_test(loopback_tasks_share_a_key_that_only_their_user_can_read)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
