/* One compiled program: a whole graph, or one of its phases. */
#ifndef COHORT_BACKEND_PJRT_STAGE_H
#define COHORT_BACKEND_PJRT_STAGE_H

#include "backend/pjrt/group.h"
#include "backend/pjrt/hlo/module.h"

typedef struct stage {
    const group *devices;
    module module;
    pjrt_executable *executable;
    /* The caller sets the arguments, which it holds, and takes over the results. */
    device_buffers **arguments, **results;
    pjrt_buffer **buffers; /* both, as the plugin wants them */
} stage;

/* The caller frees the result, also after a failure. A freed stage's executable is kept for a
 * while, so that an eager op is compiled only once. */
coh_status stage_compile(stage *self, const module_request *request);
void stage_free(stage *self);

/* Does not wait for the devices. */
coh_status stage_start(stage *self);

#endif
