/* The files of a source, which must stay as they were when it first looked at each. Once the set is
 * filled, any thread may use it. */
#ifndef COHORT_DATA_FILE_SET_H
#define COHORT_DATA_FILE_SET_H

#include "base/file.h"
#include "base/object.h"

typedef struct file_set {
    object base;
    file_names paths;
    uint64_t extra; /* a checksum of what else decides the rows, such as the labels of images */
    _Atomic uint64_t checksum;
    struct {
        _Atomic uint64_t inspected, opened; /* a server may name the two differently */
    } versions[];
} file_set;

/* Takes over the paths, also if it fails. The caller owns the reference. */
file_set *file_set_new(file_names *paths);
/* Fails with COH_ERROR_IO if the file has changed or gone. */
coh_status file_set_check(file_set *self, int64_t index);
/* file_read, with that check. */
char *file_set_read(file_set *self, int64_t index, size_t limit, size_t *size);
/* Of the content and order of the files: see dataset_identify. */
coh_status file_set_checksum(file_set *self, uint64_t *checksum);

/* Goes on with a CRC-64, which starts at 0. */
uint64_t checksum_add(uint64_t checksum, const void *bytes, size_t size);
/* The same for a part of data that has `total` bytes, and is sampled if those are too many. */
uint64_t checksum_add_part(uint64_t checksum, const void *bytes, size_t size, uint64_t total);

#endif
