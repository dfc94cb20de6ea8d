/* A log that grows as training goes on, so that others can follow it. Zero is a closed one. */
#ifndef COHORT_TRAIN_CALLBACKS_LOG_FILE_H
#define COHORT_TRAIN_CALLBACKS_LOG_FILE_H

#include "base/error.h"
#include "base/file.h"

typedef struct log_file {
    char *path;
    FILE *stream;    /* NULL for a file in a bucket, which cannot grow and is written anew */
    byte_list bytes; /* what the next flush writes */
    uint64_t size;   /* as of the last flush */
    bool is_new;     /* then it is removed again if it stays empty */
} log_file;

/* Locks a local file against other runs, and leaves what it holds. */
coh_status log_file_open(log_file *self, const char *path);
/* Keeps only the first `kept` bytes. It comes before the first flush. */
coh_status log_file_cut(log_file *self, uint64_t kept);
coh_status log_file_flush(log_file *self);
void log_file_close(log_file *self);

/* A log that cannot be written is no reason to lose a run. If the status is a failure, this turns
 * it into a warning and sets `given_up`. */
coh_status log_shrug_off(error_mark mark, coh_status status, bool *given_up);

#endif
