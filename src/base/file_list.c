/* Listing folders and matching patterns. */
#include "base/file.h"

#include "base/error.h"
#include "base/remote/remote.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

coh_status file_names_add(file_names *names, const char *name, size_t length) {
    char *copy = memory_format("%.*s", (int)length, name);
    if (copy && LIST_PUSH(*names, copy) == COH_OK)
        return COH_OK;
    memory_free(copy);
    return COH_ERROR_MEMORY;
}

static bool is_folder(DIR *entries, const struct dirent *entry) {
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    struct stat facts;
    return fstatat(dirfd(entries), entry->d_name, &facts, 0) == 0 && S_ISDIR(facts.st_mode);
}

static coh_status add_entries(DIR *entries, const char *folder, bool folders, file_names *names) {
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(entries);
        if (!entry)
            return errno ? file_fail(folder, "list it") : COH_OK;
        if (entry->d_name[0] != '.' && is_folder(entries, entry) == folders)
            TRY(file_names_add(names, entry->d_name, strlen(entry->d_name)));
    }
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void file_names_sort(file_names *names) {
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
}

static coh_status sort_or_free(coh_status status, file_names *names) {
    if (status == COH_OK)
        file_names_sort(names);
    else
        file_names_free(names);
    return status;
}

static coh_status list(const char *folder, bool folders, file_names *names) {
    *names = (file_names){0};
    TRY(file_check_path(folder));
    if (file_is_remote(folder))
        return sort_or_free(remote_list(folder, folders, names), names);
    DIR *entries = opendir(folder);
    if (!entries)
        return file_fail(folder, "list it");
    const coh_status status = add_entries(entries, folder, folders, names);
    closedir(entries);
    return sort_or_free(status, names);
}

coh_status file_list(const char *folder, file_names *names) {
    return list(folder, false, names);
}

coh_status file_list_folders(const char *folder, file_names *names) {
    return list(folder, true, names);
}

bool file_is_pattern(const char *path) {
    return strpbrk(path, "*?[") && !file_is_web(path);
}

char *file_quote_pattern(const char *text) {
    char *quoted = memory_new(strlen(text) + 1, 2);
    for (char *to = quoted; to && *text; text++) {
        if (strchr("*?[\\", *text))
            *to++ = '\\';
        *to++ = *text;
    }
    return quoted;
}

/* Patterns are matched here, because glibc's glob frees twice when memory runs out. */

static coh_status add_matches(const char *folder, const char *pattern, file_names *paths);

/* After a failure to look into a folder. One that is closed to us may hold matches, which must not
 * be left out in silence, unless it is the file system's own. */
static bool has_nothing(const char *folder) {
    return errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG ||
           strstr(folder, "lost+found/");
}

/* `rest` is what the pattern has after the part that gave this name. */
static coh_status add_named(const char *folder, const char *name, const char *rest,
                            file_names *paths) {
    char *path = memory_format("%s%s%s", folder, name, *rest ? "/" : "");
    if (!path)
        return COH_ERROR_MEMORY;
    struct stat facts;
    coh_status status = COH_OK;
    if (*rest)
        status = add_matches(path, rest + 1, paths);
    else if (lstat(path, &facts) != 0)
        status = has_nothing(folder) ? COH_OK : file_fail(path, "open it");
    else if (stat(path, &facts) != 0 || !S_ISDIR(facts.st_mode))
        status = file_names_add(paths, path, strlen(path));
    memory_free(path);
    return status;
}

static coh_status add_listed(const char *folder, const char *part, const char *rest,
                             file_names *paths) {
    const char *listed = *folder ? folder : ".";
    DIR *entries = opendir(listed);
    if (!entries)
        return has_nothing(folder) ? COH_OK : file_fail(listed, "list it");
    coh_status status = COH_OK;
    for (const struct dirent *entry; status == COH_OK && (entry = readdir(entries));) {
        const int outcome = fnmatch(part, entry->d_name, FNM_PERIOD);
        if (outcome == 0)
            status = add_named(folder, entry->d_name, rest, paths);
        else if (outcome != FNM_NOMATCH && errno == ENOMEM)
            status = file_fail(listed, "list it");
    }
    closedir(entries);
    return status;
}

/* `folder` is empty or ends with a slash. */
static coh_status add_matches(const char *folder, const char *pattern, file_names *paths) {
    const char *rest = strchrnul(pattern, '/');
    char *part = memory_format("%.*s", (int)(rest - pattern), pattern);
    if (!part)
        return COH_ERROR_MEMORY;
    const coh_status status =
        (strpbrk(part, "*?[\\") ? add_listed : add_named)(folder, part, rest, paths);
    memory_free(part);
    return status;
}

coh_status file_glob(const char *pattern, file_names *paths) {
    *paths = (file_names){0};
    file_facts facts;
    TRY(file_inspect(pattern, &facts));
    if (facts.type == FILE_REGULAR || facts.type == FILE_SPECIAL)
        return file_names_add(paths, pattern, strlen(pattern));
    if (!file_is_pattern(pattern))
        return COH_OK;
    return sort_or_free(file_is_remote(pattern) ? remote_glob(pattern, paths)
                                                : add_matches("", pattern, paths),
                        paths);
}

void file_names_free(file_names *names) {
    for (size_t i = 0; i < names->count; i++)
        memory_free(names->items[i]);
    memory_free(names->items);
    *names = (file_names){0};
}
