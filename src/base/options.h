/* The library's side of the option structs that core.h describes.
 *
 * A released struct only grows at its end, and its first new field is eight bytes wide, so that the
 * size really changes and an older program's padding is never read as a field. */
#ifndef COHORT_BASE_OPTIONS_H
#define COHORT_BASE_OPTIONS_H

#include <cohort/core.h>

/* Writes as much of `defaults` as a caller's struct of `size` bytes holds. */
void options_fill(void *options, size_t size, const void *defaults, size_t full_size);
/* Lays the fields that the caller's struct has over `full`. `given` may be NULL. */
void options_overlay(void *full, size_t full_size, const void *given);

/* For the struct coh_NAME_options, defines the public coh_NAME_defaults, and NAME_options, which
 * completes a caller's struct. The other arguments are the defaults' designated initializers. */
#define DEFINE_OPTIONS(name, ...)                                                          \
    static inline coh_##name##_options name##_options(const coh_##name##_options *given) { \
        coh_##name##_options full = {.size = sizeof full, __VA_ARGS__};                    \
        options_overlay(&full, sizeof full, given);                                        \
        return full;                                                                       \
    }                                                                                      \
    void coh_##name##_defaults(coh_##name##_options *options, size_t size) {               \
        const coh_##name##_options full = name##_options(NULL);                            \
        options_fill(options, size, &full, sizeof full);                                   \
    }                                                                                      \
    _Static_assert(offsetof(coh_##name##_options, size) == 0, "the size comes first")

#endif
