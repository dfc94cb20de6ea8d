#include "tabular/table/name_set.h"

#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Leaves `key` at the name's place in the map, or at a free one. */
static int probe(const name_set *self, const char *text, size_t size, uint64_t *key) {
    for (*key = hash_bytes(0, text, size);; ++*key) {
        const int index = self->names.items ? index_map_get(&self->places, *key) : -1;
        if (index < 0)
            return -1;
        const char *name = self->names.items[index];
        if (strlen(name) == size && memcmp(name, text, size) == 0)
            return index;
    }
}

int name_set_find(const name_set *self, const char *text, size_t size) {
    uint64_t key = 0;
    return probe(self, text, size, &key);
}

coh_status name_set_add_times(name_set *self, const char *text, size_t size, int64_t times) {
    uint64_t key = 0;
    const int index = probe(self, text, size, &key);
    if (index >= 0 && self->counts.items) {
        self->counts.items[index] += times;
        return COH_OK;
    }
    const size_t count = self->names.count;
    TRY(memory_reserve(&self->names.items, &self->names.capacity, count + 1, sizeof(char *)));
    TRY(memory_reserve(&self->counts.items, &self->counts.capacity, count + 1, sizeof(int64_t)));
    char *name = memory_new(size + 1, 1);
    if (!name || index_map_put(&self->places, key, (int)count) != COH_OK) {
        memory_free(name);
        return COH_ERROR_MEMORY;
    }
    self->names.items[self->names.count++] = memcpy(name, text, size);
    self->counts.items[self->counts.count++] = times;
    return COH_OK;
}

coh_status name_set_add_all(name_set *self, const name_set *others) {
    for (size_t i = 0; i < others->names.count; i++)
        TRY(name_set_add_times(self, others->names.items[i], strlen(others->names.items[i]),
                               others->counts.items[i]));
    return COH_OK;
}

static int by_bytes(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int by_value(const void *a, const void *b) {
    const double first = text_to_double(*(char *const *)a);
    const double second = text_to_double(*(char *const *)b);
    return first != second ? (first > second) - (first < second) : by_bytes(a, b);
}

coh_status name_set_sort(name_set *self, bool as_numbers) {
    const size_t count = self->names.count;
    if (count < 2)
        return COH_OK;
    char **order = memory_copy(self->names.items, count * sizeof *order);
    if (!order)
        return COH_ERROR_MEMORY;
    qsort(order, count, sizeof *order, as_numbers ? by_value : by_bytes);
    name_set sorted = {0};
    coh_status status = COH_OK;
    for (size_t i = 0; status == COH_OK && i < count; i++) {
        const size_t size = strlen(order[i]);
        status = name_set_add_times(&sorted, order[i], size,
                                    self->counts.items[name_set_find(self, order[i], size)]);
    }
    memory_free(order);
    name_set_free(status == COH_OK ? self : &sorted);
    if (status == COH_OK)
        *self = sorted;
    return status;
}

void name_set_free(name_set *self) {
    for (size_t i = 0; i < self->names.count; i++)
        memory_free(self->names.items[i]);
    memory_free(self->names.items);
    memory_free(self->counts.items);
    index_map_free(&self->places);
    *self = (name_set){0};
}

names_text describe_names(const char *const *names, int64_t count) {
    enum { ROOM_FOR_ONE = 100 };
    names_text list = {"none"};
    size_t used = 0;
    int64_t shown = 0;
    for (; shown < count && shown < NAMES_SHOWN && used + ROOM_FOR_ONE < sizeof list.text; shown++)
        used += snprintf(list.text + used, sizeof list.text - used, "%s\"%.60s\"",
                         shown ? ", " : "", names[shown]);
    if (shown < count)
        snprintf(list.text + used, sizeof list.text - used, " and %" PRId64 " more", count - shown);
    return list;
}
