/* Transfers as MPI's point-to-point messages, on one tag, which MPI keeps in order. */
#include "comm/mpi/library.h"

#include "base/error.h"
#include "base/memory.h"

enum {
    /* A smaller transfer shares a message with the batch's others for that peer. */
    OWN_MESSAGE = 1 << 15,
    LARGEST_MESSAGE = 1 << 30,
};

typedef struct message {
    MPI_Request request;
    uint64_t ticket;
    int peer;
    bool sends;
} message;

/* The small transfers of a batch for one peer and direction, chained through `next`. */
typedef struct group {
    size_t first, last;
    int count;
} group;

typedef struct mpi_communicator {
    communicator base;
    MPI_Comm comm;
    LIST(message) messages;
    size_t done;   /* of those, from the first on */
    group *groups; /* two for each peer */
    LIST(size_t) next;
    LIST(int) lengths;
    LIST(MPI_Aint) addresses;
} mpi_communicator;

static coh_status check(int code, int peer) {
    if (code == MPI_SUCCESS)
        return COH_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    mpi.MPI_Error_string(code, text, &length);
    return coh_fail(COH_ERROR_CLUSTER, "the connection to worker %d failed: %s", peer, text);
}

static coh_status start_message(mpi_communicator *self, const transfer *what, void *data, int count,
                                MPI_Datatype type, uint64_t ticket) {
    TRY(LIST_PUSH(self->messages, (message){MPI_REQUEST_NULL, ticket, what->peer, what->sends}));
    MPI_Request *request = &self->messages.items[self->messages.count - 1].request;
    return check(what->sends ? mpi.MPI_Isend(data, count, type, what->peer, 0, self->comm, request)
                             : mpi.MPI_Irecv(data, count, type, what->peer, 0, self->comm, request),
                 what->peer);
}

static coh_status start_alone(mpi_communicator *self, const transfer *what, uint64_t ticket) {
    for (size_t at = 0; at < what->bytes; at += LARGEST_MESSAGE) {
        const size_t bytes =
            what->bytes - at < LARGEST_MESSAGE ? what->bytes - at : LARGEST_MESSAGE;
        TRY(start_message(self, what, (char *)what->data + at, (int)bytes, MPI_BYTE, ticket));
    }
    return COH_OK;
}

static coh_status start_group(mpi_communicator *self, const transfer *transfers, group members,
                              uint64_t ticket) {
    const transfer *first = &transfers[members.first];
    if (members.count == 1)
        return start_alone(self, first, ticket);
    size_t at = members.first;
    for (int i = 0; i < members.count; i++, at = self->next.items[at]) {
        self->lengths.items[i] = (int)transfers[at].bytes;
        mpi.MPI_Get_address(transfers[at].data, &self->addresses.items[i]);
    }
    MPI_Datatype pieces = MPI_DATATYPE_NULL;
    TRY(check(mpi.MPI_Type_create_hindexed(members.count, self->lengths.items,
                                           self->addresses.items, MPI_BYTE, &pieces),
              first->peer));
    coh_status status = check(mpi.MPI_Type_commit(&pieces), first->peer);
    if (status == COH_OK)
        status = start_message(self, first, MPI_BOTTOM, 1, pieces, ticket);
    mpi.MPI_Type_free(&pieces);
    return status;
}

static coh_status start(communicator *comm, const transfer *transfers, size_t count,
                        uint64_t ticket) {
    mpi_communicator *self = (mpi_communicator *)comm;
    if (!mpi_is_running())
        return coh_fail(COH_ERROR_CLUSTER, "MPI has been finalized");
    TRY(LIST_RESERVE(self->next, count));
    TRY(LIST_RESERVE(self->lengths, count));
    TRY(LIST_RESERVE(self->addresses, count));
    for (size_t i = 0; i < count; i++) {
        group *own = &self->groups[2 * transfers[i].peer + transfers[i].sends];
        self->next.items[i] = 0;
        if (transfers[i].bytes >= OWN_MESSAGE) {
            TRY(start_alone(self, &transfers[i], ticket));
            continue;
        }
        *(own->count++ ? &self->next.items[own->last] : &own->first) = i;
        own->last = i;
    }
    for (size_t i = 0; i < count; i++) {
        group *own = &self->groups[2 * transfers[i].peer + transfers[i].sends];
        if (own->count)
            TRY(start_group(self, transfers, *own, ticket));
        own->count = 0;
    }
    return COH_OK;
}

static coh_status poll_messages(communicator *comm, uint64_t ticket, int *waiting_for) {
    mpi_communicator *self = (mpi_communicator *)comm;
    *waiting_for = -1;
    for (; self->done < self->messages.count; self->done++) {
        message *oldest = &self->messages.items[self->done];
        int is_done = 0;
        if (oldest->ticket > ticket)
            return COH_OK;
        TRY(check(mpi.MPI_Test(&oldest->request, &is_done, MPI_STATUS_IGNORE), oldest->peer));
        if (!is_done) {
            *waiting_for = oldest->peer;
            return COH_OK;
        }
    }
    self->done = self->messages.count = 0;
    return COH_OK;
}

static void abandon(communicator *comm) {
    mpi_communicator *self = (mpi_communicator *)comm;
    for (size_t i = self->done; mpi_is_running() && i < self->messages.count; i++) {
        message *pending = &self->messages.items[i];
        if (pending->request == MPI_REQUEST_NULL)
            continue;
        if (!pending->sends)
            mpi.MPI_Cancel(&pending->request);
        mpi.MPI_Request_free(&pending->request);
    }
    self->done = self->messages.count = 0;
}

static void destroy(void *pointer) {
    mpi_communicator *self = pointer;
    if (mpi_is_running()) {
        communicator_leave(&self->base);
        if (self->base.state != COMM_BROKEN)
            mpi.MPI_Comm_free(&self->comm);
    }
    communicator_free_parts(&self->base);
    memory_free(self->messages.items);
    memory_free(self->groups);
    memory_free(self->next.items);
    memory_free(self->lengths.items);
    memory_free(self->addresses.items);
}

coh_status mpi_transport_open(MPI_Comm given, communicator **comm) {
    static const transport over_mpi = {start, poll_messages, abandon, .copies = false};
    int workers = 0, worker = 0;
    mpi.MPI_Comm_size(given, &workers);
    mpi.MPI_Comm_rank(given, &worker);
    *comm = NULL;
    if (workers == 1)
        return COH_OK;
    MPI_Comm own = MPI_COMM_NULL;
    if (mpi.MPI_Comm_dup(given, &own) != MPI_SUCCESS)
        return coh_fail(COH_ERROR_CLUSTER, "MPI cannot duplicate the communicator");
    mpi.MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
    mpi_communicator *self = object_new(sizeof *self, destroy);
    if (!self) {
        mpi.MPI_Comm_free(&own);
        return COH_ERROR_MEMORY;
    }
    self->comm = own;
    self->groups = memory_new(workers, 2 * sizeof(group));
    if (communicator_init(&self->base, &over_mpi, workers, worker) == COH_OK && self->groups) {
        *comm = &self->base;
        return COH_OK;
    }
    self->base.state = COMM_CLOSED;
    coh_object_release(self);
    return COH_ERROR_MEMORY;
}
