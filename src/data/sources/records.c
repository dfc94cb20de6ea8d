/* The source that streams records from files. A row holds its record's bytes, undecoded, and where
 * they came from, which is all that a saved position needs. */
#include "data/sources/records.h"
#include "base/file.h"
#include "base/options.h"
#include "base/random.h"
#include "data/iterator_state.h"
#include "data/sources/record_source.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_CYCLE = 1024, OFFSET_BITS = 40 };

DEFINE_OPTIONS(records, COH_RECORDS_DEFAULTS);

coh_records_options records_complete_options(const coh_records_options *given) {
    return records_options(given);
}

/* One of the files that are read in turn. */
typedef struct lane {
    int64_t file;   /* its index plus one, or 0 for none */
    int64_t passed; /* records so far, or 0 before the start */
    int64_t offset; /* to go to when it is opened, or 0 to start */
    record_input input;
} lane;

typedef struct records_work {
    int64_t *order; /* of the files in this epoch */
    lane *lanes;
    int64_t opened, turn;
} records_work;

static void destroy_source(void *pointer) {
    record_source *self = pointer;
    coh_object_release(self->set);
    coh_object_release(self->state);
}

row_ref record_row(const record_place *place, coh_span bytes, bool is_packed, uint64_t pass) {
    record *held = object_new(sizeof *held + bytes.count, NULL);
    if (held) {
        held->place = *place;
        held->size = bytes.count;
        held->is_packed = is_packed;
        memcpy(held->bytes, bytes.data, bytes.count);
    }
    const uint64_t position = ((uint64_t)place->file << OFFSET_BITS ^ place->offset) & INT64_MAX;
    return (row_ref){(int64_t)position, pass, held};
}

coh_status record_open(const record_source *source, int64_t file, record_input *input) {
    input->options = &source->options;
    input->state = source->state;
    const char *path = source->files[file].path;
    TRY(file_set_check(source->set, file));
    input->stream = source->format->open
                        ? byte_stream_over(source->format->open(path, source->state))
                        : byte_stream_open(path, source->options.compression);
    if (input->stream && source->format->is_text)
        input->stream = byte_stream_narrow(input->stream);
    return input->stream ? COH_OK : error_pending();
}

coh_status record_check_file(const record_source *source, int64_t file, error_mark mark) {
    if (file_is_remote(source->files[file].path))
        return COH_OK;
    failure earlier;
    failure_take(&earlier, error_since(mark), mark);
    TRY(file_set_check(source->set, file));
    failure_raise(&earlier);
    return COH_OK;
}

/* Drawing */

static coh_status prepare(cursor *self) {
    const record_source *source = self->dataset->state;
    records_work *work = self->work;
    work->order = memory_new(source->count, sizeof *work->order);
    work->lanes = work->order ? memory_new(source->options.cycle, sizeof *work->lanes) : NULL;
    if (!work->lanes)
        return COH_ERROR_MEMORY;
    const uint64_t key = random_fold(~self->dataset->key, self->epoch);
    for (int64_t i = 0; i < source->count; i++) {
        const int64_t other =
            source->options.shuffle_files ? (int64_t)random_below(key, i, i + 1) : i;
        work->order[i] = work->order[other];
        work->order[other] = i;
    }
    return COH_OK;
}

static void close_lane(lane *self) {
    byte_stream_close(self->input.stream);
    *self = (lane){0};
}

static void stop_records(cursor *self) {
    const record_source *source = self->dataset->state;
    records_work *work = self->work;
    for (int64_t i = 0; work->lanes && i < source->options.cycle; i++)
        close_lane(&work->lanes[i]);
    memory_free(work->lanes);
    memory_free(work->order);
}

static coh_status open_lane(const record_source *source, lane *self) {
    TRY(record_open(source, self->file - 1, &self->input));
    if (self->offset)
        return byte_stream_seek(self->input.stream, self->offset);
    TRY(byte_stream_seek(self->input.stream, source->options.header_bytes));
    return source->format->start ? source->format->start(&self->input) : COH_OK;
}

static coh_status read_lane(const cursor *self, lane *from, row_list *rows) {
    const record_source *source = self->dataset->state;
    const record_file *file = &source->files[from->file - 1];
    const int64_t first = file->skip + source->options.header_records;
    record_input *input = &from->input;
    input->skips = self->setup.skips_damage;
    input->goes_on = false;
    if (file->rows == 0 || (file->rows > 0 && from->passed >= first + file->rows))
        return COH_END;
    if (!input->stream)
        TRY(open_lane(source, from));
    for (;;) {
        const int64_t offset = (int64_t)input->stream->offset, line = input->line;
        coh_span bytes = {0};
        const error_mark mark = error_mark_now();
        const coh_status status = source->format->next(input, &bytes);
        if (status != COH_OK)
            TRY(record_check_file(source, from->file - 1, mark));
        if (status == COH_END && file->rows > 0)
            return coh_fail(COH_ERROR_DATA,
                            "%s: cut short at byte %" PRId64 "%s: it has %" PRId64
                            " records, but should have at least %" PRId64,
                            file->path, offset, byte_stream_note(input->stream), from->passed,
                            first + file->rows);
        from->passed++;
        TRY(status);
        if (from->passed <= first)
            continue;
        const row_ref row = record_row(&(record_place){from->file - 1, offset, line, 0}, bytes,
                                       input->stream->is_packed, self->epoch);
        return row.held ? rows_push(rows, row) : COH_ERROR_MEMORY;
    }
}

