/* Finding and removing remote files. A bucket has only objects, whose names may have slashes. */
#include "base/remote/remote.h"

#include "base/error.h"
#include "base/json.h"
#include "base/random.h"
#include "base/remote/service.h"

#include <fnmatch.h>
#include <string.h>

typedef struct listing {
    const char *path;   /* for the bucket, and for messages */
    const char *prefix; /* of the names */
    bool is_deep;       /* gives the objects within subfolders, and not the subfolders */
    bool wants_any;     /* one name is enough, and a missing bucket has none */
    file_names objects, folders;
} listing;

static coh_status add_names(json_object *page, const char *key, file_names *names) {
    json_object *entries = json_member(page, key);
    for (size_t i = 0; i < json_length(entries); i++) {
        json_object *entry = json_object_array_get_idx(entries, i);
        const char *name = json_text(entry) ? json_text(entry) : json_member_text(entry, "name");
        if (name)
            TRY(file_names_add(names, name, strlen(name)));
    }
    return COH_OK;
}

/* Replaces `token` by that of the next page, or by NULL. */
static coh_status add_page(listing *self, const http_reply *reply, char **token) {
    json_object *page = json_from_text((const char *)reply->text.items);
    coh_status status = json_object_is_type(page, json_type_object)
                            ? add_names(page, "items", &self->objects)
                            : coh_fail(COH_ERROR_IO, "%s: its listing is not JSON", self->path);
    if (status == COH_OK)
        status = add_names(page, "prefixes", &self->folders);
    const char *text = json_member_text(page, "nextPageToken");
    char *next = NULL;
    if (status == COH_OK && text && *text && !(next = http_escape(text)))
        status = COH_ERROR_MEMORY;
    if (next && *token && strcmp(next, *token) == 0)
        status = coh_fail(COH_ERROR_IO, "%s: its listing repeats a page", self->path);
    memory_free(*token);
    *token = next;
    json_object_put(page);
    return status;
}

static coh_status request_page(listing *self, const char *start, char **token) {
    char *url = memory_format("%s%s%s%s%s", start, self->is_deep ? "" : "&delimiter=%2F",
                              self->wants_any ? "&maxResults=1" : "", *token ? "&pageToken=" : "",
                              *token ? *token : "");
    if (!url)
        return COH_ERROR_MEMORY;
    http_reply reply = {0};
    coh_status status = service_insist(self->path, (http_request){.url = url}, &reply);
    if (status == COH_OK && http_succeeded(&reply))
        status = add_page(self, &reply, token);
    else if (status == COH_OK && self->wants_any && reply.status == 404)
        status = COH_END;
    else if (status == COH_OK)
        status = service_fail(self->path, "list it", &reply);
    http_reply_free(&reply);
    memory_free(url);
    return status;
}

/* `prefix` may be NULL after a failure. Free the listing in any case. */
static coh_status listing_run(listing *self) {
    char *start = self->prefix ? service_list_url(self->path, self->prefix) : NULL;
    if (!start)
        return error_pending();
    char *token = NULL;
    coh_status status = COH_OK;
    do
        status = request_page(self, start, &token);
    while (status == COH_OK && token && !(self->wants_any && self->objects.count));
    memory_free(token);
    memory_free(start);
    return status == COH_END ? COH_OK : status;
}

static void listing_free(listing *self) {
    file_names_free(&self->objects);
    file_names_free(&self->folders);
}

/* What the names in a folder start with. */
static char *folder_prefix(const char *folder) {
    if (!service_is_bucket(folder))
        return memory_copy_text("");
    const char *name = service_object_name(folder);
    int length = (int)strlen(name) - (strcmp(file_last_part(name), ".") == 0);
    while (length > 0 && name[length - 1] == '/')
        length--;
    return memory_format("%.*s%s", length, name, length ? "/" : "");
}

coh_status remote_list(const char *folder, bool folders, file_names *names) {
    char *prefix = folder_prefix(folder);
    listing found = {.path = folder, .prefix = prefix};
    coh_status status = listing_run(&found);
    const file_names *all = folders ? &found.folders : &found.objects;
    for (size_t i = 0; prefix && i < all->count && status == COH_OK; i++) {
        if (strncmp(all->items[i], prefix, strlen(prefix)) != 0)
            continue;
        const char *name = all->items[i] + strlen(prefix);
        if (*name && *name != '.' && *name != '/')
            status = file_names_add(names, name, strcspn(name, "/"));
    }
    listing_free(&found);
    memory_free(prefix);
    return status;
}

