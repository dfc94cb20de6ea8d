#include "data/load.h"

#include "base/error.h"
#include "base/file.h"
#include "formats/reader.h"

#include <string.h>
#include <strings.h>

enum { RECOGNISED_BYTES = 8 };

static const data_format *const file_formats[] = {&idx_file_format, &npy_format, &npz_format};

/* Each split's proper name comes first. */
static const char *const split_words[SPLIT_COUNT][3] = {
    [SPLIT_TRAIN] = {"train", "training"},
    [SPLIT_VALIDATION] = {"validation", "valid", "val"},
    [SPLIT_TEST] = {"test", "testing", "t10k"},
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

static const data_format *recognise(const char *path) {
    if (file_check_path(path) != COH_OK)
        return NULL;
    if (file_is_folder(path))
        return &idx_folder_format;
    char start[RECOGNISED_BYTES];
    size_t size = 0;
    reader *file = reader_open(path);
    const bool readable = file && reader_some(file, start, sizeof start, &size) == COH_OK;
    reader_close(file);
    if (!readable)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(file_formats); i++)
        if (file_formats[i]->recognise(start, size))
            return file_formats[i];
    if (size < sizeof start)
        coh_fail(COH_ERROR_DATA, "%s: empty or cut short: it ends at byte %zu", path, size);
    else
        coh_fail(COH_ERROR_DATA, "%s: not data that can be read: IDX, .npy or .npz", path);
    return NULL;
}

static coh_status choose_split(const char *path, const data_format *format, const char *name,
                               data_split *chosen) {
    /* What serves for each split, best first. The last row is for no name. */
    static const data_split choices[SPLIT_COUNT + 1][SPLIT_COUNT] = {
        [SPLIT_TRAIN] = {SPLIT_TRAIN, SPLIT_TRAIN, SPLIT_TRAIN},
        [SPLIT_VALIDATION] = {SPLIT_VALIDATION, SPLIT_TEST, SPLIT_TEST},
        [SPLIT_TEST] = {SPLIT_TEST, SPLIT_VALIDATION, SPLIT_VALIDATION},
        [SPLIT_COUNT] = {SPLIT_TRAIN, SPLIT_TEST, SPLIT_VALIDATION},
    };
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

coh_dataset *coh_load(const char *path, const char *split) {
    const data_format *format = recognise(path);
    data_split chosen = SPLIT_TRAIN;
    if (!format || choose_split(path, format, split, &chosen) != COH_OK)
        return NULL;
    /* After a failure, what was read so far does not wait for the caller's scope to end. */
    const coh_scope scope = coh_scope_begin();
    coh_dataset *dataset = coh_object_keep(format->load(path, chosen));
    coh_scope_end(scope);
    return scope_adopt(dataset);
}

bool coh_has_split(const char *path, const char *split) {
    const error_mark mark = error_mark_now();
    const data_format *format = recognise(path);
    data_split chosen = SPLIT_TRAIN;
    const bool found = format && choose_split(path, format, split, &chosen) == COH_OK;
    error_rewind(mark);
    return found;
}
