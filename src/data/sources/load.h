/* The kinds of file and folder that coh_load and coh_table_open read. */
#ifndef COHORT_DATA_SOURCES_LOAD_H
#define COHORT_DATA_SOURCES_LOAD_H

#include "base/file.h"
#include "data/dataset.h"

#include <cohort/table.h>

typedef enum data_split { SPLIT_TRAIN, SPLIT_VALIDATION, SPLIT_TEST, SPLIT_COUNT } data_split;

typedef struct data_format {
    /* Looks at a file's first bytes, after gzip. NULL for a folder. */
    bool (*recognise)(const void *start, size_t size);
    /* Marks the splits that there are, at least one. NULL if all is for training. */
    coh_status (*list_splits)(const char *path, bool has[SPLIT_COUNT]);
    /* A format has one of these two or both. The one that it lacks is made of the other. */
    coh_dataset *(*load)(const char *path, data_split split);
    coh_status (*fill_table)(coh_table *table, const char *path, data_split split);
} data_format;

extern const data_format idx_folder_format, idx_file_format, npy_format, npz_format;
/* CSV or TFRecord: a file, a pattern, a folder of them, or the prefix of shards. */
extern const data_format records_format;

bool idx_names_a_pair(const char *name);
/* Lists the files for records_format. A folder without any gives none. */
coh_status records_list(const char *path, file_names *paths);

/* The split that a word in a name stands for, such as "val" or "t10k"; SPLIT_COUNT if none. */
data_split split_named(const char *word, size_t length);
/* That of the last such word in a file's name. */
data_split split_in_name(const char *name);

/* Fills in a new table. */
coh_status load_table(coh_table *table, const char *path, const char *split);

/* `inputs` may be NULL after a failure. */
static inline coh_dataset *dataset_of_inputs(const tensor *inputs, const char *path) {
    return inputs ? dataset_of_columns(&(coh_column){COH_ROLE_INPUT, NULL, inputs->handle}, 1, path)
                  : NULL;
}

#endif
