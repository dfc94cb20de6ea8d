/* CSV and TFRecord files: one, or those of a pattern or a folder. A pattern may match images too.
 */
#include "data/sources/load.h"

#include "base/error.h"
#include "data/sources/records.h"
#include "data/stages/image_transform.h"
#include "formats/image.h"
#include "formats/reader.h"
#include "formats/text_reader.h"
#include "formats/tfrecord.h"
#include "tabular/table/table.h"

#include <string.h>
#include <strings.h>

enum { SHORTEST_SIGNATURE = 8 };

/* Checksums, indexes, backups, unfinished downloads and logs, which may be named after the data. */
static bool is_side_file(const char *name) {
    static const char *const endings[] = {".crc",   ".md5",  ".sha1", ".sha256", ".idx",
                                          ".index", ".json", ".bak",  ".orig",   ".old",
                                          ".tmp",   ".part", ".zip"};
    const char *ending = strrchr(name, '.');
    for (size_t i = 0; ending && i < COUNT_OF(endings); i++)
        if (strcasecmp(ending, endings[i]) == 0)
            return true;
    return *name == '~' || name[strlen(name) - 1] == '~' || strstr(name, ".tfevents.");
}

/* Whether the file is X.gz, and X is among the sorted ones before it. */
static bool is_packed_twin(char *const *before, size_t count, const char *path) {
    const size_t stem = strlen(path) - strlen(".gz");
    if (strlen(path) <= strlen(".gz") || strcmp(path + stem, ".gz") != 0)
        return false;
    while (count-- && strncmp(before[count], path, stem) == 0)
        if (!before[count][stem])
            return true;
    return false;
}

static void drop_side_files(file_names *paths) {
    size_t kept = 0;
    for (size_t i = 0; i < paths->count; i++) {
        char *path = paths->items[i];
        if (is_side_file(file_last_part(path)) || is_packed_twin(paths->items, kept, path))
            memory_free(path);
        else
            paths->items[kept++] = path;
    }
    paths->count = kept;
}

static bool is_data_name(const char *name) {
    static const char *const marks[] = {".csv", ".tsv", ".tfrec", "-of-0", ".record"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strcasestr(name, marks[i]))
            return true;
    return false;
}

static coh_status list_folder(const char *folder, file_names *paths) {
    file_names names = {0};
    const error_mark mark = error_mark_now();
    coh_status status = file_list(folder, &names);
    drop_side_files(&names);
    for (size_t i = 0; status == COH_OK && i < names.count; i++) {
        char *path = file_join(folder, names.items[i]);
        if (!path)
            status = COH_ERROR_MEMORY;
        else if (is_data_name(names.items[i]) || coh_is_tfrecord_file(path))
            status = file_names_add(paths, path, strlen(path));
        else
            status = error_since(mark);
        memory_free(path);
    }
    file_names_free(&names);
    return status;
}

static coh_status list_series(const char *prefix, file_names *paths) {
    const coh_status status = records_list_series(prefix, paths);
    drop_side_files(paths);
    return status;
}

coh_status records_list(const char *path, file_names *paths) {
    *paths = (file_names){0};
    if (file_is_pattern(path) && !file_is_folder(path)) {
        TRY(file_glob(path, paths));
        return paths->count ? COH_OK : list_series(path, paths);
    }
    file_facts facts;
    TRY(file_inspect(path, &facts));
    if (facts.type == FILE_FOLDER)
        return list_folder(path, paths);
    if (facts.type != FILE_MISSING)
        return file_names_add(paths, path, strlen(path));
    return list_series(path, paths);
}

/* Only in a folder do names tell splits apart, and only if one of them says "train". A pattern has
 * said which files are meant. */
static bool has_splits(const char *path, const file_names *paths) {
    bool found = false;
    for (size_t i = 0; i < paths->count; i++)
        found |= split_in_name(file_last_part(paths->items[i])) == SPLIT_TRAIN;
    return found && !file_is_pattern(path) && file_is_folder(path);
}

static coh_status list_splits(const char *path, bool has[SPLIT_COUNT]) {
    file_names paths;
    const coh_status status = records_list(path, &paths);
    const bool is_split = status == COH_OK && has_splits(path, &paths);
    has[SPLIT_TRAIN] = true;
    for (size_t i = 0; is_split && i < paths.count; i++) {
        const data_split split = split_in_name(file_last_part(paths.items[i]));
        if (split != SPLIT_COUNT)
            has[split] = true;
    }
    file_names_free(&paths);
    return status;
}

