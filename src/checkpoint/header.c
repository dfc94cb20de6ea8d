/* The JSON in front of a checkpoint's data. */
#include "checkpoint/format.h"

#include "base/error.h"
#include "checkpoint/layout.h"
#include "nn/keras/values.h"
#include "tensor/dtype.h"
#include "tensor/shape.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT_NAME "cohort-checkpoint"
#define METADATA "__metadata__"
#define CHECKSUMS "__checksums__"

static const char *const section_keys[SECTIONS] = {"writer", "settings", "state"};

static uint64_t bytes_of(const coh_spec *spec) {
    return (uint64_t)shape_count(&spec->shape) * coh_dtype_size(spec->dtype);
}

bool header_recognise(const char *start, size_t size) {
    static const char signature[] = "{\"" METADATA "\":{\"format\":\"" FORMAT_NAME "\"";
    return size >= LENGTH_BYTES + strlen(signature) &&
           memcmp(start + LENGTH_BYTES, signature, strlen(signature)) == 0;
}

/* Writing */

static coh_status put_number_as_text(json_object *map, const char *key, int64_t number) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, number);
    return value_put_text(map, key, text);
}

static coh_status put_metadata(json_object *json, int64_t step, json_object *const *sections) {
    json_object *metadata = value_made(json_object_new_object());
    TRY(value_put(json, METADATA, metadata));
    TRY(value_put_text(metadata, "format", FORMAT_NAME));
    TRY(put_number_as_text(metadata, "version", FORMAT_VERSION));
    TRY(put_number_as_text(metadata, "step", step));
    for (int i = 0; i < SECTIONS; i++) {
        const char *text = value_format(sections[i]);
        TRY(text ? value_put_text(metadata, section_keys[i], text) : error_pending());
    }
    return COH_OK;
}

static coh_status put_tensor(json_object *json, const char *name, const coh_spec *spec,
                             uint64_t *offset) {
    const char *type = dtype_info_of(spec->dtype)->names[NAMED_BY_SAFETENSORS];
    if (!type)
        return coh_fail(COH_ERROR_UNSUPPORTED, "'%s' holds %s values, which cannot be saved", name,
                        coh_dtype_name(spec->dtype));
    if (value_get(json, name))
        return coh_fail(COH_ERROR_ARGUMENT, "two tensors have the name '%s'", name);
    const coh_shape ends = COH_SHAPE((int64_t)*offset, (int64_t)(*offset + bytes_of(spec)));
    *offset = (uint64_t)ends.dims[1];
    json_object *entry = value_made(json_object_new_object());
    TRY(value_put(json, name, entry));
    TRY(value_put_text(entry, "dtype", type));
    TRY(value_put(entry, "shape", value_from_shape(&spec->shape)));
    return value_put(entry, "data_offsets", value_from_shape(&ends));
}

static coh_status fill(json_object *json, int64_t step, json_object *const *sections,
                       const stored_tensor *tensors, size_t count) {
    TRY(put_metadata(json, step, sections));
    uint64_t offset = 0;
    for (size_t i = 0; i < count; i++)
        TRY(put_tensor(json, tensors[i].name, &tensors[i].spec, &offset));
    const coh_spec table = {COH_UINT8, COH_SHAPE((int64_t)checksum_count(offset), CHECKSUM_BYTES)};
    return put_tensor(json, CHECKSUMS, &table, &offset);
}

const char *header_encode(int64_t step, json_object *const *sections, const stored_tensor *tensors,
                          size_t count, size_t *size) {
    json_object *json = value_made(json_object_new_object());
    if (value_hand_to_scope(json) != COH_OK || fill(json, step, sections, tensors, count) != COH_OK)
        return NULL;
    const char *text = value_format(json);
    if (!text)
        return NULL;
    const size_t used = strlen(text);
    const uint64_t length = (used + LENGTH_BYTES - 1) / LENGTH_BYTES * LENGTH_BYTES;
    if (length > MAX_HEADER_BYTES) {
        coh_fail(COH_ERROR_UNSUPPORTED, "the history and settings take %s, which is too much",
                 describe_bytes((double)length).text);
        return NULL;
    }
    *size = LENGTH_BYTES + length;
    char *bytes = memory_new(*size, 1);
    if (!bytes)
        return NULL;
    memcpy(bytes, &length, LENGTH_BYTES);
    memset(mempcpy(bytes + LENGTH_BYTES, text, used), ' ', length - used);
    return scope_adopt_text(bytes);
}

/* Reading */

static void destroy_header(void *released) {
    header *self = released;
    json_object_put(self->json);
    for (int i = 0; i < SECTIONS; i++)
        json_object_put(self->sections[i]);
    memory_free(self->tensors.items);
}

