/* Compile settings and optimizer state in .keras files. */
#ifndef COHORT_TRAIN_SAVING_H
#define COHORT_TRAIN_SAVING_H

#include "train/compile.h"

/* Compiles the model as Keras's `compile_config` says, unless that is NULL or empty. What is not
 * supported is remembered, and fails only the calls that need it. */
coh_status training_from_json(coh_model *model, json_object *compile_config);
/* Gives NULL if the model is not compiled. The caller owns the result. */
coh_status training_to_json(const coh_model *model, json_object **compile_config);

/* Gives the model's optimizer, if it has a supported one, the values of Keras's
 * `optimizer.variables`. */
coh_status training_restore_optimizer(coh_model *model, const coh_tensor *values, int count);
/* The model's optimizer if it has a supported one, or NULL. Raises no error. */
coh_optimizer *training_saved_optimizer(const coh_model *model);
/* The variables that go into the model's file; perhaps none. The scope owns the array. */
coh_weights training_optimizer_variables(coh_model *model);

/* Fails with one error that names all unsupported losses and metrics, and perhaps the optimizer. */
coh_status training_refuse_unsupported(const compile_settings *settings, bool optimizer_too);

#endif
