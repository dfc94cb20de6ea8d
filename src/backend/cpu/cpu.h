#ifndef COHORT_CPU_CPU_H
#define COHORT_CPU_CPU_H

#include "graph/backend.h"

extern const backend cpu_backend;

#endif
