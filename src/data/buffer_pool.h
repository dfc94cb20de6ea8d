/* The memory of batches that are done with, for the next ones. The C library would hand such large
 * blocks back to the system, and faulting them in again can cost more than decoding does. */
#ifndef COHORT_DATA_BUFFER_POOL_H
#define COHORT_DATA_BUFFER_POOL_H

#include "tensor/storage.h"

/* An object, which any thread may use. The caller owns the reference. */
typedef struct buffer_pool buffer_pool;
buffer_pool *buffer_pool_new(void);

/* storage_new, but the memory comes from the pool and goes back to it. */
storage *buffer_pool_take(buffer_pool *self, size_t bytes);

#endif
