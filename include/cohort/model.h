/* Models: graphs of layers.
 *
 *     coh_model *chain = coh_sequential(coh_input(784), coh_dense(64, COH_RELU), coh_dense(10));
 *
 *     coh_symbol *x = coh_input(784, .name = "pixels");
 *     coh_symbol *y = coh_apply(coh_dense(10), x);
 *     coh_model *graph = coh_functional(COH_SYMBOLS(x), COH_SYMBOLS(y));
 *
 * Making a model checks its shapes and draws its weights, from coh_seed() and each layer's place.
 * It trains under the strategy that is current then. */
#ifndef COHORT_MODEL_H
#define COHORT_MODEL_H

#include <cohort/layer.h>

COH_BEGIN_DECLS

/* Layers that are joined from inputs to outputs, with their weights. */
typedef struct coh_model coh_model;
/* Stands for a tensor while a model is put together. */
typedef struct coh_symbol coh_symbol;

/* COH_SYMBOLS(a, b) */
typedef struct coh_symbols {
    int count;
    coh_symbol *const *items;
} coh_symbols;

typedef struct coh_input_options {
    size_t size;
    int64_t shape[COH_MAX_RANK - 1]; /* of one row, up to the first zero; may hold COH_ANY */
    coh_dtype dtype;                 /* float32 by default */
    const char *name;
    int64_t batch_size; /* only a stateful layer needs it */
} coh_input_options;
COH_API void coh_input_defaults(coh_input_options *options, size_t size);
/* One of a model's inputs. */
COH_API coh_symbol *coh_input_with(const coh_input_options *options);

/* The layer's first output for these inputs. Applying a layer again shares its weights. */
COH_API coh_symbol *coh_apply_to(coh_layer *layer, coh_symbols inputs);
/* Applies a coh_reversible_embedding to vectors, and gives a logit for each id. */
COH_API coh_symbol *coh_apply_reversed(coh_layer *embedding, coh_symbol *x);
/* Another output of the same application. */
COH_API coh_symbol *coh_symbol_output(coh_symbol *symbol, int index);

typedef struct coh_model_options {
    size_t size;
    const char *name;
} coh_model_options;
COH_API void coh_model_defaults(coh_model_options *options, size_t size);

/* A model that applies the layers to the input, one after the other. */
COH_API coh_model *coh_sequential_with(coh_symbol *input, coh_layer *const *layers, int count,
                                       const coh_model_options *options);
/* A model of all the layers that lead from these inputs to these outputs. */
COH_API coh_model *coh_functional_with(coh_symbols inputs, coh_symbols outputs,
                                       const coh_model_options *options);

/* The same object as a layer, to nest it in another model, to freeze it or to ask its name. If its
 * weights have not been used yet, the outer model draws them anew for their place there. */
COH_API coh_layer *coh_as_layer(coh_model *model);

/* The layers in Keras's order, inputs left out; -1 is the last. The model owns them. */
COH_API int coh_model_layer_count(const coh_model *model);
COH_API coh_layer *coh_model_layer(const coh_model *model, int index);
COH_API coh_layer *coh_model_find_layer(const coh_model *model, const char *name);

/* Freezes or unfreezes some of its layers, at any depth. `layers` has commas between its items, and
 * each must match something:
 *
 *     all                 every layer
 *     head, base/block5_* a name or a shell pattern, perhaps after the path of a model
 *     BatchNormalization  a class
 *     :-2, base/block4:   a slice of a model's layers, by numbers or names, as in Python */
COH_API coh_status coh_model_set_trainable(coh_model *model, const char *layers, bool trainable);

/* The inputs and outputs. An output has the name of its layer. In a spec, the batch axis is
 * COH_BATCH, and another open extent is COH_ANY. */
COH_API int coh_model_input_count(const coh_model *model);
COH_API int coh_model_output_count(const coh_model *model);
COH_API const char *coh_model_input_name(const coh_model *model, int index);
COH_API const char *coh_model_output_name(const coh_model *model, int index);
COH_API coh_spec coh_model_input_spec(const coh_model *model, int index);
COH_API coh_spec coh_model_output_spec(const coh_model *model, int index);

/* All weights, or those that training changes, in Keras's order. A shared weight comes once. */
COH_API coh_weights coh_model_weights(coh_model *model);
COH_API coh_weights coh_model_trainable_weights(coh_model *model);
/* The elements of all weights, trainable or not. */
COH_API int64_t coh_model_parameter_count(const coh_model *model);

/* The rows that each batch must have for its stateful layers, or 0 if it has none. */
COH_API int64_t coh_model_stateful_rows(const coh_model *model);
/* Sets the states of those layers to zero, as at the start of new sequences. */
COH_API coh_status coh_model_reset_states(coh_model *model);

