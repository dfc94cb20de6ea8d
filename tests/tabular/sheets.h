/* Small tables in files, and what comes of them. */
#ifndef COHORT_TESTS_TABULAR_SHEETS_H
#define COHORT_TESTS_TABULAR_SHEETS_H

#include "checks.h"
#include "scratch.h"

static inline const char *sheet(const char *path, const char *text) {
    write_file(path, text, strlen(text));
    return path;
}

/* Empty after a failure. It lasts until the next call. */
static inline const char *dump_of(coh_table *table) {
    static char text[1 << 16];
    text[0] = '\0';
    FILE *stream = fmemopen(text, sizeof text, "w");
    const coh_status status = coh_table_dump(table, stream, 0);
    fclose(stream);
    return status == COH_OK ? text : "";
}

static inline int count_of_lines(const char *text) {
    int lines = 0;
    for (; *text; text++)
        lines += *text == '\n';
    return lines;
}

/* All rows of the first column that has this role. Invalid after a failure. */
static inline coh_tensor all_of(coh_dataset *rows, coh_role role) {
    coh_tensor batch[COH_MAX_COLUMNS];
    if (coh_next(coh_iterate(coh_batch(rows, 100000)), batch) != COH_OK)
        return (coh_tensor){0};
    int index = 0;
    while (coh_dataset_column_role(rows, index) != role)
        index++;
    return batch[index];
}

#endif
