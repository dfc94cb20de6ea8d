/* The header of a safetensors file: its length, then JSON with each tensor's type, shape and place.
 * The data follows without gaps, and callers stream it. Damage is COH_ERROR_DATA. */
#ifndef COHORT_FORMATS_SAFETENSORS_H
#define COHORT_FORMATS_SAFETENSORS_H

#include "base/json.h"
#include "base/memory.h"

#include <cohort/tensor.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors is little-endian");

#define SAFETENSORS_METADATA "__metadata__"
enum { SAFETENSORS_LENGTH_BYTES = 8, SAFETENSORS_MAX_HEADER = 100000000 };

typedef struct stored_tensor {
    const char *name;
    coh_spec spec; /* without a type if it is one that this version lacks */
    uint64_t offset, bytes;
} stored_tensor;

typedef LIST(stored_tensor) stored_tensors;

/* The bytes in front of the data, for tensors of which only name and spec count. The metadata, an
 * object of texts, comes first. The scope owns the result; NULL on failure. */
const char *safetensors_encode(json_object *metadata, const stored_tensor *tensors, size_t count,
                               size_t *size);

/* Takes the bytes in front of the data. The caller owns the JSON, which the next two borrow from.
 */
json_object *safetensors_parse(const char *start, size_t size);
coh_status safetensors_find(json_object *json, const char *name, stored_tensor *found);
/* Adds all tensors, in the order of their data. */
coh_status safetensors_list(json_object *json, stored_tensors *all);
/* The error for a tensor or a key of the metadata that is missing or wrong. */
coh_status safetensors_fail_at(const char *key);

#endif
