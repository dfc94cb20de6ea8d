/* One exchange, over libcurl. */
#include "base/remote/http.h"

#include "base/error.h"
#include "base/library.h"

#ifndef COHORT_HAS_CURL
coh_status http_send(const http_request *request, http_reply *reply) {
    (void)request, (void)reply;
    return coh_fail(COH_ERROR_UNSUPPORTED, "this build reads only local files: install "
                                           "libcurl4-openssl-dev and libssl-dev, and build again");
}
#else

/* The newer ways to list protocols are missing from libraries that are still common. */
#define CURL_DISABLE_DEPRECATION
#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#undef curl_easy_setopt
#undef curl_easy_getinfo

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MAX_IDLE = 32, MAX_TEXT = 64 << 20, MAX_REDIRECTIONS = 10, NEARBY_CONNECT_MS = 2000 };

#define CURL_FUNCTIONS(X) \
    X(curl_global_init)   \
    X(curl_easy_init)     \
    X(curl_easy_setopt)   \
    X(curl_easy_perform)  \
    X(curl_easy_reset)    \
    X(curl_easy_cleanup)  \
    X(curl_easy_strerror) \
    X(curl_slist_append)  \
    X(curl_slist_free_all)

DEFINE_LIBRARY(libcurl, "curl", api, CURL_FUNCTIONS);
static atomic_bool was_answered;

/* Handles keep their connections open, so they are used again. */
static struct {
    pthread_mutex_t lock;
    CURL *handles[MAX_IDLE];
    int count;
    pid_t process;
} idle = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* If this fails, so does curl_easy_init. */
static void start_libcurl(void) {
    api.curl_global_init(CURL_GLOBAL_DEFAULT);
}

static CURL *take_handle(void) {
    pthread_mutex_lock(&idle.lock);
    /* After a fork, the connections are the parent's. */
    if (idle.process != getpid())
        idle.count = 0;
    idle.process = getpid();
    CURL *handle = idle.count ? idle.handles[--idle.count] : NULL;
    pthread_mutex_unlock(&idle.lock);
    return handle ? handle : api.curl_easy_init();
}

static void give_back(CURL *handle) {
    api.curl_easy_reset(handle);
    pthread_mutex_lock(&idle.lock);
    const bool has_room = idle.count < MAX_IDLE;
    if (has_room)
        idle.handles[idle.count++] = handle;
    pthread_mutex_unlock(&idle.lock);
    if (!has_room)
        api.curl_easy_cleanup(handle);
}

typedef struct exchange {
    const http_request *request;
    http_reply *reply;
    coh_status status;
    int version_exactness;
} exchange;

static void start_reply(http_reply *reply, long status) {
    http_reply_free(reply);
    *reply = (http_reply){.status = status, .first = -1, .total = -1, .length = -1};
}

/* The number that follows `mark` in `text`, or -1. */
static int64_t number_after(const char *text, const char *mark) {
    const char *start = strstr(text, mark);
    if (!start)
        return -1;
    start += strlen(mark);
    const size_t digits = strspn(start, "0123456789");
    return digits && digits <= 18 ? strtoll(start, NULL, 10) : -1;
}

static void note_header(exchange *self, const char *name, const char *value) {
    http_reply *reply = self->reply;
    /* Of the headers that tell versions apart, the most exact one counts. */
    const int exactness = strcasecmp(name, "x-goog-generation") == 0 ? 3
                          : strcasecmp(name, "etag") == 0            ? 2
                                                          : strcasecmp(name, "last-modified") == 0;
    if (exactness > self->version_exactness) {
        snprintf(reply->version, sizeof reply->version, "%s", value);
        self->version_exactness = exactness;
    } else if (strcasecmp(name, "content-range") == 0) {
        reply->first = number_after(value, "bytes ");
        reply->total = number_after(value, "/");
    } else if (strcasecmp(name, "content-length") == 0) {
        reply->length = number_after(value, "");
    } else if (strcasecmp(name, "range") == 0) {
        reply->stored = number_after(value, "-") + 1;
    } else if (strcasecmp(name, "retry-after") == 0) {
        reply->retry_after = (double)number_after(value, "");
    } else if (strcasecmp(name, "location") == 0 && !reply->location) {
        reply->location = memory_copy_text(value);
        if (!reply->location)
            self->status = COH_ERROR_MEMORY;
    }
}

static size_t on_header(const char *data, size_t one, size_t size, void *context) {
    exchange *self = context;
    char line[8192];
    snprintf(line, sizeof line, "%.*s", (int)(one * size), data);
    line[strcspn(line, "\r\n")] = '\0';
    char *colon = strchr(line, ':');
    if (strncmp(line, "HTTP/", 5) == 0) {
        const int64_t status = number_after(line, " ");
        start_reply(self->reply, status > 0 && status < 1000 ? (long)status : 0);
        self->version_exactness = 0;
    } else if (colon) {
        *colon++ = '\0';
        note_header(self, line, colon + strspn(colon, " \t"));
    }
    return self->status == COH_OK ? size : 0;
}

