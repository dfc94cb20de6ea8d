#include "base/file.h"

#include "base/error.h"
#include "base/random.h"
#include "base/remote/remote.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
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

bool file_is_remote(const char *path) {
    const size_t scheme = strspn(path, "abcdefghijklmnopqrstuvwxyz0123456789");
    return scheme && strncmp(path + scheme, "://", 3) == 0;
}

bool file_is_web(const char *path) {
    return strncmp(path, "https://", 8) == 0 || strncmp(path, "http://", 7) == 0;
}

file_facts file_facts_from(const struct stat *found) {
    if (!S_ISREG(found->st_mode))
        return (file_facts){.type = S_ISDIR(found->st_mode) ? FILE_FOLDER : FILE_SPECIAL};
    const uint64_t written = random_fold(found->st_mtim.tv_sec, found->st_mtim.tv_nsec);
    return (file_facts){FILE_REGULAR, found->st_size, random_fold(written, found->st_size) | 1};
}

coh_status file_inspect(const char *path, file_facts *facts) {
    *facts = (file_facts){.type = FILE_MISSING};
    TRY(file_check_path(path));
    if (file_is_remote(path))
        return remote_inspect(path, facts);
    struct stat found;
    if (stat(path, &found) != 0)
        return errno == ENOENT || errno == ENOTDIR ? COH_OK : file_fail(path, "open it");
    *facts = file_facts_from(&found);
    return COH_OK;
}

static file_type type_of(const char *path) {
    const error_mark mark = error_mark_now();
    file_facts facts;
    if (file_inspect(path, &facts) != COH_OK)
        error_rewind(mark);
    return facts.type;
}

bool file_exists(const char *path) {
    return type_of(path) != FILE_MISSING;
}

bool file_is_folder(const char *path) {
    return !file_is_web(path) && type_of(path) == FILE_FOLDER;
}

const char *file_last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *file_beside(const char *path, const char *name) {
    return memory_format("%.*s%s", (int)(file_last_part(path) - path), path, name);
}

char *file_join(const char *folder, const char *name) {
    const size_t length = strlen(folder);
    return memory_format("%s%s%s", folder, length && folder[length - 1] != '/' ? "/" : "", name);
}

static coh_status make_one_folder(const char *path) {
    if (file_is_folder(path))
        return COH_OK;
    /* Another process may be making the same folder. */
    if (!file_fault() && (mkdir(path, 0777) == 0 || (errno == EEXIST && file_is_folder(path))))
        return COH_OK;
    return file_fail(path, "make this folder");
}

coh_status file_make_folder(const char *path) {
    TRY(file_check_path(path));
    if (file_is_remote(path))
        return COH_OK;
    char *part = memory_copy_text(path);
    if (!part)
        return COH_ERROR_MEMORY;
    coh_status status = COH_OK;
    for (char *end = strchr(part + 1, '/'); end && status == COH_OK; end = strchr(end + 1, '/')) {
        *end = '\0';
        status = make_one_folder(part);
        *end = '/';
    }
    memory_free(part);
    return status == COH_OK ? make_one_folder(path) : status;
}

coh_status file_remove(const char *path) {
    TRY(file_check_path(path));
    if (file_is_remote(path))
        return remote_remove(path);
    if (!file_fault() && (remove(path) == 0 || errno == ENOENT))
        return COH_OK;
    return file_fail(path, "remove it");
}

/* tmpfile would ignore TMPDIR, and /tmp is often small. */
FILE *file_open_scratch(const char *purpose) {
    const char *folder = getenv("TMPDIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/cohort-XXXXXX", folder && *folder ? folder : "/tmp");
    const int descriptor = mkostemp(path, O_CLOEXEC);
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "w+b");
    if (!stream)
        file_fail(purpose, "create a temporary file for it in TMPDIR or /tmp");
    if (descriptor >= 0)
        unlink(path);
    if (descriptor >= 0 && !stream)
        close(descriptor);
    return stream;
}
