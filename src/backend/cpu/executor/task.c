/* Making one task ready, and running it. */
#include "backend/cpu/passes/fused_loop.h"
#include "backend/cpu/passes/row_loop.h"
#include "backend/cpu/passes/scan.h"
#include "backend/cpu/passes/tiled_fusion.h"
#include "base/error.h"

#include <stdio.h>

coh_status task_compile(const plan *self, task *t) {
    if (node_kind(plan_node(self, t->last)) == OP_SCAN && !(t->scan = scan_plan_new(self, t->last)))
        return COH_ERROR_MEMORY;
    if (t->kernel != NONE && t->streamed == NONE)
        return COH_OK;
    t->fused_loop = fused_loop_new(self, t);
    return t->fused_loop ? COH_OK : COH_ERROR_MEMORY;
}

void task_free(task *t) {
    memory_free(t->members.items);
    memory_free(t->reads.items);
    scan_plan_free(t->scan);
    fused_loop_free(t->fused_loop);
    tiled_fusion_free(t->tiled_fusion);
}

size_t task_scratch(const plan *self, const task *t, const part *p) {
    if (t->kernel == NONE)
        return 0;
    const call c = task_call(self, t, p, self->arguments);
    const lowering *how = lowering_of(c.op->type->kind);
    if (shape_count(&c.result.shape) == 0)
        return 0;
    return t->scan ? scan_scratch(t->scan, &c) : how->scratch ? how->scratch(&c) : 0;
}

coh_status task_run_part(const plan *self, const task *t, const part *p, array *arguments) {
    if (!t->can_fail && part_count(self, t->last, p) == 0)
        return COH_OK;
    bound_fused_loop *bound = t->fused_loop ? fused_loop_bind(t->fused_loop, self, p) : NULL;
    if (t->kernel == NONE) {
        fused_loop_run(bound, p->threads);
        return COH_OK;
    }
    const epilogue into_fused_loop = bound ? fused_loop_epilogue(bound) : (epilogue){0};
    call c = task_call(self, t, p, arguments);
    c.context.scratch = p->memory + t->scratch_offset;
    c.epilogue = &into_fused_loop;
    if (t->scan)
        scan_run(t->scan, self, p, &c);
    const lowering *how = lowering_of(c.op->type->kind);
    return how->run ? how->run(&c) : COH_OK;
}

void task_report(const plan *self, const task *t, const part *parts, int count,
                 const time_span *span) {
    const node *main = plan_node(self, t->kernel == NONE ? t->last : t->kernel);
    char detail[sizeof(shape_text) + 64];
    snprintf(detail, sizeof detail, "%s %s, %zu elementwise%s", main->op.type->name,
             describe_shape(&main->spec.shape).text, t->members.count,
             self->values[t->last].place == PLACE_TILED_FUSION ? ", in cache" : "");
    const origin unnamed = origin_named("ops");
    /* The sum over replicas counts with what is fused into it. */
    const bool has_owner = main->origin.name[0] && node_kind(main) != OP_REDUCE_SCATTER;
    const origin *owner = has_owner ? &main->origin : &plan_node(self, t->last)->origin;
    time_span_end_for(span, owner->name[0] ? owner : &unnamed, detail);
    for (int i = 0; t->kernel != NONE && i < count; i++) {
        const call c = task_call(self, t, &parts[i], self->arguments);
        span->line->multiply_adds +=
            t->scan ? scan_multiply_adds(t->scan, &c) : call_multiply_adds(&c);
    }
}

coh_status task_run(const plan *self, const task *t, char *arena) {
    if (t->row_loop)
        return row_loop_run(self, (int)(t - self->tasks.items), arena);
    int count = 0;
    const part *parts = task_parts(self, t, &count);
    if (t->tiled_fusion)
        return tiled_fusion_run(t->tiled_fusion, self, parts, arena + t->scratch_offset);
    const time_span span = time_span_begin();
    for (int i = 0; i < count; i++) {
        part p = parts[i];
        p.memory = arena;
        TRY(task_run_part(self, t, &p, self->arguments));
    }
    if (span.line)
        task_report(self, t, parts, count, &span);
    return COH_OK;
}
