/* Shared libraries that are loaded on first use, so that a program pays only for those it needs.
 * cmake/Dependencies.cmake says which file each name stands for. */
#ifndef COHORT_BASE_LIBRARY_H
#define COHORT_BASE_LIBRARY_H

#include <cohort/core.h>

#include <stdatomic.h>

typedef struct shared_library {
    const char *name;
    const char *const *symbols; /* ends with NULL */
    void *table;                /* a struct with a pointer for each symbol, in the same order */
    /* For a library that the host program may call too. Its symbols become global, and the
     * program's own definitions come first, as they would if it were linked. */
    bool is_global;
    atomic_bool is_loaded;
} shared_library;

/* Fills in the table, once. Any thread may call it, and a failure may be tried again. */
coh_status library_load(shared_library *self);
/* Loads a library by name, only to fail early if it is missing. */
coh_status library_check(const char *name);
/* Whether something in the process has loaded it already. */
bool library_is_in_process(const char *name);

/* Defines the table `table` and the shared_library `variable` from an X macro of symbols. */
#define DEFINE_LIBRARY(variable, name, table, SYMBOLS) \
    static struct { SYMBOLS(LIBRARY_FIELD) }(table);   \
    static shared_library variable = {name, LIBRARY_SYMBOLS(SYMBOLS), &(table), false, false}

#define LIBRARY_FIELD(symbol) __typeof__(symbol) *symbol; /* NOLINT(bugprone-macro-parentheses) */
#define LIBRARY_SYMBOLS(SYMBOLS) ((const char *const[]){SYMBOLS(LIBRARY_SYMBOL) NULL})
/* In two steps, because a header may define the name as a macro for a versioned one. */
#define LIBRARY_SYMBOL(symbol) LIBRARY_QUOTE(symbol),
#define LIBRARY_QUOTE(symbol) #symbol

#endif
