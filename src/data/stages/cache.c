/* A source made of another dataset's values, packed row by row in memory or in a file.
 *
 * A file is a magic line, the rows with a checksum each, an index, the index's checksum, and its
 * offset in 8 bytes. The index says what pipeline this is of, and how long each row and batch is.
 */
#include "base/file.h"
#include "base/options.h"
#include "data/cursor.h"
#include "data/file_set.h"
#include "data/identity.h"
#include "data/iterator_state.h"
#include "data/packed_row.h"
#include "formats/tfrecord.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#define MAGIC "cohort cache 1\n"
enum { MAGIC_SIZE = sizeof MAGIC - 1, CRC_SIZE = 4, ROWS_AT_A_TIME = 64 };

DEFINE_OPTIONS(cache, .path = NULL);

/* Entry i is where thing i starts, and the last where they all end. */
typedef LIST(int64_t) bounds;

typedef struct cache {
    object base;
    bounds rows;       /* in bytes */
    bounds batches;    /* in rows, if it is batched */
    uint64_t checksum; /* of all rows */
    storage *memory;
    char *path;
    file_input *file;
    pthread_mutex_t lock; /* over the file */
} cache;

static void destroy(void *pointer) {
    cache *self = pointer;
    memory_free(self->rows.items);
    memory_free(self->batches.items);
    memory_free(self->path);
    coh_object_release(self->memory);
    file_input_close(self->file);
    pthread_mutex_destroy(&self->lock);
}

static int64_t end_of(const bounds *self) {
    return self->items[self->count - 1];
}

static coh_status extend(bounds *self, int64_t length) {
    const int64_t end = end_of(self) + length;
    return LIST_PUSH(*self, end);
}

static coh_status start_bounds(cache *self) {
    self->checksum = self->rows.count = self->batches.count = 0;
    TRY(LIST_PUSH(self->rows, self->path ? MAGIC_SIZE : 0));
    return LIST_PUSH(self->batches, 0);
}

/* Reading */

static coh_status draw_cached(cursor *self, row_list *rows) {
    const bounds *batches = &((const cache *)self->dataset->state)->batches;
    if (self->drawn >= self->dataset->cardinality)
        return COH_END;
    const int64_t index = self->drawn++;
    if (!self->dataset->batch_size)
        return rows_push(rows, (row_ref){index, self->epoch, NULL});
    for (int64_t row = batches->items[index]; row < batches->items[index + 1]; row++)
        TRY(rows_push(rows, (row_ref){row, self->epoch, NULL}));
    return COH_OK;
}

/* Reads bytes that end in their checksum. */
static coh_status read_checked(cache *self, int64_t offset, int64_t size, byte_list *bytes) {
    TRY(LIST_RESERVE(*bytes, size));
    pthread_mutex_lock(&self->lock);
    const coh_status status =
        file_input_read_at(self->file, offset, bytes->items, size, &bytes->count);
    pthread_mutex_unlock(&self->lock);
    TRY(status);
    if ((int64_t)bytes->count == size && size >= CRC_SIZE &&
        masked_crc_follows(bytes->items, size - CRC_SIZE)) {
        bytes->count -= CRC_SIZE;
        return COH_OK;
    }
    return coh_fail(COH_ERROR_DATA, "%s: the cache is damaged at byte %" PRId64 "; remove it",
                    self->path, offset);
}

static coh_status read_row(const coh_dataset *dataset, int64_t position, byte_list *scratch,
                           const coh_tensor *values, int64_t row) {
    cache *self = dataset->state;
    const int64_t start = self->rows.items[position], size = self->rows.items[position + 1] - start;
    if (self->file)
        TRY(read_checked(self, start, size, scratch));
    const coh_span bytes = self->file ? (coh_span){scratch->items, (int64_t)scratch->count}
                                      : (coh_span){(char *)self->memory->data + start, size};
    return row_unpack(bytes, dataset->schema, values, row);
}

static coh_status read_cached(const coh_dataset *self, const row_ref *rows, int64_t count,
                              coh_tensor *values) {
    for (int i = 0; i < self->schema->count; i++) {
        values[i] = tensor_handle(column_new_rows(&self->schema->columns[i], count));
        if (!values[i].id)
            return error_pending();
    }
    byte_list scratch = {0};
    coh_status status = COH_OK;
    for (int64_t row = 0; status == COH_OK && row < count; row++)
        status = read_row(self, rows[row].position, &scratch, values, row);
    memory_free(scratch.items);
    return status;
}

