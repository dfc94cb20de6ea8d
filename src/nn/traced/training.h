/* Traced losses, metrics, schedules and optimizers. Each is made from a serialized traced part,
 * which it retains to be saved again. The scope owns what is made. */
#ifndef COHORT_NN_TRACED_TRAINING_H
#define COHORT_NN_TRACED_TRAINING_H

#include "nn/metrics/metric.h"
#include "nn/optimizers/optimizer.h"
#include "nn/traced/traced.h"

#include <cohort/model.h>

coh_loss *traced_loss_new(json_object *json);
/* These give the part, borrowed, or NULL if the object is not a traced one. */
json_object *traced_loss_json(const coh_loss *loss);
/* This replica's part of the reduced loss. */
coh_tensor traced_loss_part(const coh_loss *loss, const samples *s);
/* True if it only stands for the model's compute_loss: see traced_model_step. Accepts NULL. */
bool traced_loss_is_models(const coh_loss *loss);
/* True if that compute_loss reads no targets for this output. Accepts NULL. */
bool traced_loss_ignores_targets(const coh_loss *loss);

coh_metric *traced_metric_new(json_object *json);
json_object *traced_metric_json(const coh_metric *metric);
/* True for one that the model updates itself. It adds up what each step leaves in the model's
 * variables, and reads no samples. Accepts NULL. */
bool traced_metric_is_models(const coh_metric *metric);
/* `model` is NULL for any other. */
coh_status traced_metric_update(const coh_metric *metric, tally *sums, const samples *s,
                                const coh_model *model);

coh_schedule *traced_schedule_new(json_object *json);
/* The function of a traced schedule, whose `user` is the part. */
coh_tensor traced_schedule_rate(coh_tensor step, void *user);

coh_optimizer *traced_optimizer_new(json_object *json, refusals *refused);
/* The part with the present learning rate. The caller owns the result. */
json_object *traced_optimizer_json(const coh_optimizer *self);
/* Makes the state, once the optimizer has its weights. */
coh_status traced_optimizer_build(coh_optimizer *self);
coh_status traced_optimizer_apply(const coh_optimizer *self, const coh_tensor *gradients,
                                  const coh_tensor *weights, int count);
coh_status traced_optimizer_finalize(const coh_optimizer *self);

#endif
