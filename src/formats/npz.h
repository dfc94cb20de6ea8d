/* NumPy's .npz: a zip archive with a member NAME.npy for each array. */
#ifndef COHORT_FORMATS_NPZ_H
#define COHORT_FORMATS_NPZ_H

#include "base/file.h"
#include "formats/archive.h"
#include "tensor/tensor.h"

/* The arrays' names, in the archive's order. */
coh_status npz_list(const archive *zip, file_names *names);
/* The scope owns the tensor. */
tensor *npz_load(archive *zip, const char *name);

#endif
