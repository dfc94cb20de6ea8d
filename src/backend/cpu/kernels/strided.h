/* Copies between a dense array and a strided one: broadcasts, transposes, slices and joins. */
#ifndef COHORT_CPU_STRIDED_H
#define COHORT_CPU_STRIDED_H

#include <cohort/tensor.h>

/* Where the elements of a dense array lie in another. Start with `item` alone. */
typedef struct strided {
    size_t item; /* bytes */
    int rank;
    int64_t dims[COH_MAX_RANK], strides[COH_MAX_RANK]; /* in elements; may be zero or negative */
} strided;

/* Appends an axis, merging it with the one before where that gives longer runs. */
void strided_add_axis(strided *layout, int64_t extent, int64_t stride);

/* Reads elements `first` onwards into `dense`, on this thread. */
void strided_read(const strided *layout, void *dense, const void *sparse, int64_t first,
                  int64_t count);
void strided_read_all(int threads, const strided *layout, void *dense, const void *sparse);
void strided_write_all(int threads, const strided *layout, const void *dense, void *sparse);

#endif
