#include "base/library.h"

#include "base/error.h"
#include "base/memory.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

typedef struct library_files {
    const char *name, *package;
    const char *files[4]; /* to try in order; ends with NULL */
} library_files;

static const library_files *find_files(const char *name) {
    static const library_files all[] = {
#include "libraries.inc"
    };
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (strcmp(all[i].name, name) == 0)
            return &all[i];
    return NULL;
}

bool library_is_in_process(const char *name) {
    for (const char *const *file = find_files(name)->files; *file; file++) {
        void *handle = dlopen(*file, RTLD_LAZY | RTLD_NOLOAD);
        if (handle)
            return dlclose(handle) == 0;
    }
    return false;
}

static coh_status fail_to_load(const library_files *about, const char *cause) {
    /* The loader does not say when it failed for lack of address space. */
    TRY(memory_check_room(64 << 20));
    return coh_fail(COH_ERROR_UNSUPPORTED, "this needs the library %s: install %s (%s)",
                    about->name, about->package, cause);
}

static void *open_library(const library_files *about, int scope) {
    void *handle = NULL;
    for (const char *const *file = about->files; *file && !handle; file++)
        handle = dlopen(*file, RTLD_NOW | scope);
    if (!handle)
        fail_to_load(about, dlerror());
    return handle;
}

coh_status library_check(const char *name) {
    return open_library(find_files(name), RTLD_LOCAL) ? COH_OK : error_pending();
}

static coh_status load(const shared_library *self) {
    const library_files *about = find_files(self->name);
    void *handle = open_library(about, self->is_global ? RTLD_GLOBAL : RTLD_LOCAL);
    if (!handle)
        return error_pending();
    /* A program that links the same library may hold the only live copy of its variables (a copy
     * relocation), which a look-up through the handle would miss. */
    if (self->is_global || dlsym(RTLD_DEFAULT, *self->symbols) == dlsym(handle, *self->symbols))
        handle = RTLD_DEFAULT;
    for (size_t i = 0; self->symbols[i]; i++) {
        const void *address = dlsym(handle, self->symbols[i]);
        if (!address)
            return fail_to_load(about, dlerror());
        memcpy((char *)self->table + i * sizeof address, (const void *)&address, sizeof address);
    }
    return COH_OK;
}

coh_status library_load(shared_library *self) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (self->is_loaded)
        return COH_OK;
    pthread_mutex_lock(&lock);
    const coh_status status = self->is_loaded ? COH_OK : load(self);
    self->is_loaded = status == COH_OK;
    pthread_mutex_unlock(&lock);
    return status;
}
