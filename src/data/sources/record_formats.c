/* TFRecord files, text lines and records of a fixed length. */
#include "base/error.h"
#include "base/file.h"
#include "base/integers.h"
#include "data/file_set.h"
#include "data/sources/records.h"
#include "formats/tfrecord.h"

#include <inttypes.h>
#include <string.h>

static coh_status next_tfrecord(record_input *self, coh_span *record) {
    self->line++;
    return tfrecord_next(self->stream, self->options->max_record_bytes, record,
                         self->skips ? &self->goes_on : NULL);
}

const record_format tfrecord_format = {.name = "TFRecord", .next = next_tfrecord};

static coh_status start_lines(record_input *self) {
    TRY(byte_stream_fill(self->stream, 3));
    if (self->stream->size >= 3 && memcmp(self->stream->data, "\xEF\xBB\xBF", 3) == 0)
        byte_stream_advance(self->stream, 3);
    return COH_OK;
}

static coh_status fail_long_line(record_input *self) {
    byte_stream *stream = self->stream;
    const uint64_t start = stream->offset;
    const uint8_t *end = NULL;
    while (self->skips && !end && stream->size) {
        end = memchr(stream->data, '\n', stream->size);
        byte_stream_advance(stream, end ? (size_t)(end + 1 - stream->data) : stream->size);
        TRY(byte_stream_fill(stream, 1));
    }
    self->goes_on = true;
    return coh_fail(COH_ERROR_DATA,
                    "%s: line %" PRId64 ", at byte %" PRIu64 "%s, is longer than the limit of %s",
                    stream->path, self->line, start, byte_stream_note(stream),
                    describe_bytes((double)self->options->max_record_bytes).text);
}

static coh_status next_line(record_input *self, coh_span *record) {
    byte_stream *stream = self->stream;
    const size_t limit = self->options->max_record_bytes;
    const uint8_t *end = NULL;
    for (size_t searched = 0; !end && searched <= limit + 1; searched = stream->size) {
        TRY(byte_stream_fill(stream, searched + 1));
        if (stream->size == searched)
            break;
        end = memchr(stream->data + searched, '\n', stream->size - searched);
    }
    if (!stream->size)
        return COH_END;
    self->line++;
    const size_t whole = end ? (size_t)(end + 1 - stream->data) : stream->size;
    size_t length = whole - (end != NULL);
    length -= end && length && end[-1] == '\r';
    if (length > limit)
        return fail_long_line(self);
    *record = (coh_span){stream->data, (int64_t)length};
    byte_stream_advance(stream, whole);
    return COH_OK;
}

static const record_format line_format = {
    .name = "text", .is_text = true, .start = start_lines, .next = next_line};

/* The records' length stands in for the limit. */
static coh_status next_fixed(record_input *self, coh_span *record) {
    byte_stream *stream = self->stream;
    const size_t length = self->options->max_record_bytes, footer = self->options->footer_bytes;
    TRY(byte_stream_fill(stream, length + footer));
    if (stream->size == footer)
        return COH_END;
    if (stream->size < length + footer)
        return coh_fail(COH_ERROR_DATA,
                        "%s: cut short in the record at byte %" PRIu64
                        "%s: %zu bytes are left, but it needs %zu%s",
                        stream->path, stream->offset, byte_stream_note(stream), stream->size,
                        length + footer, footer ? " with the footer" : "");
    *record = (coh_span){stream->data, (int64_t)length};
    byte_stream_advance(stream, length);
    return COH_OK;
}

static const record_format fixed_format = {.name = "fixed-length", .next = next_fixed};

static coh_status read_fixed(const row_request *request) {
    const column *output = request->dataset->schema->columns;
    const tensor *bytes = column_new_rows(output, request->count);
    if (!bytes)
        return error_pending();
    const coh_span *records = coh_data(request->inputs[0]);
    for (int64_t i = 0; i < request->count; i++)
        memcpy((char *)bytes->storage->data + i * records[i].count, records[i].data,
               records[i].count);
    request->values[0] = bytes->handle;
    return COH_OK;
}

/* Known for a plain local file that holds whole records. Any other's trouble shows when it is read.
 */
static int64_t count_fixed(const char *path, const coh_records_options *options) {
    const error_mark mark = error_mark_now();
    byte_stream *stream =
        file_is_remote(path) ? NULL : byte_stream_open(path, options->compression);
    error_forgive(mark);
    const int64_t body =
        stream && !stream->is_packed
            ? (int64_t)stream->source->limit - options->header_bytes - options->footer_bytes
            : -1;
    byte_stream_close(stream);
    if (body < 0 || body % options->max_record_bytes)
        return COH_UNKNOWN_CARDINALITY;
    return max64(body / options->max_record_bytes - options->header_records, 0);
}

