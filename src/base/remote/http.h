/* HTTP requests, and when to try one again. */
#ifndef COHORT_BASE_REMOTE_HTTP_H
#define COHORT_BASE_REMOTE_HTTP_H

#include "base/memory.h"

enum { HTTP_MAX_HEADERS = 4 };

typedef struct http_reply {
    long status;       /* 0 if nothing answered */
    char trouble[256]; /* why the exchange broke off; empty if it did not */
    bool is_hopeless;  /* that trouble will not pass, as with a bad certificate */
    bool is_unreached; /* no server has answered this process yet, and this one was not found */
    byte_list text;    /* the body, unless a receiver took it */
    char *location;
    char version[128];    /* the object's generation, ETag or date */
    int64_t first, total; /* from Content-Range; -1 if absent */
    int64_t length;       /* Content-Length; -1 if absent */
    int64_t stored;       /* the bytes of an upload that the server has, from Range */
    double retry_after;   /* in seconds */
} http_reply;

typedef struct http_request {
    const char *method; /* NULL for GET, the only one that follows redirections */
    const char *url;
    const char *headers[HTTP_MAX_HEADERS]; /* "Name: value" or NULL */
    const void *body;
    size_t body_size;
    bool is_nearby; /* the server is on this network or nowhere: no proxy, and little patience */
    /* Takes the body of a successful reply piece by piece. COH_END drops the rest of it. */
    coh_status (*receive)(void *context, const http_reply *reply, const char *data, size_t size);
    void *context;
} http_request;

/* One attempt. It fails only for a cause on our side: the reply tells all else. `reply` is zeroed
 * or holds an earlier reply, and must be freed in any case. */
coh_status http_send(const http_request *request, http_reply *reply);
void http_reply_free(http_reply *reply);

static inline bool http_succeeded(const http_reply *reply) {
    return !*reply->trouble && reply->status / 100 == 2;
}

/* Tells whether an attempt failed in a way that may pass, and if so waits for the next one, each
 * time twice as long. `failures` starts at zero. */
bool http_should_retry(const http_reply *reply, int *failures);
/* Sends until the reply is final or patience runs out. */
coh_status http_insist(const http_request *request, http_reply *reply);

/* "the server answered 404", or the trouble. It quotes nothing from the body. */
typedef struct http_cause {
    char text[320];
} http_cause;
http_cause http_describe(const http_reply *reply);

/* Percent-encodes all but letters, digits and -._~. Free it with memory_free. */
char *http_escape(const char *text);
/* A setting of the environment that is a positive number of seconds. */
double http_seconds(const char *variable, double otherwise);

#endif
