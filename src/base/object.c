#include "base/object.h"

#include "base/memory.h"

#include <pthread.h>

static _Thread_local LIST(void *) owned;
static pthread_key_t thread_end;

void *object_new(size_t size, void (*destroy)(void *self)) {
    object *self = memory_new(1, size);
    if (self) {
        atomic_init(&self->references, 1);
        self->destroy = destroy;
    }
    return self;
}

void *coh_object_keep(void *handle) {
    object *self = handle;
    if (self)
        atomic_fetch_add_explicit(&self->references, 1, memory_order_relaxed);
    return self;
}

static void drop(object *self, uint64_t reference) {
    if (atomic_fetch_sub_explicit(&self->references, reference, memory_order_acq_rel) != reference)
        return;
    if (self->destroy)
        self->destroy(self);
    memory_free(self);
}

void coh_object_release(void *handle) {
    object *self = handle;
    if (!self)
        return;
    if (atomic_load_explicit(&self->references, memory_order_relaxed) % SCOPE_REFERENCE)
        drop(self, 1);
    else
        coh_fail(COH_ERROR_ARGUMENT, "release: there was no coh_keep to match it; a scope owns "
                                     "this handle, and releases it when it ends");
}

coh_scope coh_scope_begin(void) {
    return (coh_scope){owned.count};
}

void coh_scope_end(coh_scope scope) {
    while (owned.count > scope.mark)
        drop(owned.items[--owned.count], SCOPE_REFERENCE);
}

static void release_all(void *unused) {
    (void)unused;
    coh_scope_end((coh_scope){0});
    memory_free(owned.items);
    owned.items = NULL;
    owned.capacity = 0;
}

static void create_thread_end(void) {
    pthread_key_create(&thread_end, release_all);
}

void *scope_adopt(void *self) {
    if (!self)
        return NULL;
    if (!owned.items) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, create_thread_end);
        pthread_setspecific(thread_end, &owned);
    }
    if (LIST_PUSH(owned, self) != COH_OK) {
        coh_object_release(self);
        return NULL;
    }
    atomic_fetch_add_explicit(&((object *)self)->references, SCOPE_REFERENCE - 1,
                              memory_order_relaxed);
    return self;
}

typedef struct owned_text {
    object base;
    char *text;
} owned_text;

static void destroy_text(void *self) {
    memory_free(((owned_text *)self)->text);
}

void *scope_return_object(coh_scope scope, void *self) {
    coh_object_keep(self);
    coh_scope_end(scope);
    return scope_adopt(self);
}

const char *scope_adopt_text(char *text) {
    owned_text *owner = text ? scope_adopt(object_new(sizeof *owner, destroy_text)) : NULL;
    if (owner)
        return owner->text = text;
    memory_free(text);
    return NULL;
}

void *scoped_memory(size_t count, size_t size) {
    return (void *)scope_adopt_text(memory_new(count, size));
}