/* COH_END once the lane's file has no more, or no more that can be reached. */
static coh_status draw_from_lane(const cursor *self, lane *from, row_list *rows) {
    if (!self->setup.skips_damage)
        return read_lane(self, from, rows);
    for (;;) {
        const error_mark mark = error_mark_now();
        const coh_status status = read_lane(self, from, rows);
        if (status != COH_ERROR_DATA)
            return status;
        damage_note(self->setup.damage, mark);
        if (!from->input.goes_on)
            return COH_END;
    }
}

static coh_status draw_record(cursor *self, row_list *rows) {
    const record_source *source = self->dataset->state;
    const int64_t cycle = source->options.cycle;
    records_work *work = self->work;
    if (!work->lanes)
        TRY(prepare(self));
    for (int64_t idle = 0; work->lanes && idle < cycle; idle++) {
        lane *next = &work->lanes[work->turn];
        work->turn = work->turn + 1 < cycle ? work->turn + 1 : 0;
        if (!next->file) {
            const int64_t place = work->opened * self->setup.shards + self->setup.shard;
            if (place >= source->count)
                continue;
            next->file = work->order[place] + 1;
            work->opened++;
        }
        const coh_status status = draw_from_lane(self, next, rows);
        if (status != COH_END)
            return status;
        close_lane(next);
        idle = -1;
    }
    return COH_END;
}

/* Reading */

static coh_status read_records(const coh_dataset *self, const row_ref *rows, int64_t count,
                               coh_tensor *values) {
    tensor *strings = column_new_rows(self->schema->columns, count);
    if (!strings)
        return error_pending();
    for (int64_t i = 0; i < count; i++) {
        record *held = rows[i].held;
        TRY(spans_hold(strings, held));
        ((coh_span *)strings->storage->data)[i] = (coh_span){held->bytes, held->size};
    }
    values[0] = strings->handle;
    return COH_OK;
}

static row_text place_record(const coh_dataset *self, const row_ref *row) {
    const record *held = row->held;
    row_text result;
    snprintf(result.text, sizeof result.text, "%.1000s: the record at byte %" PRId64 "%s",
             ((const record_source *)self->state)->files[held->place.file].path,
             held->place.offset % RECORD_LOCATED, held->is_packed ? " of the unpacked data" : "");
    return result;
}

const char *request_file(const row_request *request, int64_t index, int64_t *line) {
    const coh_dataset *source = request->dataset;
    while (source->input)
        source = source->input;
    const record *held = request->rows[index].held;
    if (line)
        *line = held->place.line;
    return ((const record_source *)source->state)->files[held->place.file].path;
}

/* Saved positions */

static coh_status keep_records(cursor *self, iterator_state *positions) {
    const record_source *source = self->dataset->state;
    records_work *work = self->work;
    if (!work->lanes)
        TRY(prepare(self));
    TRY(iterator_state_number(positions, &work->opened, source->count));
    TRY(iterator_state_number(positions, &work->turn, source->options.cycle - 1));
    for (lane *at = work->lanes; at < work->lanes + source->options.cycle; at++) {
        if (at->input.stream)
            at->offset = (int64_t)at->input.stream->offset;
        TRY(iterator_state_number(positions, &at->file, source->count));
        TRY(iterator_state_number(positions, &at->passed, ITERATOR_STATE_MAX_COUNT));
        TRY(iterator_state_number(positions, &at->offset, ITERATOR_STATE_MAX_COUNT));
        TRY(iterator_state_number(positions, &at->input.line, ITERATOR_STATE_MAX_COUNT));
    }
    return COH_OK;
}

/* The facts without the size, which is known of local files only. */
static column_text without_size(const char *facts, size_t length) {
    column_text result;
    snprintf(result.text, sizeof result.text, "%.*s",
             (int)(length < sizeof result.text ? length : sizeof result.text), facts);
    char *start = strstr(result.text, " of "), *end = strstr(result.text, " bytes");
    if (start && end > start)
        memmove(start, end + strlen(" bytes"), strlen(end + strlen(" bytes")) + 1);
    return result;
}

