#include "base/options.h"

#include <string.h>

static void copy_fields(void *to, const void *from, size_t size, size_t full_size) {
    const size_t shared = size < full_size ? size : full_size;
    if (shared > sizeof size)
        memcpy((char *)to + sizeof size, (const char *)from + sizeof size, shared - sizeof size);
}

void options_fill(void *options, size_t size, const void *defaults, size_t full_size) {
    if (!options || size < sizeof size)
        return;
    memset(options, 0, size);
    memcpy(options, &size, sizeof size);
    copy_fields(options, defaults, size, full_size);
}

void options_overlay(void *full, size_t full_size, const void *given) {
    if (given && *(const size_t *)given == 0)
        coh_fail(COH_ERROR_ARGUMENT, "the options are ignored, because their size is 0: start them "
                                     "with their struct's _defaults function");
    else if (given)
        copy_fields(full, given, *(const size_t *)given, full_size);
}
