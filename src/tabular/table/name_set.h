/* Different texts, each with a number and a count. Zero is the empty set. */
#ifndef COHORT_TABULAR_TABLE_NAME_SET_H
#define COHORT_TABULAR_TABLE_NAME_SET_H

#include "base/index_map.h"
#include "base/memory.h"

typedef struct name_set {
    LIST(char *) names;
    LIST(int64_t) counts; /* how often each was added */
    index_map places;
} name_set;

static inline int name_set_size(const name_set *self) {
    return (int)self->names.count;
}

/* -1 if it is absent. */
int name_set_find(const name_set *self, const char *text, size_t size);
/* A new name comes last. It must hold no zero byte. */
coh_status name_set_add_times(name_set *self, const char *text, size_t size, int64_t times);
static inline coh_status name_set_add(name_set *self, const char *text, size_t size) {
    return name_set_add_times(self, text, size, 1);
}
coh_status name_set_add_all(name_set *self, const name_set *others);
/* By their bytes, or as the numbers that they spell. */
coh_status name_set_sort(name_set *self, bool as_numbers);
/* Leaves it empty. */
void name_set_free(name_set *self);

/* '"a", "b" and 7 more', for messages. No more than NAMES_SHOWN are read. */
enum { NAMES_SHOWN = 20 };
typedef struct names_text {
    char text[400];
} names_text;
names_text describe_names(const char *const *names, int64_t count);

static inline names_text describe_name_set(const name_set *self) {
    return describe_names((const char *const *)self->names.items, name_set_size(self));
}

#endif
