/* IDX files come in pairs named SET-SPLIT-images-idx3-ubyte and SET-SPLIT-labels-idx1-ubyte. The
 * set is optional, a dot may stand before "idx", and ".gz" may follow. */
#include "data/sources/load.h"

#include "base/error.h"
#include "base/file.h"
#include "formats/idx.h"

#include <inttypes.h>
#include <string.h>

#define SEPARATORS "-_."

/* The length of what comes before `contents` ("images" or "labels") in a name of that form, or
 * else -1. */
static int prefix_length(const char *name, const char *contents) {
    for (const char *at = strstr(name, contents); at; at = strstr(at + 1, contents)) {
        const char *rest = at + strlen(contents);
        if (strspn(rest, SEPARATORS) == 1 && strncmp(rest + 1, "idx", 3) == 0)
            return (int)(at - name);
    }
    return -1;
}

static int either_prefix_length(const char *name) {
    const int length = prefix_length(name, "images");
    return length < 0 ? prefix_length(name, "labels") : length;
}

bool idx_names_a_pair(const char *name) {
    return either_prefix_length(name) >= 0;
}

/* SPLIT_COUNT for a file that is not one of a pair. */
static data_split split_of(const char *name) {
    const int length = either_prefix_length(name);
    data_split split = length < 0 ? SPLIT_COUNT : SPLIT_TRAIN;
    for (int at = 0; at < length; at++) {
        const size_t word = strcspn(name + at, SEPARATORS);
        const data_split named = split_named(name + at, word);
        split = named == SPLIT_COUNT ? split : named;
        at += (int)word;
    }
    return split;
}

/* The images or labels of the pair that `partner` belongs to. The names are sorted, so a plain file
 * wins over its gzipped copy. */
static const char *find_in_pair(const file_names *names, const char *partner,
                                const char *contents) {
    const int length = either_prefix_length(partner);
    for (size_t i = 0; i < names->count; i++)
        if (prefix_length(names->items[i], contents) == length &&
            strncmp(names->items[i], partner, length) == 0)
            return names->items[i];
    return NULL;
}

static coh_dataset *pair_arrays(const char *images_path, const char *labels_path,
                                const char *description) {
    /* The small file first, so that a fault in it shows at once. */
    const tensor *labels = idx_load(labels_path);
    const tensor *images = labels ? idx_load(images_path) : NULL;
    if (!images)
        return NULL;
    const int64_t rows = images->spec.shape.dims[0], label_count = labels->spec.shape.dims[0];
    if (rows != label_count)
        return FAIL_NULL(COH_ERROR_DATA, "%s has %" PRId64 " images, but %s has %" PRId64 " labels",
                         images_path, rows, labels_path, label_count);
    const coh_column columns[] = {{COH_ROLE_INPUT, "image", images->handle},
                                  {COH_ROLE_TARGET, "label", labels->handle}};
    return dataset_of_columns(columns, 2, description);
}

static coh_dataset *load_pair(const char *images_path, const char *labels_name) {
    char *labels_path = file_beside(images_path, labels_name);
    char *description = memory_format("%s with %s", images_path, labels_name);
    coh_dataset *dataset =
        labels_path && description ? pair_arrays(images_path, labels_path, description) : NULL;
    memory_free(description);
    memory_free(labels_path);
    return dataset;
}

static coh_status list_folder_splits(const char *folder, bool has[SPLIT_COUNT]) {
    file_names names;
    TRY(file_list(folder, &names));
    bool any = false;
    for (size_t i = 0; i < names.count; i++) {
        const data_split split = split_of(names.items[i]);
        if (split != SPLIT_COUNT)
            any = has[split] = true;
    }
    file_names_free(&names);
    if (any)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA,
                    "%s: the folder has no IDX files, such as train-images-idx3-ubyte.gz and "
                    "train-labels-idx1-ubyte.gz",
                    folder);
}

/* One file of the split's only pair. */
static const char *find_split(const char *folder, const file_names *names, data_split split) {
    const char *found = NULL;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (split_of(name) != split)
            continue;
        const int length = either_prefix_length(name);
        if (found && (length != either_prefix_length(found) || strncmp(name, found, length) != 0))
            return FAIL_NULL(COH_ERROR_DATA,
                             "%s: the folder holds several datasets (%s, %s); give the path of one "
                             "file of images instead",
                             folder, found, name);
        found = found ? found : name;
    }
    if (!found)
        coh_fail(COH_ERROR_IO, "%s: the folder changed while it was read", folder);
    return found;
}

static coh_dataset *load_listed(const char *folder, const file_names *names, data_split split) {
    const char *found = find_split(folder, names, split);
    if (!found)
        return NULL;
    const char *images = find_in_pair(names, found, "images");
    const char *labels = find_in_pair(names, found, "labels");
    if (!images || !labels)
        return FAIL_NULL(COH_ERROR_IO,
                         "%s: the folder has %s, but %.*s%s is missing, plain or gzipped", folder,
                         found, either_prefix_length(found), found,
                         images ? "labels-idx1-ubyte" : "images-idx3-ubyte");
    char *path = memory_format("%s%s%s", folder, *file_last_part(folder) ? "/" : "", images);
    coh_dataset *dataset = path ? load_pair(path, labels) : NULL;
    memory_free(path);
    return dataset;
}

static coh_dataset *load_folder(const char *folder, data_split split) {
    file_names names;
    if (file_list(folder, &names) != COH_OK)
        return NULL;
    coh_dataset *dataset = load_listed(folder, &names, split);
    file_names_free(&names);
    return dataset;
}

static coh_dataset *load_file(const char *path, data_split split) {
    (void)split;
    const char *name = file_last_part(path), *labels = NULL;
    file_names names = {0};
    if (prefix_length(name, "images") >= 0 && !file_is_web(path)) {
        char *folder = file_beside(path, ".");
        const bool listed = folder && file_list(folder, &names) == COH_OK;
        memory_free(folder);
        if (!listed)
            return NULL;
        labels = find_in_pair(&names, name, "labels");
    }
    coh_dataset *dataset =
        labels ? load_pair(path, labels) : dataset_of_inputs(idx_load(path), path);
    file_names_free(&names);
    return dataset;
}

const data_format idx_folder_format = {.list_splits = list_folder_splits, .load = load_folder};
const data_format idx_file_format = {.recognise = idx_recognise, .load = load_file};
