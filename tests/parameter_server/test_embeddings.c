/* Embedding tables on parameter servers, of which only a batch's rows travel. */
#include "comm/endpoint.h"
#include "distribute/strategy.h"
#include "harness.h"
#include "nn/embeddings/recommender.h"

enum { ROWS = 60001, WIDTH = 5, IDS = 3, EXAMPLES = 50 };

typedef struct recipe {
    int optimizer;
    int32_t last_id;
    coh_tensor tables[2];        /* the chief's at the end */
    _Atomic uint64_t bytes_sent; /* by the workers */
} recipe;

/* Ids come from both ends of the table, so from both servers, and often twice. */
static coh_dataset *examples(int32_t last_id) {
    const coh_shape shape = COH_SHAPE(EXAMPLES, IDS);
    const coh_tensor picks = coh_random_integers(coh_random_key(1), shape, 0, 20);
    const coh_tensor ids =
        coh_where(coh_less(picks, coh_scalar(10)), picks, coh_add(picks, coh_scalar(last_id - 19)));
    return coh_batch(rated(ids, coh_random_uniform(coh_random_key(2), shape, 0.5, 2),
                           coh_random_uniform(coh_random_key(3), COH_SHAPE(EXAMPLES, 1), -1, 1)),
                     16);
}

static coh_status train(task *self, coh_strategy *strategy) {
    recipe *plan = self->user;
    coh_layer *layer = coh_feature_embedding(
        COH_TABLES({"common", ROWS, WIDTH},
                   {"own", ROWS, WIDTH, .optimizer = coh_adagrad(.learning_rate = 0.2)}),
        COH_FEATURES({"a", "common", .weighted = true}, {"b", "common"}, {"c", "own"}));
    coh_symbol *ids = coh_input(IDS, .dtype = COH_INT32, .name = "seen");
    coh_symbol *weights = coh_input(IDS, .name = "next");
    coh_symbol *x = coh_apply(layer, ids, weights, ids, ids);
    x = coh_apply(coh_concatenate_layer(), x, coh_symbol_output(x, 1), coh_symbol_output(x, 2));
    coh_model *model =
        coh_functional(COH_SYMBOLS(ids, weights), COH_SYMBOLS(coh_apply(coh_dense(1), x)));
    coh_compile(model, .optimizer = optimizer_number(plan->optimizer),
                .loss = coh_mean_squared_error());
    TRY(coh_fit(model, examples(plan->last_id), .epochs = 2));
    const coh_cluster *cluster = coh_strategy_cluster(strategy);
    for (int i = 0; coh_is_chief(strategy) && i < 2; i++)
        plan->tables[i] = coh_keep(coh_read(coh_model_weights(model).items[i]));
    if (cluster && coh_cluster_role(cluster) == COH_TASK_WORKER)
        plan->bytes_sent += strategy->endpoint->bytes_sent;
    return coh_error_status();
}

/* Gives the bytes that the workers have sent. */
static uint64_t compare(roster cluster, task model, int optimizer) {
    recipe expected = {optimizer, .last_id = ROWS - 1}, actual = {optimizer, .last_id = ROWS - 1};
    train(&(task){.user = &expected}, coh_current_strategy());
    assert_no_error();
    task tasks[MOST_TASKS];
    model.body = train;
    model.user = &actual;
    run_all(&cluster, model, tasks);
    for (int i = 0; i < 2; i++) {
        const coh_tensor gap = coh_abs(coh_sub(actual.tables[i], expected.tables[i]));
        assert_true(coh_item(coh_max(gap, COH_ALL_AXES)) < 1e-5);
        coh_release(actual.tables[i]);
        coh_release(expected.tables[i]);
    }
    return actual.bytes_sent;
}

TEST(one_worker_gives_the_embeddings_of_ordinary_training_and_sends_only_rows) {
    const int without_clipping[] = {0, 1, 2, 4};
    for (size_t i = 0; i < COUNT_OF(without_clipping); i++)
        assert_in_range(
            compare(roster_of(1, 1, 2, 0), (task){.replicas = 1 + (int)i}, without_clipping[i]), 1,
            ROWS * WIDTH * sizeof(float) / 10);
}

TEST(several_workers_without_staleness_give_them_too) {
    compare(roster_of(1, 2, 3, 0), (task){.is_bounded = true}, 1);
}

TEST(a_clipped_embedding_travels_whole) {
    compare(roster_of(1, 1, 2, 0), (task){0}, 6);
}

TEST(a_bad_id_is_named) {
    const roster cluster = roster_of(1, 1, 1, 0);
    task tasks[3];
    recipe plan = {.last_id = ROWS};
    for (int i = 0; i < 3; i++) {
        tasks[i] = (task){.body = train, .user = &plan};
        task_start(&tasks[i], &cluster, i);
    }
    for (int i = 0; i < 3; i++)
        task_expect(&tasks[i], COH_ERROR_DATA, "feature 'a' has the id 60001");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(one_worker_gives_the_embeddings_of_ordinary_training_and_sends_only_rows),
        SCOPED(several_workers_without_staleness_give_them_too),
        SCOPED(a_clipped_embedding_travels_whole),
        SCOPED(a_bad_id_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
