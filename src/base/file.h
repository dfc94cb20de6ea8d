/* Files. Every error names the path and the cause. */
#ifndef COHORT_BASE_FILE_H
#define COHORT_BASE_FILE_H

#include "base/memory.h"

#include <stdio.h>

/* Fails with "PATH: cannot ACTION: " and the text of errno. */
coh_status file_fail(const char *path, const char *action);

/* Fails for a path that is NULL or empty. */
coh_status file_check_path(const char *path);
bool file_is_folder(const char *path);
/* What follows the last slash. */
const char *file_last_part(const char *path);
/* The path of `name` in the folder that holds `path`. Free it with memory_free. */
char *file_beside(const char *path, const char *name);

/* Opens a regular file for reading; close it with fclose. `size` may be NULL. */
FILE *file_open(const char *path, uint64_t *size);
/* Up to `capacity` first bytes of a file, to recognise its format by. */
coh_status file_read_start(const char *path, void *start, size_t capacity, size_t *size);
/* The whole file, and a zero byte that `size` leaves out. Free it with memory_free. A file of more
 * than `limit` bytes is refused. */
char *file_read(const char *path, size_t limit, size_t *size);

typedef LIST(char *) file_names;
/* The sorted names of a folder's entries, without folders and hidden files. */
coh_status file_list(const char *folder, file_names *names);
coh_status file_names_add(file_names *names, const char *name, size_t length);
void file_names_free(file_names *names);

/* Makes `path` hold what `write` writes, or else leaves it as it was: the bytes go to a temporary
 * file, which is synced and renamed. Links are followed, and permissions kept. A device or a pipe
 * is written directly. `write` need not check its writes, since the stream is checked after it. */
typedef coh_status (*file_writer)(FILE *stream, void *context);
coh_status file_replace_with(const char *path, file_writer write, void *context);
coh_status file_replace(const char *path, const void *data, size_t size);

#endif
