#include "comm/key.h"

#include "base/error.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KEY_DIGITS = 2 * KEY_BYTES };

coh_status key_parse(const char *text, const char *source, uint8_t key[KEY_BYTES]) {
    const size_t digits = strspn(text, "0123456789abcdefABCDEF");
    /* A secret that comes from a file often ends with a newline. */
    if (digits != KEY_DIGITS || text[digits + strspn(text + digits, " \r\n")])
        return coh_fail(COH_ERROR_ARGUMENT,
                        "the cluster's key (%s) must be %d hexadecimal digits, as "
                        "`openssl rand -hex %d` gives",
                        source, KEY_DIGITS, KEY_BYTES);
    for (size_t i = 0; i < KEY_BYTES; i++)
        key[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
    return COH_OK;
}

/* Tasks may start together. A link appears whole, and unlike a rename it replaces no other's. */
static bool create_key_file(const char *path) {
    uint8_t key[KEY_BYTES];
    char temporary[PATH_MAX + 8], text[KEY_DIGITS + 1];
    if (getrandom(key, sizeof key, 0) != sizeof key)
        return false;
    for (size_t i = 0; i < KEY_BYTES; i++)
        snprintf(text + 2 * i, 3, "%02x", key[i]);
    text[KEY_DIGITS] = '\n';
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    const int file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0)
        return false;
    const bool exists = write(file, text, sizeof text) == sizeof text && fsync(file) == 0 &&
                        (link(temporary, path) == 0 || errno == EEXIST);
    close(file);
    unlink(temporary);
    return exists;
}

static bool find_or_create(const char *folder, char path[PATH_MAX]) {
    if (snprintf(path, PATH_MAX, "%s/cohort-cluster-%u.key", folder, geteuid()) >= PATH_MAX)
        return false;
    const error_mark mark = error_mark_now();
    const bool exists =
        access(path, F_OK) == 0 || (file_make_folder(folder) == COH_OK && create_key_file(path));
    error_rewind(mark);
    return exists;
}

static coh_status read_key_file(const char *path, uint8_t key[KEY_BYTES]) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0)
        return file_fail(path, "open it");
    char text[2 * KEY_DIGITS] = "";
    struct stat facts;
    const bool is_private = fstat(file, &facts) == 0 && facts.st_uid == geteuid() &&
                            !(facts.st_mode & (S_IRWXG | S_IRWXO));
    const bool is_read = is_private && read(file, text, sizeof text - 1) >= 0;
    close(file);
    return is_read ? key_parse(text, path, key)
                   : coh_fail(COH_ERROR_IO,
                              "%s: a key file must be yours and closed to all others: delete it, "
                              "so that a new one is made, or set COHORT_CLUSTER_KEY",
                              path);
}

coh_status key_of_user(uint8_t key[KEY_BYTES]) {
    const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    char folder[PATH_MAX] = "", path[PATH_MAX];
    if (config && *config == '/')
        snprintf(folder, sizeof folder, "%s/cohort", config);
    else if (home && *home == '/')
        snprintf(folder, sizeof folder, "%s/.config/cohort", home);
    /* A container may have no home to write in. TMPDIR would not do, as tasks may differ in it. */
    if ((*folder && find_or_create(folder, path)) || find_or_create("/tmp", path))
        return read_key_file(path, key);
    return coh_fail(COH_ERROR_IO, "cannot make the cluster's key file in ~/.config/cohort or /tmp: "
                                  "set COHORT_CLUSTER_KEY, from `openssl rand -hex 32`");
}
