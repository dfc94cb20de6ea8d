/* The rows of a data set: records, parsed, with their images decoded. */
#include "data/sources/tfds/tfds.h"

#include "base/error.h"
#include "base/notice.h"
#include "base/options.h"
#include "data/identity.h"

#include <cohort/image.h>

#include <inttypes.h>
#include <string.h>

DEFINE_OPTIONS(tfds, .data_dir = NULL);

typedef LIST(record_file) record_files;

static const char *file_path(tfds *self, const tfds_split *split, int64_t index) {
    char number[24], count[24], both[56], name[1024] = "";
    const int width = snprintf(count, sizeof count, "%05" PRId64, split->about.files);
    snprintf(number, sizeof number, "%0*" PRId64, width, index);
    snprintf(both, sizeof both, "%s-of-%s", number, count);
    const char *const fields[][2] = {{"{DATASET}", self->info.name}, {"{SPLIT}", split->about.name},
                                     {"{FILEFORMAT}", "tfrecord"},   {"{SHARD_X_OF_Y}", both},
                                     {"{SHARD_INDEX}", number},      {"{NUM_SHARDS}", count}};
    for (const char *rest = split->file_template; *rest;) {
        size_t i = 0;
        while (i < COUNT_OF(fields) && strncmp(rest, fields[i][0], strlen(fields[i][0])) != 0)
            i++;
        const bool is_field = i < COUNT_OF(fields);
        snprintf(name + strlen(name), sizeof name - strlen(name), "%.*s",
                 is_field ? (int)sizeof name - 1 : 1, is_field ? fields[i][1] : rest);
        rest += is_field ? strlen(fields[i][0]) : 1;
    }
    return tfds_own(self, file_join(self->info.folder, name));
}

static coh_status add_files(tfds *self, tfds_slice slice, record_files *files) {
    int64_t start = 0;
    for (int64_t i = 0; i < slice.split->about.files; start += slice.split->file_rows[i++]) {
        const int64_t after = start + slice.split->file_rows[i];
        const int64_t first = slice.first > start ? slice.first : start;
        const int64_t end = slice.end < after ? slice.end : after;
        if (first >= end)
            continue;
        const char *path = file_path(self, slice.split, i);
        TRY(path
                ? LIST_PUSH(*files,
                            (record_file){.path = path, .skip = first - start, .rows = end - first})
                : COH_ERROR_MEMORY);
    }
    return COH_OK;
}

static coh_dataset *records_of(tfds *self, const tfds_slices *slices, bool shuffle_files) {
    record_files files = {0};
    coh_status status = COH_OK;
    for (size_t i = 0; i < slices->count && status == COH_OK; i++)
        status = add_files(self, slices->items[i], &files);
    coh_records_options options;
    coh_records_defaults(&options, sizeof options);
    options.shuffle_files = shuffle_files;
    coh_dataset *records = status == COH_OK
                               ? source_records(&tfrecord_format, NULL, files.items,
                                                (int64_t)files.count, self->info.folder, &options)
                               : NULL;
    memory_free(files.items);
    return records;
}

/* The features that become columns. */
typedef struct selection {
    const coh_tfds_feature *features[COH_MAX_COLUMNS];
    int count;
} selection;

static coh_status select_features(const coh_tfds_info *info, bool supervised, selection *chosen) {
    if (supervised && !info->input)
        return coh_fail(COH_ERROR_DATA,
                        "%s: names no feature as the input and none as the target, so it cannot be "
                        "loaded as supervised",
                        info->folder);
    for (int i = 0; i < (supervised ? 2 : info->feature_count); i++) {
        const coh_tfds_feature *feature = !supervised ? info->features[i]
                                          : i         ? info->target
                                                      : info->input;
        if (feature->dtype == COH_NO_DTYPE && supervised)
            return coh_fail(COH_ERROR_UNSUPPORTED,
                            "%s: the feature \"%s\" is of a kind that cannot be read", info->folder,
                            feature->name);
        if (feature->dtype == COH_NO_DTYPE)
            notice_send(
                "%s: leaving out the feature \"%s\", which is of a kind that cannot be read",
                info->folder, feature->name);
        else if (chosen->count == COH_MAX_COLUMNS)
            return coh_fail(COH_ERROR_UNSUPPORTED, "%s: has more than %d features", info->folder,
                            COH_MAX_COLUMNS);
        else
            chosen->features[chosen->count++] = feature;
    }
    return chosen->count
               ? COH_OK
               : coh_fail(COH_ERROR_DATA, "%s: has no feature that can be read", info->folder);
}

