#include "base/remote/credentials.h"

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/machine.h"
#include "base/remote/crypto.h"
#include "base/remote/http.h"

#include <pthread.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

/* In seconds: how long before its end a token is replaced, and how long having none is believed. */
enum { TOKEN_MARGIN = 120, ABSENCE_LASTS = 300, MAX_FILE = 1 << 20 };

#define TOKEN_SERVICE "https://oauth2.googleapis.com/token"
#define SCOPE "https://www.googleapis.com/auth/devstorage.read_write"
#define FORM_TYPE "Content-Type: application/x-www-form-urlencoded"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static credentials held;
static time_t held_until;
static bool had_token, waits_for_server, has_waited;

static bool fits_header(const char *text, size_t room) {
    for (const char *c = text; *c; c++)
        if (*c <= ' ' || *c > '~')
            return false;
    return *text && strlen(text) + 32 < room;
}

/* Of a refusal, only the standard code is quoted: the rest might repeat a secret. */
static const char *refusal_of(json_object *answer) {
    static const char *const codes[] = {"invalid_grant", "invalid_client", "invalid_request",
                                        "invalid_scope", "unauthorized_client"};
    const char *code = json_member_text(answer, "error");
    for (size_t i = 0; code && i < COUNT_OF(codes); i++)
        if (strcmp(code, codes[i]) == 0)
            return codes[i];
    return NULL;
}

static coh_status accept_token(const http_reply *reply) {
    json_object *answer = json_from_text((const char *)reply->text.items);
    const char *token = json_member_text(answer, "access_token"), *refusal = refusal_of(answer);
    coh_status status = COH_OK;
    if (http_succeeded(reply) && token && fits_header(token, sizeof held.authorization)) {
        snprintf(held.authorization, sizeof held.authorization, "Authorization: Bearer %s", token);
        const int life = json_object_get_int(json_member(answer, "expires_in"));
        held_until = time(NULL) + (life > 2 * TOKEN_MARGIN ? life - TOKEN_MARGIN : life / 2);
    } else {
        status = coh_fail(COH_ERROR_IO, "no token was granted: %s%s%s", http_describe(reply).text,
                          refusal ? ", " : "", refusal ? refusal : "");
    }
    json_object_put(answer);
    return status;
}

static const char *required(json_object *file, const char *name) {
    const char *text = json_member_text(file, name);
    if (!text)
        coh_fail(COH_ERROR_DATA, "it has no \"%s\"", name);
    return text;
}

static char *escaped_member(json_object *file, const char *name) {
    const char *text = required(file, name);
    return text ? http_escape(text) : NULL;
}

static char *user_form(json_object *file) {
    char *client = escaped_member(file, "client_id");
    char *secret = escaped_member(file, "client_secret");
    char *token = escaped_member(file, "refresh_token");
    char *form = client && secret && token
                     ? memory_format("grant_type=refresh_token&client_id=%s&client_secret=%s&"
                                     "refresh_token=%s",
                                     client, secret, token)
                     : NULL;
    memory_free(client);
    memory_free(secret);
    memory_free(token);
    return form;
}

static char *service_account_form(json_object *file, const char *service) {
    const char *email = required(file, "client_email"), *key = required(file, "private_key");
    if (!email || !key)
        return NULL;
    if (strpbrk(email, "\"\\") || strpbrk(service, "\"\\"))
        return FAIL_NULL(COH_ERROR_DATA, "its \"client_email\" or \"token_uri\" is malformed");
    const long long now = time(NULL);
    char *claims = memory_format("{\"iss\":\"%s\",\"scope\":\"" SCOPE
                                 "\",\"aud\":\"%s\",\"iat\":%lld,\"exp\":%lld}",
                                 email, service, now, now + 3600);
    char *assertion = claims ? crypto_web_token(claims, key) : NULL;
    char *form = assertion ? memory_format("grant_type=urn%%3Aietf%%3Aparams%%3Aoauth%%3Agrant-"
                                           "type%%3Ajwt-bearer&assertion=%s",
                                           assertion)
                           : NULL;
    memory_free(assertion);
    memory_free(claims);
    return form;
}

static coh_status exchange_for_token(json_object *file) {
    const char *type = required(file, "type"), *service = json_member_text(file, "token_uri");
    if (!type)
        return error_pending();
    service = service ? service : TOKEN_SERVICE;
    const bool is_user = strcmp(type, "authorized_user") == 0;
    if (!is_user && strcmp(type, "service_account") != 0)
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "its type is \"%.40s\", not \"service_account\" or \"authorized_user\"",
                        type);
    char *form = is_user ? user_form(file) : service_account_form(file, service);
    if (!form)
        return error_pending();
    const http_request request = {.method = "POST",
                                  .url = service,
                                  .headers = {FORM_TYPE},
                                  .body = form,
                                  .body_size = strlen(form)};
    http_reply reply = {0};
    coh_status status = http_insist(&request, &reply);
    if (status == COH_OK)
        status = accept_token(&reply);
    const char *project = json_member_text(file, "quota_project_id");
    if (status == COH_OK && project && fits_header(project, sizeof held.project))
        snprintf(held.project, sizeof held.project, "x-goog-user-project: %s", project);
    http_reply_free(&reply);
    memory_free(form);
    return status;
}

