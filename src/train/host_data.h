/* The end of the input pipeline for a model that leaves steps to the host: see
 * nn/model/host_steps.h. */
#ifndef COHORT_TRAIN_HOST_DATA_H
#define COHORT_TRAIN_HOST_DATA_H

#include <cohort/dataset.h>
#include <cohort/model.h>

/* Adds the model's host steps to a distributed dataset. `columns` names the column for each of the
 * `length` tensors of a step's batch, or is -1; afterwards it does so for the new dataset, which
 * has the steps' results and no strings. */
coh_dataset *host_data(const coh_model *model, coh_dataset *data, int *columns, int length);

#endif
