/* From a name to a folder. */
#include "data/sources/tfds/tfds.h"

#include "base/error.h"
#include "base/notice.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define PUBLIC_DATA_DIR "gs://tfds-data/datasets"

static coh_status has_file(const char *folder, const char *name, bool *has) {
    char *path = file_join(folder, name);
    file_facts facts = {0};
    const coh_status status = path ? file_inspect(path, &facts) : COH_ERROR_MEMORY;
    memory_free(path);
    *has = facts.type == FILE_REGULAR;
    return status;
}

/* Gives the newest version in a folder that matches a pattern such as "3.*.*", or leaves `found`
 * NULL. Here and below, the scope owns each path. */
static coh_status find_version(const char *folder, const char *pattern, const char **found) {
    file_facts facts;
    TRY(file_inspect(folder, &facts));
    if (facts.type != FILE_FOLDER)
        return COH_OK;
    file_names versions;
    coh_status status = file_list_folders(folder, &versions);
    const char *newest = "";
    for (size_t i = 0; i < versions.count && status == COH_OK; i++) {
        const char *version = versions.items[i];
        if (version[strspn(version, "0123456789.")] || fnmatch(pattern, version, 0) != 0 ||
            strverscmp(version, newest) <= 0)
            continue;
        const char *path = scope_adopt_text(file_join(folder, version));
        bool is_prepared = false;
        status = path ? has_file(path, TFDS_INFO_FILE, &is_prepared) : COH_ERROR_MEMORY;
        if (is_prepared) {
            newest = version;
            *found = path;
        }
    }
    file_names_free(&versions);
    return status;
}

static coh_status find_under(const char *folder, const char *pattern, const char **found) {
    static const char configs[] = ".config/metadata.json";
    TRY(find_version(folder, pattern, found));
    bool has_configs = false;
    if (!*found)
        TRY(has_file(folder, configs, &has_configs));
    if (!has_configs)
        return COH_OK;
    json_object *json = tfds_read_json(folder, configs);
    if (!json)
        return error_pending();
    const char *config = json_member_text(json, "default_config_name");
    const char *inner = scope_adopt_text(file_join(folder, config ? config : ""));
    json_object_put(json);
    return inner ? find_version(inner, pattern, found) : COH_ERROR_MEMORY;
}

static coh_status find_named(const char *data_dir, const char *name, const char **found) {
    const char *colon = strchrnul(name, ':');
    const char *bare = scope_adopt_text(memory_format("%.*s", (int)(colon - name), name));
    const char *folder = bare ? scope_adopt_text(file_join(data_dir, bare)) : NULL;
    return folder ? find_under(folder, *colon ? colon + 1 : "*", found) : COH_ERROR_MEMORY;
}

static void find_public(const char *name, const char **found) {
    const error_mark mark = error_mark_now();
    if (find_named(PUBLIC_DATA_DIR, name, found) == COH_OK)
        return;
    notice_send("going on without the public bucket: %s", coh_error_message());
    error_rewind(mark);
    *found = NULL;
}

static const char *data_dir_of(const coh_tfds_options *options) {
    const char *given = options->data_dir ? options->data_dir : getenv("TFDS_DATA_DIR");
    if (given && *given)
        return given;
    const char *home = getenv("HOME");
    return scope_adopt_text(file_join(home ? home : "", "tensorflow_datasets"));
}

static bool may_be_name(const char *name) {
    return !file_is_remote(name) && *name != '/' && *name != '.';
}

static coh_status find(const char *name, const coh_tfds_options *options, const char **found) {
    bool is_prepared = false;
    TRY(has_file(name, TFDS_INFO_FILE, &is_prepared));
    if (is_prepared)
        *found = name;
    else if (!file_is_web(name))
        TRY(find_under(name, "*", found));
    if (*found || !may_be_name(name))
        return COH_OK;
    if (options->try_gcs)
        find_public(name, found);
    if (*found)
        return COH_OK;
    const char *data_dir = data_dir_of(options);
    return data_dir ? find_named(data_dir, name, found) : COH_ERROR_MEMORY;
}

tfds *tfds_open(const char *name, const coh_tfds_options *options) {
    if (file_check_path(name) != COH_OK || !name)
        return NULL;
    const char *folder = NULL;
    tfds *self = find(name, options, &folder) == COH_OK ? tfds_new() : NULL;
    if (!self)
        return NULL;
    if (folder)
        return tfds_read_info(self, folder) == COH_OK ? self : NULL;
    const download_set *set = download_set_named(name);
    if (set)
        return download_set_fetch(self, set, options->progress) == COH_OK ? self : NULL;
    const char *data_dir = may_be_name(name) ? data_dir_of(options) : NULL;
    if (data_dir)
        return FAIL_NULL(COH_ERROR_IO,
                         "%s: no data set of this name has been prepared in %s%s. Only mnist and "
                         "fashion_mnist download themselves; for others, run \"tfds build %s\"",
                         name, data_dir, options->try_gcs ? " or " PUBLIC_DATA_DIR : "", name);
    return FAIL_NULL(COH_ERROR_IO, "%s: not a prepared data set: it has no " TFDS_INFO_FILE, name);
}

bool coh_is_tfds(const char *name) {
    if (!name || !*name || file_is_web(name))
        return false;
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    const char *folder = NULL;
    bool is_known = false;
    if (file_is_folder(name)) {
        if (has_file(name, TFDS_INFO_FILE, &is_known) == COH_OK && !is_known)
            find_under(name, "*", &folder);
    } else if (may_be_name(name) && !file_exists(name)) {
        is_known = download_set_named(name);
        if (!is_known)
            find(name, &(coh_tfds_options){0}, &folder);
    }
    coh_scope_end(scope);
    error_forgive(mark);
    return is_known || folder;
}