static coh_status add_path(file_names *paths, const char *pattern, const char *name) {
    char *path =
        memory_format("%.*s%s", (int)(service_object_name(pattern) - pattern), pattern, name);
    const coh_status status = path ? file_names_add(paths, path, strlen(path)) : COH_ERROR_MEMORY;
    memory_free(path);
    return status;
}

coh_status remote_glob(const char *pattern, file_names *paths) {
    const char *name = service_is_bucket(pattern) ? service_object_name(pattern) : "";
    const size_t fixed = strcspn(name, "*?[\\");
    char *prefix = memory_format("%.*s", (int)fixed, name);
    listing found = {.path = pattern, .prefix = prefix, .is_deep = strchr(name + fixed, '/')};
    coh_status status = listing_run(&found);
    for (size_t i = 0; i < found.objects.count && status == COH_OK; i++) {
        const char *object = found.objects.items[i];
        if (*file_last_part(object) && fnmatch(name, object, FNM_PATHNAME | FNM_PERIOD) == 0)
            status = add_path(paths, pattern, object);
    }
    listing_free(&found);
    memory_free(prefix);
    return status;
}

static coh_status inspect_folder(const char *path, file_facts *facts) {
    char *prefix = folder_prefix(path);
    const bool is_root = prefix && !*prefix;
    listing found = {.path = path, .prefix = prefix, .is_deep = true, .wants_any = true};
    const coh_status status = listing_run(&found);
    if (status == COH_OK && (found.objects.count || is_root))
        facts->type = FILE_FOLDER;
    listing_free(&found);
    memory_free(prefix);
    return status;
}

static coh_status drop_body(void *context, const http_reply *reply, const char *data, size_t size) {
    (void)context, (void)data, (void)size;
    return reply->length == 1 ? COH_OK : COH_END;
}

file_facts remote_facts(uint64_t size, const char *tag) {
    uint64_t version = random_fold(0, size);
    for (; tag && *tag; tag++)
        version = random_fold(version, (uint8_t)*tag);
    return (file_facts){FILE_REGULAR, size, version | 1};
}

static file_facts facts_in(const http_reply *reply, bool is_object) {
    if (!is_object) {
        const int64_t size = reply->status == 200 ? reply->length : reply->total;
        return remote_facts(size > 0 ? size : 0, reply->version);
    }
    json_object *object = json_from_text((const char *)reply->text.items);
    const file_facts facts = remote_facts(json_object_get_uint64(json_member(object, "size")),
                                          json_member_text(object, "generation"));
    json_object_put(object);
    return facts;
}

static coh_status inspect_file(const char *path, file_facts *facts) {
    const bool is_object = service_is_bucket(path);
    char *url = is_object ? service_object_url(path) : service_content_url(path);
    if (!url)
        return error_pending();
    /* A signed address holds for GET alone, so HEAD will not do. */
    const http_request request = {.url = url,
                                  .headers = {is_object ? NULL : "Range: bytes=0-0"},
                                  .receive = is_object ? NULL : drop_body};
    http_reply reply = {0};
    coh_status status = service_insist(path, request, &reply);
    if (status == COH_OK && (http_succeeded(&reply) || reply.status == 416))
        *facts = facts_in(&reply, is_object);
    else if (status == COH_OK && reply.status != 404)
        status = service_fail(path, "open it", &reply);
    http_reply_free(&reply);
    memory_free(url);
    return status;
}

coh_status remote_inspect(const char *path, file_facts *facts) {
    if (!service_is_bucket(path))
        return inspect_file(path, facts);
    const char *last = file_last_part(service_object_name(path));
    if (*last && strcmp(last, ".") != 0)
        TRY(inspect_file(path, facts));
    return facts->type == FILE_MISSING ? inspect_folder(path, facts) : COH_OK;
}

coh_status remote_remove(const char *path) {
    /* A folder goes with its last object. */
    if (service_is_bucket(path) && !*file_last_part(service_object_name(path)))
        return COH_OK;
    char *url = service_object_url(path);
    if (!url)
        return error_pending();
    http_reply reply = {0};
    coh_status status =
        service_insist(path, (http_request){.method = "DELETE", .url = url}, &reply);
    if (status == COH_OK && !http_succeeded(&reply) && reply.status != 404)
        status = service_fail(path, "remove it", &reply);
    http_reply_free(&reply);
    memory_free(url);
    return status;
}