static coh_status check_position(const coh_dataset *self, iterator_state *positions, row_ref *row) {
    (void)positions;
    const cache *state = self->state;
    return row->position < (int64_t)state->rows.count - 1 ? COH_OK : iterator_state_fail();
}

static const stage cached = {
    .is_indexed = true, .draw = draw_cached, .read = read_cached, .keep_row = check_position};

/* The index of a file */

static coh_status keep_bounds(iterator_state *index, bounds *self) {
    int64_t count = (int64_t)self->count - 1;
    TRY(iterator_state_number(index, &count, INT64_MAX));
    for (int64_t i = 0; i < count; i++) {
        int64_t length = index->restores ? 0 : self->items[i + 1] - self->items[i];
        TRY(iterator_state_number(index, &length, SHAPE_MAX_ELEMENTS - end_of(self)));
        if (index->restores)
            TRY(extend(self, length));
    }
    return COH_OK;
}

static coh_status keep_index(iterator_state *index, cache *self, const coh_dataset *input) {
    data_identity identity;
    TRY(dataset_identify(input, &identity));
    TRY(iterator_state_fact(index, identity.columns));
    TRY(iterator_state_fact(index, identity.classes));
    TRY(iterator_state_fact(index, identity.content));
    TRY(iterator_state_dataset(index, input));
    for (int i = 0; i < input->schema->count; i++) {
        TRY(iterator_state_fact(index, describe_column(&input->schema->columns[i]).text));
        TRY(iterator_state_fact(index, describe_rows(&input->schema->columns[i]).text));
    }
    TRY(iterator_state_fact(index, "no further column"));
    TRY(iterator_state_bits(index, &self->checksum));
    TRY(keep_bounds(index, &self->rows));
    TRY(keep_bounds(index, &self->batches));
    return end_of(&self->batches) < (int64_t)self->rows.count ? COH_OK : iterator_state_fail();
}

static coh_status read_index(cache *self, const coh_dataset *input, byte_list *bytes) {
    const int64_t end = (int64_t)file_input_size(self->file) - (int64_t)sizeof end;
    int64_t start = 0;
    size_t got = 0;
    TRY(file_input_read_at(self->file, end, &start, sizeof start, &got));
    if (start < MAGIC_SIZE || start > end)
        return iterator_state_fail();
    TRY(read_checked(self, start, end - start, bytes));
    iterator_state index = iterator_state_over(bytes->items, bytes->count);
    TRY(keep_index(&index, self, input));
    return end_of(&self->rows) == start ? COH_OK : iterator_state_fail();
}

/* Leaves the file open if it can be used. One of ours that cannot is to be written anew. */
static coh_status try_file(cache *self, const coh_dataset *input) {
    file_facts facts = {0};
    TRY(file_inspect(self->path, &facts));
    if (facts.type == FILE_MISSING || (facts.type == FILE_REGULAR && !facts.size))
        return COH_OK;
    char magic[MAGIC_SIZE] = "";
    size_t got = 0;
    self->file = file_input_open(self->path);
    TRY(self->file ? file_input_read(self->file, magic, MAGIC_SIZE, &got) : error_pending());
    if (memcmp(magic, MAGIC, MAGIC_SIZE) != 0)
        return coh_fail(COH_ERROR_IO, "%s is not a cache, so it is not overwritten", self->path);
    const error_mark mark = error_mark_now();
    byte_list bytes = {0};
    const coh_status status = read_index(self, input, &bytes);
    memory_free(bytes.items);
    if (status != COH_ERROR_DATA)
        return status;
    error_rewind(mark);
    file_input_close(self->file);
    self->file = NULL;
    return start_bounds(self);
}

/* Filling */

static coh_status write_checked(file_output *output, const void *bytes, size_t size) {
    TRY(file_output_write(output, bytes, size));
    return file_output_write(output, &(uint32_t){masked_crc(bytes, size)}, CRC_SIZE);
}

