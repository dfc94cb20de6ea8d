/* Parts of a model that the library has no class for, which a file holds as lists of op calls.
 * docs/traced.md describes the format. */
#ifndef COHORT_NN_TRACED_TRACED_H
#define COHORT_NN_TRACED_TRACED_H

#include "nn/config.h"

#define TRACED_MODULE "cohort"
#define TRACED_CLASS "Traced"

enum { TRACED_VERSION = 1 };

/* The config of a serialized traced part, or NULL for any other value. */
json_object *traced_config(json_object *json);
/* Checks the version, and the programs under `key` in full. Each must take and give so many
 * tensors, and may use so many variables. */
coh_status traced_check(json_object *part, const char *key, size_t inputs, size_t outputs,
                        size_t variables);
/* Reads {"dtype": ..., "shape": [...]} with fixed extents. */
coh_status traced_read_spec(json_object *json, coh_spec *spec);

typedef struct traced_call {
    json_object *config; /* which traced_check has accepted */
    const char *key;
    const coh_tensor *inputs; /* zero handles for those that are absent */
    const coh_tensor *variables;
    size_t variable_count;
    struct coh_context *context; /* of a layer's call; may be NULL */
    bool training;
    bool finds_shapes; /* open extents are stand-ins, which the program need not accept */
} traced_call;

/* Replays the first program that suits the inputs. Masks travel with the tensors. An output that
 * the program leaves out is the zero handle. */
coh_status traced_run(const traced_call *call, coh_tensor *outputs);
/* Fails in a step whose variables are on parameter servers. */
coh_status traced_expect_synchronous(const char *what);

#endif
