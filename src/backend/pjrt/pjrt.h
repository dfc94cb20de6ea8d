#ifndef COHORT_BACKEND_PJRT_H
#define COHORT_BACKEND_PJRT_H

#include "graph/backend.h"

/* For graphs whose replica group has devices from pjrt_group. */
extern const backend pjrt_backend;

#endif
