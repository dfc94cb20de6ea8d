#include "nn/keras/model_file.h"

#include "base/file.h"
#include "base/json.h"
#include "distribute/strategy.h"
#include "formats/archive.h"
#include "formats/hdf5_image.h"
#include "nn/keras/assets.h"
#include "nn/keras/bundle.h"
#include "nn/keras/layer_json.h"
#include "nn/keras/values.h"
#include "nn/keras/weights_file.h"
#include "nn/model/topology.h"
#include "nn/model/weights.h"

#include <stdlib.h>
#include <string.h>

#define CONVERT_H5 "keras.saving.load_model(\"model.h5\", compile=False).save(\"model.keras\")"

#define DATA_NOTES "cohort_data"

enum { KERAS_2 = 200, KERAS_3 = 300, KERAS_3_16 = 316 };

typedef enum file_kind { FILE_BUNDLE, FILE_HDF5, FILE_JSON, FILE_OTHER } file_kind;

static coh_status recognise(const char *path, file_kind *kind) {
    char start[256] = "";
    size_t size = 0;
    file_facts facts = {0};
    if (!file_is_web(path))
        TRY(file_inspect(path, &facts));
    const bool is_folder = facts.type == FILE_FOLDER;
    if (!is_folder)
        TRY(file_read_start(path, start, sizeof start, &size));
    if (is_folder || archive_recognise(start, size))
        *kind = FILE_BUNDLE;
    else if (hdf5_recognise(start, size))
        *kind = FILE_HDF5;
    else
        *kind = json_recognise(start, size) ? FILE_JSON : FILE_OTHER;
    return COH_OK;
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* As 100 * major + minor, or 0 if the JSON names none. */
static long keras_version(json_object *json) {
    const char *text = json_member_text(json, "keras_version");
    char *rest = NULL;
    const long major = text ? strtol(text, &rest, 10) : 0;
    const long minor = rest && *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
    return major > 0 && major < 100 && minor >= 0 && minor < 100 ? 100 * major + minor : 0;
}

/* Keras 3 reads these only by way of an .h5 file. */
static coh_status refuse_keras_2(const char *path, const char *what, const char *loadable) {
    return coh_fail(COH_ERROR_UNSUPPORTED,
                    "%s is %s. Convert it in Python: tf_keras.models.load_model(\"%s\").save("
                    "\"model.h5\"); " CONVERT_H5,
                    path, what, loadable);
}

static coh_status refuse_hdf5(const char *path) {
    if (ends_with(path, ".weights.h5"))
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "%s holds weights but no model. Save both in Python: "
                        "model.load_weights(\"%s\"); model.save(\"model.keras\")",
                        path, path);
    return coh_fail(COH_ERROR_UNSUPPORTED,
                    "%s is in Keras's old HDF5 format. Convert it in Python: "
                    "keras.saving.load_model(\"%s\", compile=False).save(\"model.keras\")",
                    path, path);
}

static coh_status refuse_saved_model(const char *path) {
    if (ends_with(path, "saved_model.pb"))
        return refuse_keras_2(path, "part of a TensorFlow SavedModel", "FOLDER");
    char *graph = memory_format("%s/saved_model.pb", path);
    if (!graph)
        return COH_ERROR_MEMORY;
    const bool found = !file_is_web(path) && file_exists(graph);
    memory_free(graph);
    return found ? refuse_keras_2(path, "a TensorFlow SavedModel", path) : COH_OK;
}

/* Of a file, or of its member if there is one. The scope owns the result. */
static json_object *parse_json(const char *text, size_t size, const char *path,
                               const char *member) {
    const error_mark mark = error_mark_now();
    json_object *json = json_parse(text, size);
    if (member)
        error_add_context(mark, "%s", member);
    error_add_context(mark, "%s", path);
    return json_hand_to_scope(json) == COH_OK ? json : NULL;
}

static json_object *read_json_member(bundle *saved, const char *path, const char *name) {
    size_t size = 0;
    const char *text = bundle_read(saved, name, JSON_MAX_BYTES, &size);
    return text ? parse_json(text, size, path, name) : NULL;
}