static coh_status keep_text(http_reply *reply, const char *data, size_t size) {
    return reply->text.count + size > MAX_TEXT ? COH_END : bytes_append(&reply->text, data, size);
}

static size_t on_body(const char *data, size_t one, size_t size, void *context) {
    exchange *self = context;
    const http_request *request = self->request;
    self->status = request->receive && http_succeeded(self->reply)
                       ? request->receive(request->context, self->reply, data, one * size)
                       : keep_text(self->reply, data, one * size);
    return self->status == COH_OK ? size : 0;
}

#define SET(option, value) \
    (is_set = is_set && api.curl_easy_setopt(handle, CURLOPT_##option, value) == CURLE_OK)

static bool configure(CURL *handle, exchange *self, struct curl_slist *headers) {
    const http_request *request = self->request;
    const double patience = http_seconds("COHORT_TIMEOUT_SECONDS", 60);
    const long protocols = CURLPROTO_HTTP | CURLPROTO_HTTPS;
    bool is_set = true;
    SET(URL, request->url);
    SET(HTTPHEADER, headers);
    SET(USERAGENT, "cohort/" COH_VERSION);
    SET(NOSIGNAL, 1L);
    SET(BUFFERSIZE, 256L << 10);
    SET(PROTOCOLS, protocols);
    SET(REDIR_PROTOCOLS, strncmp(request->url, "https", 5) == 0 ? CURLPROTO_HTTPS : protocols);
    SET(FOLLOWLOCATION, (long)(!request->method && !request->is_nearby));
    SET(MAXREDIRS, (long)MAX_REDIRECTIONS);
    SET(SUPPRESS_CONNECT_HEADERS, 1L);
    SET(CONNECTTIMEOUT_MS, request->is_nearby ? NEARBY_CONNECT_MS : (long)(patience * 500) + 1);
    SET(LOW_SPEED_LIMIT, 1L);
    SET(LOW_SPEED_TIME, patience < 1 ? 1L : (long)patience);
    SET(HEADERFUNCTION, on_header);
    SET(HEADERDATA, self);
    SET(WRITEFUNCTION, on_body);
    SET(WRITEDATA, self);
    if (request->is_nearby)
        SET(PROXY, "");
    const char *authorities = getenv("SSL_CERT_FILE");
    if (authorities && *authorities)
        SET(CAINFO, authorities);
    if (request->method) {
        SET(CUSTOMREQUEST, request->method);
        SET(POSTFIELDSIZE_LARGE, (curl_off_t)request->body_size);
        SET(POSTFIELDS, request->body ? request->body : "");
    }
    return is_set;
}

static void note_trouble(http_reply *reply, CURLcode code) {
    /* libcurl's longer messages quote the address, which may hold a secret. */
    snprintf(reply->trouble, sizeof reply->trouble, "%s", api.curl_easy_strerror(code));
    reply->is_hopeless = code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT ||
                         code == CURLE_PEER_FAILED_VERIFICATION ||
                         code == CURLE_SSL_CACERT_BADFILE || code == CURLE_TOO_MANY_REDIRECTS;
    reply->is_unreached =
        !was_answered && (code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_CONNECT ||
                          code == CURLE_COULDNT_RESOLVE_PROXY);
}

static bool add_header(struct curl_slist **headers, const char *line) {
    struct curl_slist *longer = line ? api.curl_slist_append(*headers, line) : *headers;
    if (longer)
        *headers = longer;
    return longer != NULL;
}

coh_status http_send(const http_request *request, http_reply *reply) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TRY(library_load(&libcurl));
    pthread_once(&once, start_libcurl);
    start_reply(reply, 0);
    exchange self = {.request = request, .reply = reply};
    struct curl_slist *headers = NULL;
    bool is_ready = add_header(&headers, "Expect:");
    for (int i = 0; i < HTTP_MAX_HEADERS; i++)
        is_ready = is_ready && add_header(&headers, request->headers[i]);
    CURL *handle = take_handle();
    is_ready = is_ready && handle && configure(handle, &self, headers);
    const CURLcode code = is_ready ? api.curl_easy_perform(handle) : CURLE_OUT_OF_MEMORY;
    if (handle)
        give_back(handle);
    api.curl_slist_free_all(headers);
    if (reply->status && !request->is_nearby)
        was_answered = true;
    if (self.status != COH_OK)
        return self.status == COH_END ? COH_OK : self.status;
    if (code == CURLE_OUT_OF_MEMORY)
        return coh_fail(COH_ERROR_MEMORY, "there is no memory for a request");
    if (code != CURLE_OK)
        note_trouble(reply, code);
    return COH_OK;
}
#endif