static coh_dataset *decode_image(coh_dataset *rows, const coh_tfds_feature *feature,
                                 const coh_tfds_options *options) {
    const int64_t *dims = feature->shape.dims;
    const bool is_given = options->height || options->width;
    if (!is_given && (dims[0] < 0 || dims[1] < 0))
        return rows;
    const int own_channels = dims[2] >= 1 && dims[2] <= 4 ? (int)dims[2] : 3;
    /* TensorFlow Datasets ignores EXIF tags, and so do the boxes and masks beside its images. */
    return coh_decode_images(rows, .column = feature->name, .as_stored = true,
                             .height = is_given ? options->height : dims[0],
                             .width = is_given ? options->width : dims[1],
                             .channels = options->channels ? options->channels : own_channels);
}

static coh_dataset *parse(const tfds *self, coh_dataset *records, const coh_tfds_options *options) {
    selection chosen = {0};
    if (select_features(&self->info, options->supervised, &chosen) != COH_OK)
        return NULL;
    coh_feature columns[COH_MAX_COLUMNS];
    for (int i = 0; i < chosen.count; i++) {
        const coh_tfds_feature *feature = chosen.features[i];
        columns[i] = (coh_feature){.name = feature->name,
                                   .role = !options->supervised ? COH_ROLE_BY_NAME
                                           : i                  ? COH_ROLE_TARGET
                                                                : COH_ROLE_INPUT,
                                   .dtype = feature->is_image ? COH_STRING : feature->dtype,
                                   .shape = feature->is_image ? (coh_shape){0} : feature->shape};
    }
    coh_dataset *rows = coh_parse_examples(records, columns, chosen.count);
    for (int i = 0; i < chosen.count; i++) {
        feature_encoding encoding = tfds_encoding(chosen.features[i]);
        encoding.is_label = false; /* -1 stays, as in Python */
        examples_set_encoding(rows, i, encoding);
    }
    const coh_tfds_feature *target = self->info.target;
    for (int64_t i = 0; target && target->class_names && i < target->class_count; i++)
        dataset_name_class(rows, target->class_names[i]);
    for (int i = 0; i < chosen.count; i++)
        if (chosen.features[i]->is_image)
            rows = decode_image(rows, chosen.features[i], options);
    return rows;
}

static coh_dataset *rows_of(tfds *self, const tfds_slices *slices,
                            const coh_tfds_options *options) {
    if (self->download)
        return download_set_rows(self, slices, options);
    coh_dataset *records = records_of(self, slices, options->shuffle_files);
    return !records || options->raw ? records : parse(self, records, options);
}

coh_dataset *coh_tfds_load_with(const char *name, const char *split,
                                const coh_tfds_options *options) {
    const coh_tfds_options full = tfds_options(options);
    const coh_scope scope = coh_scope_begin();
    tfds *self = tfds_open(name, &full);
    tfds_slices slices = {0};
    coh_dataset *rows = NULL;
    if (self && tfds_parse_split(self, split ? split : "train", &slices) == COH_OK)
        rows = rows_of(self, &slices, &full);
    memory_free(slices.items);
    return scope_return_object(scope, rows);
}

const coh_tfds_info *coh_tfds_info_of_with(const char *name, const coh_tfds_options *options) {
    const coh_tfds_options full = tfds_options(options);
    const tfds *self = tfds_open(name, &full);
    return self ? &self->info : NULL;
}