static json_object *read_json_file(const char *path) {
    size_t size = 0;
    char *text = file_read(path, JSON_MAX_BYTES, &size);
    json_object *json = text ? parse_json(text, size, path, NULL) : NULL;
    memory_free(text);
    /* json.dump(model.to_json(), file) quotes the text once more. */
    const char *quoted = json_text(json);
    return quoted ? parse_json(quoted, strlen(quoted), path, NULL) : json;
}

static coh_status read_weights_member(bundle *saved, const char *path, coh_model *model,
                                      coh_weights *optimizer) {
    size_t size = 0;
    const char *bytes = bundle_read(saved, BUNDLE_WEIGHTS, PTRDIFF_MAX, &size);
    if (!bytes)
        return error_pending();
    const error_mark mark = error_mark_now();
    const coh_status status = weights_file_read(model, bytes, size, optimizer);
    error_add_context(mark, "%s: %s", path, BUNDLE_WEIGHTS);
    return status;
}

static coh_status read_assets(bundle *saved, const char *path, coh_model *model) {
    const error_mark mark = error_mark_now();
    const coh_status status = assets_read(model, saved);
    error_add_context(mark, "%s", path);
    return status;
}

static bool is_keras_2(long version) {
    return version >= KERAS_2 && version < KERAS_3;
}

static coh_status read_metadata(bundle *saved, const char *path, long *version,
                                json_object **data_notes) {
    const error_mark mark = error_mark_now();
    if (!bundle_has(saved, BUNDLE_METADATA))
        return error_since(mark);
    json_object *metadata = read_json_member(saved, path, BUNDLE_METADATA);
    if (!metadata)
        return error_pending();
    *version = keras_version(metadata);
    *data_notes = json_member(metadata, DATA_NOTES);
    return is_keras_2(*version) ? refuse_keras_2(path, "from Keras 2", path) : COH_OK;
}

static coh_model *read_architecture(json_object *json, const char *path, long version,
                                    stored_training *training) {
    if (!json)
        return NULL;
    const error_mark mark = error_mark_now();
    coh_model *model = model_from_json(json, path, version >= KERAS_3_16);
    error_add_context(mark, "%s", path);
    json_object *compiled = json_member(json, "compile_config");
    training->compile_config = json_entries(compiled) ? compiled : NULL;
    return model;
}

static coh_model *read_bundle(const char *path, stored_training *training) {
    bundle *saved = bundle_open(path);
    long version = 0;
    json_object *data_notes = NULL;
    json_object *json = saved && read_metadata(saved, path, &version, &data_notes) == COH_OK
                            ? read_json_member(saved, path, BUNDLE_CONFIG)
                            : NULL;
    coh_model *model = read_architecture(json, path, version, training);
    /* State that a file holds without naming its optimizer is of no use. */
    coh_weights *optimizer =
        json_member(training->compile_config, "optimizer") ? &training->optimizer : NULL;
    if (model && (read_assets(saved, path, model) != COH_OK ||
                  read_weights_member(saved, path, model, optimizer) != COH_OK))
        model = NULL;
    if (model)
        model_set_data_notes(model, data_notes);
    bundle_close(saved);
    return model;
}

static coh_model *read_json_model(const char *path, stored_training *training) {
    json_object *json = read_json_file(path);
    if (is_keras_2(keras_version(json))) {
        coh_fail(COH_ERROR_UNSUPPORTED,
                 "%s is from Keras 2. Convert it in Python: tf_keras.models.model_from_json(open("
                 "\"%s\").read()).save(\"model.h5\"); " CONVERT_H5,
                 path, path);
        return NULL;
    }
    coh_model *model = read_architecture(json, path, 0, training);
    return model && weights_draw(&model->layer, model->seed) == COH_OK ? model : NULL;
}

