/* Every allocation of the library. Each raises COH_ERROR_MEMORY when it fails. */
#ifndef COHORT_BASE_MEMORY_H
#define COHORT_BASE_MEMORY_H

#include <cohort/core.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Zeroed, and never NULL for a count of zero. */
void *memory_new(size_t count, size_t size);
void *memory_copy(const void *source, size_t bytes);
char *memory_copy_text(const char *text);
char *memory_format(const char *format, ...) COH_PRINTF(1, 2);
void memory_free(void *block);

/* Makes room for `needed` items in the array that `items_address` points to. New room is not
 * zeroed. On failure the array stays as it was. */
coh_status memory_reserve(void *items_address, size_t *capacity, size_t needed, size_t item_size);

/* A growing array. Zero is the empty list; free `items` with memory_free. */
#define LIST(type)              \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

/* Appends an item and gives a status. */
#define LIST_PUSH(list, ...)                                           \
    (memory_reserve(&(list).items, &(list).capacity, (list).count + 1, \
                    sizeof(__typeof__(*(list).items))) == COH_OK       \
         ? ((list).items[(list).count++] = (__VA_ARGS__), COH_OK)      \
         : COH_ERROR_MEMORY)

/* Bulk memory for tensors and workspaces: not zeroed, aligned to BULK_ALIGNMENT, and on huge pages
 * when large. What the machine cannot hold is refused here, because Linux would grant it and later
 * kill the process. */
enum { BULK_ALIGNMENT = 64 };
void *bulk_new(size_t bytes);
void bulk_free(void *block, size_t bytes);

/* "1.5 GiB", for messages. */
typedef struct size_text {
    char text[24];
} size_text;
size_text describe_bytes(double bytes);

#endif
