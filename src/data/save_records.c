/* Writing a dataset of strings as TFRecord files. Part of a series would pass for the whole, so a
 * failure leaves none of it. One that replaces another may be made from that, and so stays hidden
 * until it is complete. */
#include "base/error.h"
#include "base/file.h"
#include "base/options.h"
#include "data/sources/records.h"
#include "formats/tfrecord.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS_AT_A_TIME = 64 };

DEFINE_OPTIONS(save_tfrecords, .shard_bytes = 0);

#define SHARD_NAME "%s-%05" PRId64 ".tfrecord"

typedef struct shards {
    const char *path;
    coh_save_tfrecords_options options;
    tfrecord_writer *writer;
    int64_t files, records, bytes; /* the last, of the file that is open */
    file_names earlier;            /* the series that this one replaces */
    LIST(file_output *) waiting;
} shards;

/* What follows "PREFIX-" in the name of a file that starts so. */
static const char *after_prefix(const char *prefix, const char *path) {
    return file_last_part(path) + strlen(file_last_part(prefix)) + 1;
}

static bool is_shard_number(const char *text) {
    text += strspn(text, "0123456789");
    return *text == '.' || strncmp(text, "-of-", 4) == 0;
}

coh_status records_list_series(const char *prefix, file_names *paths) {
    *paths = (file_names){0};
    if (file_is_web(prefix))
        return COH_OK;
    char *quoted = file_quote_pattern(prefix);
    char *pattern = quoted ? memory_format("%s-[0-9]*.tfrecord*", quoted) : NULL;
    const coh_status status = pattern ? file_glob(pattern, paths) : COH_ERROR_MEMORY;
    memory_free(pattern);
    memory_free(quoted);
    size_t kept = 0;
    for (size_t i = 0; i < paths->count; i++) {
        if (is_shard_number(after_prefix(prefix, paths->items[i])))
            paths->items[kept++] = paths->items[i];
        else
            memory_free(paths->items[i]);
    }
    paths->count = kept;
    return status;
}

static char *shard_path(const shards *self, int64_t index) {
    if (!self->options.shard_bytes)
        return memory_copy_text(self->path);
    return memory_format(SHARD_NAME, self->path, index);
}

static coh_status open_shard(shards *self) {
    char *path = shard_path(self, self->files);
    self->writer = path ? tfrecord_writer_open(path, self->options.compression) : NULL;
    memory_free(path);
    self->bytes = 0;
    return self->writer ? COH_OK : error_pending();
}

static coh_status close_shard(shards *self) {
    file_output *output = tfrecord_writer_finish(self->writer);
    self->writer = NULL;
    if (!output)
        return error_pending();
    if (!self->earlier.count) {
        TRY(file_output_commit(output));
    } else if (LIST_PUSH(self->waiting, output) != COH_OK) {
        file_output_abandon(output);
        return COH_ERROR_MEMORY;
    }
    self->files++;
    return COH_OK;
}

static coh_status write_batch(shards *self, coh_iterator *iterator) {
    coh_tensor batch;
    TRY(coh_next(iterator, &batch));
    const coh_span *records = coh_data(batch);
    for (int64_t i = 0; i < coh_size(batch); i++) {
        if (self->options.shard_bytes && self->bytes >= self->options.shard_bytes) {
            TRY(close_shard(self));
            TRY(open_shard(self));
        }
        TRY(tfrecord_write(self->writer, records[i]));
        self->bytes += TFRECORD_HEADER + records[i].count + TFRECORD_FOOTER;
        self->records++;
    }
    return COH_OK;
}

static coh_status find_earlier(shards *self) {
    TRY(records_list_series(self->path, &self->earlier));
    if (!self->earlier.count || !file_is_remote(self->path))
        return COH_OK;
    return coh_fail(COH_ERROR_IO,
                    "%s is there already, and a bucket cannot replace a series in one step; "
                    "remove its files, or choose another prefix",
                    self->earlier.items[0]);
}

/* A pattern would read an earlier, longer series' last files as part of this one. */
static coh_status check_is_replaced(const shards *self, const char *earlier) {
    const int64_t index = strtoll(after_prefix(self->path, earlier), NULL, 10);
    char *path = shard_path(self, index);
    if (!path)
        return COH_ERROR_MEMORY;
    const bool is_replaced =
        index < self->files && strcmp(file_last_part(path), file_last_part(earlier)) == 0;
    memory_free(path);
    if (is_replaced)
        return COH_OK;
    return coh_fail(COH_ERROR_IO,
                    "%s is left from earlier data and would be read with the %" PRId64
                    " new files, so nothing was changed; remove that series, or choose another "
                    "prefix",
                    earlier, self->files);
}

static coh_status replace_earlier(shards *self) {
    for (size_t i = 0; i < self->earlier.count; i++)
        TRY(check_is_replaced(self, self->earlier.items[i]));
    /* After a rename that fails, the others go on: its message says where that file is. */
    coh_status status = COH_OK;
    while (self->waiting.count) {
        const coh_status moved = file_output_commit(self->waiting.items[--self->waiting.count]);
        status = status == COH_OK ? moved : status;
    }
    return status;
}

static void take_back(shards *self) {
    tfrecord_writer_abandon(self->writer);
    while (self->waiting.count)
        file_output_abandon(self->waiting.items[--self->waiting.count]);
    for (int64_t i = 0; !self->earlier.count && i < self->files; i++) {
        char path[PATH_MAX]; /* it may be memory that has run out */
        snprintf(path, sizeof path, SHARD_NAME, self->path, i);
        const bool is_gone = file_remove(self->options.shard_bytes ? path : self->path) == COH_OK;
        if (!is_gone)
            break;
    }
    self->files = self->records = 0;
}

static coh_status write_all(shards *self, coh_dataset *records) {
    TRY(file_check_path(self->path));
    TRY(records_check_strings(records, "save_tfrecords"));
    if (records->cardinality == COH_ENDLESS)
        return coh_fail(COH_ERROR_ARGUMENT, "save_tfrecords: %s is endless",
                        coh_dataset_description(records));
    if (self->options.shard_bytes < 0 || (unsigned)self->options.compression > COH_COMPRESSION_ZLIB)
        return coh_fail(COH_ERROR_ARGUMENT, "save_tfrecords: bad shard size or compression");
    if (self->options.shard_bytes)
        TRY(find_earlier(self));
    coh_iterator *iterator =
        coh_iterate(records->batch_size ? records : coh_batch(records, ROWS_AT_A_TIME));
    coh_status status = iterator ? open_shard(self) : error_pending();
    while (status == COH_OK)
        status = IN_SCOPE(write_batch(self, iterator));
    TRY(status == COH_END ? close_shard(self) : status);
    return replace_earlier(self);
}

coh_status coh_save_tfrecords_with(const char *path, coh_dataset *records,
                                   const coh_save_tfrecords_options *options) {
    shards self = {.path = path, .options = save_tfrecords_options(options)};
    const coh_status status = IN_SCOPE(write_all(&self, records));
    if (status != COH_OK)
        take_back(&self);
    memory_free(self.waiting.items);
    file_names_free(&self.earlier);
    if (self.options.records)
        *self.options.records = self.records;
    if (self.options.files)
        *self.options.files = self.files;
    return status;
}
