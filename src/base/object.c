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

void coh_object_release(void *handle) {
    object *self = handle;
    if (!self || atomic_fetch_sub_explicit(&self->references, 1, memory_order_acq_rel) != 1)
        return;
    if (self->destroy)
        self->destroy(self);
    memory_free(self);
}

coh_scope coh_scope_begin(void) {
    return (coh_scope){owned.count};
}

void coh_scope_end(coh_scope scope) {
    while (owned.count > scope.mark)
        coh_object_release(owned.items[--owned.count]);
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
    if (LIST_PUSH(owned, self) == COH_OK)
        return self;
    coh_object_release(self);
    return NULL;
}

typedef struct owned_text {
    object base;
    char *text;
} owned_text;

static void destroy_text(void *self) {
    memory_free(((owned_text *)self)->text);
}

const char *scope_adopt_text(char *text) {
    owned_text *owner = text ? scope_adopt(object_new(sizeof *owner, destroy_text)) : NULL;
    if (owner)
        return owner->text = text;
    memory_free(text);
    return NULL;
}
