/* The C side of test_images.py and test_tfds.py. Each line of input is a job, with tabs between its
 * words, and gets one line of JSON in reply:
 *
 *     image PATH | folder PATH | tfds NAME SPLIT | info NAME, then any of OPTION=VALUE */
#include "base/memory.h"

#include <cohort/cohort.h>

#include <json-c/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *words[32];

static const char *text(const char *name) {
    for (char **word = words; *word; word++)
        if (strncmp(*word, name, strlen(name)) == 0 && (*word)[strlen(name)] == '=')
            return *word + strlen(name) + 1;
    return NULL;
}

static int number(const char *name) {
    return text(name) ? (int)strtol(text(name), NULL, 10) : 0;
}

static json_object *shape_json(coh_shape shape) {
    json_object *dims = json_object_new_array();
    for (int i = 0; i < shape.rank; i++)
        json_object_array_add(dims, json_object_new_int64(shape.dims[i]));
    return dims;
}

/* The type, the shape, and the bytes in hexadecimal. A list or a string must be a scalar. */
static json_object *tensor_json(coh_tensor x) {
    if (coh_item_dtype(coh_dtype_of(x)) != COH_NO_DTYPE)
        x = coh_ragged_values(x);
    const coh_shape shape = coh_shape_of(x);
    coh_span bytes = {coh_data(x), (int64_t)coh_dtype_size(coh_dtype_of(x))};
    for (int i = 0; i < shape.rank; i++)
        bytes.count *= shape.dims[i];
    if (coh_dtype_of(x) == COH_STRING)
        bytes = *(const coh_span *)bytes.data;
    char *digits = memory_new(2 * bytes.count + 1, 1);
    for (int64_t i = 0; i < 2 * bytes.count; i++)
        digits[i] =
            "0123456789abcdef"[((const uint8_t *)bytes.data)[i / 2] >> (i % 2 ? 0 : 4) & 15];
    json_object *parts = json_object_new_array();
    json_object_array_add(parts, json_object_new_string(coh_dtype_name(coh_dtype_of(x))));
    json_object_array_add(parts, shape_json(shape));
    json_object_array_add(parts, json_object_new_string(digits));
    memory_free(digits);
    return parts;
}

static json_object *rows_json(coh_dataset *dataset) {
    json_object *rows = json_object_new_array();
    coh_iterator *iterator = coh_iterate(dataset);
    coh_tensor element[COH_MAX_COLUMNS];
    while (coh_next(iterator, element) == COH_OK) {
        json_object *row = json_object_new_object();
        for (int i = 0; i < coh_dataset_column_count(dataset); i++)
            json_object_object_add(row, coh_dataset_column_name(dataset, i),
                                   tensor_json(element[i]));
        json_object_array_add(rows, row);
    }
    if (dataset && coh_dataset_cardinality(dataset) != (int64_t)json_object_array_length(rows))
        coh_fail(COH_ERROR_DATA, "the cardinality is wrong");
    return rows;
}

static json_object *feature_json(const coh_tfds_feature *feature) {
    json_object *parts = json_object_new_array(), *names = json_object_new_array();
    for (int64_t i = 0; feature->class_names && i < feature->class_count; i++)
        json_object_array_add(names, json_object_new_string(feature->class_names[i]));
    json_object_array_add(parts, shape_json(feature->shape));
    json_object_array_add(parts, json_object_new_int64(feature->class_count));
    json_object_array_add(parts, names);
    return parts;
}

static json_object *info_json(const coh_tfds_info *info) {
    if (!info)
        return NULL;
    json_object *all = json_object_new_object();
    json_object_object_add(all, "folder", json_object_new_string(info->folder));
    json_object_object_add(all, "version", json_object_new_string(info->version));
    json_object_object_add(all, "is_tfds", json_object_new_boolean(coh_is_tfds(words[1])));
    for (int i = 0; i < info->split_count; i++)
        json_object_object_add(all, info->splits[i]->name,
                               json_object_new_int64(info->splits[i]->rows));
    for (int i = 0; i < info->feature_count; i++)
        json_object_object_add(all, info->features[i]->name, feature_json(info->features[i]));
    return all;
}

static json_object *run_job(void) {
    coh_image_options image;
    coh_image_defaults(&image, sizeof image);
    coh_tfds_options set = {.size = sizeof set,
                            .data_dir = text("data_dir"),
                            .try_gcs = number("try_gcs"),
                            .progress = number("progress"),
                            .supervised = number("supervised")};
    set.height = image.height = number("height");
    set.width = image.width = number("width");
    set.channels = image.channels = number("channels");
    image.antialias = number("antialias");
    image.keep_aspect = number("keep_aspect");
    image.max_pixels = number("max_pixels");
    image.as_stored = number("as_stored");
    if (strcmp(words[0], "image") == 0) {
        const coh_tensor pixels = coh_load_image_with(words[1], &image);
        return coh_is_valid(pixels) ? tensor_json(pixels) : NULL;
    }
    if (strcmp(words[0], "folder") == 0)
        return rows_json(coh_image_folder_with(words[1], &image));
    if (strcmp(words[0], "tfds") == 0)
        return rows_json(coh_tfds_load_with(words[1], words[2], &set));
    return info_json(coh_tfds_info_of_with(words[1], &set));
}

int main(void) {
    for (char line[4096]; fgets(line, sizeof line, stdin);) {
        size_t count = 0;
        for (char *word = strtok(line, "\t\n"); word && count + 1 < COUNT_OF(words);
             word = strtok(NULL, "\t\n"))
            words[count++] = word;
        words[count] = NULL;
        if (count < 2)
            return 2;
        const coh_scope scope = coh_scope_begin();
        json_object *reply = run_job();
        if (coh_error_status() != COH_OK) {
            json_object_put(reply);
            reply = json_object_new_string(coh_error_message());
        }
        puts(json_object_to_json_string_ext(reply, JSON_C_TO_STRING_PLAIN));
        json_object_put(reply);
        coh_error_clear();
        coh_scope_end(scope);
    }
    return 0;
}
