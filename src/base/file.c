#include "base/file.h"

#include "base/error.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

coh_status file_fail(const char *path, const char *action) {
    const int cause = errno;
    char text[128];
    return coh_fail(cause == ENOMEM ? COH_ERROR_MEMORY : COH_ERROR_IO, "%s: cannot %s: %s", path,
                    action, strerror_r(cause, text, sizeof text));
}

coh_status file_check_path(const char *path) {
    if (!path)
        return error_invalid("a path");
    return *path ? COH_OK : coh_fail(COH_ERROR_ARGUMENT, "a file's path is empty");
}

bool file_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

FILE *file_open(const char *path, uint64_t *size) {
    if (file_check_path(path) != COH_OK)
        return NULL;
    /* Without O_NONBLOCK a pipe that nobody writes to would hang here. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat facts;
    const bool opened = descriptor >= 0 && fstat(descriptor, &facts) == 0;
    FILE *stream = opened && S_ISREG(facts.st_mode) ? fdopen(descriptor, "rb") : NULL;
    if (stream) {
        if (size)
            *size = facts.st_size;
        return stream;
    }
    if (opened && !S_ISREG(facts.st_mode))
        coh_fail(COH_ERROR_IO, "%s: is %s, not a file", path,
                 S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
    else
        file_fail(path, "open it");
    if (descriptor >= 0)
        close(descriptor);
    return NULL;
}

static coh_status read_and_close(FILE *stream, const char *path, void *to, size_t capacity,
                                 size_t *size) {
    *size = fread(to, 1, capacity, stream);
    const coh_status status = ferror(stream) ? file_fail(path, "read it") : COH_OK;
    fclose(stream);
    return status;
}

coh_status file_read_start(const char *path, void *start, size_t capacity, size_t *size) {
    FILE *stream = file_open(path, NULL);
    return stream ? read_and_close(stream, path, start, capacity, size) : error_pending();
}

char *file_read(const char *path, size_t limit, size_t *size) {
    uint64_t length = 0;
    FILE *stream = file_open(path, &length);
    if (!stream)
        return NULL;
    if (length > limit)
        coh_fail(COH_ERROR_DATA, "%s: has %s, but the limit for such a file is %s", path,
                 describe_bytes((double)length).text, describe_bytes((double)limit).text);
    char *bytes = length > limit ? NULL : memory_new(length + 1, 1);
    if (!bytes) {
        fclose(stream);
        return NULL;
    }
    if (read_and_close(stream, path, bytes, length, size) == COH_OK)
        return bytes;
    memory_free(bytes);
    return NULL;
}

coh_status file_names_add(file_names *names, const char *name, size_t length) {
    char *copy = memory_format("%.*s", (int)length, name);
    if (copy && LIST_PUSH(*names, copy) == COH_OK)
        return COH_OK;
    memory_free(copy);
    return COH_ERROR_MEMORY;
}

static coh_status add_entries(DIR *entries, const char *folder, file_names *names) {
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(entries);
        if (!entry)
            return errno ? file_fail(folder, "list it") : COH_OK;
        struct stat facts;
        if (entry->d_name[0] == '.' ||
            (fstatat(dirfd(entries), entry->d_name, &facts, 0) == 0 && S_ISDIR(facts.st_mode)))
            continue;
        TRY(file_names_add(names, entry->d_name, strlen(entry->d_name)));
    }
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

coh_status file_list(const char *folder, file_names *names) {
    *names = (file_names){0};
    DIR *entries = opendir(folder);
    if (!entries)
        return file_fail(folder, "list it");
    const coh_status status = add_entries(entries, folder, names);
    closedir(entries);
    if (status != COH_OK)
        file_names_free(names);
    else if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    return status;
}

void file_names_free(file_names *names) {
    for (size_t i = 0; i < names->count; i++)
        memory_free(names->items[i]);
    memory_free(names->items);
    *names = (file_names){0};
}

const char *file_last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *file_beside(const char *path, const char *name) {
    return memory_format("%.*s%s", (int)(file_last_part(path) - path), path, name);
}
