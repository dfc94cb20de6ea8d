#include "backend/cpu/kernels/blocking.h"
#include "backend/cpu/passes/scan_parts.h"
#include "base/threads.h"

#include <string.h>

/* Fewer rows than this leave a product waiting for its matrix. */
enum { FEW_ROWS = 12, USUAL_ROWS = 24 };

/* How the work is shared. None of it affects a bit of the result. */
typedef struct job {
    const scan_plan *plan;
    int64_t rows, block_rows;
    int threads, product_threads; /* one of the two is 1 */
    char *registers;
} job;

static int64_t weight_count(const scan_plan *self) {
    int64_t weights = 0;
    for (size_t i = 0; i < self->matrices.count; i++)
        weights += self->matrices.items[i].kept.depth * self->matrices.items[i].kept.columns;
    return weights;
}

static job share_work(const scan_plan *self, const call *c) {
    const int64_t weights = weight_count(self);
    job j = {self, c->result.shape.dims[0], .product_threads = 1};
    j.threads = threads_worth(c->context.threads, j.rows * self->body->steps *
                                                      (weights + (int64_t)self->register_bytes));
    /* Then each thread keeps a part of the matrices in its cache, and they meet at every step. */
    if (outgrows_l2(weights) && j.rows < (int64_t)FEW_ROWS * j.threads) {
        j.product_threads = j.threads;
        j.threads = 1;
    }
    const int64_t most = outgrows_l2(weights) ? KEPT_PRODUCT_MAX_ROWS : USUAL_ROWS;
    j.block_rows = ceil_div(j.rows, j.threads * ceil_div(j.rows, j.threads * most));
    return j;
}

static size_t bytes_of_thread(const job *j) {
    return j->plan->register_bytes * j->block_rows;
}

double scan_multiply_adds(const scan_plan *self, const call *c) {
    return (double)weight_count(self) * (double)(c->result.shape.dims[0] * self->body->steps);
}

size_t scan_scratch(const scan_plan *self, const call *c) {
    const job j = share_work(self, c);
    size_t bytes = j.threads * bytes_of_thread(&j);
    for (size_t i = 0; i < self->matrices.count; i++)
        bytes += self->products->bytes(&self->matrices.items[i].kept);
    return bytes;
}

/* One thread's rows at one step. */
typedef struct position {
    const job *job;
    char *registers;
    span rows;
    int64_t step;
} position;

typedef struct rows_at {
    char *first;
    int64_t stride;
} rows_at;

static inline rows_at locate(const position *at, const scan_view *view) {
    const scan_area *area = &at->job->plan->areas.items[view->area];
    char *start = scan_is_register(area) ? at->registers + area->offset * at->job->block_rows
                                         : area->data + at->rows.first * area->row_stride +
                                               at->step * area->step_stride;
    return (rows_at){start + view->column * view->item, area->row_stride};
}

static void repeat(char *to, const char *element, int64_t item, int64_t count) {
    if (item == 1) {
        memset(to, *element, count);
        return;
    }
    memcpy(to, element, item);
    for (int64_t filled = 1; filled < count; filled *= 2)
        memcpy(to + filled * item, to, min64(filled, count - filled) * item);
}

static void perform(const position *at, const scan_action *action) {
    const rows_at out = locate(at, &action->out), a = locate(at, &action->in[0]),
                  b = locate(at, &action->in[1]), c = locate(at, &action->in[2]);
    const scan_plan *self = at->job->plan;
    if (action->verb == SCAN_MULTIPLY) {
        self->products->run(at->job->product_threads, at->rows.count, (const float *)a.first,
                            a.stride / (int64_t)sizeof(float),
                            &self->matrices.items[action->matrix].kept, (float *)out.first);
        return;
    }
    const bool is_one_run = action->is_dense && action->in[0].width == action->out.width;
    const int64_t count = action->out.width * (is_one_run ? at->rows.count : 1);
    for (int64_t row = 0; row < (is_one_run ? 1 : at->rows.count); row++) {
        char *to = out.first + row * out.stride;
        const char *from = a.first + row * a.stride;
        if (action->verb == SCAN_MAP)
            action->map(to, from, b.first + row * b.stride, c.first + row * c.stride, count);
        else if (action->verb == SCAN_COPY)
            memcpy(to, from, count * action->out.item);
        else if (action->verb == SCAN_REPEAT)
            repeat(to, from, action->out.item, count);
        else if (action->verb == SCAN_ZERO)
            memset(to, 0, count * action->out.item);
        else
            *(float *)to = action->reduce((const float *)from, action->in[0].width);
    }
}

static void run_phase(const position *at, scan_phase phase) {
    const scan_plan *self = at->job->plan;
    for (size_t i = 0; i < self->actions[phase].count; i++)
        perform(at, &self->actions[phase].items[i]);
}

static void run_block(void *context, int64_t block, int thread) {
    const job *j = context;
    const scan_body *body = j->plan->body;
    position at = {j, j->registers + thread * bytes_of_thread(j),
                   span_of_block(block, j->block_rows, j->rows), 0};
    run_phase(&at, SCAN_BEFORE);
    for (int64_t done = 0; done < body->steps; done++) {
        at.step = body->reverse ? body->steps - 1 - done : done;
        run_phase(&at, SCAN_EACH_STEP);
    }
    run_phase(&at, SCAN_AFTER);
}

void scan_run(scan_plan *self, const plan *whole, const part *p, const call *c) {
    for (size_t i = 0; i < self->areas.count; i++)
        if (self->areas.items[i].node != NONE)
            self->areas.items[i].data = part_data(whole, self->areas.items[i].node, p);
    job j = share_work(self, c);
    j.registers = c->context.scratch;
    for (size_t i = 0; i < self->matrices.count; i++) {
        scan_matrix *matrix = &self->matrices.items[i];
        matrix->kept.memory = j.registers;
        self->products->pack(&matrix->kept, (const float *)part_data(whole, matrix->node, p),
                             matrix->transposed);
        j.registers += self->products->bytes(&matrix->kept);
    }
    parallel_for(j.threads, ceil_div(j.rows, j.block_rows), run_block, &j);
}
