#include "data/sources/load.h"

#include "base/error.h"
#include "data/stages/image_transform.h"
#include "formats/image.h"
#include "formats/reader.h"
#include "tabular/table/table.h"

#include <cohort/tfds.h>

#include <string.h>
#include <strings.h>

static const data_format *const file_formats[] = {&idx_file_format, &npy_format, &npz_format};

/* Each split's proper name comes first. */
static const char *const split_words[SPLIT_COUNT][3] = {
    [SPLIT_TRAIN] = {"train", "training"},
    [SPLIT_VALIDATION] = {"validation", "valid", "val"},
    [SPLIT_TEST] = {"test", "testing", "t10k"},
};

/* What serves for each split, best first. The last row is for no name. */
static const data_split choices[SPLIT_COUNT + 1][SPLIT_COUNT] = {
    [SPLIT_TRAIN] = {SPLIT_TRAIN, SPLIT_TRAIN, SPLIT_TRAIN},
    [SPLIT_VALIDATION] = {SPLIT_VALIDATION, SPLIT_TEST, SPLIT_TEST},
    [SPLIT_TEST] = {SPLIT_TEST, SPLIT_VALIDATION, SPLIT_VALIDATION},
    [SPLIT_COUNT] = {SPLIT_TRAIN, SPLIT_TEST, SPLIT_VALIDATION},
};

data_split split_named(const char *word, size_t length) {
    for (data_split split = 0; split < SPLIT_COUNT; split++) {
        for (size_t i = 0; i < COUNT_OF(split_words[0]); i++) {
            const char *known = split_words[split][i];
            if (known && strlen(known) == length && strncasecmp(known, word, length) == 0)
                return split;
        }
    }
    return SPLIT_COUNT;
}

data_split split_in_name(const char *name) {
    data_split split = SPLIT_COUNT;
    while (*name) {
        const size_t length = strcspn(name, "-_. 0123456789");
        const data_split named = split_named(name, length);
        split = named == SPLIT_COUNT ? split : named;
        name += length ? length : 1;
    }
    return split;
}

/* A folder with a subfolder for each split. */

static coh_status find_subfolders(const char *folder, bool has[SPLIT_COUNT], data_split wanted,
                                  char **path) {
    file_names names = {0};
    coh_status status = file_list_folders(folder, &names);
    for (size_t i = 0; status == COH_OK && i < names.count; i++) {
        const data_split split = split_named(names.items[i], strlen(names.items[i]));
        if (split == SPLIT_COUNT || has[split])
            continue;
        has[split] = true;
        if (split == wanted && !(*path = file_join(folder, names.items[i])))
            status = COH_ERROR_MEMORY;
    }
    /* Among classes of images, "train" may be a vehicle. */
    has[SPLIT_TRAIN] &= has[SPLIT_VALIDATION] || has[SPLIT_TEST] || names.count == 1;
    file_names_free(&names);
    return status;
}

static coh_status list_subfolders(const char *folder, bool has[SPLIT_COUNT]) {
    return find_subfolders(folder, has, SPLIT_COUNT, NULL);
}

static const char *subfolder_of(const char *folder, data_split split) {
    bool has[SPLIT_COUNT] = {0};
    char *path = NULL;
    if (find_subfolders(folder, has, split, &path) == COH_OK && !path)
        coh_fail(COH_ERROR_IO, "%s: the folder changed while it was read", folder);
    return path ? scope_adopt_text(path) : NULL;
}

static coh_dataset *load_subfolder(const char *folder, data_split split) {
    const char *path = subfolder_of(folder, split);
    return path ? coh_load(path, NULL) : NULL;
}

static coh_status fill_from_subfolder(coh_table *table, const char *folder, data_split split) {
    const char *path = subfolder_of(folder, split);
    char *copy = path ? memory_copy_text(path) : NULL;
    if (!copy)
        return error_pending();
    memory_free(table->path);
    table->path = copy;
    return load_table(table, path, NULL);
}

static const data_format subfolders_format = {
    .list_splits = list_subfolders, .load = load_subfolder, .fill_table = fill_from_subfolder};

static coh_dataset *load_images(const char *path, data_split split) {
    (void)split;
    return coh_image_folder(path);
}

static coh_status fill_from_images(coh_table *table, const char *path, data_split split) {
    (void)split;
    return table_of_images(table, image_list_open(path, table->options.old_defaults));
}

