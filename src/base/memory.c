#include "base/memory.h"

#include "base/error.h"
#include "base/machine.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, CHECKED_SIZE = 32 << 20 };

static atomic_size_t bulk_held, unchecked_up_to = CHECKED_SIZE;

static void *out_of_memory(double bytes) {
    return FAIL_NULL(COH_ERROR_MEMORY, "out of memory: cannot allocate %s",
                     describe_bytes(bytes).text);
}

/* Blocks that are not yet written do not show in the system's figure, so our own count is held
 * against the total as well. */
static bool machine_can_hold(size_t bytes) {
    const machine_memory memory = machine_memory_now();
    const size_t held = atomic_load(&bulk_held);
    size_t room = memory.total > held ? memory.total - held : 0;
    room = memory.available < room ? memory.available : room;
    if (bytes <= room)
        return true;
    coh_fail(COH_ERROR_MEMORY, "out of memory: %s is needed on top of %s in use, and %s is free",
             describe_bytes((double)bytes).text, describe_bytes((double)held).text,
             describe_bytes((double)room).text);
    return false;
}

static bool is_refused(size_t bytes) {
    return bytes >= CHECKED_SIZE && !machine_can_hold(bytes);
}

void *memory_new(size_t count, size_t size) {
    size_t bytes = 0;
    const bool overflows = __builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX;
    if (!overflows && is_refused(bytes))
        return NULL;
    void *block = overflows ? NULL : calloc(1, bytes ? bytes : 1);
    return block ? block : out_of_memory((double)count * (double)size);
}

void *memory_copy(const void *source, size_t bytes) {
    void *block = memory_new(1, bytes);
    return block && bytes ? memcpy(block, source, bytes) : block;
}

char *memory_copy_text(const char *text) {
    return memory_copy(text, strlen(text) + 1);
}

char *memory_format(const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? out_of_memory((double)strlen(format)) : text;
}

void memory_free(void *block) {
    free(block);
}

coh_status memory_reserve(void *items_address, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return COH_OK;
    /* Spare room counts against the machine's memory, so a large array gets less of it. */
    const size_t spare = *capacity * item_size < CHECKED_SIZE ? *capacity : *capacity / 4;
    const size_t grown = *capacity < 4 ? 8 : *capacity + spare;
    const size_t wanted = needed > grown ? needed : grown;
    if (is_refused((wanted - *capacity) * item_size))
        return COH_ERROR_MEMORY;
    void *items = NULL;
    memcpy(&items, items_address, sizeof items);
    items = reallocarray(items, wanted, item_size);
    if (!items) {
        out_of_memory((double)wanted * (double)item_size);
        return COH_ERROR_MEMORY;
    }
    memcpy(items_address, &items, sizeof items);
    *capacity = wanted;
    return COH_OK;
}

coh_status bytes_append(byte_list *self, const void *data, size_t size) {
    TRY(LIST_RESERVE(*self, self->count + size + 1));
    if (size)
        memcpy(self->items + self->count, data, size);
    self->count += size;
    self->items[self->count] = 0;
    return COH_OK;
}

void *bulk_new(size_t bytes) {
    /* Reading the limits is slow, so small blocks look only when the total has grown by a step. */
    const size_t total = atomic_load(&bulk_held) + bytes;
    if (bytes >= CHECKED_SIZE || total > atomic_load(&unchecked_up_to)) {
        if (!machine_can_hold(bytes))
            return NULL;
        atomic_store(&unchecked_up_to, total + CHECKED_SIZE);
    }
    const bool huge = bytes >= HUGE_PAGE;
    void *block = NULL;
    if (posix_memalign(&block, huge ? HUGE_PAGE : BULK_ALIGNMENT, bytes ? bytes : 1) != 0)
        return out_of_memory((double)bytes);
    if (huge)
        madvise(block, bytes, MADV_HUGEPAGE);
    atomic_fetch_add(&bulk_held, bytes);
    return block;
}

void bulk_free(void *block, size_t bytes) {
    if (block)
        atomic_fetch_sub(&bulk_held, bytes);
    free(block);
}

coh_status memory_check_room(size_t bytes) {
    void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (trial == MAP_FAILED)
        return coh_fail(COH_ERROR_MEMORY, "out of memory: there is no room for %s more",
                        describe_bytes((double)bytes).text);
    munmap(trial, bytes);
    return COH_OK;
}

size_text describe_bytes(double bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    size_text result;
    text_print(result.text, sizeof result.text, "%.*f %s", unit ? 1 : 0, bytes, units[unit]);
    return result;
}
