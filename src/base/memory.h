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

/* Makes room for `needed` items in all, and gives a status. */
#define LIST_RESERVE(list, needed) \
    memory_reserve(&(list).items, &(list).capacity, needed, sizeof(__typeof__(*(list).items)))

/* Appends an item and gives a status. */
#define LIST_PUSH(list, ...)                                      \
    (LIST_RESERVE(list, (list).count + 1) == COH_OK               \
         ? ((list).items[(list).count++] = (__VA_ARGS__), COH_OK) \
         : COH_ERROR_MEMORY)

typedef LIST(uint8_t) byte_list;
/* A zero follows the bytes, so that they can be read as text. */
coh_status bytes_append(byte_list *self, const void *data, size_t size);

/* Bulk memory for tensors and workspaces: not zeroed, aligned to BULK_ALIGNMENT, and on huge pages
 * when large. What the machine cannot hold is refused here, because Linux would grant it and later
 * kill the process. */
enum { BULK_ALIGNMENT = 64 };
void *bulk_new(size_t bytes);
void bulk_free(void *block, size_t bytes);

/* Fails unless the process could take this much more. It is for just before a call into a library
 * that does not survive a failed allocation. */
coh_status memory_check_room(size_t bytes);

/* "1.5 GiB", for messages. */
typedef struct size_text {
    char text[24];
} size_text;
size_text describe_bytes(double bytes);

#endif
