/* Reference counts, and the scopes that hold the references which the public API hands out. */
#ifndef COHORT_BASE_OBJECT_H
#define COHORT_BASE_OBJECT_H

#include <cohort/core.h>

#include <stdatomic.h>

/* Scopes' references are counted apart, so that a release too many cannot take one of them. */
#define SCOPE_REFERENCE (UINT64_C(1) << 32)

/* The first member of every struct that users get a handle to. */
typedef struct object {
    _Atomic uint64_t references; /* those of scopes count SCOPE_REFERENCE each */
    void (*destroy)(void *self); /* releases the parts, not the struct itself; may be NULL */
} object;

/* A zeroed object with one reference, which the caller owns: see coh_object_release. */
void *object_new(size_t size, void (*destroy)(void *self));

/* Hands the caller's reference to the innermost scope, and returns the object. NULL passes through.
 * If the scope cannot grow, the object is released and the result is NULL. */
void *scope_adopt(void *self);

/* The same for text from memory.h. */
const char *scope_adopt_text(char *text);
/* Zeroed memory that the scope owns, or NULL. */
void *scoped_memory(size_t count, size_t size);

/* Ends a scope, and hands the object to the one around it. NULL passes through. */
void *scope_return_object(coh_scope scope, void *self);

/* Makes a call in a scope of its own, and gives its status. */
#define IN_SCOPE(call)                              \
    __extension__({                                 \
        const coh_scope scope_ = coh_scope_begin(); \
        const coh_status status_ = (call);          \
        coh_scope_end(scope_);                      \
        status_;                                    \
    })

/* True if someone besides the caller holds the object. */
static inline bool object_is_shared(const void *self) {
    const uint64_t references = atomic_load(&((const object *)self)->references);
    return references != 1 && references != SCOPE_REFERENCE;
}

#endif
