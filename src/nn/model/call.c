#include "base/random.h"
#include "graph/op.h"
#include "nn/mask.h"
#include "nn/model/host_steps.h"
#include "nn/model/inner_calls.h"
#include "nn/model/topology.h"
#include "nn/model/weights.h"
#include "tensor/spans.h"

DEFINE_OPTIONS(model_call, .training = false);

enum { BLAMED_INPUTS = 4 };

void model_blame_node(const coh_model *model, const model_node *node, const coh_spec *inputs,
                      int count, error_mark mark) {
    char shapes[BLAMED_INPUTS * (sizeof(shape_text) + 2)] = "";
    size_t used = 0;
    for (int i = 0; i < count && i < BLAMED_INPUTS; i++)
        used += (size_t)snprintf(shapes + used, sizeof shapes - used, "%s%s", i ? ", " : "",
                                 describe_open_shape(&inputs[i].shape).text);
    const sublayer *member = model_member(model, node);
    error_add_context(mark, "layer '%s' (%s) on %s%s", member->name, member->layer->type->name,
                      shapes, node->link_count > BLAMED_INPUTS ? ", ..." : "");
}

static bool shape_fits(const coh_shape *given, const coh_shape *wanted) {
    for (int axis = 1; axis < given->rank && axis < wanted->rank; axis++)
        if (wanted->dims[axis] != COH_ANY && wanted->dims[axis] != given->dims[axis])
            return false;
    return given->rank == wanted->rank;
}

static coh_tensor with_shape(coh_tensor x, coh_shape shape) {
    const tensor *values = tensor_get(x);
    const coh_spec spec = {values->spec.dtype, shape};
    if (!dtype_is_span(spec.dtype))
        return shape.rank < coh_rank(x) ? coh_squeeze(x, -1) : coh_expand_dims(x, -1);
    return values->kind == TENSOR_PLAIN
               ? tensor_handle(tensor_over(TENSOR_PLAIN, &spec, values->storage))
               : x;
}

coh_tensor model_fit_input(const coh_model *model, int index, coh_tensor x) {
    if (!tensor_get(x))
        return INVALID_TENSOR;
    const coh_spec wanted = coh_model_input_spec(model, index);
    const coh_shape given = coh_shape_of(x);
    const int rank = wanted.shape.rank;
    if (given.rank == rank + 1 && given.dims[rank] == 1)
        x = with_shape(x, shape_remove(&given, rank));
    else if (given.rank == rank - 1 && wanted.shape.dims[rank - 1] == 1)
        x = with_shape(x, shape_insert(&given, given.rank, 1));
    const coh_shape adapted = coh_shape_of(x);
    if (!shape_fits(&adapted, &wanted.shape)) {
        coh_fail(COH_ERROR_SHAPE, "input '%s' of model '%s' needs the shape %s, but was given %s",
                 model->inputs.items[index].name, coh_layer_name(&model->layer),
                 describe_open_shape(&wanted.shape).text, describe_open_shape(&given).text);
        return INVALID_TENSOR;
    }
    const coh_dtype dtype = coh_dtype_of(x);
    if (dtype == wanted.dtype)
        return x;
    if (!dtype_is_span(dtype) && !dtype_is_span(wanted.dtype))
        return coh_cast(x, wanted.dtype);
    coh_fail(COH_ERROR_SHAPE, "input '%s' of model '%s' needs %s values, but was given %s ones",
             model->inputs.items[index].name, coh_layer_name(&model->layer),
             coh_dtype_name(wanted.dtype), coh_dtype_name(dtype));
    return INVALID_TENSOR;
}

static bool node_is_training(const model_node *node, const coh_context *outer) {
    const argument *fixed = &node->arguments->training;
    return fixed->kind ? fixed->number != 0 : outer->training;
}

static coh_status run_node(const coh_model *model, size_t index, const coh_context *outer,
                           coh_tensor *values) {
    const model_node *node = &model->nodes.items[index];
    coh_tensor *inputs = values + model->value_count + node->first_link;
    for (int i = 0; i < node->link_count; i++)
        inputs[i] = values[model_value(model, model->links.items[node->first_link + i])];
    const coh_context context = {.run = outer->run,
                                 .layer = model_member(model, node)->layer,
                                 .training = node_is_training(node, outer),
                                 .inputs = inputs,
                                 .input_count = node->link_count,
                                 .arguments = node->arguments,
                                 .stream = random_fold(outer->stream, index)};
    const error_mark mark = error_mark_now();
    const origin before = op_set_origin(origin_named(model_member(model, node)->name));
    const coh_status status = run_layer(context, values + node->first_value);
    op_set_origin(before);
    if (status != COH_OK) {
        coh_spec specs[BLAMED_INPUTS] = {0};
        for (int i = 0; i < node->link_count && i < BLAMED_INPUTS; i++)
            specs[i].shape = coh_shape_of(inputs[i]);
        model_blame_node(model, node, specs, node->link_count, mark);
    }
    return status;
}