static const data_format images_format = {.load = load_images, .fill_table = fill_from_images};

/* TensorFlow Datasets has splits of any name, and slices of them. Gives NULL if it has no such
 * split, and none that stands in for it. */
static const char *tfds_split(const char *path, const char *name) {
    const coh_tfds_info *info = coh_tfds_info_of(path);
    const data_split wanted = name ? split_named(name, strlen(name)) : SPLIT_COUNT;
    if (info && name && wanted == SPLIT_COUNT)
        return name;
    for (int choice = 0; info && choice < SPLIT_COUNT; choice++) {
        for (int i = 0; i < info->split_count; i++) {
            const char *known = info->splits[i]->name;
            if (split_named(known, strlen(known)) == choices[wanted][choice])
                return known;
        }
    }
    if (info && !name && info->split_count == 1)
        return info->splits[0]->name;
    return NULL;
}

static coh_dataset *load_tfds(const char *path, const char *split) {
    const coh_tfds_info *info = coh_tfds_info_of(path);
    const char *found = info ? tfds_split(path, split) : NULL;
    return info ? coh_tfds_load(path, found ? found : split,
                                .supervised = info->input && info->target)
                : NULL;
}

static bool names_tfrecords(const char *name) {
    return strcasestr(name, ".tfrec") != NULL;
}

static coh_status holds_name(const char *folder, bool (*fits)(const char *name), bool *found) {
    file_names names = {0};
    const coh_status status = file_list(folder, &names);
    for (size_t i = 0; status == COH_OK && i < names.count; i++)
        *found |= fits(names.items[i]);
    file_names_free(&names);
    return status;
}

/* In a folder without classes, a plot may lie beside tables, or a list beside pictures. */
static coh_status has_more_images(const char *path, bool *has) {
    file_names names = {0}, folders = {0};
    coh_status status = file_list_folders(path, &folders);
    if (status == COH_OK && !folders.count)
        status = file_list(path, &names);
    size_t tables = 0, images = 0;
    for (size_t i = 0; i < names.count; i++)
        tables += strcasestr(names.items[i], ".csv") || strcasestr(names.items[i], ".tsv");
    for (size_t i = 0; tables && images <= tables && i < names.count; i++) {
        char *file = file_join(path, names.items[i]);
        images += file && coh_has_images(file);
        memory_free(file);
    }
    *has = !tables || images > tables;
    file_names_free(&names);
    file_names_free(&folders);
    return status;
}

static coh_status holds_records(const char *path, bool *found) {
    file_names paths;
    const coh_status status = records_list(path, &paths);
    *found = paths.count > 0;
    file_names_free(&paths);
    return status;
}

static const data_format *recognise_folder(const char *path) {
    bool found = false, has[SPLIT_COUNT] = {0};
    if (holds_name(path, idx_names_a_pair, &found) != COH_OK || found)
        return found ? &idx_folder_format : NULL;
    if (list_subfolders(path, has) != COH_OK || has[SPLIT_TRAIN])
        return has[SPLIT_TRAIN] ? &subfolders_format : NULL;
    /* A picture beside shards is a preview. */
    if (holds_name(path, names_tfrecords, &found) != COH_OK)
        return NULL;
    if (!found && coh_has_images(path) && (has_more_images(path, &found) != COH_OK || found))
        return &images_format;
    if (holds_records(path, &found) != COH_OK || found)
        return found ? &records_format : NULL;
    if (image_check_folder(path) != COH_OK)
        return NULL;
    return FAIL_NULL(
        COH_ERROR_DATA,
        "%s: the folder has no IDX files, such as train-images-idx3-ubyte.gz, and no images, "
        "CSV or TFRecord files",
        path);
}

static bool is_workbook(const char *path) {
    const char *ending = strrchr(file_last_part(path), '.');
    return ending && (strncasecmp(ending, ".xls", 4) == 0 || strcasecmp(ending, ".ods") == 0);
}

