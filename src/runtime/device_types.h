/* The types of device, and the plugins behind them. */
#ifndef COHORT_RUNTIME_DEVICE_TYPES_H
#define COHORT_RUNTIME_DEVICE_TYPES_H

#include "backend/pjrt/client.h"
#include "graph/backend.h"

#include <cohort/replica.h>

typedef enum device_type { DEVICE_CPU, DEVICE_XLA_CPU, DEVICE_GPU, DEVICE_TPU } device_type;
enum { DEVICE_TYPES = DEVICE_TPU + 1 };

/* Tensors and strategies name a device by one number, in which the native CPU's come first. */
static inline int device_number(device_type type, int index) {
    return (int)type * COH_MAX_REPLICAS + index;
}

static inline device_type device_type_of(int device) {
    return (device_type)(device / COH_MAX_REPLICAS);
}

static inline int device_index_of(int device) {
    return device % COH_MAX_REPLICAS;
}

/* "xla-cpu" and "XLA_CPU". */
const char *device_type_name(device_type type);
const char *device_type_label(device_type type);
/* Whether the text starts with a type in either spelling and any case. Passes over it. */
bool device_type_read(const char **text, device_type *type);
/* The same for a whole text, without and with an error. */
bool device_type_is_named(const char *name, device_type *type);
coh_status device_type_find(const char *name, device_type *type);
coh_status device_type_in_use(device_type *type);

/* Whether the plugin makes as many devices as are asked for. */
bool device_type_is_virtual(device_type type);
/* From now on, XLA's CPU devices do or do not stand in for the TPU's. */
void device_type_rehearse_tpu(bool rehearse);

/* The client of a type that is not native, with at least so many devices. */
pjrt_client *device_type_open(device_type type, int devices);
/* A device_group_finder. */
coh_status device_group_of(int device, const device_group **found);
/* How many devices are listed. Opens them. */
coh_status device_type_count(device_type type, int *count);

#endif
