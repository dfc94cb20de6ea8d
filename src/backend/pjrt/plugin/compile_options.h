/* XLA's CompileOptionsProto, of which a few fields are written. */
#ifndef COHORT_BACKEND_PJRT_PLUGIN_COMPILE_OPTIONS_H
#define COHORT_BACKEND_PJRT_PLUGIN_COMPILE_OPTIONS_H

#include "backend/pjrt/plugin/plugin.h"
#include "base/memory.h"

/* For one partition, with replica r on the device that the plugin calls device_ids[r]. The caller
 * frees result->items, also after a failure. */
coh_status compile_options_write(const plugin *target, int replicas, const int *device_ids,
                                 byte_list *result);

#endif
