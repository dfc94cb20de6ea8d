#include "base/remote/service.h"

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/machine.h"
#include "base/remote/credentials.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BUCKET_SCHEME "gs://"

bool service_is_bucket(const char *path) {
    return strncmp(path, BUCKET_SCHEME, strlen(BUCKET_SCHEME)) == 0;
}

const char *service_object_name(const char *path) {
    const char *end = strchrnul(path + strlen(BUCKET_SCHEME), '/');
    return *end ? end + 1 : end;
}

static const char *emulator(void) {
    return environment_text("STORAGE_EMULATOR_HOST");
}

/* ENDPOINT`api`/storage/v1/b/BUCKET/o`before`NAME`after` */
static char *bucket_url(const char *path, const char *api, const char *before, const char *name,
                        const char *after) {
    if (!service_is_bucket(path))
        return FAIL_NULL(COH_ERROR_UNSUPPORTED, "%s: %s", path,
                         file_is_web(path)
                             ? "a web address can only be read as one file"
                             : "a path is local, or starts with gs://, https:// or http://");
    const char *bucket = path + strlen(BUCKET_SCHEME);
    const size_t length = strcspn(bucket, "/");
    if (!length || *bucket == '.' ||
        strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != length)
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "%s: a bucket's name has lower-case letters, digits, '-', '_' and '.'",
                         path);
    const char *host = emulator() ? emulator() : getenv("COHORT_STORAGE_ENDPOINT");
    host = host && *host ? host : "https://storage.googleapis.com";
    const char *scheme = file_is_web(host) ? "" : emulator() ? "http://" : "https://";
    const int host_length = (int)strlen(host) - (host[strlen(host) - 1] == '/');
    char *escaped = http_escape(name);
    char *url = escaped ? memory_format("%s%.*s%s/storage/v1/b/%.*s/o%s%s%s", scheme, host_length,
                                        host, api, (int)length, bucket, before, escaped, after)
                        : NULL;
    memory_free(escaped);
    return url;
}

static char *object_url(const char *path, const char *api, const char *before, const char *after) {
    const char *name = service_is_bucket(path) ? service_object_name(path) : path;
    if (service_is_bucket(path) && (!*name || name[strlen(name) - 1] == '/'))
        return FAIL_NULL(COH_ERROR_IO, "%s: is a folder, not a file", path);
    return bucket_url(path, api, before, name, after);
}

char *service_content_url(const char *path) {
    return file_is_web(path) ? memory_copy_text(path) : object_url(path, "", "/", "?alt=media");
}

char *service_object_url(const char *path) {
    return object_url(path, "", "/", "");
}

char *service_list_url(const char *path, const char *prefix) {
    return bucket_url(path, "", "?fields=items/name,prefixes,nextPageToken&prefix=", prefix, "");
}

char *service_upload_url(const char *path) {
    return object_url(path, "/upload", "?name=", "");
}

static bool uses_credentials(const char *path) {
    return service_is_bucket(path) && !emulator();
}

static coh_status send_signed(http_request request, http_reply *reply, credentials *used) {
    TRY(credentials_get(used));
    request.headers[HTTP_MAX_HEADERS - 2] = *used->authorization ? used->authorization : NULL;
    request.headers[HTTP_MAX_HEADERS - 1] = *used->project ? used->project : NULL;
    return http_send(&request, reply);
}

coh_status service_send(const char *path, http_request request, http_reply *reply) {
    if (!uses_credentials(path))
        return http_send(&request, reply);
    credentials used;
    TRY(send_signed(request, reply, &used));
    bool may_differ = false;
    if (reply->status == 401 || (reply->status == 403 && !*used.authorization))
        TRY(credentials_refused(&used, &may_differ));
    return may_differ ? send_signed(request, reply, &used) : COH_OK;
}

coh_status service_insist(const char *path, http_request request, http_reply *reply) {
    int failures = 0;
    do
        TRY(service_send(path, request, reply));
    while (http_should_retry(reply, &failures));
    return COH_OK;
}

/* Cloud Storage names the permission that is missing, which is worth passing on. */
static void quote_explanation(const http_reply *reply, const credentials *used, char *quote,
                              size_t size) {
    json_object *answer = json_from_text((const char *)reply->text.items);
    const char *message = json_member_text(json_member(answer, "error"), "message");
    const char *token = strrchr(used->authorization, ' ');
    if (message && !strcasestr(message, "bearer") && !strstr(message, "upload_id") &&
        !(token && strstr(message, token + 1)))
        snprintf(quote, size, ": %s", message);
    for (char *c = quote; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = ' ';
    json_object_put(answer);
}

coh_status service_fail(const char *path, const char *action, const http_reply *reply) {
    if (reply->status == 404 && !*reply->trouble)
        return coh_fail(COH_ERROR_IO, "%s: cannot %s: No such file%s (404)", path, action,
                        service_is_bucket(path) ? " or bucket" : "");
    credentials used = {0};
    if (uses_credentials(path))
        TRY(credentials_get(&used));
    char quote[400] = "";
    /* A 401 may be about an earlier token, which could not be looked for in the text. */
    if (service_is_bucket(path) && reply->status != 401)
        quote_explanation(reply, &used, quote, sizeof quote);
    const bool is_denied = reply->status == 401 || reply->status == 403;
    return coh_fail(COH_ERROR_IO, "%s: cannot %s: %s%s%s%s%s", path, action,
                    is_denied ? "access is denied: " : "", http_describe(reply).text, quote,
                    is_denied && *used.account ? "; " : "", is_denied ? used.account : "");
}
