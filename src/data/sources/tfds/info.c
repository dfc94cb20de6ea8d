/* dataset_info.json: the name, the splits and their files. */
#include "data/sources/tfds/tfds.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_JSON_BYTES = 64 << 20 };
#define MAX_FILE_ROWS (INT64_C(1) << 36)

static void destroy_tfds(void *pointer) {
    tfds *self = pointer;
    for (size_t i = 0; i < self->blocks.count; i++)
        memory_free(self->blocks.items[i]);
    memory_free(self->blocks.items);
    memory_free(self->splits.items);
    memory_free(self->features.items);
}

tfds *tfds_new(void) {
    return scope_adopt(object_new(sizeof(tfds), destroy_tfds));
}

void *tfds_own(tfds *self, void *block) {
    if (block && LIST_PUSH(self->blocks, block) == COH_OK)
        return block;
    memory_free(block);
    return NULL;
}

tfds_split *tfds_add_split(tfds *self, const char *name, int64_t files) {
    tfds_split *split = tfds_own(self, memory_new(1, sizeof *split));
    if (!split)
        return NULL;
    split->about = (coh_tfds_split){.name = tfds_own(self, memory_copy_text(name)), .files = files};
    split->file_rows = tfds_own(self, memory_new(files, sizeof *split->file_rows));
    return split->about.name && split->file_rows && LIST_PUSH(self->splits, &split->about) == COH_OK
               ? split
               : NULL;
}

coh_tfds_feature *tfds_add_feature(tfds *self, const char *name) {
    coh_tfds_feature *feature = tfds_own(self, memory_new(1, sizeof(tfds_feature)));
    if (feature)
        feature->name = tfds_own(self, memory_copy_text(name));
    return feature && feature->name && LIST_PUSH(self->features, feature) == COH_OK ? feature
                                                                                    : NULL;
}

static int compare_features(const void *a, const void *b) {
    return strcmp((*(coh_tfds_feature *const *)a)->name, (*(coh_tfds_feature *const *)b)->name);
}

static const coh_tfds_feature *feature_named(const tfds *self, const char *name) {
    for (size_t i = 0; name && i < self->features.count; i++)
        if (strcmp(self->features.items[i]->name, name) == 0)
            return self->features.items[i];
    return NULL;
}

void tfds_finish(tfds *self, const char *input, const char *target) {
    if (self->features.count)
        qsort(self->features.items, self->features.count, sizeof(void *), compare_features);
    coh_tfds_info *info = &self->info;
    info->split_count = (int)self->splits.count;
    info->splits = (const coh_tfds_split *const *)self->splits.items;
    info->feature_count = (int)self->features.count;
    info->features = (const coh_tfds_feature *const *)self->features.items;
    if (feature_named(self, input) && feature_named(self, target)) {
        info->input = feature_named(self, input);
        info->target = feature_named(self, target);
    }
}

json_object *tfds_read_json(const char *folder, const char *name) {
    char *path = file_join(folder, name);
    size_t size = 0;
    char *text = path ? file_read(path, MAX_JSON_BYTES, &size) : NULL;
    const error_mark mark = error_mark_now();
    json_object *json = text ? json_parse(text, size) : NULL;
    error_add_context(mark, "%s", path);
    memory_free(text);
    memory_free(path);
    return json;
}

static coh_status refuse(const tfds *self, const char *cause) {
    return coh_fail(COH_ERROR_DATA, "%s/" TFDS_INFO_FILE ": %s", self->info.folder, cause);
}

static const char *own_text(tfds *self, const char *text, const char *otherwise) {
    return tfds_own(self, memory_copy_text(text ? text : otherwise));
}

static coh_status read_split(tfds *self, json_object *json) {
    json_object *lengths = json_member(json, "shardLengths");
    const char *name = json_member_text(json, "name");
    if (!name)
        return refuse(self, "a split has no name");
    if (!lengths && json_member(json, "numShards"))
        return refuse(self, "it is too old to give the lengths of its files: prepare it again");
    tfds_split *split = tfds_add_split(self, name, (int64_t)json_length(lengths));
    if (!split)
        return COH_ERROR_MEMORY;
    for (int64_t i = 0; i < split->about.files; i++) {
        json_object *length = json_item(lengths, i);
        const char *digits = length ? json_object_get_string(length) : "";
        if (!digits)
            return coh_fail(COH_ERROR_MEMORY, "out of memory while reading " TFDS_INFO_FILE);
        split->file_rows[i] = json_object_get_int64(length);
        if (!*digits || digits[strspn(digits, "0123456789")] || split->file_rows[i] > MAX_FILE_ROWS)
            return refuse(self, "\"shardLengths\" has something other than a count");
        split->about.rows += split->file_rows[i];
    }
    split->file_template = own_text(self, json_member_text(json, "filepathTemplate"),
                                    "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}");
    return split->file_template ? COH_OK : COH_ERROR_MEMORY;
}

/* Older folders name the two keys, and newer ones have a tuple. */
static const char *supervised_key(json_object *keys, const char *name, size_t place) {
    json_object *items = json_member(json_member(keys, "tuple"), "items");
    return place < json_length(items) ? json_member_text(json_item(items, place), "featureKey")
                                      : json_member_text(keys, name);
}

static coh_status read_parts(tfds *self, json_object *json) {
    const char *format = json_member_text(json, "fileFormat");
    if (format && strcmp(format, "tfrecord") != 0)
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "%s: was prepared as %s: prepare it with file_format=\"tfrecord\"",
                        self->info.folder, format);
    json_object *splits = json_member(json, "splits"), *keys = json_member(json, "supervisedKeys");
    if (!json_member_text(json, "name") || !json_length(splits))
        return refuse(self, "it lacks the name or the splits");
    self->info.name = own_text(self, json_member_text(json, "name"), "");
    self->info.version = own_text(self, json_member_text(json, "version"), "");
    if (!self->info.name || !self->info.version)
        return COH_ERROR_MEMORY;
    for (size_t i = 0; i < json_length(splits); i++)
        TRY(read_split(self, json_item(splits, i)));
    TRY(tfds_read_features(self));
    tfds_finish(self, supervised_key(keys, "input", 0), supervised_key(keys, "output", 1));
    return COH_OK;
}

coh_status tfds_read_info(tfds *self, const char *folder) {
    self->info.folder = tfds_own(self, memory_copy_text(folder));
    json_object *json = self->info.folder ? tfds_read_json(folder, TFDS_INFO_FILE) : NULL;
    const coh_status status = json ? read_parts(self, json) : error_pending();
    json_object_put(json);
    return status;
}
