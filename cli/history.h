/* The file of --history: a line of JSON for each epoch. */
#ifndef COHORT_CLI_HISTORY_H
#define COHORT_CLI_HISTORY_H

#include <cohort/cohort.h>

typedef struct history_file {
    const char *path; /* NULL if this process writes none */
    FILE *stream;
    char *text; /* all lines so far, for a bucket, where a file cannot grow */
    size_t size;
    bool is_regular, is_new;
    int lines;
    int error; /* of the first write that failed */
} history_file;

/* Locks the file against other runs. What it holds stays until the first epoch ends. */
coh_status history_open(history_file *history, const char *path);
/* Writes the lines. A failure does not end the training: history_close reports it. */
coh_callback *history_callback(history_file *history);
coh_status history_close(history_file *history);

#endif
