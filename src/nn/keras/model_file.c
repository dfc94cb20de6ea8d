#include "nn/keras/model_file.h"

#include "base/file.h"
#include "distribute/strategy.h"
#include "formats/archive.h"
#include "formats/hdf5_image.h"
#include "nn/keras/layer_json.h"
#include "nn/keras/values.h"
#include "nn/keras/weights_file.h"
#include "nn/topology.h"
#include "nn/weights.h"

#include <string.h>
#include <unistd.h>

#define METADATA "metadata.json"
#define CONFIG "config.json"
#define WEIGHTS "model.weights.h5"

typedef enum file_kind { FILE_ZIP, FILE_HDF5, FILE_JSON, FILE_OTHER } file_kind;

static coh_status recognise(const char *path, file_kind *kind) {
    char start[256] = "";
    size_t size = 0;
    TRY(file_read_start(path, start, sizeof start - 1, &size));
    if (archive_recognise(start, size))
        *kind = FILE_ZIP;
    else if (hdf5_recognise(start, size))
        *kind = FILE_HDF5;
    else
        *kind = start[strspn(start, " \t\r\n")] == '{' ? FILE_JSON : FILE_OTHER;
    return COH_OK;
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* Keras 3 reads these only by way of an .h5 file. */
static coh_status refuse_keras_2(const char *path, const char *what, const char *loadable) {
    return coh_fail(COH_ERROR_UNSUPPORTED,
                    "%s is %s. Convert it in Python: tf_keras.models.load_model(\"%s\").save("
                    "\"model.h5\"); keras.saving.load_model(\"model.h5\", compile=False).save("
                    "\"model.keras\")",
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
    const bool found = access(graph, F_OK) == 0;
    memory_free(graph);
    return found ? refuse_keras_2(path, "a TensorFlow SavedModel", path) : COH_OK;
}

/* Of a file, or of its member if there is one. The scope owns the result. */
static json_object *parse_json(const char *text, size_t size, const char *path,
                               const char *member) {
    const error_mark mark = error_mark_now();
    json_object *json = text ? value_parse(text, size) : NULL;
    if (member)
        error_add_context(mark, "%s", member);
    error_add_context(mark, "%s", path);
    return value_hand_to_scope(json) == COH_OK ? json : NULL;
}

static json_object *read_json_member(archive *zip, const char *path, const char *name) {
    size_t size = 0;
    char *text = archive_read(zip, name, &size);
    json_object *json = parse_json(text, size, path, name);
    bulk_free(text, size + 1);
    return json;
}

static json_object *read_json_file(const char *path) {
    size_t size = 0;
    char *text = file_read(path, INT32_MAX, &size);
    json_object *json = parse_json(text, size, path, NULL);
    memory_free(text);
    return json;
}

static coh_status read_weights_member(archive *zip, const char *path, coh_model *model,
                                      coh_weights *optimizer) {
    size_t size = 0;
    char *bytes = archive_read(zip, WEIGHTS, &size);
    if (!bytes)
        return error_pending();
    const error_mark mark = error_mark_now();
    const coh_status status = weights_file_read(model, bytes, size, optimizer);
    error_add_context(mark, "%s: %s", path, WEIGHTS);
    bulk_free(bytes, size + 1);
    return status;
}

static coh_status check_version(archive *zip, const char *path) {
    if (!archive_has(zip, CONFIG))
        return coh_fail(COH_ERROR_DATA, "%s is a zip archive but no .keras file: it has no " CONFIG,
                        path);
    if (!archive_has(zip, METADATA))
        return COH_OK;
    json_object *metadata = read_json_member(zip, path, METADATA);
    if (!metadata)
        return error_pending();
    const char *version = value_text(value_get(metadata, "keras_version"));
    return version && strncmp(version, "2.", 2) == 0 ? refuse_keras_2(path, "from Keras 2", path)
                                                     : COH_OK;
}

static coh_model *read_architecture(json_object *json, const char *path,
                                    stored_training *training) {
    if (!json)
        return NULL;
    const error_mark mark = error_mark_now();
    coh_model *model = model_from_json(json, path);
    error_add_context(mark, "%s", path);
    json_object *compiled = value_get(json, "compile_config");
    training->compile_config = value_entries(compiled) ? compiled : NULL;
    return model;
}

static coh_model *read_archive(const char *path, stored_training *training) {
    archive *zip = archive_open(path);
    coh_model *model = zip && check_version(zip, path) == COH_OK
                           ? read_architecture(read_json_member(zip, path, CONFIG), path, training)
                           : NULL;
    coh_weights *optimizer = training->compile_config ? &training->optimizer : NULL;
    if (model && read_weights_member(zip, path, model, optimizer) != COH_OK)
        model = NULL;
    archive_close(zip);
    return model;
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
    if (kind == FILE_ZIP)
        return read_archive(path, training);
    if (kind == FILE_JSON) {
        coh_model *model = read_architecture(read_json_file(path), path, training);
        return model && weights_draw(&model->layer, model->seed) == COH_OK ? model : NULL;
    }
    if (kind == FILE_HDF5)
        refuse_hdf5(path);
    else
        coh_fail(COH_ERROR_DATA, "%s is neither a .keras file nor JSON from to_json()", path);
    return NULL;
}

static coh_status write_archive(coh_model *model, const char *path, const char *architecture,
                                coh_weights optimizer) {
    /* The version is that of the format. With no date, the same model gives the same bytes. */
    static const char metadata[] =
        "{\"keras_version\": \"3.15.1\", \"saved_by\": \"cohort " COH_VERSION "\"}";
    size_t size = 0;
    void *weights = weights_file_write(model, optimizer, &size);
    if (!weights)
        return error_pending();
    const archive_member members[] = {
        {.name = METADATA, .data = metadata, .size = strlen(metadata)},
        {.name = CONFIG, .data = architecture, .size = strlen(architecture)},
        {.name = WEIGHTS, .data = weights, .size = size},
    };
    const coh_status status = archive_write(path, members, COUNT_OF(members));
    memory_free(weights);
    return status;
}

coh_status model_file_write(coh_model *model, const char *path, const stored_training *training) {
    if (!model || !path)
        return error_invalid(model ? "the path" : "the model");
    const error_mark mark = error_mark_now();
    json_object *json = model_to_json(model);
    if (json && training->compile_config)
        value_put(json, "compile_config", json_object_get(training->compile_config));
    const char *text = error_since(mark) == COH_OK ? value_format(json) : NULL;
    error_add_context(mark, "%s", path);
    const coh_status status =
        text ? write_archive(model, path, text, training->optimizer) : error_pending();
    json_object_put(json);
    return status;
}

coh_status model_file_settle(const coh_model *model, coh_status status) {
    meeting end = {"the saving of a model, which all workers must call", .status = status};
    return communicator_meet(model->strategy->team.link, &end);
}

static coh_status write_weights(coh_model *model, const char *path) {
    if (!path)
        return error_invalid("the path");
    size_t size = 0;
    void *bytes = weights_file_write(model, (coh_weights){0}, &size);
    const coh_status status = bytes ? file_replace(path, bytes, size) : error_pending();
    memory_free(bytes);
    return status;
}

coh_status coh_model_save_weights(coh_model *model, const char *path) {
    if (!model)
        return error_invalid("the model");
    return model_file_settle(model,
                             coh_is_chief(model->strategy) ? write_weights(model, path) : COH_OK);
}

coh_status coh_model_load_weights(coh_model *model, const char *path) {
    if (!model || !path)
        return error_invalid(model ? "the path" : "the model");
    file_kind kind = FILE_OTHER;
    TRY(recognise(path, &kind));
    if (kind == FILE_ZIP) {
        archive *zip = archive_open(path);
        const coh_status status =
            zip ? read_weights_member(zip, path, model, NULL) : error_pending();
        archive_close(zip);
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
