#include "base/index_map.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

typedef struct index_map_entry {
    uint64_t key;
    int index;
    bool used;
} entry;

static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 32) * UINT64_C(0x9E3779B97F4A7C15);
    return bits ^ bits >> 29;
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, size - at < sizeof word ? size - at : sizeof word);
        hash = mix(hash + 1) ^ word;
    }
    return mix(hash);
}

/* The key's entry, or the free one where it belongs. The capacity is a power of two. */
static entry *find(const index_map *map, uint64_t key) {
    size_t at = mix(key) & (map->capacity - 1);
    while (map->entries[at].used && map->entries[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->entries[at];
}

int index_map_get(const index_map *map, uint64_t key) {
    const entry *found = map->count ? find(map, key) : NULL;
    return found && found->used ? found->index : -1;
}

static coh_status grow(index_map *map) {
    index_map larger = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
    larger.entries = memory_new(larger.capacity, sizeof(entry));
    if (!larger.entries)
        return COH_ERROR_MEMORY;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].used)
            *find(&larger, map->entries[i].key) = map->entries[i];
    memory_free(map->entries);
    *map = larger;
    return COH_OK;
}

coh_status index_map_put(index_map *map, uint64_t key, int index) {
    if (2 * map->count >= map->capacity)
        TRY(grow(map));
    entry *place = find(map, key);
    map->count += !place->used;
    *place = (entry){key, index, true};
    return COH_OK;
}

void index_map_free(index_map *map) {
    memory_free(map->entries);
    *map = (index_map){0};
}
