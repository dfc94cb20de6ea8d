/* HDF5's global heap, which holds strings of variable length. The library trusts a file's
 * references into it, and crashes on a damaged one, so they are followed here. */
#ifndef COHORT_FORMATS_HDF5_HEAP_H
#define COHORT_FORMATS_HDF5_HEAP_H

#include <cohort/ragged.h>

/* A length, the address of a collection, and an object's number in it. */
enum { HDF5_HEAP_REFERENCE_SIZE = 16 };

/* The string's bytes within the file. The data is NULL if the reference leads to none. */
coh_span hdf5_heap_find(coh_span file, const void *reference);

#endif
