#include "parameter_server/rows.h"

#include "base/error.h"
#include "tensor/tensor.h"

#include <string.h>

enum { MAX_LIST_BYTES = 1 << 30 };

static size_t bytes_in_row(const job *work, const piece *part) {
    return (size_t)work->shared.items[part->shared].width * sizeof(float);
}

/* Ids may repeat, so a short list could ask for any amount. */
static bool is_too_long(const job *work, const piece *part, int64_t count) {
    return count > part->rows && (size_t)count > MAX_LIST_BYTES / bytes_in_row(work, part);
}

static coh_status check_length(const job *work, const piece *part, int64_t count) {
    if (!is_too_long(work, part, count))
        return COH_OK;
    return coh_fail(COH_ERROR_UNSUPPORTED,
                    "a step looks up more than %s of '%s' on one server; use smaller batches or "
                    "more servers",
                    describe_bytes(MAX_LIST_BYTES).text,
                    coh_variable_name(work->shared.items[part->shared].variable));
}

static bool has_row(const piece *part, int64_t id) {
    return id >= part->first_row && id < part->first_row + part->rows;
}

static int64_t count_rows(const piece *part, const int64_t *ids, int64_t count) {
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++)
        found += has_row(part, ids[i]);
    return found;
}

/* Room at the end, which is not aligned. NULL on failure. */
static char *extend(row_bytes *self, size_t bytes) {
    if (LIST_RESERVE(*self, self->count + bytes + 1) != COH_OK)
        return NULL;
    self->count += bytes;
    return self->items + self->count - bytes;
}

static char *put_number(char *to, int64_t number) {
    return (char *)memcpy(to, &number, sizeof number) + sizeof number;
}

static char *put_ids(char *to, const piece *part, const int64_t *ids, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (has_row(part, ids[i]))
            to = put_number(to, ids[i] - part->first_row);
    return to;
}

coh_status rows_list_request(const job *work, int server, const row_request *rows_wanted,
                             row_bytes *lists) {
    FOR_PIECES(part, work, rows_wanted->embedding, server) {
        const int64_t count = count_rows(part, rows_wanted->ids, rows_wanted->count);
        TRY(check_length(work, part, count));
        char *to = extend(lists, (size_t)(count + 1) * sizeof(int64_t));
        if (!to)
            return COH_ERROR_MEMORY;
        put_ids(put_number(to, count), part, rows_wanted->ids, rows_wanted->count);
    }
    return COH_OK;
}

size_t rows_answer_bytes(const job *work, int server, const row_request *rows_wanted) {
    size_t bytes = 0;
    FOR_PIECES(part, work, rows_wanted->embedding, server) {
        bytes += (size_t)count_rows(part, rows_wanted->ids, rows_wanted->count) *
                 bytes_in_row(work, part);
    }
    return bytes;
}

void rows_take_answers(const job *work, const row_request *rows_wanted,
                       comm_message *const *from_servers) {
    const shared *whole = &work->shared.items[rows_wanted->embedding];
    float *embedding = tensor_get(whole->variable)->storage->data;
    for (size_t k = 0; k < whole->piece_count; k++) {
        const piece *part = &work->pieces.items[whole->first_piece + k];
        for (int64_t i = 0; i < rows_wanted->count; i++)
            if (has_row(part, rows_wanted->ids[i]))
                message_read(from_servers[part->server],
                             embedding + rows_wanted->ids[i] * whole->width,
                             bytes_in_row(work, part));
    }
}

/* The values of all of a worker's replicas, which lie one after the other. */
typedef struct term {
    const float *upstream, *weights;
    const int64_t *ids;
    int64_t count, length; /* of the ids, and of each list of them */
} term;

static term term_at(const coh_tensor *tensors) {
    const tensor *ids = tensor_get(tensors[TERM_IDS]), *weights = tensor_get(tensors[TERM_WEIGHTS]);
    return (term){tensor_get(tensors[TERM_UPSTREAM])->storage->data,
                  weights->spec.dtype == COH_FLOAT32 ? weights->storage->data : NULL,
                  ids->storage->data, (int64_t)(ids->storage->bytes / sizeof(int64_t)),
                  ids->spec.shape.dims[ids->spec.shape.rank - 1]};
}