static void keep_split(file_names *paths, data_split split) {
    size_t kept = 0;
    for (size_t i = 0; i < paths->count; i++) {
        if (split_in_name(file_last_part(paths->items[i])) == split)
            paths->items[kept++] = paths->items[i];
        else
            memory_free(paths->items[i]);
    }
    paths->count = kept;
}

static bool starts_with(const char *start, size_t size, const char *text) {
    return size >= strlen(text) && strncasecmp(start, text, strlen(text)) == 0;
}

/* What people give in the belief that it is a table. */
static const char *other_format(const char *start, size_t size) {
    static const char *const formats[][2] = {
        {"PAR1", "Parquet"},
        {"\xd0\xcf\x11\xe0", "an Excel workbook"},
        {"SQLite format", "SQLite"},
        {"<!doctype html", "a web page"},
        {"<html", "a web page"},
        {"<?xml", "XML"},
        {"{\"", "JSON"},
        {"[{", "JSON"},
        {"{\n", "JSON"},
        {"[\n", "JSON"},
        {"%PDF", "PDF"},
        {"version https://git-lfs", "a pointer to a file in Git LFS"},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (starts_with(start, size, formats[i][0]))
            return formats[i][1];
    return NULL;
}

/* Empty files say nothing. A TFRecord file whose first header is damaged is known by its name. */
static coh_status find_kind(const file_names *paths, bool has_encoding, coh_table_kind *kind) {
    char start[64];
    size_t size = 0;
    const char *path = NULL;
    *kind = COH_TABLE_EXAMPLES;
    for (size_t i = 0; i < paths->count && !size; i++) {
        path = paths->items[i];
        const error_mark mark = error_mark_now();
        if (coh_is_tfrecord_file(path))
            return COH_OK;
        TRY(error_since(mark));
        reader *file = reader_open(path);
        const coh_status status =
            file ? reader_some(file, start, sizeof start, &size) : error_pending();
        reader_close(file);
        TRY(status);
    }
    if (image_recognise(start, size) ||
        (image_unread_format(start, size) && !text_recognise(start, size))) {
        *kind = COH_TABLE_IMAGES;
        return image_check_start(path, start, size);
    }
    if (starts_with(start, size, "BZh9") ||
        starts_with(start, size,
                    "\xfd"
                    "7zXZ") ||
        starts_with(start, size, "\x28\xb5\x2f\xfd"))
        return coh_fail(COH_ERROR_DATA, "%s: is packed, but not with gzip; unpack it first", path);
    const char *other = other_format(start, size);
    if (other)
        return coh_fail(COH_ERROR_DATA, "%s: is %s, not data that can be read; export it as CSV",
                        path, other);
    const bool is_named_so = strcasestr(file_last_part(path), ".tfrec") != NULL;
    /* What is shorter than a record's header may be the start of any format. */
    const bool is_stub = size < TFRECORD_HEADER && (is_named_so || !memchr(start, '\n', size));
    if ((has_encoding || text_recognise(start, size)) && !is_stub)
        *kind = COH_TABLE_CSV;
    if (*kind == COH_TABLE_CSV || is_named_so)
        return COH_OK;
    if (size < SHORTEST_SIGNATURE)
        return coh_fail(COH_ERROR_DATA, "%s: empty or cut short: it ends at byte %zu", path, size);
    return coh_fail(COH_ERROR_DATA,
                    "%s: not data that can be read: from byte 0 on, it is none of CSV, TFRecord, "
                    "an image, IDX, .npy and .npz. Text in UTF-16 without a byte order mark needs "
                    "--encoding UTF-16LE",
                    path);
}

static coh_status fill_from(coh_table *table, const char *path, const file_names *paths) {
    if (!paths->count)
        return coh_fail(COH_ERROR_IO, "%s: no file matches", path);
    coh_table_kind kind = COH_TABLE_CSV;
    TRY(find_kind(paths, table->options.encoding != NULL, &kind));
    table->file_count = (int64_t)paths->count;
    if (kind == COH_TABLE_IMAGES)
        return table_of_image_files(table, paths);
    if (kind == COH_TABLE_CSV)
        return table_of_csv(table, paths);
    return table_of_examples(table, table_records(table, &tfrecord_format, NULL, paths), NULL);
}

static coh_status fill_table(coh_table *table, const char *path, data_split split) {
    file_names paths;
    coh_status status = records_list(path, &paths);
    if (status == COH_OK && has_splits(path, &paths))
        keep_split(&paths, split);
    if (status == COH_OK)
        status = fill_from(table, path, &paths);
    file_names_free(&paths);
    return status;
}

const data_format records_format = {.list_splits = list_splits, .fill_table = fill_table};
