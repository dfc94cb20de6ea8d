#include "formats/example.h"

#include "base/error.h"
#include "formats/varint.h"

#include <string.h>

/* The numbers of fields. Each of the other messages has only a field 1. */
enum { ONLY = 1, CONTEXT = 1, SEQUENCES = 2, KEY = 1, VALUE = 2 };
enum { BYTES_LIST = 1, FLOAT_LIST = 2, INT64_LIST = 3 };

/* Reading */

/* These run for each feature of each record, and sequences give them a second caller. */
#define ALWAYS_INLINE static inline __attribute__((always_inline))

typedef struct field {
    uint64_t tag;
    byte_range body; /* of a varint too */
} field;

ALWAYS_INLINE bool next_field(byte_range *from, field *next) {
    uint64_t size = 0;
    if (!varint_read(&from->at, from->end, &next->tag) || next->tag < PROTOBUF_TAG(1, 0))
        return false;
    next->body.at = from->at;
    switch (next->tag & 7) {
    case WIRE_VARINT:
        if (!varint_read(&from->at, from->end, &size))
            return false;
        next->body.end = from->at;
        return true;
    case WIRE_DELIMITED:
        if (!varint_read(&from->at, from->end, &size))
            return false;
        break;
    case WIRE_FIXED_64:
        size = 8;
        break;
    case WIRE_FIXED_32:
        size = 4;
        break;
    default:
        return false;
    }
    if (size > (uint64_t)(from->end - from->at))
        return false;
    next->body = (byte_range){from->at, from->at + size};
    from->at += size;
    return true;
}

/* Passes over fields that a later version may have added. */
static inline coh_status find_field(byte_range *from, uint64_t tag, byte_range *body) {
    for (field next; from->at < from->end;) {
        if (!next_field(from, &next))
            return COH_ERROR_DATA;
        if (next.tag == tag) {
            *body = next.body;
            return COH_OK;
        }
    }
    return COH_END;
}

static coh_dtype kind_of(uint64_t tag) {
    switch (tag) {
    case PROTOBUF_TAG(BYTES_LIST, WIRE_DELIMITED):
        return COH_STRING;
    case PROTOBUF_TAG(FLOAT_LIST, WIRE_DELIMITED):
        return COH_FLOAT32;
    case PROTOBUF_TAG(INT64_LIST, WIRE_DELIMITED):
        return COH_INT64;
    default:
        return COH_NO_DTYPE;
    }
}

/* Lists of one kind add up, and one of another kind replaces those before it. */
ALWAYS_INLINE coh_status find_lists(byte_range value, example_feature *feature) {
    for (field next; value.at < value.end;) {
        const byte_range rest = value;
        if (!next_field(&value, &next))
            return COH_ERROR_DATA;
        const coh_dtype kind = kind_of(next.tag);
        if (kind && kind != feature->kind) {
            feature->kind = kind;
            feature->lists = rest;
        }
    }
    return COH_OK;
}

/* All steps that have a list must have one of the same kind. */
__attribute__((noinline)) static coh_status find_steps(byte_range steps, example_feature *feature) {
    feature->lists = steps;
    byte_range step = {0};
    coh_status status = COH_OK;
    while ((status = find_field(&steps, PROTOBUF_TAG(ONLY, WIRE_DELIMITED), &step)) == COH_OK) {
        example_feature own = {0};
        TRY(find_lists(step, &own));
        if (own.kind && feature->kind && own.kind != feature->kind)
            return COH_ERROR_DATA;
        feature->kind = own.kind ? own.kind : feature->kind;
    }
    return status == COH_END ? COH_OK : status;
}

example_reader example_open(coh_span record) {
    const uint8_t *start = record.data;
    return (example_reader){.example = {start, start + record.count}, .features = {start, start}};
}

/* A later version may add fields, but a record with no others is of another message. */
static coh_status next_entry(example_reader *self, byte_range *entry) {
    for (field next;
         self->features.at < self->features.end || self->example.at < self->example.end;) {
        const bool is_inside = self->features.at < self->features.end;
        if (!next_field(is_inside ? &self->features : &self->example, &next))
            return COH_ERROR_DATA;
        if (is_inside && next.tag == PROTOBUF_TAG(ONLY, WIRE_DELIMITED)) {
            self->has_known = true;
            *entry = next.body;
            return COH_OK;
        }
        if (!is_inside && (next.tag == PROTOBUF_TAG(CONTEXT, WIRE_DELIMITED) ||
                           next.tag == PROTOBUF_TAG(SEQUENCES, WIRE_DELIMITED))) {
            self->features = next.body;
            self->in_sequences = next.tag == PROTOBUF_TAG(SEQUENCES, WIRE_DELIMITED);
        } else {
            self->has_unknown = true;
        }
    }
    return self->has_unknown && !self->has_known ? COH_ERROR_DATA : COH_END;
}

static bool has_control_bytes(coh_span name) {
    for (int64_t i = 0; i < name.count; i++)
        if (((const uint8_t *)name.data)[i] < ' ')
            return true;
    return false;
}

coh_status example_next(example_reader *self, example_feature *feature) {
    byte_range entry, value = {0};
    TRY(next_entry(self, &entry));
    *feature = (example_feature){.name = {"", 0}, .is_sequence = self->in_sequences};
    bool has_unknown = false;
    for (field next; entry.at < entry.end;) {
        if (!next_field(&entry, &next))
            return COH_ERROR_DATA;
        if (next.tag == PROTOBUF_TAG(KEY, WIRE_DELIMITED))
            feature->name = (coh_span){next.body.at, next.body.end - next.body.at};
        else if (next.tag == PROTOBUF_TAG(VALUE, WIRE_DELIMITED))
            value = next.body;
        else
            has_unknown = true;
    }
    TRY(feature->is_sequence ? find_steps(value, feature) : find_lists(value, feature));
    /* Another message's fields can pass for an entry, but hardly for one with a list. */
    return feature->kind || !(has_unknown || has_control_bytes(feature->name)) ? COH_OK
                                                                               : COH_ERROR_DATA;
}