static char *put_gradients(char *to, const piece *part, const term *from, int64_t width) {
    for (int64_t i = 0; i < from->count; i++) {
        if (!has_row(part, from->ids[i]))
            continue;
        const float *row = from->upstream + i / from->length * width;
        const float weight = from->weights ? from->weights[i] : 1;
        for (int64_t column = 0; column < width; column++, to += sizeof(float))
            memcpy(to, &(float){row[column] * weight}, sizeof(float));
    }
    return to;
}

static coh_status list_piece(const job *work, const piece *part, const coh_tensor *terms,
                             const coh_tensor *end, row_bytes *lists) {
    int64_t count = 0;
    for (const coh_tensor *each = terms; each < end; each += TERM_INPUTS)
        count += count_rows(part, term_at(each).ids, term_at(each).count);
    TRY(check_length(work, part, count));
    const size_t id_bytes = (size_t)(count + 1) * sizeof(int64_t);
    char *ids = extend(lists, id_bytes + (size_t)count * bytes_in_row(work, part));
    if (!ids)
        return COH_ERROR_MEMORY;
    char *gradients = ids + id_bytes;
    ids = put_number(ids, count);
    for (const coh_tensor *each = terms; each < end; each += TERM_INPUTS) {
        const term from = term_at(each);
        ids = put_ids(ids, part, from.ids, from.count);
        gradients = put_gradients(gradients, part, &from, work->shared.items[part->shared].width);
    }
    return COH_OK;
}

coh_status rows_list_gradients(const routine *source, const coh_tensor *terms, int server,
                               row_bytes *lists) {
    for (size_t i = 0; i < source->trained.count; i++) {
        const coh_tensor *end = terms + (size_t)source->term_counts.items[i] * TERM_INPUTS;
        FOR_PIECES(part, source->job, source->trained.items[i], server) {
            if (job_sends_by_row(source->job, part->shared))
                TRY(list_piece(source->job, part, terms, end, lists));
        }
        terms = end;
    }
    return COH_OK;
}

bool rows_skip_list(const job *work, const piece *part, bool has_gradients, comm_message *item,
                    int64_t *count) {
    if (!message_read(item, count, sizeof *count) || *count < 0 || is_too_long(work, part, *count))
        return false;
    for (int64_t i = 0, id = 0; i < *count; i++)
        if (!message_read(item, &id, sizeof id) || id < 0 || id >= part->rows)
            return false;
    return !has_gradients || message_read(item, NULL, (size_t)*count * bytes_in_row(work, part));
}

coh_status rows_answer(const job *work, const piece *part, const float *values, comm_message *item,
                       row_bytes *answer_rows) {
    const size_t bytes = bytes_in_row(work, part);
    int64_t count = 0;
    message_read(item, &count, sizeof count);
    char *to = values ? extend(answer_rows, (size_t)count * bytes) : NULL;
    for (int64_t i = 0, id = 0; to && i < count; i++) {
        message_read(item, &id, sizeof id);
        memcpy(to + i * bytes, (const char *)values + id * bytes, bytes);
    }
    return to ? COH_OK : error_pending();
}

static coh_tensor read_padded(comm_message *item, coh_spec spec, int64_t count, int64_t rows,
                              int fill) {
    const size_t bytes = (size_t)spec.shape.dims[1] * coh_dtype_size(spec.dtype);
    storage *values = scope_adopt(storage_new((size_t)rows * bytes));
    if (!values)
        return INVALID_TENSOR;
    message_read(item, values->data, (size_t)count * bytes);
    memset((char *)values->data + count * bytes, fill, (size_t)(rows - count) * bytes);
    return tensor_handle(tensor_per_replica(&spec, values, &solo_replica_group.range, &rows));
}

coh_status rows_read_gradients(const job *work, const piece *part, comm_message *item, int64_t rows,
                               coh_tensor pair[2]) {
    const int64_t width = work->shared.items[part->shared].width;
    int64_t count = 0;
    message_read(item, &count, sizeof count);
    pair[0] = read_padded(item, (coh_spec){COH_INT64, COH_SHAPE(COH_BATCH, 1)}, count, rows, -1);
    pair[1] =
        read_padded(item, (coh_spec){COH_FLOAT32, COH_SHAPE(COH_BATCH, width)}, count, rows, 0);
    return pair[0].id && pair[1].id ? COH_OK : error_pending();
}