static coh_status add_row(cache *self, const byte_list *row, file_output *output) {
    const size_t used = end_of(&self->rows);
    self->checksum = checksum_add(self->checksum, row->items, row->count);
    if (output) {
        TRY(write_checked(output, row->items, row->count));
        return extend(&self->rows, (int64_t)row->count + CRC_SIZE);
    }
    if (!self->memory || used + row->count > self->memory->bytes) {
        storage *larger = storage_new((used + row->count) / 2 * 3 + 1);
        if (!larger)
            return COH_ERROR_MEMORY;
        if (self->memory)
            memcpy(larger->data, self->memory->data, used);
        coh_object_release(self->memory);
        self->memory = larger;
    }
    memcpy((char *)self->memory->data + used, row->items, row->count);
    return extend(&self->rows, (int64_t)row->count);
}

static coh_status add_batch(cache *self, const coh_dataset *input, coh_iterator *iterator,
                            byte_list *row, file_output *output) {
    coh_tensor batch[COH_MAX_COLUMNS];
    TRY(coh_next(iterator, batch));
    const int64_t rows = coh_dim(batch[0], 0);
    for (int64_t i = 0; i < rows; i++) {
        TRY(row_pack(row, input->schema, batch, i));
        TRY(add_row(self, row, output));
    }
    return input->batch_size ? extend(&self->batches, rows) : COH_OK;
}

static coh_status fill(cache *self, coh_dataset *input, file_output *output) {
    coh_iterator *iterator =
        coh_iterate(input->batch_size ? input : coh_batch(input, ROWS_AT_A_TIME));
    byte_list row = {0};
    coh_status status = iterator ? COH_OK : error_pending();
    while (status == COH_OK)
        status = IN_SCOPE(add_batch(self, input, iterator, &row, output));
    memory_free(row.items);
    return status == COH_END ? COH_OK : status;
}

static coh_status write_file(cache *self, coh_dataset *input, file_output *output,
                             iterator_state *index) {
    TRY(file_output_write(output, MAGIC, MAGIC_SIZE));
    TRY(fill(self, input, output));
    TRY(keep_index(index, self, input));
    TRY(write_checked(output, index->bytes.items, index->bytes.count));
    return file_output_write(output, &(int64_t){end_of(&self->rows)}, sizeof(int64_t));
}

static coh_status prepare(cache *self, coh_dataset *input) {
    TRY(start_bounds(self));
    if (!self->path)
        return fill(self, input, NULL);
    TRY(try_file(self, input));
    if (self->file)
        return COH_OK;
    file_output *output = file_output_open(self->path);
    iterator_state index = {0};
    const coh_status status = output ? write_file(self, input, output, &index) : error_pending();
    iterator_state_free(&index);
    if (status != COH_OK) {
        file_output_abandon(output);
        return status;
    }
    TRY(file_output_commit(output));
    self->file = file_input_open(self->path);
    return self->file ? COH_OK : error_pending();
}

static coh_status check_input(const coh_dataset *input, const char *path) {
    if (!input)
        return error_invalid("a dataset");
    TRY(dataset_check_not_distributed(input));
    if (input->cardinality == COH_ENDLESS || schema_varies(input->schema))
        return coh_fail(COH_ERROR_ARGUMENT, "cache: it must come before %s",
                        input->cardinality == COH_ENDLESS ? "an endless repeat" : "the padding");
    if (path && file_is_remote(path))
        return coh_fail(COH_ERROR_ARGUMENT, "cache: %s is not a local file", path);
    return path ? file_check_path(path) : COH_OK;
}

coh_dataset *coh_cache_with(coh_dataset *dataset, const coh_cache_options *options) {
    const char *path = cache_options(options).path;
    if (check_input(dataset, path) != COH_OK)
        return NULL;
    coh_dataset *self =
        dataset_source(&cached, schema_copy(dataset->schema), coh_dataset_description(dataset));
    cache *state = self ? object_new(sizeof *state, destroy) : NULL;
    if (!state)
        return NULL;
    pthread_mutex_init(&state->lock, NULL);
    self->state = state;
    state->path = path ? memory_copy_text(path) : NULL;
    if ((path && !state->path) || IN_SCOPE(prepare(state, dataset)) != COH_OK)
        return NULL;
    dataset_inherit_identity(self, dataset, state->checksum);
    self->count = dataset_batch_rows(dataset);
    self->batch_size = dataset->batch_size;
    self->cardinality = (int64_t)(self->batch_size ? state->batches.count : state->rows.count) - 1;
    dataset_set_facts(self, "%zu rows cached in %" PRId64 " elements", state->rows.count - 1,
                      self->cardinality);
    return self;
}
