#include "backend/cpu/executor/finite.h"

#include "backend/cpu/kernels/formula.h"
#include "graph/finite.h"

void finite_check_begin(const plan *self) {
    bool is_untested = false;
    for (size_t i = 0; i < self->assignments.count; i++) {
        const value *result = &self->values[self->assignments.items[i].source];
        is_untested |= result->is_watched &&
                       (result->task == NONE || !self->tasks.items[result->task].fused_loop);
    }
    *own_suspicion(self) = is_untested;
}

static coh_status check_variable(const plan *self, int index) {
    const node *n = plan_node(self, index);
    const storage *values = n->variable->storage;
    const int64_t count = (int64_t)(values->bytes / sizeof(float));
    return !n->must_stay_finite || ISA_PICK(self->set, floats_are_finite)(values->data, count)
               ? COH_OK
               : fail_not_finite(n->variable);
}

/* `index` orders the workers' failures, so that all name the first bad variable in the graph. */
static coh_status check_variables(const plan *self, int *index) {
    for (*index = 0; *index < graph_size(self->graph); ++*index)
        if (graph_changes(self->graph, *index))
            TRY(check_variable(self, *index));
    return COH_OK;
}

coh_status finite_check_end(const plan *self) {
    communicator *comm = self->graph->replica_group.comm;
    bool is_suspect = false;
    for (int worker = 0; self->watches_variables && worker < (comm ? comm->workers : 1); worker++)
        is_suspect |= self->suspicions[worker];
    if (!is_suspect)
        return COH_OK;
    barrier verdict = {.call = "the check of a step's new weights"};
    verdict.status = check_variables(self, &verdict.failed_at);
    return comm ? communicator_barrier(comm, &verdict) : verdict.status;
}
