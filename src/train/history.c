#include "train/history.h"

#include "base/error.h"
#include "base/json.h"
#include "formats/varint.h"
#include "train/logs.h"

#include <string.h>

/* The name at this place in the logs of the epoch before, or "". */
static const char *earlier_name(const training_state *training, size_t epoch, int index) {
    const coh_logs *logs = epoch ? training->history.items[epoch - 1] : NULL;
    return logs && index < coh_logs_count(logs) ? coh_logs_name(logs, index) : "";
}

static coh_status encode_epoch(encoded_history *self, const training_state *training) {
    const coh_logs *logs = training->history.items[self->epochs];
    const int count = coh_logs_count(logs);
    size_t room = self->bytes.count + 3 * (size_t)VARINT_MAX_BYTES;
    for (int i = 0; i < count; i++)
        room += strlen(coh_logs_name(logs, i)) + 1 + sizeof(double);
    TRY(LIST_RESERVE(self->bytes, room));
    uint8_t *at = self->bytes.items + self->bytes.count;
    at = varint_write(at, (uint64_t)coh_logs_epoch(logs));
    at = varint_write(at, (uint64_t)coh_logs_step(logs));
    at = varint_write(at, (uint64_t)count);
    for (int i = 0; i < count; i++) {
        const char *name = coh_logs_name(logs, i);
        if (strcmp(name, earlier_name(training, self->epochs, i)) == 0)
            name = "";
        at = mempcpy(at, name, strlen(name) + 1);
        at = mempcpy(at, &(double){coh_logs_value(logs, i)}, sizeof(double));
    }
    self->bytes.count = (size_t)(at - self->bytes.items);
    self->epochs++;
    return COH_OK;
}

coh_tensor history_encode(encoded_history *self, const training_state *training) {
    while (self->epochs < training->history.count)
        if (encode_epoch(self, training) != COH_OK)
            return (coh_tensor){0};
    return coh_tensor_from(COH_UINT8, COH_SHAPE((int64_t)self->bytes.count),
                           self->bytes.count ? (void *)self->bytes.items : "");
}

/* The history holds the result. */
static coh_logs *add_epoch(training_state *training, int64_t epoch, int64_t step) {
    coh_logs *logs = logs_new();
    if (!logs || LIST_PUSH(training->history, logs) != COH_OK)
        return NULL;
    logs_set_place(logs, epoch, step);
    return coh_keep(logs);
}

static coh_status fail_malformed(void) {
    return coh_fail(COH_ERROR_ARGUMENT, "it has no valid history");
}

static coh_status decode_epoch(training_state *training, const uint8_t **at, const uint8_t *end) {
    uint64_t epoch = 0, step = 0, count = 0;
    if (!varint_read(at, end, &epoch) || !varint_read(at, end, &step) ||
        !varint_read(at, end, &count) || count > INT32_MAX)
        return fail_malformed();
    coh_logs *logs = add_epoch(training, (int64_t)epoch, (int64_t)step);
    for (int i = 0; logs && i < (int)count; i++) {
        const char *name = (const char *)*at;
        const uint8_t *zero = memchr(name, 0, (size_t)(end - *at));
        double value = 0;
        if (!zero || (size_t)(end - zero) <= sizeof value)
            return fail_malformed();
        memcpy(&value, zero + 1, sizeof value);
        *at = zero + 1 + sizeof value;
        TRY(logs_add(logs, "",
                     *name ? name : earlier_name(training, training->history.count - 1, i), value));
    }
    return logs ? COH_OK : error_pending();
}

coh_status history_decode(training_state *training, coh_tensor bytes) {
    training_clear_history(training);
    if (coh_dtype_of(bytes) != COH_UINT8)
        return fail_malformed();
    const uint8_t *at = coh_size(bytes) ? coh_data(bytes) : NULL;
    for (const uint8_t *end = at ? at + coh_size(bytes) : NULL; at != end;)
        TRY(decode_epoch(training, &at, end));
    return COH_OK;
}

coh_status history_from_json(training_state *training, json_object *list) {
    training_clear_history(training);
    if (!json_object_is_type(list, json_type_array))
        return fail_malformed();
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        json_object *record = json_object_array_get_idx(list, i);
        coh_logs *logs = add_epoch(training, json_object_get_int64(json_member(record, "epoch")),
                                   json_object_get_int64(json_member(record, "steps")));
        if (!logs)
            return error_pending();
        for (struct lh_entry *at = json_entries(json_member(record, "logs")); at;
             at = lh_entry_next(at))
            TRY(logs_add(logs, "", lh_entry_k(at), json_object_get_double(lh_entry_v(at))));
    }
    return COH_OK;
}
