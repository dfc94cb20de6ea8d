#include "tensor/storage.h"

#include "base/memory.h"

static void destroy(void *pointer) {
    storage *self = pointer;
    if (self->release)
        self->release(self->user);
    else
        bulk_free(self->data, self->bytes);
}

storage *storage_new(size_t bytes) {
    storage *self = object_new(sizeof *self, destroy);
    if (!self)
        return NULL;
    self->bytes = bytes;
    self->data = bulk_new(bytes);
    if (self->data)
        return self;
    coh_object_release(self);
    return NULL;
}

static void release_nothing(void *user) {
    (void)user;
}

storage *storage_borrow(const void *data, size_t bytes, void (*release)(void *user), void *user) {
    release = release ? release : release_nothing;
    storage *self = object_new(sizeof *self, destroy);
    if (!self) {
        release(user);
        return NULL;
    }
    self->data = (void *)data;
    self->bytes = bytes;
    self->release = release;
    self->user = user;
    return self;
}

storage *storage_view(storage *whole, size_t offset, size_t bytes) {
    return storage_borrow((char *)whole->data + offset, bytes, coh_object_release,
                          coh_object_keep(whole));
}