void model_run_nodes(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                     coh_tensor *outputs) {
    const coh_model *model = model_of(self);
    coh_tensor *values = scoped_tensors((size_t)model->value_count + model->links.count);
    if (!values)
        return;
    for (int i = 0; i < model->inputs.count; i++) {
        /* In a fed call, an empty stand-in leads from here to the layers that the host serves. */
        const coh_dtype dtype = coh_model_input_spec(model, i).dtype;
        const coh_tensor x = context->run->from_host && dtype_is_span(dtype)
                                 ? tensor_handle(tensor_new_any(dtype, &COH_SCALAR_SHAPE))
                                 : model_fit_input(model, i, inputs[i]);
        if (!coh_is_valid(x))
            return;
        values[model_value(model, model->inputs.items[i].link)] = x;
    }
    for (size_t i = 0; i < model->nodes.count; i++)
        if (model->nodes.items[i].link_count && run_node(model, i, context, values) != COH_OK)
            return;
    for (int i = 0; i < model->outputs.count; i++)
        outputs[i] = values[model_value(model, model->outputs.items[i].link)];
}

static coh_tensor total_penalty(const coh_model *model, model_run *run, bool with_weights) {
    coh_tensor weights = INVALID_TENSOR;
    if (with_weights && weights_penalty(&model->layer, &weights) == COH_OK && coh_is_valid(weights))
        run_add_penalty(run, coh_scale_regularization_loss(weights));
    return coh_is_valid(run->penalty) ? run->penalty : coh_scalar(0);
}

/* Fills `results` with the outputs, and then the penalty. */
static coh_status run_model(const coh_model *model, const coh_tensor *from_host,
                            const coh_tensor *inputs, const coh_model_call_options *options,
                            coh_tensor *results) {
    const error_mark mark = error_mark_now();
    model_run run = {.seed = model->seed,
                     .counter = model->counter,
                     .from_host = from_host,
                     .wants_penalty = options->penalty != NULL};
    inputs = mask_private_handles(inputs, model->inputs.count);
    if (!inputs)
        return COH_ERROR_MEMORY;
    TRY(inner_calls_check_untracked(&model->layer));
    run.fitted = from_host && options->training ? &model->layer : NULL;
    const coh_context context = {.run = &run,
                                 .layer = &model->layer,
                                 .training = options->training,
                                 .inputs = inputs,
                                 .input_count = model->inputs.count};
    if (run_layer(context, results) == COH_OK && options->penalty)
        results[model->outputs.count] = total_penalty(model, &run, !options->skip_weight_penalties);
    return error_since(mark);
}

static coh_status call_model(coh_model *model, const coh_tensor *from_host,
                             const coh_tensor *inputs, coh_tensor *outputs,
                             const coh_model_call_options *given) {
    const coh_model_call_options options = model_call_options(given);
    if (options.penalty)
        *options.penalty = INVALID_TENSOR;
    if (!model || !inputs || !outputs)
        return error_invalid(model ? "the array of inputs or outputs" : "the model");
    weights_mark_in_use(&model->layer);
    const size_t count = (size_t)model->outputs.count;
    coh_tensor *results = memory_new(count + 1, sizeof *results);
    const coh_scope scope = coh_scope_begin();
    coh_status status =
        results ? run_model(model, from_host, inputs, &options, results) : COH_ERROR_MEMORY;
    const int returned = (int)count + (options.penalty != NULL);
    if (results)
        status = scope_return_all(scope, status, results, returned);
    else
        coh_scope_end(scope);
    for (size_t i = 0; i < count; i++)
        outputs[i] = status == COH_OK ? results[i] : INVALID_TENSOR;
    if (options.penalty && status == COH_OK)
        *options.penalty = results[count];
    memory_free(results);
    return status;
}

coh_status coh_model_call_many_with(coh_model *model, const coh_tensor *inputs, coh_tensor *outputs,
                                    const coh_model_call_options *options) {
    return call_model(model, NULL, inputs, outputs, options);
}

coh_status model_call_fed(coh_model *model, const coh_tensor *fed, coh_tensor *outputs,
                          const coh_model_call_options *options) {
    return call_model(model, fed, fed + model->host_steps, outputs, options);
}

coh_tensor coh_model_call_with(coh_model *model, coh_tensor input,
                               const coh_model_call_options *options) {
    coh_tensor output = INVALID_TENSOR;
    if (model && (model->inputs.count != 1 || model->outputs.count != 1))
        coh_fail(COH_ERROR_ARGUMENT,
                 "model '%s' has %d inputs and %d outputs: use coh_model_call_many",
                 coh_layer_name(&model->layer), model->inputs.count, model->outputs.count);
    else
        coh_model_call_many_with(model, &input, &output, options);
    return output;
}