/* Files may have moved into a bucket, or out of one. */
static coh_status keep_facts(const coh_dataset *self, iterator_state *positions) {
    iterator_state ahead = *positions;
    const void *saved = "";
    size_t length = 0;
    if (positions->restores)
        TRY(iterator_state_block(&ahead, &saved, &length));
    const column_text old = without_size(saved, length),
                      own = without_size(self->facts, strlen(self->facts));
    const bool one_is_remote = strlen(old.text) == length || strcmp(own.text, self->facts) == 0;
    if (!one_is_remote || strcmp(old.text, own.text) != 0)
        return iterator_state_fact(positions, self->facts);
    positions->at = ahead.at;
    return COH_OK;
}

const stage records_stage = {.work_size = sizeof(records_work),
                             .draw = draw_record,
                             .stop = stop_records,
                             .keep = keep_records,
                             .keep_facts = keep_facts,
                             .read = read_records,
                             .keep_row = record_keep,
                             .place = place_record};

/* Making it */

static coh_status check_options(const coh_records_options *options) {
    if (options->cycle < 1 || options->cycle > MAX_CYCLE)
        return coh_fail(COH_ERROR_ARGUMENT, "the cycle must be 1 to %d files, not %" PRId64,
                        MAX_CYCLE, options->cycle);
    const int64_t sizes[] = {options->max_record_bytes, options->header_bytes,
                             options->header_records, options->footer_bytes};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (sizes[i] < 0 || sizes[i] > SHAPE_MAX_ELEMENTS)
            return coh_fail(COH_ERROR_ARGUMENT,
                            "a limit, header or footer cannot have the size %" PRId64, sizes[i]);
    return COH_OK;
}

static file_set *set_of(const record_file *files, int64_t count) {
    file_names paths = {0};
    for (int64_t i = 0; i < count; i++) {
        if (file_check_path(files[i].path) != COH_OK ||
            file_names_add(&paths, files[i].path, strlen(files[i].path)) != COH_OK) {
            file_names_free(&paths);
            return NULL;
        }
    }
    return file_set_new(&paths);
}

/* Asking for the sizes of remote files would take a request each. */
static coh_status add_files(coh_dataset *self, const record_file *files, int64_t count) {
    record_source *source = self->state;
    uint64_t bytes = 0;
    for (int64_t i = 0; i < count; i++) {
        file_facts facts = {0};
        if (!file_is_remote(files[i].path))
            TRY(file_inspect(files[i].path, &facts));
        bytes += facts.size;
        source->files[i] = files[i];
        source->files[source->count++].path = source->set->paths.items[i];
        const int64_t run[] = {files[i].skip, files[i].rows};
        source->set->extra = checksum_add(source->set->extra, run, sizeof run);
        self->cardinality = self->cardinality < 0 || files[i].rows < 0
                                ? COH_UNKNOWN_CARDINALITY
                                : self->cardinality + files[i].rows;
    }
    char size[40] = "", rows[40] = "", order[60] = "";
    if (bytes)
        snprintf(size, sizeof size, " of %" PRIu64 " bytes", bytes);
    if (self->cardinality >= 0)
        snprintf(rows, sizeof rows, "%" PRId64 " rows in ", self->cardinality);
    if (source->options.shuffle_files)
        snprintf(order, sizeof order, ", shuffled with the key %016" PRIx64, self->key);
    dataset_set_facts(self, "%s%" PRId64 " %s%s, %" PRId64 " at a time%s", rows, count,
                      count == 1 ? "file" : "files", size, source->options.cycle, order);
    return COH_OK;
}

schema *schema_of_one_input(const coh_spec *row) {
    schema *self = schema_new(1);
    if (self && schema_label(self, 0, COH_ROLE_INPUT, NULL) == COH_OK) {
        self->columns[0].row = *row;
        return self;
    }
    coh_object_release(self);
    return NULL;
}

coh_dataset *source_records(const record_format *format, void *state, const record_file *files,
                            int64_t count, const char *description,
                            const coh_records_options *options) {
    const coh_records_options full = records_options(options);
    coh_dataset *self = NULL;
    if (check_options(&full) == COH_OK)
        self = dataset_source(&records_stage,
                              schema_of_one_input(&(coh_spec){COH_STRING, COH_SCALAR_SHAPE}),
                              description);
    record_source *source =
        self ? object_new(sizeof *source + count * sizeof *files, destroy_source) : NULL;
    if (!source) {
        coh_object_release(state);
        return NULL;
    }
    self->state = source;
    self->walk.streams = true;
    self->walk.units = count;
    source->format = format;
    source->state = state;
    source->options = full;
    source->options.paths = NULL;
    dataset_set_key(self);
    self->files = coh_object_keep(source->set = set_of(files, count));
    return self->files && add_files(self, files, count) == COH_OK ? self : NULL;
}
