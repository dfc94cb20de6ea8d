/* What training needs of a model beyond its public calls. */
#ifndef COHORT_NN_MODEL_MODEL_H
#define COHORT_NN_MODEL_MODEL_H

#include <cohort/model.h>
#include <cohort/strategy.h>

/* The strategy that was current when the model was made; the model holds it. */
coh_strategy *model_strategy(const coh_model *model);

/* The object that compiling left, or NULL. It must not retain the model, which retains it. */
void *model_compiled(const coh_model *model);
void model_set_compiled(coh_model *model, void *compiled);

/* What training noted about its data, such as the names of the classes, or NULL. The model retains
 * it, and its file keeps it where Keras does not look. */
struct json_object *model_data_notes(const coh_model *model);
void model_set_data_notes(coh_model *model, struct json_object *notes);

/* The random state: an int64 scalar variable that counts the calls which drew. */
coh_tensor model_random_counter(const coh_model *model);

/* Of the first `count` trainable weights; zero where one has none. */
coh_status model_regularizers(const coh_model *model, coh_regularizer *regularizers, int count);

/* COH_SOFTMAX or COH_SIGMOID if one of them gives the output, and otherwise COH_LINEAR. */
coh_activation model_output_activation(const coh_model *model, int index);
/* True if no weights lie between a softmax or sigmoid and the output, as when one is reshaped. */
bool model_output_may_be_probabilities(const coh_model *model, int index);
/* True if Keras sees the outputs as a flat dict, whose keys are then their names. */
bool model_outputs_are_keyed(const coh_model *model);

#endif
