/* A small model that uses one table twice, and data with many repeated ids. */
#ifndef COHORT_TESTS_NN_EMBEDDINGS_RECOMMENDER_H
#define COHORT_TESTS_NN_EMBEDDINGS_RECOMMENDER_H

#include "checks.h"

/* The width does not divide a slice, so some rows lie on two workers. */
enum { EMBEDDING_ROWS = 997, EMBEDDING_WIDTH = 7, USED_ROWS = 900, RATINGS = 75 };

static inline coh_model *recommender(coh_strategy *strategy, coh_optimizer *optimizer,
                                     coh_split split, coh_initializer_kind start) {
    coh_strategy_enter(strategy);
    coh_layer *table = coh_embedding(EMBEDDING_ROWS, EMBEDDING_WIDTH, .split = split,
                                     .embeddings_initializer = {start}, .name = "items");
    coh_symbol *seen = coh_input(5, .dtype = COH_INT32, .name = "seen");
    coh_symbol *next = coh_input(1, .dtype = COH_INT32, .name = "next");
    coh_symbol *both =
        coh_apply(coh_concatenate_layer(.axis = 1), coh_apply(table, seen), coh_apply(table, next));
    coh_symbol *hidden = coh_apply(coh_dense(40, COH_TANH), coh_apply(coh_flatten(), both));
    coh_model *model =
        coh_functional(COH_SYMBOLS(seen, next), COH_SYMBOLS(coh_apply(coh_dense(1), hidden)));
    coh_strategy_exit(strategy);
    coh_compile(model, .optimizer = optimizer, .loss = coh_mean_squared_error());
    assert_no_error();
    return model;
}

static inline coh_dataset *rated(coh_tensor seen, coh_tensor next, coh_tensor y) {
    const coh_column columns[] = {
        {COH_ROLE_INPUT, "seen", seen}, {COH_ROLE_INPUT, "next", next}, {COH_ROLE_TARGET, NULL, y}};
    return coh_dataset_from_columns(columns, 3);
}

/* The last batch has three rows, so some replicas get none. */
static inline coh_dataset *ratings(void) {
    const coh_tensor seen =
        coh_random_integers(coh_random_key(1), COH_SHAPE(RATINGS, 5), 0, USED_ROWS);
    const coh_tensor next = coh_random_integers(coh_random_key(2), COH_SHAPE(RATINGS, 1), 495, 499);
    const coh_tensor y = coh_random_uniform(coh_random_key(3), COH_SHAPE(RATINGS, 1), -1, 1);
    return coh_batch(rated(seen, next, y), 24);
}

static inline coh_tensor embedding_of(coh_model *model) {
    return coh_model_weights(model).items[0];
}

/* Weights and optimizer state; a tolerance of 0 asks for the same bits. Collective. */
static inline void assert_alike(coh_model *actual, coh_model *expected, double tolerance) {
    assert_no_error();
    const coh_weights a = coh_model_weights(actual), b = coh_model_weights(expected);
    coh_optimizer *ours = coh_model_optimizer(actual), *theirs = coh_model_optimizer(expected);
    for (int i = 0; i < b.count + coh_optimizer_variable_count(theirs); i++) {
        const coh_tensor got =
            coh_read(i < b.count ? a.items[i] : coh_optimizer_variable(ours, i - b.count));
        const coh_tensor wanted =
            coh_read(i < b.count ? b.items[i] : coh_optimizer_variable(theirs, i - b.count));
        if (tolerance == 0)
            assert_same_bits(got, wanted);
        else
            assert_near(got, wanted, tolerance);
    }
}

enum { ROW_WISE_OPTIMIZERS = 4, OPTIMIZERS = 8 };

/* The first ones update by row. */
static inline coh_optimizer *optimizer_number(int number) {
    switch (number) {
    case 0:
        return coh_sgd(.learning_rate = 0.1);
    case 1:
        return coh_adagrad(.schedule = coh_exponential_decay(0.1, 4, 0.5));
    case 2:
        return coh_lazy_adam(.learning_rate = 0.01);
    case 3:
        return coh_adagrad(.learning_rate = 0.1, .clipvalue = 0.003);
    case 4:
        return coh_adam(.learning_rate = 0.01);
    case 5:
        return coh_sgd(.learning_rate = 0.1, .momentum = 0.9);
    case 6:
        return coh_adagrad(.learning_rate = 0.1, .global_clipnorm = 0.05);
    default:
        return coh_lazy_adam(.learning_rate = 0.01, .weight_decay = 0.1);
    }
}

#endif
