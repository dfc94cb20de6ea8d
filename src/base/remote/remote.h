/* What file.h does for a remote path. */
#ifndef COHORT_BASE_REMOTE_REMOTE_H
#define COHORT_BASE_REMOTE_REMOTE_H

#include "base/file.h"

/* `tag` is the generation, ETag or date that the server gave, if any. */
file_facts remote_facts(uint64_t size, const char *tag);
coh_status remote_inspect(const char *path, file_facts *facts);
/* These two add to the list in any order. */
coh_status remote_list(const char *folder, bool folders, file_names *names);
coh_status remote_glob(const char *pattern, file_names *paths);
coh_status remote_remove(const char *path);

/* In both kinds of open file, `path` must last until it is closed. */

typedef struct remote_input remote_input;
remote_input *remote_input_open(const char *path, file_facts *facts);
/* The range must lie within the file. */
coh_status remote_input_read(remote_input *self, uint64_t offset, void *to, size_t size);
void remote_input_close(remote_input *self);

typedef struct upload upload;
upload *upload_begin(const char *path);
coh_status upload_write(upload *self, const void *data, size_t size);
coh_status upload_finish(upload *self);
/* Cancels an upload that was not finished. Accepts NULL. */
void upload_close(upload *self);
/* Fails if an upload would be refused. Changes nothing. */
coh_status upload_check(const char *path);

#endif