static coh_status use_file(const char *path) {
    /* Some put the key itself into the variable, and it must not be shown as a path. */
    if (strpbrk(path, "{\n") || file_is_remote(path))
        return coh_fail(COH_ERROR_ARGUMENT,
                        "GOOGLE_APPLICATION_CREDENTIALS must be the path of a local file");
    size_t size = 0;
    char *text = file_read(path, MAX_FILE, &size);
    if (!text)
        return error_pending();
    json_object *file = json_from_text(text);
    memory_free(text);
    const error_mark mark = error_mark_now();
    const coh_status status =
        file ? exchange_for_token(file) : coh_fail(COH_ERROR_DATA, "not JSON");
    error_add_context(mark, "%s", path);
    json_object_put(file);
    snprintf(held.account, sizeof held.account, "the credentials in %s were used", path);
    return status;
}

static coh_status use_machine_account(void) {
    static const char advice[] = "no credentials were found: run \"gcloud auth application-default "
                                 "login\", or set GOOGLE_APPLICATION_CREDENTIALS";
    const char *host = environment_text("GCE_METADATA_HOST"),
               *skip = environment_text("NO_GCE_CHECK");
    if (skip && strcasecmp(skip, "true") == 0)
        return coh_fail(COH_ERROR_IO, "%s", advice);
    char url[512];
    snprintf(url, sizeof url,
             "http://%s/computeMetadata/v1/instance/service-accounts/default/token",
             host ? host : "metadata.google.internal");
    const http_request request = {
        .url = url, .headers = {"Metadata-Flavor: Google"}, .is_nearby = true};
    http_reply reply = {0};
    int failures = 0;
    coh_status status = COH_OK;
    /* Most machines have no such server, so it is waited for only if it is known or needed. */
    do {
        status = http_send(&request, &reply);
        reply.is_unreached = false;
    } while (status == COH_OK && (reply.status || had_token || waits_for_server) &&
             http_should_retry(&reply, &failures));
    if (status == COH_OK)
        status = reply.status ? accept_token(&reply) : coh_fail(COH_ERROR_IO, "%s", advice);
    http_reply_free(&reply);
    snprintf(held.account, sizeof held.account, "this machine's service account was used");
    return status;
}

static coh_status find_token(void) {
    const char *named = environment_text("GOOGLE_APPLICATION_CREDENTIALS");
    if (named)
        return use_file(named);
    const char *folder = environment_text("CLOUDSDK_CONFIG"), *home = environment_text("HOME");
    if (!folder && !home)
        return use_machine_account();
    char *path = memory_format("%s%s/application_default_credentials.json", folder ? folder : home,
                               folder ? "" : "/.config/gcloud");
    if (!path)
        return COH_ERROR_MEMORY;
    const coh_status status = access(path, F_OK) == 0 ? use_file(path) : use_machine_account();
    memory_free(path);
    return status;
}

static coh_status renew(void) {
    held = (credentials){0};
    const bool can_explain = coh_error_status() == COH_OK;
    const error_mark mark = error_mark_now();
    const coh_status status = find_token();
    had_token = had_token || status == COH_OK;
    if (status == COH_OK || status == COH_ERROR_MEMORY)
        return status;
    snprintf(held.account, sizeof held.account, "%s",
             can_explain ? coh_error_message() : "there are no usable credentials");
    error_rewind(mark);
    held_until = had_token ? 0 : time(NULL) + ABSENCE_LASTS;
    return COH_OK;
}

coh_status credentials_get(credentials *current) {
    pthread_mutex_lock(&lock);
    const coh_status status = time(NULL) < held_until ? COH_OK : renew();
    *current = held;
    pthread_mutex_unlock(&lock);
    return status;
}

coh_status credentials_refused(const credentials *used, bool *may_differ) {
    pthread_mutex_lock(&lock);
    /* The metadata server of a new Kubernetes pod may start some seconds after the pod. */
    waits_for_server =
        !*used->authorization && !has_waited &&
        (environment_text("KUBERNETES_SERVICE_HOST") || environment_text("GCE_METADATA_HOST"));
    const bool is_held = strcmp(used->authorization, held.authorization) == 0;
    const coh_status status =
        is_held && (*used->authorization || waits_for_server) ? renew() : COH_OK;
    has_waited |= waits_for_server;
    waits_for_server = false;
    *may_differ = *used->authorization || *held.authorization;
    pthread_mutex_unlock(&lock);
    return status;
}
