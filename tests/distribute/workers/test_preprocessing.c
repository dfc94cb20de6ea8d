/* Processes: 3 */
#include "reviews.h"

TEST(workers_give_the_bits_of_one_process) {
    coh_strategy *all = coh_multi_worker_strategy(.replicas = 6);
    for (int length = 0; length <= 4; length += 4)
        assert_same_bits(judged_under(all, length),
                         judged_under(coh_mirrored_strategy(.replicas = 6), length));
}

TEST(workers_must_have_one_vocabulary) {
    coh_strategy *all = coh_multi_worker_strategy(.replicas = 6);
    coh_layer *lookup = coh_string_lookup();
    coh_adapt_to(lookup,
                 coh_strings(COH_SHAPE(1), (const char *[]){coh_worker_index(all) ? "a" : "b"}));
    coh_strategy_enter(all);
    coh_model *model = coh_sequential(coh_input(1, .dtype = COH_STRING, .name = "town"), lookup);
    coh_strategy_exit(all);
    coh_predict(model, coh_batch(reviews(), REVIEW_BATCH));
    assert_error(COH_ERROR_CLUSTER, "string_lookup", "vocabulary");
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(workers_give_the_bits_of_one_process),
                                       SCOPED(workers_must_have_one_vocabulary)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
