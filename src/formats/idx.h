/* IDX, the format of MNIST: two zero bytes, a type, a rank, 32-bit extents, and the elements, all
 * big-endian. */
#ifndef COHORT_FORMATS_IDX_H
#define COHORT_FORMATS_IDX_H

#include "tensor/tensor.h"

bool idx_recognise(const void *start, size_t size);
/* The file may be gzipped. The scope owns the tensor. */
tensor *idx_load(const char *path);

#endif