static coh_status fail_at(const char *key) {
    return coh_fail(COH_ERROR_DATA, "its header has no valid '%.100s'", key);
}

static coh_status read_number(json_object *metadata, const char *key, int64_t *number) {
    const char *text = value_text(value_get(metadata, key));
    char *end = NULL;
    errno = 0;
    *number = text ? strtoll(text, &end, 10) : -1;
    return *number >= 0 && !errno && end != text && !*end ? COH_OK : fail_at(key);
}

static coh_status read_metadata(header *self) {
    json_object *metadata = value_get(self->json, METADATA);
    const char *format = value_text(value_get(metadata, "format"));
    if (!format || strcmp(format, FORMAT_NAME) != 0)
        return coh_fail(COH_ERROR_DATA, "it is not a cohort checkpoint");
    TRY(read_number(metadata, "version", &self->version));
    if (self->version != FORMAT_VERSION)
        return COH_OK;
    TRY(read_number(metadata, "step", &self->step));
    for (int i = 0; i < SECTIONS; i++) {
        const char *text = value_text(value_get(metadata, section_keys[i]));
        if (text && !(self->sections[i] = value_parse(text, strlen(text))))
            return error_pending();
        if (!json_object_is_type(self->sections[i], json_type_object))
            return fail_at(section_keys[i]);
    }
    return COH_OK;
}

static bool read_offsets(json_object *list, stored_tensor *read) {
    int64_t first = 0, end = 0;
    if (!json_object_is_type(list, json_type_array) || json_object_array_length(list) != 2 ||
        !value_to_integer(json_object_array_get_idx(list, 0), &first) ||
        !value_to_integer(json_object_array_get_idx(list, 1), &end) || first < 0 || end < first)
        return false;
    read->offset = (uint64_t)first;
    read->bytes = (uint64_t)(end - first);
    return true;
}

static coh_status read_tensor(const char *name, json_object *entry, stored_tensor *read) {
    *read = (stored_tensor){.name = name};
    const char *type = value_text(value_get(entry, "dtype"));
    if (!type || !read_offsets(value_get(entry, "data_offsets"), read) ||
        !value_to_shape(value_get(entry, "shape"), &read->spec.shape))
        return fail_at(name);
    const error_mark mark = error_mark_now();
    const coh_status shaped = shape_check(&read->spec.shape, false);
    error_rewind(mark);
    read->spec.dtype = dtype_named(NAMED_BY_SAFETENSORS, type);
    const bool fits =
        shaped == COH_OK && (!read->spec.dtype || bytes_of(&read->spec) == read->bytes);
    return fits ? COH_OK : fail_at(name);
}

static int by_offset(const void *first, const void *second) {
    const stored_tensor *a = first, *b = second;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static coh_status read_tensors(header *self) {
    for (struct lh_entry *at = value_entries(self->json); at; at = lh_entry_next(at)) {
        const char *name = lh_entry_k(at);
        stored_tensor read;
        if (strcmp(name, METADATA) == 0 || strcmp(name, CHECKSUMS) == 0)
            continue;
        TRY(read_tensor(name, lh_entry_v(at), &read));
        TRY(LIST_PUSH(self->tensors, read));
    }
    if (self->tensors.count)
        qsort(self->tensors.items, self->tensors.count, sizeof(stored_tensor), by_offset);
    uint64_t end = 0;
    for (size_t i = 0; i < self->tensors.count; i++) {
        if (self->tensors.items[i].offset != end)
            return fail_at(self->tensors.items[i].name);
        end += self->tensors.items[i].bytes;
    }
    return end == self->data_bytes ? COH_OK : fail_at(CHECKSUMS);
}

/* Of another version it reads only what all share, so that damage can be told from a newer file. */
static coh_status read_header(header *self, const char *bytes, size_t size) {
    while (size > LENGTH_BYTES && bytes[size - 1] == ' ')
        size--;
    self->json = value_parse(bytes + LENGTH_BYTES, size - LENGTH_BYTES);
    if (!self->json)
        return error_pending();
    TRY(read_metadata(self));
    stored_tensor table;
    TRY(read_tensor(CHECKSUMS, value_get(self->json, CHECKSUMS), &table));
    self->data_bytes = table.offset;
    if (table.bytes != checksum_count(table.offset) * CHECKSUM_BYTES)
        return fail_at(CHECKSUMS);
    return self->version == FORMAT_VERSION ? read_tensors(self) : COH_OK;
}

header *header_decode(const char *bytes, size_t size) {
    header *self = scope_adopt(object_new(sizeof *self, destroy_header));
    return self && read_header(self, bytes, size) == COH_OK ? self : NULL;
}
