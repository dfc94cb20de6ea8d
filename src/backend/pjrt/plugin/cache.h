/* Compiled programs on disk, in COHORT_PROGRAM_CACHE or else the user's cache folder. The cache
 * only saves time, so nothing here fails: whatever is wrong with an entry, it is compiled again. */
#ifndef COHORT_BACKEND_PJRT_PLUGIN_CACHE_H
#define COHORT_BACKEND_PJRT_PLUGIN_CACHE_H

#include "backend/pjrt/plugin/compile_options.h"
#include "backend/pjrt/plugin/handles.h"

typedef struct cache_entry {
    const connection *owner;
    char *path; /* NULL if there is no cache */
    char *key;  /* everything that the compiled code depends on */
} cache_entry;

cache_entry cache_entry_for(const connection *owner, const char *text, const byte_list *options);
/* NULL if the entry is not there. */
PJRT_LoadedExecutable *cache_load(const cache_entry *entry);
void cache_store(const cache_entry *entry, const PJRT_Executable *compiled);
void cache_entry_free(cache_entry *entry);

/* Leaves the text in the folder COHORT_DUMP_PROGRAMS, if that is set. */
coh_status cache_dump_text(const char *text, int replicas);

#endif
