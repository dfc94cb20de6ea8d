/* What a row has in one column, as a number, a text or a list. */
#include "tabular/table/table.h"

#include "base/error.h"
#include "base/text.h"

#include <cohort/notice.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN_BYTES = 60 };

bool value_is_missing(const table_value *self, bool as_text) {
    if (self->dtype == COH_NO_DTYPE)
        return as_text ? cell_is_missing_text(self->items, self->count)
                       : value_number(self, 0).kind == CELL_MISSING;
    if (self->count == 1 && self->dtype == COH_FLOAT32)
        return isnan(*(const float *)self->items);
    if (self->count == 1 && self->dtype == COH_STRING)
        return value_bytes(self, 0).count == 0;
    return self->count == 0;
}

cell_value value_number(const table_value *self, int64_t index) {
    if (self->dtype == COH_NO_DTYPE)
        return cell_read(self->items, self->count, self->decimal);
    if (self->dtype == COH_STRING)
        return (cell_value){.kind = CELL_TEXT};
    const double real = element_load(self->dtype, self->items, index);
    if (self->dtype == COH_FLOAT32)
        return (cell_value){isnan(real) ? CELL_MISSING : CELL_REAL, 0, real};
    const bool is_wide = self->dtype == COH_INT64;
    return (cell_value){CELL_INTEGER,
                        is_wide ? ((const int64_t *)self->items)[index] : (int64_t)real, real};
}

coh_span value_bytes(const table_value *self, int64_t index) {
    if (self->dtype == COH_NO_DTYPE)
        return (coh_span){self->items, self->count};
    const coh_span bytes = ((const coh_span *)self->items)[index];
    return bytes.count ? bytes : (coh_span){"", 0};
}

element_text value_number_name(cell_value number, coh_dtype dtype) {
    element_text name;
    if (number.kind == CELL_INTEGER)
        snprintf(name.text, sizeof name.text, "%" PRId64, number.integer);
    else
        text_print(name.text, sizeof name.text, dtype == COH_FLOAT32 ? "%.7g" : "%.15g",
                   number.real + 0.0);
    return name;
}

coh_span value_as_text(const table_value *self, element_text *room) {
    if (!self->count)
        return text_token("");
    if (self->dtype == COH_NO_DTYPE || self->dtype == COH_STRING)
        return value_bytes(self, 0);
    *room = value_number_name(value_number(self, 0), self->dtype);
    return text_token(room->text);
}

shown_text describe_text(coh_span text) {
    const char *bytes = text.data;
    size_t size = text.count > SHOWN_BYTES ? SHOWN_BYTES : (size_t)text.count;
    const bool is_cut = size < (size_t)text.count;
    while (is_cut && size && (bytes[size] & 0xc0) == 0x80)
        size--;
    char start[SHOWN_BYTES + 1] = "";
    for (size_t i = 0; i < size; i++)
        start[i] = (char)((unsigned char)bytes[i] < ' ' ? ' ' : bytes[i]);
    shown_text shown;
    const size_t room = sizeof shown.text - strlen("...");
    if (coh_printable(shown.text, room, start, false) >= room || is_cut)
        memcpy(shown.text + strlen(shown.text), "...", sizeof "...");
    return shown;
}

cause_text value_fault(coh_span text, cell_kind kind) {
    const shown_text shown = describe_text(text);
    static const char advice[] = "--missing skip leaves such rows out, and --missing mean fills in "
                                 "numbers";
    cause_text cause;
    if (kind == CELL_MISSING && text.count)
        snprintf(cause.text, sizeof cause.text, "the value is missing (\"%s\"); %s", shown.text,
                 advice);
    else if (kind == CELL_MISSING)
        snprintf(cause.text, sizeof cause.text, "the value is missing; %s", advice);
    else if (kind == CELL_AMBIGUOUS)
        snprintf(cause.text, sizeof cause.text,
                 "\"%s\" may be a fraction or thousands; give --decimal comma or --decimal point",
                 shown.text);
    else
        snprintf(cause.text, sizeof cause.text, "\"%s\" is not a number", shown.text);
    return cause;
}

bool list_take(coh_span *rest, char separator, coh_span *item) {
    while (rest->count > 0) {
        const char *start = rest->data, *end = memchr(start, separator, rest->count);
        const int64_t size = end ? end - start : rest->count;
        *rest = end ? (coh_span){end + 1, rest->count - size - 1} : (coh_span){"", 0};
        item->count = (int64_t)cell_trim(&start, size);
        item->data = start;
        if (item->count)
            return true;
    }
    return false;
}

coh_status names_add_all(vocabulary *self, const vocabulary *others) {
    for (int i = 0; i < vocabulary_count(others); i++)
        TRY(vocabulary_tally(self, vocabulary_token(others, i), others->counts.items[i]));
    return COH_OK;
}

typedef struct sort_key {
    double value;
    const char *text;
    int64_t count;
} sort_key;

static int compare_keys(const void *first, const void *second) {
    const sort_key *a = first, *b = second;
    const int order = (a->value > b->value) - (a->value < b->value);
    return order ? order : strcmp(a->text, b->text);
}

coh_status names_sort(vocabulary *self, bool as_numbers) {
    const int count = vocabulary_count(self);
    sort_key *keys = memory_new(count, sizeof *keys);
    if (!keys)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < count; i++) {
        const char *text = vocabulary_text(self, i);
        keys[i] = (sort_key){as_numbers ? text_to_double(text) : 0, text, self->counts.items[i]};
    }
    qsort(keys, count, sizeof *keys, compare_keys);
    vocabulary sorted = {0};
    coh_status status = COH_OK;
    for (int i = 0; status == COH_OK && i < count; i++)
        status = vocabulary_tally(&sorted, text_token(keys[i].text), keys[i].count);
    memory_free(keys);
    vocabulary_free(self);
    *self = sorted;
    return status;
}

names_text describe_names(const vocabulary *names, const bool *among) {
    enum { MOST_SHOWN = 20, ROOM_FOR_ONE = 100 };
    names_text list = {"none"};
    size_t used = 0;
    int count = 0, shown = 0;
    for (int i = 0; i < vocabulary_count(names); i++) {
        if ((among && !among[i]) || count++ >= MOST_SHOWN ||
            used + ROOM_FOR_ONE >= sizeof list.text)
            continue;
        used += snprintf(list.text + used, sizeof list.text - used, "%s\"%.60s\"",
                         shown++ ? ", " : "", vocabulary_text(names, i));
    }
    if (shown < count)
        snprintf(list.text + used, sizeof list.text - used, " and %d more", count - shown);
    return list;
}
