/* What a checkpoint adds to the header of a safetensors file. */
#include "checkpoint/format.h"

#include "base/error.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT_NAME "cohort-checkpoint"
#define CHECKSUMS "__checksums__"

static const char *const section_keys[SECTIONS] = {"writer", "settings", "state"};

bool header_recognise(const char *start, size_t size) {
    static const char signature[] = "{\"" SAFETENSORS_METADATA "\":{\"format\":\"" FORMAT_NAME "\"";
    return size >= SAFETENSORS_LENGTH_BYTES + strlen(signature) &&
           memcmp(start + SAFETENSORS_LENGTH_BYTES, signature, strlen(signature)) == 0;
}

static coh_status put_number(json_object *metadata, const char *key, int64_t number) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, number);
    return json_put_text(metadata, key, text);
}

static coh_status fill_metadata(json_object *metadata, int64_t step, json_object *const *sections) {
    TRY(json_hand_to_scope(metadata));
    TRY(json_put_text(metadata, "format", FORMAT_NAME));
    TRY(put_number(metadata, "version", FORMAT_VERSION));
    TRY(put_number(metadata, "step", step));
    for (int i = 0; i < SECTIONS; i++) {
        const char *text = json_format(sections[i]);
        TRY(text ? json_put_text(metadata, section_keys[i], text) : error_pending());
    }
    return COH_OK;
}

const char *header_encode(int64_t step, json_object *const *sections, stored_tensor *tensors,
                          size_t count, size_t *size) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += tensors[i].bytes;
    tensors[count] = (stored_tensor){
        CHECKSUMS, .spec = {COH_UINT8, COH_SHAPE((int64_t)checksum_count(bytes), CHECKSUM_BYTES)}};
    json_object *metadata = json_made(json_object_new_object());
    return fill_metadata(metadata, step, sections) == COH_OK
               ? safetensors_encode(metadata, tensors, count + 1, size)
               : NULL;
}

static coh_status read_number(json_object *metadata, const char *key, int64_t *number) {
    const char *text = json_member_text(metadata, key);
    char *end = NULL;
    errno = 0;
    *number = text ? strtoll(text, &end, 10) : -1;
    return *number >= 0 && !errno && end != text && !*end ? COH_OK : safetensors_fail_at(key);
}

static coh_status read_header(header *self, const char *bytes, size_t size) {
    if (!(self->json = safetensors_parse(bytes, size)))
        return error_pending();
    json_object *metadata = json_member(self->json, SAFETENSORS_METADATA);
    const char *format = json_member_text(metadata, "format");
    if (!format || strcmp(format, FORMAT_NAME) != 0)
        return coh_fail(COH_ERROR_DATA, "it is not a cohort checkpoint");
    TRY(read_number(metadata, "version", &self->version));
    stored_tensor checksums;
    TRY(safetensors_find(self->json, CHECKSUMS, &checksums));
    self->data_bytes = checksums.offset;
    if (checksums.bytes != checksum_count(checksums.offset) * CHECKSUM_BYTES)
        return safetensors_fail_at(CHECKSUMS);
    /* All versions have that much, so damage can be told from a newer file. */
    if (self->version != FORMAT_VERSION)
        return COH_OK;

    TRY(read_number(metadata, "step", &self->step));
    for (int i = 0; i < SECTIONS; i++) {
        const char *text = json_member_text(metadata, section_keys[i]);
        if (text && !(self->sections[i] = json_parse(text, strlen(text))))
            return error_pending();
        if (!json_object_is_type(self->sections[i], json_type_object))
            return safetensors_fail_at(section_keys[i]);
    }
    TRY(safetensors_list(self->json, &self->tensors));
    const char *last = self->tensors.items[--self->tensors.count].name;
    return strcmp(last, CHECKSUMS) == 0 ? COH_OK : safetensors_fail_at(last);
}

static void destroy_header(void *released) {
    header *self = released;
    json_object_put(self->json);
    for (int i = 0; i < SECTIONS; i++)
        json_object_put(self->sections[i]);
    memory_free(self->tensors.items);
}

header *header_decode(const char *bytes, size_t size) {
    header *self = scope_adopt(object_new(sizeof *self, destroy_header));
    return self && read_header(self, bytes, size) == COH_OK ? self : NULL;
}
