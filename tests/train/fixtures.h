/* Small models and data for the tests of training. */
#ifndef COHORT_TESTS_TRAIN_FIXTURES_H
#define COHORT_TESTS_TRAIN_FIXTURES_H

#include "checks.h"

#define assert_ok(call) ((void)(call), assert_no_error())
#define assert_about(got, wanted, tolerance) \
    assert_near(coh_scalar(got), coh_scalar(wanted), tolerance)

enum { SIDE = 8, CLASSES = 3 };

/* Random images whose brightest third tells their class. */
coh_dataset *pictures(int rows);
/* A convolution, dropout and a penalty, compiled with Adam and accuracy. */
coh_model *picture_model(int replicas, bool eager);

/* y = w x with w = 1, under mean squared error and SGD. */
coh_model *line_model(int replicas, double learning_rate);
/* Rows x = 0, 1, 2, ... with targets of zero. */
coh_dataset *counting(int rows);

coh_tensor first_weight(coh_model *model);
/* All the weights as one vector. */
coh_tensor flat_weights(coh_model *model);

#endif
