#include "comm/zeromq/context.h"

#include "base/library.h"
#include "base/threads.h"

#include <errno.h>
#include <string.h>

struct zeromq_calls zeromq;
#define ZEROMQ_SYMBOL(name) "zmq_" #name,
static const char *const symbols[] = {ZEROMQ_CALLS(ZEROMQ_SYMBOL) NULL};
static shared_library libzmq = {"zmq", symbols, .table = &zeromq};

/* The first context sets up libpgm and the last tears it down, with no lock against other threads.
 * This one never ends, and without sockets it has no threads. */
static void *volatile anchor;

static void make_anchor(void) {
    anchor = zeromq.ctx_new();
}

coh_status zeromq_fail(const char *action) {
    return coh_fail(errno == ENOMEM ? COH_ERROR_MEMORY : COH_ERROR_CLUSTER, "cannot %s: %s", action,
                    zeromq.strerror(errno));
}

bool zeromq_set(void *socket, int option, int value) {
    return zeromq.setsockopt(socket, option, &value, sizeof value) == 0;
}

/* Answers one request of ZeroMQ's authentication protocol (RFC 27). CURVE has already proved that
 * the caller holds the secret of the public key that it shows. */
static bool answer_zap_request(const socket_context *self) {
    enum { REQUEST_ID = 1, CLIENT_KEY = 6 };
    char id[64];
    size_t id_length = 0;
    bool is_member = false, has_more = true;
    for (int part = 0; has_more; part++) {
        zmq_msg_t field;
        zeromq.msg_init(&field);
        if (zeromq.msg_recv(&field, self->zap_socket, 0) < 0)
            return false;
        const size_t length = zeromq.msg_size(&field);
        if (part == REQUEST_ID && length <= sizeof id)
            memcpy(id, zeromq.msg_data(&field), id_length = length);
        if (part == CLIENT_KEY && length == KEY_BYTES)
            is_member = memcmp(zeromq.msg_data(&field), self->public_key, KEY_BYTES) == 0;
        has_more = zeromq.msg_more(&field);
        zeromq.msg_close(&field);
    }
    const chunk reply[] = {{"1.0", 3}, {id, id_length}, {is_member ? "200" : "400", 3},
                           {"", 0},    {"", 0},         {"", 0}};
    for (size_t i = 0; i < COUNT_OF(reply); i++)
        zeromq.send(self->zap_socket, reply[i].data, reply[i].bytes,
                    i + 1 < COUNT_OF(reply) ? ZMQ_SNDMORE : 0);
    return true;
}

/* A thread of its own, so that peers can connect while the task computes. */
static void *serve_zap(void *pointer) {
    const socket_context *self = pointer;
    while (answer_zap_request(self) || errno == EINTR) {
    }
    zeromq.close(self->zap_socket);
    return NULL;
}

static coh_status start_zap(socket_context *self, const uint8_t *key) {
    char secret_text[41], public_text[41];
    if (!zeromq.has("curve") || !zeromq.z85_encode(secret_text, key, KEY_BYTES) ||
        zeromq.curve_public(public_text, secret_text) != 0 ||
        !zeromq.z85_decode(self->public_key, public_text))
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "this ZeroMQ has no CURVE, which a key needs: install Debian's libzmq5");
    memcpy(self->secret_key, key, KEY_BYTES);
    self->zap_socket = zeromq.socket(self->handle, ZMQ_REP);
    if (self->zap_socket && zeromq_set(self->zap_socket, ZMQ_LINGER, 0) &&
        zeromq.bind(self->zap_socket, "inproc://zeromq.zap.01") == 0) {
        errno = thread_start(&self->zap_thread, NULL, serve_zap, self);
        self->has_key = errno == 0;
    }
    if (self->has_key)
        return COH_OK;
    const coh_status status = zeromq_fail("start checking keys");
    if (self->zap_socket)
        zeromq.close(self->zap_socket);
    return status;
}

socket_context *socket_context_new(const uint8_t *key, bool heartbeats) {
    enum { MOST_SOCKETS = 16384 };
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (library_load(&libzmq) != COH_OK)
        return NULL;
    pthread_once(&once, make_anchor);
    socket_context *self = memory_new(1, sizeof *self);
    if (!self)
        return NULL;
    self->heartbeats = heartbeats;
    self->handle = zeromq.ctx_new();
    if (!self->handle || zeromq.ctx_set(self->handle, ZMQ_MAX_SOCKETS, MOST_SOCKETS) != 0)
        zeromq_fail("start ZeroMQ");
    else if (!key || start_zap(self, key) == COH_OK)
        return self;
    socket_context_free(self);
    return NULL;
}

void socket_context_free(socket_context *self) {
    if (!self)
        return;
    while (self->handle && zeromq.ctx_term(self->handle) != 0 && errno == EINTR) {
    }
    if (self->has_key)
        pthread_join(self->zap_thread, NULL);
    memory_free(self->watched.items);
    explicit_bzero(self, sizeof *self);
    memory_free(self);
}
