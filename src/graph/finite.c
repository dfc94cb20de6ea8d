#include "graph/finite.h"

#include "graph/trace.h"

coh_status fail_not_finite(const tensor *variable) {
    return coh_fail(COH_ERROR_NUMERIC,
                    "a step has left values in '%s' that are not finite; look for huge or infinite "
                    "values in the data, lower the learning rate or clip the gradients",
                    variable->name);
}

static coh_status check_now(const tensor *variable) {
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    const bool is_finite = coh_item(coh_all(coh_is_finite(variable->handle), COH_ALL_AXES)) != 0;
    coh_scope_end(scope);
    TRY(error_since(mark));
    return is_finite ? COH_OK : fail_not_finite(variable);
}

coh_status variable_expect_finite(coh_tensor variable) {
    tensor *checked = tensor_get(variable);
    if (!checked || checked->spec.dtype != COH_FLOAT32)
        return checked ? COH_OK : error_pending();
    const trace *open = trace_current();
    if (!open)
        return check_now(checked);
    const int index = graph_add_variable(open->graph, checked);
    if (index < 0)
        return error_pending();
    open->graph->nodes.items[index].must_stay_finite = true;
    return COH_OK;
}
