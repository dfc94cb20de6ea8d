/* Image files as a table, whose rows hold their paths, and images in any table. */
#include "tabular/table/table.h"

#include "base/error.h"
#include "data/file_set.h"
#include "data/stages/image_transform.h"
#include "formats/image.h"

#include <string.h>

/* Takes over the bytes, which may be NULL after a failure. */
static char *checked_image(const char *path, char *bytes, size_t size) {
    if (!bytes || image_check_start(path, bytes, size) == COH_OK)
        return bytes;
    memory_free(bytes);
    return NULL;
}

char *table_image_file(const char *path, size_t *size) {
    char *bytes = file_read(path, IMAGE_MAX_FILE_BYTES, size);
    return checked_image(path, bytes, *size);
}

coh_status table_decode_image(coh_span bytes, const int64_t *size, uint8_t *pixels) {
    const coh_image_options wanted = {
        .size = sizeof wanted, .height = size[0], .width = size[1], .channels = (int)size[2]};
    coh_image_options options;
    TRY(image_check_options(&wanted, &options));
    return image_decode_into(bytes, &options, 0, pixels);
}

coh_status table_read_image(const coh_table *self, int64_t row, const int64_t *size,
                            uint8_t *pixels) {
    const char *path = self->images.items[row];
    size_t length = 0;
    char *bytes = file_set_read(self->rows->files, row, IMAGE_MAX_FILE_BYTES, &length);
    bytes = checked_image(path, bytes, length);
    if (!bytes)
        return error_pending();
    const error_mark mark = error_mark_now();
    const coh_status status = table_decode_image((coh_span){bytes, (int64_t)length}, size, pixels);
    error_add_context(mark, "%s", path);
    memory_free(bytes);
    return status;
}

typedef struct measuring {
    int field;
    int64_t *size;
} measuring;

static coh_status measure(const table_row *row, void *context) {
    const measuring *job = context;
    const table_value *value = &row->values[job->field];
    if (value_is_missing(value, true))
        return COH_OK;
    const coh_tensor image =
        row->file ? coh_load_image(row->file) : coh_decode_image(value_bytes(value, 0));
    if (!coh_is_valid(image))
        return error_pending();
    job->size[0] = coh_dim(image, 0);
    job->size[1] = coh_dim(image, 1);
    return COH_END;
}

coh_status table_first_image_size(const coh_table *self, int field, int64_t *size) {
    int64_t skipped = 0;
    size[0] = size[1] = 1;
    return table_walk(self, 0, measure, &(measuring){field, size}, &skipped);
}

/* `labels` is NULL if there are none. */
static coh_status set_rows(coh_table *self, const char *const *labels) {
    const coh_shape shape = COH_SHAPE((int64_t)self->images.count);
    const coh_column columns[] = {
        {COH_ROLE_INPUT, "image", coh_strings(shape, (const char *const *)self->images.items)},
        {COH_ROLE_TARGET, "label", labels ? coh_strings(shape, labels) : INVALID_TENSOR}};
    TRY(table_of_arrays(self, dataset_of_columns(columns, labels ? 2 : 1, self->path)));
    self->kind = COH_TABLE_IMAGES;
    return COH_OK;
}

coh_status table_of_images(coh_table *self, const coh_image_list *list) {
    if (!list)
        return error_pending();
    const int64_t count = coh_image_list_count(list);
    const bool has_labels = coh_image_list_class_count(list) > 0;
    const char **labels = scoped_memory(count, sizeof *labels);
    if (!labels)
        return COH_ERROR_MEMORY;
    for (int64_t i = 0; i < count; i++) {
        const char *path = coh_image_list_path(list, i);
        if (has_labels)
            labels[i] = coh_image_list_class_name(list, coh_image_list_label(list, i));
        TRY(file_names_add(&self->images, path, strlen(path)));
    }
    TRY(set_rows(self, has_labels ? labels : NULL));
    self->rows->files = coh_object_keep(image_list_files(list));
    /* A class without images keeps its place. */
    for (int i = 0; i < coh_image_list_class_count(list); i++) {
        const char *name = coh_image_list_class_name(list, i);
        TRY(vocabulary_tally(&self->columns.items[1].class_names, text_token(name), 1));
    }
    return COH_OK;
}

coh_status table_of_image_files(coh_table *self, const file_names *paths) {
    for (size_t i = 0; i < paths->count; i++)
        TRY(file_names_add(&self->images, paths->items[i], strlen(paths->items[i])));
    TRY(set_rows(self, NULL));
    file_names copy = {0};
    coh_status status = COH_OK;
    for (size_t i = 0; status == COH_OK && i < paths->count; i++)
        status = file_names_add(&copy, paths->items[i], strlen(paths->items[i]));
    self->rows->files = file_set_new(&copy);
    return self->rows->files ? status : COH_ERROR_MEMORY;
}
