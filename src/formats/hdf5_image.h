/* HDF5 files of arrays, held in memory. Reading one touches no other file and loads no plugin.
 * A thread has one open at a time. */
#ifndef COHORT_FORMATS_HDF5_IMAGE_H
#define COHORT_FORMATS_HDF5_IMAGE_H

#include <cohort/tensor.h>

typedef struct hdf5_image hdf5_image;

bool hdf5_recognise(const void *start, size_t size);

/* Borrows the bytes until it is closed. */
hdf5_image *hdf5_open(const void *bytes, size_t size);
/* Accepts NULL. */
void hdf5_close(hdf5_image *self);

/* The entries of a group; 0 if there is no such group. */
int64_t hdf5_count(hdf5_image *self, const char *group);
/* An array of the wanted shape, converted to the wanted type. With NULL, it has any shape, and is
 * int64 or float32. The scope owns it. */
coh_tensor hdf5_read(hdf5_image *self, const char *path, const coh_spec *wanted);

hdf5_image *hdf5_create(void);
coh_status hdf5_add_group(hdf5_image *self, const char *name);
/* Makes the groups on the way. */
coh_status hdf5_write(hdf5_image *self, const char *path, coh_tensor values);
/* The file's bytes, to free with memory_free. Only closing may follow. The same arrays always give
 * the same bytes. */
void *hdf5_finish(hdf5_image *self, size_t *size);

#endif
