/* Files. A path is local, or gs://BUCKET/NAME, or, for reading only, http(s)://HOST/NAME. Every
 * error names the path and the cause. Any thread may call these, but an open file serves one at a
 * time. */
#ifndef COHORT_BASE_FILE_H
#define COHORT_BASE_FILE_H

#include "base/memory.h"

#include <stdio.h>

/* Fails with "PATH: cannot ACTION: " and the text of errno. */
coh_status file_fail(const char *path, const char *action);

/* Fails for a path that is NULL or empty. */
coh_status file_check_path(const char *path);
/* Whether the path starts with a scheme such as "gs://". */
bool file_is_remote(const char *path);
/* Whether it is an http(s) address: one file, with no folder to list. */
bool file_is_web(const char *path);

typedef enum file_type { FILE_MISSING, FILE_REGULAR, FILE_FOLDER, FILE_SPECIAL } file_type;
typedef struct file_facts {
    file_type type;
    uint64_t size;
    uint64_t version; /* of a regular file: not 0, and another once it has been written to */
} file_facts;
/* A missing file is no error, but being unable to tell is. In a bucket, a folder is a prefix that
 * some object has. */
coh_status file_inspect(const char *path, file_facts *facts);
struct stat;
file_facts file_facts_from(const struct stat *found);
/* Both are false also where that cannot be told. */
bool file_exists(const char *path);
bool file_is_folder(const char *path);
/* What follows the last slash. */
const char *file_last_part(const char *path);
/* The path of `name` in the folder that holds `path`. Free it with memory_free. */
char *file_beside(const char *path, const char *name);
/* The path of `name` in `folder`. Free it with memory_free. */
char *file_join(const char *folder, const char *name);

/* Reads a regular file without a buffer of its own, so ask for large pieces. A remote file is
 * fetched ahead for as long as each read starts where the last ended. */
typedef struct file_input file_input;
file_input *file_input_open(const char *path);
uint64_t file_input_size(const file_input *input);
/* The file's version when it was opened. For a remote file it may differ from file_inspect's. */
uint64_t file_input_version(const file_input *input);
/* Both give fewer than `capacity` bytes only at the end of the file. The first goes on where the
 * last read ended. */
coh_status file_input_read(file_input *input, void *to, size_t capacity, size_t *size);
coh_status file_input_read_at(file_input *input, uint64_t offset, void *to, size_t capacity,
                              size_t *size);
void file_input_seek(file_input *input, uint64_t offset);
/* Accepts NULL. */
void file_input_close(file_input *input);

/* Opens a regular file as a buffered stream that can seek, but may have no descriptor. Close it
 * with fclose. `size` may be NULL. */
FILE *file_open(const char *path, uint64_t *size);
/* Up to `capacity` first bytes of a file, to recognise its format by. */
coh_status file_read_start(const char *path, void *start, size_t capacity, size_t *size);
/* The whole file, and a zero byte that `size` leaves out. Free it with memory_free. A file of more
 * than `limit` bytes is refused. */
char *file_read(const char *path, size_t limit, size_t *size);
/* A new file without a name in TMPDIR or /tmp, to write and read back. An error names `purpose`,
 * the path that it is for. Close it with fclose. */
FILE *file_open_scratch(const char *purpose);

typedef LIST(char *) file_names;
/* The sorted names of a folder's entries, without folders and hidden files. */
coh_status file_list(const char *folder, file_names *names);
/* The sorted names of a folder's subfolders, without hidden ones. */
coh_status file_list_folders(const char *folder, file_names *names);
/* Whether the path has *, ? or [ in it. An http(s) address never counts. */
bool file_is_pattern(const char *path);
/* The sorted paths of the files that match a shell pattern, or of the file that has this very name.
 * No match is no error. */
coh_status file_glob(const char *pattern, file_names *paths);
/* The text as a pattern that matches only itself. Free it with memory_free. */
char *file_quote_pattern(const char *text);
coh_status file_names_add(file_names *names, const char *name, size_t length);
void file_names_sort(file_names *names);
void file_names_free(file_names *names);

/* Makes a folder and its parents, where they are missing. A bucket needs none. */
coh_status file_make_folder(const char *path);
/* Removes a file or an empty folder. A missing one is no error. */
coh_status file_remove(const char *path);

/* Writes a file that appears whole or not at all: the bytes go to a temporary file, which is synced
 * and renamed, or into an upload, which counts only once it is complete. Links are followed, and
 * permissions kept. A device or a pipe is written directly. Writes are buffered. */
typedef struct file_output file_output;
file_output *file_output_open(const char *path);
/* After a failed write, committing fails too. */
coh_status file_output_write(file_output *output, const void *data, size_t size);
/* The same for a large file that will not be read soon, which then stays out of the cache. */
coh_status file_output_write_once(file_output *output, const void *data, size_t size);
/* Closes and syncs a local file ahead of its commit, so that many can wait to appear together. */
coh_status file_output_finish(file_output *output);
/* Either frees `output`, whatever the outcome. Abandoning accepts NULL. */
coh_status file_output_commit(file_output *output);
void file_output_abandon(file_output *output);

/* The same in one call. `write` cannot count on seeking, and need not check its writes, since the
 * stream is checked after it. */
typedef coh_status (*file_writer)(FILE *stream, void *context);
coh_status file_replace_with(const char *path, file_writer write, void *context);
coh_status file_replace(const char *path, const void *data, size_t size);

/* For tests. Lets `successes` more creations, writes, syncs, renames and removals of local files
 * pass in this process, and fails the next as a full disk would: that one alone, or all from then
 * on. Stopping tells whether any failed. */
void file_faults_start(int successes, bool persistent);
bool file_faults_stop(void);
/* Asked before each change to the disk. If a test wants that to fail, it is true and sets errno. */
bool file_fault(void);

#endif
