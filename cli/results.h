/* Writing results: tables for people, and lines of JSON for programs. */
#ifndef COHORT_CLI_RESULTS_H
#define COHORT_CLI_RESULTS_H

#include <cohort/cohort.h>

/* A row for each name and value, on standard output. */
void results_print(const coh_logs *logs);

/* One JSON object on one line. Start from {stream}, add fields, and end it. */
typedef struct json_line {
    FILE *stream;
    int fields;
} json_line;

/* Starts a field whose value the caller writes. */
void json_line_key(json_line *line, const char *name);
void json_line_text(json_line *line, const char *name, const char *text);
void json_line_integer(json_line *line, const char *name, int64_t value);
/* Reads back exactly. JSON has no NaN or infinity, so those are null. */
void json_line_number(json_line *line, const char *name, double value);
void json_line_logs(json_line *line, const coh_logs *logs);
void json_line_end(json_line *line);

#endif
