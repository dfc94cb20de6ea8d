/* Datasets of decoded images: from files, or from a column of strings. */
#include "base/error.h"
#include "data/file_set.h"
#include "data/identity.h"
#include "data/stages/image_transform.h"
#include "formats/image.h"

static coh_spec decoded_spec(const coh_image_options *options) {
    return (coh_spec){COH_UINT8, {3, {options->height, options->width, options->channels}}};
}

static coh_status complete_options(const coh_image_options *given, coh_image_options *full) {
    TRY(image_check_options(given, full));
    full->channels = full->channels ? full->channels : 3;
    return COH_OK;
}

static coh_status decode_string(const image_transform *self, const row_request *request,
                                int64_t index, const void *from, void *to) {
    const error_mark mark = error_mark_now();
    const coh_status status =
        image_decode_into(*(const coh_span *)from, &self->options, request_key(request, index), to);
    if (status != COH_OK)
        error_add_context(mark, "%s", request_place(request, index).text);
    return status;
}

static bool is_string(const coh_spec *row) {
    return row->dtype == COH_STRING && shape_count(&row->shape) == 1;
}

coh_dataset *coh_decode_images_with(coh_dataset *dataset, const coh_image_options *options) {
    image_transform settings = {.make = decode_string};
    if (complete_options(options, &settings.options) != COH_OK)
        return NULL;
    settings.column =
        image_transform_column(dataset, settings.options.column, is_string, "a string");
    if (settings.column < 0)
        return NULL;
    if (!settings.options.height)
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "decoding a dataset's images needs a height and a width");
    return image_transform_add(dataset, "decode_images", settings, decoded_spec(&settings.options));
}

static coh_status decode_file(const image_transform *self, const row_request *request,
                              int64_t index, const void *from, void *to) {
    (void)from;
    const char *path = coh_image_list_path(self->list, request->rows[index].position);
    size_t size = 0;
    char *bytes = file_set_read(request->dataset->files, request->rows[index].position,
                                IMAGE_MAX_FILE_BYTES, &size);
    if (!bytes)
        return error_pending();
    const error_mark mark = error_mark_now();
    const coh_status status = image_decode_into((coh_span){bytes, (int64_t)size}, &self->options,
                                                request_key(request, index), to);
    error_add_context(mark, "%s", path);
    memory_free(bytes);
    return status;
}

static coh_status read_files(const row_request *request) {
    const image_transform *self = request->dataset->state;
    const schema *columns = request->dataset->schema;
    if (columns->count > 1) {
        const tensor *labels = column_new_rows(&columns->columns[1], request->count);
        if (!labels)
            return error_pending();
        int32_t *values = labels->storage->data;
        for (int64_t i = 0; i < request->count; i++)
            values[i] = coh_image_list_label(self->list, request->rows[i].position);
        request->values[1] = labels->handle;
    }
    return image_transform_fill(request, true);
}

static coh_status take_first_size(const coh_image_list *list, coh_image_options *options) {
    const coh_scope scope = coh_scope_begin();
    const coh_tensor first = coh_load_image_with(coh_image_list_path(list, 0), options);
    if (coh_is_valid(first)) {
        options->height = tensor_get(first)->spec.shape.dims[0];
        options->width = tensor_get(first)->spec.shape.dims[1];
    }
    coh_scope_end(scope);
    return options->height ? COH_OK : error_pending();
}

static schema *folder_columns(const image_transform *self) {
    const bool has_labels = coh_image_list_class_count(self->list) > 0;
    schema *columns = schema_new(1 + has_labels);
    if (!columns || schema_label(columns, 0, COH_ROLE_INPUT, "image") != COH_OK ||
        (has_labels && schema_label(columns, 1, COH_ROLE_TARGET, "label") != COH_OK)) {
        coh_object_release(columns);
        return NULL;
    }
    columns->columns[0].row = decoded_spec(&self->options);
    if (has_labels)
        columns->columns[1].row = (coh_spec){.dtype = COH_INT32};
    return columns;
}

coh_dataset *coh_image_dataset_with(coh_image_list *list, const coh_image_options *options) {
    if (!check_given(list, "the list of images"))
        return NULL;
    image_transform settings = {.make = decode_file, .list = list};
    if (complete_options(options, &settings.options) != COH_OK ||
        (!settings.options.height && take_first_size(list, &settings.options) != COH_OK))
        return NULL;
    image_transform *self = image_transform_new(&settings);
    coh_dataset *rows = source_indexed(read_files, self, self ? folder_columns(self) : NULL,
                                       coh_image_list_count(list), image_list_root(list));
    if (rows)
        rows->files = coh_object_keep(image_list_files(list));
    for (int i = 0; i < coh_image_list_class_count(list); i++)
        dataset_name_class(rows, coh_image_list_class_name(list, i));
    return rows;
}

coh_dataset *coh_image_folder_with(const char *path, const coh_image_options *options) {
    coh_image_options full;
    if (image_check_options(options, &full) != COH_OK)
        return NULL;
    return coh_image_dataset_with(image_list_open(path, full.old_defaults), options);
}
