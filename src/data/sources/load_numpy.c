/* What the arrays in NumPy's files are for, going by their names. */
#include "data/sources/load.h"

#include "base/error.h"
#include "formats/npy.h"
#include "formats/npz.h"

#include <string.h>
#include <strings.h>

#define WEIGHT_NAME "sample_weight"

static coh_dataset *load_npy(const char *path, data_split split) {
    (void)split;
    return dataset_of_inputs(npy_load(reader_open(path)), path);
}

/* An ending such as "_test" names a split only if there is an "x_test", since it might also be part
 * of an input's name. `length` gets the name's length without such an ending. */
static data_split split_of(const file_names *names, const char *name, size_t *length) {
    const char *ending = strrchr(name, '_');
    const data_split split = ending ? split_named(ending + 1, strlen(ending + 1)) : SPLIT_COUNT;
    for (size_t i = 0; split != SPLIT_COUNT && i < names->count; i++) {
        const char *other = names->items[i];
        if ((other[0] == 'x' || other[0] == 'X') && strcmp(other + 1, ending) == 0) {
            *length = ending - name;
            return split;
        }
    }
    *length = strlen(name);
    return SPLIT_TRAIN;
}

static coh_column label(const char *name) {
    if (strcasecmp(name, "x") == 0)
        return (coh_column){.role = COH_ROLE_INPUT, .name = name};
    if (strcasecmp(name, "y") == 0)
        return (coh_column){.role = COH_ROLE_TARGET, .name = name};
    if (strcmp(name, WEIGHT_NAME) == 0 || strcmp(name, WEIGHT_NAME "s") == 0)
        return (coh_column){.role = COH_ROLE_WEIGHT};
    if (strncmp(name, WEIGHT_NAME "_", sizeof WEIGHT_NAME) == 0)
        return (coh_column){.role = COH_ROLE_WEIGHT, .name = name + sizeof WEIGHT_NAME};
    return (coh_column){.role = COH_ROLE_BY_NAME, .name = name};
}

/* Keeps the order in which a map expects columns: inputs, named arrays, targets, weights. */
static void insert_in_order(coh_column *columns, int count, coh_column added) {
    static const int ranks[] = {
        [COH_ROLE_INPUT] = 0, [COH_ROLE_BY_NAME] = 1, [COH_ROLE_TARGET] = 2, [COH_ROLE_WEIGHT] = 3};
    for (; count > 0 && ranks[columns[count - 1].role] > ranks[added.role]; count--)
        columns[count] = columns[count - 1];
    columns[count] = added;
}

typedef struct npz_file {
    archive *zip;
    file_names arrays;
} npz_file;

/* The caller closes the file, also after a failure. */
static coh_status open_npz(const char *path, npz_file *file) {
    *file = (npz_file){.zip = archive_open(path)};
    if (!file->zip)
        return error_pending();
    TRY(npz_list(file->zip, &file->arrays));
    if (!file->arrays.count)
        return coh_fail(COH_ERROR_DATA, "%s: the zip archive holds no .npy arrays%s", path,
                        archive_has(file->zip, "config.json") ? "; it looks like a model"
                                                              : "; unpack it first");
    return COH_OK;
}

static void close_npz(npz_file *file) {
    archive_close(file->zip);
    file_names_free(&file->arrays);
}

static coh_status list_npz_splits(const char *path, bool has[SPLIT_COUNT]) {
    npz_file file;
    const coh_status status = open_npz(path, &file);
    for (size_t i = 0, length = 0; i < file.arrays.count; i++)
        has[split_of(&file.arrays, file.arrays.items[i], &length)] = true;
    close_npz(&file);
    return status;
}

/* `names` gets the strings that the columns point to. */
static coh_status read_columns(const char *path, npz_file *file, data_split split,
                               file_names *names, coh_column *columns) {
    for (size_t i = 0; i < file->arrays.count; i++) {
        const char *array = file->arrays.items[i];
        size_t length = 0;
        if (split_of(&file->arrays, array, &length) != split)
            continue;
        const int count = (int)names->count;
        if (count == COH_MAX_COLUMNS)
            return coh_fail(COH_ERROR_DATA, "%s: holds more than %d arrays", path, COH_MAX_COLUMNS);
        TRY(file_names_add(names, array, length));
        coh_column added = label(names->items[count]);
        added.values = tensor_handle(npz_load(file->zip, array));
        if (!added.values.id)
            return error_pending();
        insert_in_order(columns, count, added);
    }
    return COH_OK;
}

static coh_dataset *load_npz(const char *path, data_split split) {
    npz_file file;
    file_names names = {0};
    coh_column columns[COH_MAX_COLUMNS];
    coh_dataset *dataset = NULL;
    if (open_npz(path, &file) == COH_OK &&
        read_columns(path, &file, split, &names, columns) == COH_OK)
        dataset = dataset_of_columns(columns, (int)names.count, path);
    file_names_free(&names);
    close_npz(&file);
    return dataset;
}

const data_format npy_format = {.recognise = npy_recognise, .load = load_npy};
const data_format npz_format = {
    .recognise = archive_recognise, .list_splits = list_npz_splits, .load = load_npz};
