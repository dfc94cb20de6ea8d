/* Values between the host, where replicas' rows lie one after the other, and devices, where they
 * are padded to a capacity. Each result is a reference that the caller owns. */
#ifndef COHORT_BACKEND_PJRT_TRANSFER_H
#define COHORT_BACKEND_PJRT_TRANSFER_H

#include "backend/pjrt/group.h"

/* Some steps in a program that has room for `most_steps` of `capacity` rows each. */
typedef struct chunk {
    const graph *graph;
    const run_request *steps;
    int count;
    int64_t most_steps, capacity;
} chunk;

device_buffers *upload_input(const chunk *self, const node *input);
/* The facts of hlo/lowering.h as [local replicas, most_steps, FACT_COUNT]. */
void list_facts(const chunk *self, int64_t *facts);
device_buffers *upload_facts(const chunk *self, const int64_t *facts);
/* Of the last step. An empty value has no `values`. */
storage *download_output(const chunk *self, const node *output, const device_buffers *values);

/* The value of a variable's node on these devices, whole or in parts. It is uploaded unless it is
 * there already. */
device_buffers *variable_on(const group *devices, const node *leaf);
/* Gives it a new value there, after variable_on. */
void variable_replace(tensor *variable, device_buffers *values);
/* After the call that made that value has failed: goes back to the host's, if that is the one
 * before. Otherwise the old value is lost, and reading the variable fails. */
void variable_recover(tensor *variable);

/* Collective. The sum over the workers of a value that is the same on a worker's devices. It
 * starts with communicator_all_reduce_status, where a worker that has failed meets the others. */
coh_status sum_over_workers(const graph *source, const coh_spec *spec, const device_buffers *own,
                            device_buffers **sum);

#endif
