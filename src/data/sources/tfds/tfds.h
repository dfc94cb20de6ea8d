/* A data set as its description tells of it. */
#ifndef COHORT_DATA_SOURCES_TFDS_TFDS_H
#define COHORT_DATA_SOURCES_TFDS_TFDS_H

#include "base/file.h"
#include "base/json.h"
#include "base/object.h"
#include "data/sources/records.h"

#include <cohort/tfds.h>

#define TFDS_INFO_FILE "dataset_info.json"

typedef struct tfds_split {
    coh_tfds_split about;
    int64_t *file_rows;
    const char *file_template;
} tfds_split;

typedef struct tfds_feature {
    coh_tfds_feature about;
    feature_encoding encoding;
} tfds_feature;

static inline feature_encoding tfds_encoding(const coh_tfds_feature *feature) {
    return ((const tfds_feature *)feature)->encoding;
}

typedef struct download_set download_set;

typedef struct tfds {
    object base;
    coh_tfds_info info;
    LIST(coh_tfds_split *) splits;     /* each is a tfds_split */
    LIST(coh_tfds_feature *) features; /* each is a tfds_feature */
    LIST(void *) blocks;               /* the memory that all of these point to */
    const download_set *download;      /* NULL for a prepared folder */
} tfds;

/* The scope owns it. */
tfds *tfds_new(void);
/* Has `self` free a block from memory.h, and returns it. NULL passes through. */
void *tfds_own(tfds *self, void *block);
/* Both give a zeroed entry with a copy of the name. */
tfds_split *tfds_add_split(tfds *self, const char *name, int64_t files);
coh_tfds_feature *tfds_add_feature(tfds *self, const char *name);
/* Completes `info`. The names may be NULL. */
void tfds_finish(tfds *self, const char *input, const char *target);

/* A file in a folder. Release it with json_object_put. */
json_object *tfds_read_json(const char *folder, const char *name);
coh_status tfds_read_info(tfds *self, const char *folder);
coh_status tfds_read_features(tfds *self);

/* Finds or downloads it. The scope owns the result. */
tfds *tfds_open(const char *name, const coh_tfds_options *options);

/* Rows from `first` up to `end`. */
typedef struct tfds_slice {
    const tfds_split *split;
    int64_t first, end;
} tfds_slice;
typedef LIST(tfds_slice) tfds_slices;
/* The caller frees the items, also after a failure. */
coh_status tfds_parse_split(const tfds *self, const char *text, tfds_slices *slices);

/* NULL if no data set of this name downloads itself. */
const download_set *download_set_named(const char *name);
coh_status download_set_fetch(tfds *self, const download_set *set, bool shows_progress);
coh_dataset *download_set_rows(const tfds *self, const tfds_slices *slices,
                               const coh_tfds_options *options);

#endif