/* Where a number ends cannot be predicted, so this goes byte by byte and has no branch for it. */
static bool add_integers(byte_range from, int64_t *values, int64_t room, int64_t *count) {
    int64_t found = *count;
    uint64_t value = 0, shift = 0;
    while (from.at < from.end && found < room) {
        /* No more numbers end in a run of bytes than it is long. */
        const uint8_t *stop = from.end - from.at < room - found ? from.end : from.at + room - found;
        for (; from.at < stop; from.at++) {
            const uint64_t goes_on = (uint64_t)((int64_t)(int8_t)*from.at >> 7); /* 0 or all ones */
            if (shift >= 64)
                return false;
            value |= (uint64_t)(*from.at & 0x7F) << shift;
            values[found] = (int64_t)value;
            found += (int64_t)(goes_on + 1);
            value &= goes_on;
            shift = (shift + 7) & goes_on;
        }
    }
    for (; from.at < from.end; found++)
        if (!varint_read(&from.at, from.end, &value))
            return false;
    *count = found;
    return shift == 0;
}

static bool add_floats(byte_range from, float *values, int64_t room, int64_t *count) {
    const int64_t size = from.end - from.at, found = size / (int64_t)sizeof *values;
    if (*count < room)
        memcpy(values + *count, from.at,
               (found < room - *count ? found : room - *count) * sizeof *values);
    *count += found;
    return size % sizeof *values == 0;
}

/* Numbers may be packed into one field, or have one each. */
static bool add_values(coh_dtype kind, const field *from, void *values, int64_t room,
                       int64_t *count) {
    const bool is_delimited = from->tag == PROTOBUF_TAG(ONLY, WIRE_DELIMITED);
    if (kind == COH_INT64 && (is_delimited || from->tag == PROTOBUF_TAG(ONLY, WIRE_VARINT)))
        return add_integers(from->body, values, room, count);
    if (kind == COH_FLOAT32 && (is_delimited || from->tag == PROTOBUF_TAG(ONLY, WIRE_FIXED_32)))
        return add_floats(from->body, values, room, count);
    if (kind == COH_STRING && is_delimited && ++*count <= room)
        ((coh_span *)values)[*count - 1] =
            (coh_span){from->body.at, from->body.end - from->body.at};
    return true;
}

static coh_status add_lists(const example_feature *feature, void *values, int64_t room,
                            int64_t *count) {
    field list, item;
    for (byte_range lists = feature->lists; lists.at < lists.end;) {
        if (!next_field(&lists, &list))
            return COH_ERROR_DATA;
        while (kind_of(list.tag) && list.body.at < list.body.end)
            if (!next_field(&list.body, &item) ||
                !add_values(feature->kind, &item, values, room, count))
                return COH_ERROR_DATA;
    }
    return COH_OK;
}

__attribute__((noinline)) static coh_status add_steps(const example_feature *feature, void *values,
                                                      int64_t room, int64_t *count) {
    for (byte_range steps = feature->lists, step = {0};
         find_field(&steps, PROTOBUF_TAG(ONLY, WIRE_DELIMITED), &step) == COH_OK;) {
        example_feature own = {0};
        TRY(find_lists(step, &own));
        TRY(add_lists(&own, values, room, count));
    }
    return COH_OK;
}

coh_status example_values(const example_feature *feature, void *values, int64_t room,
                          int64_t *count) {
    *count = 0;
    return (feature->is_sequence ? add_steps : add_lists)(feature, values, room, count);
}

/* Writing */

static uint64_t integer_at(const example_list *list, int64_t index) {
    if (list->dtype == COH_INT64)
        return ((const int64_t *)list->values)[index];
    if (list->dtype == COH_INT32)
        return (int64_t)((const int32_t *)list->values)[index];
    return ((const uint8_t *)list->values)[index];
}

static void write_list(protobuf *to, const example_list *list) {
    const size_t start = to->size;
    if (list->dtype == COH_STRING) {
        const coh_span *strings = list->values;
        for (int64_t i = 0; i < list->count; i++)
            protobuf_bytes(to, ONLY, strings[i].data, strings[i].count);
        protobuf_wrap(to, BYTES_LIST, start);
    } else if (list->dtype == COH_FLOAT32) {
        if (list->count)
            protobuf_bytes(to, ONLY, list->values, list->count * sizeof(float));
        protobuf_wrap(to, FLOAT_LIST, start);
    } else {
        for (int64_t i = 0; i < list->count; i++)
            protobuf_varint(to, integer_at(list, i));
        if (list->count)
            protobuf_wrap(to, ONLY, start);
        protobuf_wrap(to, INT64_LIST, start);
    }
}

coh_status example_write(protobuf *record, const example_list *features, int count) {
    record->size = 0;
    for (int i = 0; i < count; i++) {
        const size_t entry = record->size;
        protobuf_text(record, KEY, features[i].name);
        const size_t value = record->size;
        write_list(record, &features[i]);
        protobuf_wrap(record, VALUE, value);
        protobuf_wrap(record, ONLY, entry);
    }
    protobuf_wrap(record, ONLY, 0);
    return record->status;
}
