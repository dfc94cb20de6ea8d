/* The loaded library, and what all sockets of a task share. */
#ifndef COHORT_COMM_ZEROMQ_CONTEXT_H
#define COHORT_COMM_ZEROMQ_CONTEXT_H

#include "base/memory.h"
#include "comm/socket.h"

#include <pthread.h>
#include <zmq.h>

/* clang-format off */
#define ZEROMQ_CALLS(X)                                                                       \
    X(ctx_new) X(ctx_set) X(ctx_term) X(socket) X(socket_monitor) X(setsockopt) X(close)      \
    X(bind) X(connect) X(poll) X(send) X(recv) X(msg_init) X(msg_init_size) X(msg_close)      \
    X(msg_send) X(msg_recv) X(msg_data) X(msg_size) X(msg_more) X(has) X(curve_public)        \
    X(z85_encode) X(z85_decode) X(strerror) X(msg_init_data)
/* clang-format on */

/* Filled in once a context has been made. */
extern struct zeromq_calls {
#define DECLARE_CALL(name) __typeof__(zmq_##name) *name; // NOLINT(bugprone-macro-parentheses)
    ZEROMQ_CALLS(DECLARE_CALL)
#undef DECLARE_CALL
} zeromq;

struct socket_context {
    void *handle;
    bool heartbeats, has_key;
    uint8_t secret_key[KEY_BYTES], public_key[KEY_BYTES];
    void *zap_socket; /* takes the authentication requests; only zap_thread uses it */
    pthread_t zap_thread;
    uint64_t monitors_made;
    LIST(zmq_pollitem_t) watched;
};

/* Fails with "cannot ACTION: " and the cause in errno. */
coh_status zeromq_fail(const char *action);
bool zeromq_set(void *socket, int option, int value);

#endif
