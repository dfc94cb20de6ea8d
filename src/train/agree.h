/* What the workers of a run must have in common. These calls are collective. */
#ifndef COHORT_TRAIN_AGREE_H
#define COHORT_TRAIN_AGREE_H

#include "train/compile.h"

#include <cohort/strategy.h>

/* The layers, weights and the compile settings that the mode uses, and the values in the model's
 * file. The model takes on the chief's seed, as it will its weights. */
coh_status agree_on_model(coh_model *model, step_mode mode);

typedef struct named_number {
    const char *name;
    double value;
} named_number;

/* The list ends with a NULL name. */
coh_status agree_on_numbers(coh_strategy *strategy, const named_number *numbers);
coh_status agree_on_class_weights(coh_strategy *strategy, coh_numbers weights);
/* The plain tensors of a batch, which stand for the global one. */
coh_status agree_on_batch(coh_strategy *strategy, const coh_tensor *batch, int length);

#endif
