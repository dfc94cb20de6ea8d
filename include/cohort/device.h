/* The devices of this process, under TensorFlow's names. A full name is
 * "/job:worker/replica:0/task:0/device:CPU:1", where the task is the worker's number; "/CPU:1",
 * "CPU:1" and "/device:CPU:1" mean the same. The scope owns the names that these calls give. */
#ifndef COHORT_DEVICE_H
#define COHORT_DEVICE_H

#include <cohort/tensor.h>

COH_BEGIN_DECLS

/* Makes the CPU this many logical devices, for the whole process; at first it is one. They share
 * its cores and memory, and let a program for several accelerators be rehearsed. */
COH_API coh_status coh_split_cpu(int devices);

COH_API int coh_device_count(void);
COH_API const char *coh_device_name(int index);

/* Between these calls, which nest, this thread makes tensors and runs ops on the device. Otherwise
 * an op runs where its first input is, and a new tensor is on the first device. */
COH_API coh_status coh_device_enter(const char *device);
COH_API coh_status coh_device_exit(void);

COH_API const char *coh_device_of(coh_tensor x);
/* The same values on another device. Gradients flow through the copy. */
COH_API coh_tensor coh_copy_to(coh_tensor x, const char *device);

COH_END_DECLS

#endif
