#ifndef COHORT_RUNTIME_DEVICE_H
#define COHORT_RUNTIME_DEVICE_H

#include <cohort/device.h>

/* The number of the local device that the first `length` characters name. */
coh_status device_find(const char *name, size_t length, int *device);
/* The scope owns the text. */
const char *device_full_name(int task, int device);
/* This process's number in its job, which is 0 until it joins one. */
void device_set_task(int task);

#endif
