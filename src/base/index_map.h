/* A hash table from 64-bit keys to array indices. Zero is the empty table. */
#ifndef COHORT_BASE_INDEX_MAP_H
#define COHORT_BASE_INDEX_MAP_H

#include <cohort/core.h>

typedef struct index_map {
    struct index_map_entry *entries;
    size_t count, capacity;
} index_map;

/* -1 if the key is absent. */
int index_map_get(const index_map *map, uint64_t key);
coh_status index_map_put(index_map *map, uint64_t key, int index);
void index_map_free(index_map *map);

/* Mixes bytes into a running hash, which may start at 0. */
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size);

#endif
