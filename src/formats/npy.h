/* NumPy's .npy: a magic string, a version, a length, a Python dictionary as text, the elements. */
#ifndef COHORT_FORMATS_NPY_H
#define COHORT_FORMATS_NPY_H

#include "formats/reader.h"
#include "tensor/tensor.h"

bool npy_recognise(const void *start, size_t size);
/* Closes the reader, which may be NULL after a failure. The scope owns the tensor. */
tensor *npy_load(reader *from);

/* A tensor as a file: the header, and then its own memory. */
typedef struct npy_image {
    char header[320];
    size_t header_size;
    const void *data;
    size_t data_size;
} npy_image;

/* Unless `rows` is -1, `x` is a batch, and the header is that of an array with so many rows. */
coh_status npy_describe(coh_tensor x, int64_t rows, npy_image *image);

#endif
