#include "harness.h"
#include "reviews.h"

typedef struct outcome {
    int length;
    coh_tensor table; /* the chief's embedding */
} outcome;

static coh_status train(task *self, coh_strategy *strategy) {
    outcome *result = self->user;
    coh_model *model = fit_reviews(result->length);
    if (model && coh_is_chief(strategy))
        result->table = coh_keep(coh_read(coh_model_trainable_weights(model).items[0]));
    return coh_error_status();
}

TEST(parameter_servers_train_on_raw_data) {
    for (int length = 0; length <= 4; length += 4) {
        const roster cluster = roster_of(1, 1, 1, 0);
        task tasks[MOST_TASKS];
        outcome result = {.length = length};
        run_all(&cluster, (task){.body = train, .user = &result}, tasks);
        assert_near(result.table, coh_model_trainable_weights(fit_reviews(length)).items[0], 1e-5);
        coh_release(result.table);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(parameter_servers_train_on_raw_data)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