static coh_status find_files(const char *pattern, const coh_records_options *options,
                             file_names *paths) {
    if (!pattern && options->paths && options->path_count > 0) {
        for (int64_t i = 0; i < options->path_count; i++) {
            TRY(file_check_path(options->paths[i]));
            TRY(file_names_add(paths, options->paths[i], strlen(options->paths[i])));
        }
        return COH_OK;
    }
    TRY(file_check_path(pattern));
    TRY(file_glob(pattern, paths));
    if (paths->count)
        return COH_OK;
    if (file_is_folder(pattern))
        return coh_fail(COH_ERROR_IO, "%s is a folder; name its files, as in %s/*", pattern,
                        pattern);
    return coh_fail(COH_ERROR_IO, "%s: %s", pattern,
                    file_is_pattern(pattern) ? "no file matches" : "there is no such file");
}

static coh_dataset *open_files(const record_format *format, const char *pattern,
                               const coh_records_options *options) {
    file_names paths = {0};
    record_file *files = find_files(pattern, options, &paths) == COH_OK
                             ? scoped_memory(paths.count, sizeof *files)
                             : NULL;
    for (size_t i = 0; files && i < paths.count; i++)
        files[i] = (record_file){paths.items[i], 0,
                                 format == &fixed_format ? count_fixed(paths.items[i], options)
                                                         : COH_UNKNOWN_CARDINALITY};
    coh_dataset *self = files ? source_records(format, NULL, files, (int64_t)paths.count,
                                               pattern ? pattern : files[0].path, options)
                              : NULL;
    file_names_free(&paths);
    return self;
}

coh_dataset *coh_tfrecords_with(const char *pattern, const coh_records_options *given) {
    const coh_records_options options = records_complete_options(given);
    return open_files(&tfrecord_format, pattern, &options);
}

coh_dataset *coh_text_lines_with(const char *pattern, const coh_records_options *given) {
    const coh_records_options options = records_complete_options(given);
    return open_files(&line_format, pattern, &options);
}

coh_dataset *coh_fixed_records_with(const char *pattern, int64_t bytes,
                                    const coh_records_options *given) {
    coh_records_options options = records_complete_options(given);
    if (bytes < 1 || bytes > options.max_record_bytes)
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "a record must have 1 to %" PRId64 " bytes, not %" PRId64,
                         options.max_record_bytes, bytes);
    options.max_record_bytes = bytes;
    coh_dataset *records = open_files(&fixed_format, pattern, &options);
    return records ? source_decoder(records, "fixed_records", read_fixed, NULL,
                                    schema_of_one_input(&(coh_spec){COH_UINT8, COH_SHAPE(bytes)}))
                   : NULL;
}

coh_dataset *coh_list_files(const char *pattern) {
    const coh_records_options options = records_complete_options(NULL);
    file_names paths = {0};
    coh_dataset *self = NULL;
    if (find_files(pattern, &options, &paths) == COH_OK) {
        const coh_tensor names =
            coh_strings(COH_SHAPE((int64_t)paths.count), (const char *const *)paths.items);
        self = dataset_of_columns(&(coh_column){COH_ROLE_INPUT, NULL, names}, 1, pattern);
    }
    if (self && !(self->files = file_set_new(&paths)))
        self = NULL;
    file_names_free(&paths);
    return self;
}

bool coh_is_tfrecord_file(const char *path) {
    const error_mark mark = error_mark_now();
    byte_stream *stream = byte_stream_open(path, COH_COMPRESSION_AUTO);
    const bool is = stream && byte_stream_fill(stream, TFRECORD_HEADER) == COH_OK &&
                    tfrecord_starts(stream->data, stream->size);
    byte_stream_close(stream);
    error_forgive(mark);
    return is;
}

coh_status records_check_strings(const coh_dataset *dataset, const char *call) {
    if (!dataset)
        return error_invalid("a dataset");
    TRY(dataset_check_not_distributed(dataset));
    const column *first = dataset->schema->columns;
    if (dataset->schema->count == 1 && first->row.dtype == COH_STRING && !first->row.shape.rank)
        return COH_OK;
    return coh_fail(COH_ERROR_SHAPE,
                    "%s: needs one column with a string for each row, but %s has %d, the first %s",
                    call, coh_dataset_description(dataset), dataset->schema->count,
                    describe_rows(first).text);
}
