#include "data/user_code.h"

static void destroy(void *pointer) {
    user_code *self = pointer;
    if (self->destroy)
        self->destroy(self);
    pthread_mutex_destroy(&self->turn);
    if (self->release)
        self->release(self->user);
}

void *user_code_new(size_t size, void *user, void (*release)(void *user), const char *missing) {
    user_code *self = check_given(!missing, missing) ? object_new(size, destroy) : NULL;
    if (!self) {
        if (release)
            release(user);
        return NULL;
    }
    self->user = user;
    self->release = release;
    pthread_mutex_init(&self->turn, NULL);
    return scope_adopt(self);
}

error_mark user_code_enter(user_code *self) {
    if (!self->parallel)
        pthread_mutex_lock(&self->turn);
    return error_mark_now();
}

coh_status user_code_leave(user_code *self, error_mark entered) {
    if (!self->parallel)
        pthread_mutex_unlock(&self->turn);
    return error_since(entered);
}
