#ifndef COHORT_NN_OPTIMIZERS_SCHEDULE_H
#define COHORT_NN_OPTIMIZERS_SCHEDULE_H

#include "nn/config.h"

#include <cohort/optimizer.h>

/* NULL with an error, or with a refusal. The scope owns the result. */
coh_schedule *schedule_from_json(json_object *json, refusals *refused);
json_object *schedule_to_json(const coh_schedule *schedule);

#endif
