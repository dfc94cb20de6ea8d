/* Small models and data for training on several workers. */
#ifndef COHORT_TESTS_DISTRIBUTE_WORKERS_MODELS_H
#define COHORT_TESTS_DISTRIBUTE_WORKERS_MODELS_H

#include "checks.h"

#define assert_ok(call) ((void)(call), assert_no_error())

/* y = w x with w = 1, under mean squared error. */
static inline coh_model *line_model(coh_strategy *strategy, coh_optimizer *optimizer) {
    coh_strategy_enter(strategy);
    coh_model *model = coh_sequential(coh_input(1), coh_dense(1, .use_bias = false));
    coh_strategy_exit(strategy);
    coh_assign(coh_model_weights(model).items[0], FLOATS(COH_SHAPE(1, 1), 1));
    assert_ok(coh_compile(model, .optimizer = optimizer, .loss = coh_mean_squared_error()));
    return model;
}

static inline double slope(coh_model *model) {
    return coh_item(coh_model_weights(model).items[0]);
}

static inline int64_t steps_taken(const coh_model *model) {
    return coh_optimizer_iterations(coh_model_optimizer(model));
}

/* A column of `rows` numbers from `first` on. */
static inline coh_tensor numbers(int first, int rows) {
    const coh_tensor x = coh_add(coh_cast(coh_range(rows), COH_FLOAT32), coh_scalar(first));
    return coh_reshape(x, COH_SHAPE(rows, 1));
}

static inline coh_dataset *towards_zero(coh_tensor x) {
    return coh_dataset_from(x, coh_zeros_like(x));
}

static inline coh_model *classifier(coh_strategy *strategy, int units) {
    coh_strategy_enter(strategy);
    coh_model *model = coh_sequential(coh_input(5), coh_dense(units, COH_TANH, .name = "hidden"),
                                      coh_dropout(0.25), coh_dense(3, COH_SOFTMAX));
    coh_strategy_exit(strategy);
    assert_ok(coh_compile(model, .optimizer = coh_adam(.learning_rate = 0.01),
                          .loss = coh_sparse_categorical_crossentropy(), .metrics = "accuracy"));
    return model;
}

static inline coh_dataset *labelled(int rows) {
    const coh_tensor x = coh_random_uniform(coh_random_key(rows), COH_SHAPE(rows, 5), -1, 1);
    return coh_dataset_from(x, coh_argmax(coh_slice(x, 1, 0, 3), 1));
}

/* The weights and the optimizer's state. Collective. */
static inline void assert_same_state(coh_model *actual, coh_model *expected) {
    const coh_weights a = coh_model_weights(actual), b = coh_model_weights(expected);
    for (int i = 0; i < b.count; i++)
        assert_same_bits(a.items[i], b.items[i]);
    coh_optimizer *ours = coh_model_optimizer(actual), *theirs = coh_model_optimizer(expected);
    for (int i = 0; i < coh_optimizer_variable_count(theirs); i++)
        assert_same_bits(coh_read(coh_optimizer_variable(ours, i)),
                         coh_optimizer_variable(theirs, i));
}

static inline void assert_same_logs(const coh_logs *actual, const coh_logs *expected) {
    assert_no_error();
    assert_int_equal(coh_logs_count(actual), coh_logs_count(expected));
    for (int i = 0; i < coh_logs_count(expected); i++)
        assert_true(coh_logs_value(actual, i) == coh_logs_value(expected, i));
}

#endif