static const data_format *recognise_file(const char *path) {
    if (coh_is_tfrecord_file(path))
        return &records_format;
    char start[IMAGE_START_BYTES];
    size_t size = 0;
    reader *file = reader_open(path);
    const bool readable = file && reader_some(file, start, sizeof start, &size) == COH_OK;
    reader_close(file);
    if (!readable)
        return NULL;
    if (coh_is_image((coh_span){start, (int64_t)size}) && coh_has_images(path))
        return &images_format;
    if (npz_format.recognise(start, size) && is_workbook(path))
        return FAIL_NULL(COH_ERROR_DATA, "%s: is a workbook; export its sheet as CSV", path);
    for (size_t i = 0; i < COUNT_OF(file_formats); i++)
        if (file_formats[i]->recognise(start, size))
            return file_formats[i];
    return &records_format;
}

static const data_format *guess_format(const char *path) {
    file_facts facts;
    if (file_check_path(path) != COH_OK || file_inspect(path, &facts) != COH_OK)
        return NULL;
    if (facts.type == FILE_FOLDER)
        return recognise_folder(path);
    bool is_prefix = false;
    if (facts.type == FILE_MISSING && file_is_pattern(path))
        return &records_format;
    if (facts.type == FILE_MISSING) {
        const error_mark mark = error_mark_now();
        holds_records(path, &is_prefix);
        error_forgive(mark);
    }
    return is_prefix ? &records_format : recognise_file(path);
}

/* A format may have been passed over since the mark only because memory ran out. */
static const data_format *recognise(const char *path, error_mark mark) {
    const data_format *format = guess_format(path);
    return error_since(mark) == COH_OK ? format : NULL;
}

static coh_status choose_split(const char *path, const data_format *format, const char *name,
                               data_split *chosen) {
    const data_split wanted = name ? split_named(name, strlen(name)) : SPLIT_COUNT;
    if (name && wanted == SPLIT_COUNT)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "%s: a split is \"train\", \"validation\" or \"test\", not \"%s\"", path,
                        name);
    bool has[SPLIT_COUNT] = {[SPLIT_TRAIN] = !format->list_splits};
    if (format->list_splits)
        TRY(format->list_splits(path, has));
    for (int i = 0; i < SPLIT_COUNT; i++) {
        *chosen = choices[wanted][i];
        if (has[*chosen])
            return COH_OK;
    }
    return coh_fail(COH_ERROR_DATA, "%s: has no \"%s\" split", path, name ? name : "train");
}

coh_status load_table(coh_table *table, const char *path, const char *split) {
    const error_mark mark = error_mark_now();
    if (coh_is_tfds(path)) {
        const char *found = tfds_split(path, split);
        TRY(error_since(mark));
        return table_of_tfds(table, path, found ? found : split);
    }
    const data_format *format = recognise(path, mark);
    data_split chosen = SPLIT_TRAIN;
    if (!format)
        return error_pending();
    TRY(choose_split(path, format, split, &chosen));
    return format->fill_table ? format->fill_table(table, path, chosen)
                              : table_of_arrays(table, format->load(path, chosen));
}

static coh_dataset *load(const char *path, const char *split) {
    const error_mark mark = error_mark_now();
    if (coh_is_tfds(path))
        return load_tfds(path, split);
    const data_format *format = recognise(path, mark);
    data_split chosen = SPLIT_TRAIN;
    if (!format || choose_split(path, format, split, &chosen) != COH_OK)
        return NULL;
    return format->load ? format->load(path, chosen)
                        : table_select_all(coh_table_open(path, .split = split));
}

coh_dataset *coh_load(const char *path, const char *split) {
    /* After a failure, what was read so far does not wait for the caller's scope to end. */
    const coh_scope scope = coh_scope_begin();
    return scope_return_object(scope, load(path, split));
}

static const char *find_split(const char *path, const char *split) {
    const error_mark mark = error_mark_now();
    data_split chosen = SPLIT_TRAIN;
    if (coh_is_tfds(path)) {
        const char *found = tfds_split(path, split);
        if (!found || !coh_tfds_load(path, found, .raw = true))
            return NULL;
        chosen = split_named(found, strlen(found));
        return chosen < SPLIT_COUNT ? split_words[chosen][0] : split ? split : "train";
    }
    const data_format *format = recognise(path, mark);
    return format && choose_split(path, format, split, &chosen) == COH_OK ? split_words[chosen][0]
                                                                          : NULL;
}

const char *coh_find_split(const char *path, const char *split) {
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    const char *found = find_split(path, split);
    coh_scope_end(scope);
    error_forgive(mark);
    return found;
}

bool coh_has_split(const char *path, const char *split) {
    return coh_find_split(path, split) != NULL;
}
