#include "backend/cpu/plan.h"

const part *task_parts(const plan *self, const task *t, int *count) {
    const int replicas = self->graph->replicas;
    *count = !t->merges_rows && plan_node(self, t->last)->varies ? replicas : 1;
    return t->merges_rows ? &self->parts[replicas] : self->parts;
}

char *part_data(const plan *self, int index, const part *p) {
    const node *n = plan_node(self, index);
    char *data = self->values[self->values[index].source].data;
    if (!data || !n->varies || p->replica == 0)
        return data;
    const unsigned batch_axes = shape_batch_axes(&n->spec.shape);
    int64_t before = 0;
    if (batch_axes & (batch_axes - 1)) {
        for (int replica = 0; replica < p->replica; replica++)
            before += shape_count_with_rows(&n->spec.shape, self->parts[replica].rows);
    } else {
        before = shape_count(&n->spec.shape) * (batch_axes ? p->first_row : p->replica);
    }
    return data + before * coh_dtype_size(n->spec.dtype);
}

static array part_array(const plan *self, int index, const part *p) {
    const node *n = plan_node(self, index);
    return (array){part_data(self, index, p), n->spec.dtype,
                   shape_with_rows(&n->spec.shape, p->rows), n->varies};
}

call task_call(const plan *self, const task *t, const part *p) {
    const node *kernel = plan_node(self, t->kernel);
    for (int i = 0; i < kernel->input_count; i++)
        self->arguments[i] = part_array(self, kernel->inputs[i], p);
    for (int i = 0; t->shares && i < self->graph->replicas; i++)
        t->shares[i] =
            self->parts[i].rows * -plan_node(self, kernel->inputs[0])->spec.shape.dims[0];
    return (call){.op = &kernel->op,
                  .context = {self->set, self->threads, NULL},
                  .inputs = self->arguments,
                  .input_count = kernel->input_count,
                  .result = part_array(self, t->kernel, p),
                  .replica = p->replica,
                  .replicas = self->graph->replicas,
                  .first_row = p->first_row,
                  .rows = p->rows,
                  .batch_axes = shape_batch_axes(&kernel->spec.shape),
                  .shares = t->shares};
}
