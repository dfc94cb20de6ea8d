/* What a model leaves to the host: each input of a layer that its class's host_hooks convert. The
 * steps are numbered as a call of the model meets them, those of nested models included.
 *
 * A call on plain tensors does them as it goes. A traced one cannot, so it is *fed*: it takes the
 * steps' results, and then the model's inputs, of which strings and lists are left out. */
#ifndef COHORT_NN_MODEL_HOST_STEPS_H
#define COHORT_NN_MODEL_HOST_STEPS_H

#include <cohort/model.h>

int host_step_count(const coh_model *model);
/* Of each step's result, with COH_ANY for an extent that differs between batches. */
coh_status host_step_specs(const coh_model *model, coh_spec *specs);
/* Gives each step's result for a batch of the model's inputs. Threads may call it at once. */
coh_status host_steps_run(const coh_model *model, const coh_tensor *inputs, coh_tensor *results);

/* The places in the array that a fed call takes. */
static inline int model_fed_count(const coh_model *model) {
    return host_step_count(model) + coh_model_input_count(model);
}
/* False for the place of an input that only the host reads; its handle is zero. */
bool model_is_fed(const coh_model *model, int place);
/* coh_model_call_many_with for such an array. */
coh_status model_call_fed(coh_model *model, const coh_tensor *fed, coh_tensor *outputs,
                          const coh_model_call_options *options);

#endif