/* Prints a table of the layers with their output shapes and parameter counts. */
COH_API coh_status coh_model_summary(const coh_model *model, FILE *stream);

typedef struct coh_model_call_options {
    size_t size;
    bool training; /* dropout drops, and batch normalization uses and learns the batch's moments */
    /* If set, receives this replica's part of all regularizers' penalties and added losses: a
     * scalar to add to coh_compute_average_loss. */
    coh_tensor *penalty;
    bool skip_weight_penalties; /* leaves the weights' regularizers out of it */
} coh_model_call_options;
COH_API void coh_model_call_defaults(coh_model_call_options *options, size_t size);

/* Runs the layers on a batch, at once or in a traced function. Each input is cast to its spec's
 * type, and may lack or add a last axis of length 1. On failure the outputs are invalid. */
COH_API coh_status coh_model_call_many_with(coh_model *model, const coh_tensor *inputs,
                                            coh_tensor *outputs,
                                            const coh_model_call_options *options);
/* The same for a model with one input and one output. */
COH_API coh_tensor coh_model_call_with(coh_model *model, coh_tensor input,
                                       const coh_model_call_options *options);

/* Files. Reading one never runs code, and all that it holds beyond this library is named in one
 * COH_ERROR_UNSUPPORTED. A file that is written appears whole or not at all. With several
 * workers, saving is collective: all call it, the chief writes, and its failure reaches all. */

/* Reads a .keras file or its unzipped folder, with compile settings and optimizer state, or an
 * architecture from Keras's to_json(), whose weights are then drawn. The content tells which. */
COH_API coh_model *coh_model_load(const char *path);
/* Writes a .keras file that Keras opens. A custom layer is written as ops, for cohort alone. */
COH_API coh_status coh_model_save(coh_model *model, const char *path);

/* The architecture alone, as Keras's to_json() gives it. The scope owns the string. */
COH_API const char *coh_model_to_json(const coh_model *model);
COH_API coh_model *coh_model_from_json(const char *json);

/* The weights alone, as Keras's .weights.h5; this serves models with custom layers too. Loading
 * also takes a .keras file, and changes nothing if it fails. */
COH_API coh_status coh_model_save_weights(coh_model *model, const char *path);
COH_API coh_status coh_model_load_weights(coh_model *model, const char *path);

COH_END_DECLS

#ifdef __cplusplus
extern "C++" {
template <typename... Symbols> coh_symbol *coh_apply(coh_layer *layer, Symbols... inputs) {
    coh_symbol *const items[] = {inputs...};
    return coh_apply_to(layer, coh_symbols{static_cast<int>(sizeof...(inputs)), items});
}
template <typename... Layers> coh_model *coh_sequential(coh_symbol *input, Layers... layers) {
    coh_layer *const items[] = {layers...};
    return coh_sequential_with(input, items, static_cast<int>(sizeof...(layers)), nullptr);
}
}
#else
#define COH_SYMBOLS(...) COH_LIST_(coh_symbols, coh_symbol *, __VA_ARGS__)

/* coh_input(28, 28, 1), coh_input(COH_ANY, .dtype = COH_INT32, .name = "words") */
#define coh_input(...)                    \
    COH_CHECKED_("+:" #__VA_ARGS__, NULL, \
                 COH_CALL(coh_input_with(COH_OPTIONS(coh_input_options, __VA_ARGS__))))
/* coh_apply(layer, x), coh_apply(layer, a, b) */
#define coh_apply(layer, ...) coh_apply_to(layer, COH_SYMBOLS(__VA_ARGS__))
#define coh_sequential(input, ...)                                                                \
    coh_sequential_with(input, (coh_layer *[]){__VA_ARGS__}, COH_COUNT(coh_layer *, __VA_ARGS__), \
                        NULL)
/* coh_functional(COH_SYMBOLS(a, b), COH_SYMBOLS(y), .name = "towers") */
#define coh_functional(...) COH_MODEL_(coh_functional_with, coh_model_options, __VA_ARGS__, )
/* coh_model_call(model, x, .training = true) */
#define coh_model_call(...) COH_MODEL_(coh_model_call_with, coh_model_call_options, __VA_ARGS__, )
#define coh_model_call_many(...) COH_MODEL_CALL_MANY_(__VA_ARGS__, )

#define COH_MODEL_(function, type, first, second, ...) \
    COH_CALL(function(first, second, COH_OPTIONS(type, __VA_ARGS__)))
#define COH_MODEL_CALL_MANY_(model, inputs, outputs, ...)     \
    COH_CALL(coh_model_call_many_with(model, inputs, outputs, \
                                      COH_OPTIONS(coh_model_call_options, __VA_ARGS__)))
#endif

#endif