coh_model *model_file_read(const char *path, stored_training *training) {
    *training = (stored_training){0};
    if (!path) {
        error_invalid("the path");
        return NULL;
    }
    file_kind kind = FILE_OTHER;
    if (refuse_saved_model(path) != COH_OK || recognise(path, &kind) != COH_OK)
        return NULL;
    if (kind == FILE_BUNDLE)
        return read_bundle(path, training);
    if (kind == FILE_JSON)
        return read_json_model(path, training);
    if (kind == FILE_HDF5)
        refuse_hdf5(path);
    else
        coh_fail(COH_ERROR_DATA, "%s is neither a .keras file nor JSON from to_json()", path);
    return NULL;
}

/* The version is that of the format. With no date, the same model gives the same bytes. */
static char *format_metadata(const coh_model *model) {
    const char *notes = model->data_notes ? json_format(model->data_notes) : "";
    if (!notes)
        return NULL;
    return memory_format("{\"keras_version\": \"3.16.0\", \"saved_by\": \"cohort %s\"%s%s}",
                         COH_VERSION, *notes ? ", \"" DATA_NOTES "\": " : "", notes);
}

static coh_status write_archive(coh_model *model, const char *path, const char *architecture,
                                coh_weights optimizer) {
    char *metadata = format_metadata(model);
    size_t size = 0;
    void *weights = metadata ? weights_file_write(model, optimizer, &size) : NULL;
    if (!weights) {
        memory_free(metadata);
        return error_pending();
    }
    const archive_member parts[] = {
        {.name = BUNDLE_METADATA, .data = metadata, .size = strlen(metadata)},
        {.name = BUNDLE_CONFIG, .data = architecture, .size = strlen(architecture)},
        {.name = BUNDLE_WEIGHTS, .data = weights, .size = size},
    };
    const coh_scope scope = coh_scope_begin();
    archive_members members = {memory_copy(parts, sizeof parts), COUNT_OF(parts), COUNT_OF(parts)};
    coh_status status = members.items ? assets_list(model, &members) : COH_ERROR_MEMORY;
    if (status == COH_OK)
        status = archive_write(path, members.items, members.count);
    memory_free(members.items);
    coh_scope_end(scope);
    memory_free(weights);
    memory_free(metadata);
    return status;
}

coh_status model_file_write(coh_model *model, const char *path, const stored_training *training) {
    if (!model || !path)
        return error_invalid(model ? "the path" : "the model");
    const error_mark mark = error_mark_now();
    json_object *json = model_to_json(model);
    if (json && training->compile_config)
        json_put(json, "compile_config", json_object_get(training->compile_config));
    const char *text = error_since(mark) == COH_OK ? json_format(json) : NULL;
    error_add_context(mark, "%s", path);
    const coh_status status =
        text ? write_archive(model, path, text, training->optimizer) : error_pending();
    json_object_put(json);
    return status;
}

coh_status model_file_write_weights(coh_model *model, const char *path) {
    if (!path)
        return error_invalid("the path");
    size_t size = 0;
    void *bytes = weights_file_write(model, (coh_weights){0}, &size);
    const coh_status status = bytes ? file_replace(path, bytes, size) : error_pending();
    memory_free(bytes);
    return status;
}

coh_status coh_model_load_weights(coh_model *model, const char *path) {
    if (!model || !path)
        return error_invalid(model ? "the path" : "the model");
    file_kind kind = FILE_OTHER;
    TRY(recognise(path, &kind));
    if (kind == FILE_BUNDLE) {
        bundle *saved = bundle_open(path);
        const coh_status status =
            saved ? read_weights_member(saved, path, model, NULL) : error_pending();
        bundle_close(saved);
        return status;
    }
    if (kind != FILE_HDF5)
        return coh_fail(COH_ERROR_DATA, "%s is neither a .weights.h5 nor a .keras file", path);
    size_t size = 0;
    char *bytes = file_read(path, PTRDIFF_MAX, &size);
    if (!bytes)
        return error_pending();
    const error_mark mark = error_mark_now();
    const coh_status status = weights_file_read(model, bytes, size, NULL);
    error_add_context(mark, "%s", path);
    memory_free(bytes);
    return status;
}
