/* Layers over the steps of (batch, steps, features). The time to compile one does not depend on the
 * number of steps. Steps that the input's mask rules out leave the state as it is. */
#ifndef COHORT_LAYERS_RECURRENT_H
#define COHORT_LAYERS_RECURRENT_H

#include <cohort/layers/core.h>

COH_BEGIN_DECLS

/* Keras's LSTM, GRU and SimpleRNN. Apply one to the sequences alone, or to them and its initial
 * states: two for an LSTM, else one. */
typedef struct coh_recurrent_options {
    size_t size;
    int units;
    coh_activation activation;           /* COH_TANH by default */
    coh_activation recurrent_activation; /* of the gates; COH_SIGMOID by default */
    bool use_bias;                       /* true by default */
    bool return_sequences;               /* the output of each step, not just the last */
    bool return_state;                   /* the last states follow: see coh_symbol_output */
    bool go_backwards;                   /* the outputs then come in that order too */
    bool zero_output_for_mask;           /* at a masked step, in place of the output before */
    bool unit_forget_bias;               /* LSTM: the forget gate's bias starts at 1; true */
    bool reset_after;                    /* GRU: the gate follows the product; true */
    double dropout, recurrent_dropout;   /* of inputs and of the state, alike at all steps */
    int64_t seed;                        /* of the dropout */
    coh_initializer kernel_initializer, recurrent_initializer, bias_initializer;
    coh_regularizer kernel_regularizer, recurrent_regularizer, bias_regularizer;
    coh_constraint kernel_constraint, recurrent_constraint, bias_constraint;
    COH_LAYER_OPTIONS;
    /* If true, each row starts from the state that it ended with in the last batch. The model's
     * input needs a `batch_size`, and every batch must have that many rows. */
    int64_t stateful;
} coh_recurrent_options;
#define COH_RECURRENT_DEFAULTS                                                      \
    .trainable = true, .activation = COH_TANH, .recurrent_activation = COH_SIGMOID, \
    .use_bias = true, .unit_forget_bias = true, .reset_after = true
COH_API void coh_recurrent_defaults(coh_recurrent_options *options, size_t size);
COH_API coh_layer *coh_lstm_with(const coh_recurrent_options *options);
COH_API coh_layer *coh_gru_with(const coh_recurrent_options *options);
COH_API coh_layer *coh_simple_rnn_with(const coh_recurrent_options *options);

/* How the outputs of the two directions are joined. */
typedef enum coh_merge_mode {
    COH_MERGE_CONCAT,
    COH_MERGE_SUM,
    COH_MERGE_MUL,
    COH_MERGE_AVE,
    COH_MERGE_NONE, /* two outputs */
} coh_merge_mode;

/* Runs a layer in both directions: coh_bidirectional(coh_lstm(64)). Initial and last states are the
 * forward layer's, then the backward one's. The layers become part of it, and can serve nowhere
 * else. */
typedef struct coh_bidirectional_options {
    size_t size;
    coh_layer *layer;
    coh_merge_mode merge_mode;
    coh_layer *backward_layer; /* by default one like `layer` that goes backwards */
    COH_LAYER_OPTIONS;
} coh_bidirectional_options;
COH_API void coh_bidirectional_defaults(coh_bidirectional_options *options, size_t size);
COH_API coh_layer *coh_bidirectional_with(const coh_bidirectional_options *options);

/* Applies a layer, or a model through coh_as_layer, to each step of (batch, steps, ...). */
typedef struct coh_time_distributed_options {
    size_t size;
    coh_layer *layer;
    COH_LAYER_OPTIONS;
} coh_time_distributed_options;
COH_API void coh_time_distributed_defaults(coh_time_distributed_options *options, size_t size);
COH_API coh_layer *coh_time_distributed_with(const coh_time_distributed_options *options);

/* Masks the steps at which all features are `mask_value`, and makes them zero. */
typedef struct coh_masking_options {
    size_t size;
    double mask_value;
    COH_LAYER_OPTIONS;
} coh_masking_options;
COH_API void coh_masking_defaults(coh_masking_options *options, size_t size);
COH_API coh_layer *coh_masking_with(const coh_masking_options *options);

/* Turns (batch, features) into (batch, n, features). */
typedef struct coh_repeat_vector_options {
    size_t size;
    int n;
    COH_LAYER_OPTIONS;
} coh_repeat_vector_options;
COH_API void coh_repeat_vector_defaults(coh_repeat_vector_options *options, size_t size);
COH_API coh_layer *coh_repeat_vector_with(const coh_repeat_vector_options *options);

COH_END_DECLS

#ifndef __cplusplus
#define coh_lstm(...)                                                                              \
    COH_LAYER_(coh_lstm_with, coh_recurrent_options, COH_RECURRENT_DEFAULTS, "ieeb:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_gru(...)                                                                              \
    COH_LAYER_(coh_gru_with, coh_recurrent_options, COH_RECURRENT_DEFAULTS, "ieeb:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_simple_rnn(...)                                                        \
    COH_LAYER_(coh_simple_rnn_with, coh_recurrent_options, COH_RECURRENT_DEFAULTS, \
               "ieeb:" #__VA_ARGS__, __VA_ARGS__)
#define coh_bidirectional(...)                                                        \
    COH_LAYER_(coh_bidirectional_with, coh_bidirectional_options, COH_LAYER_DEFAULTS, \
               "*e*:" #__VA_ARGS__, __VA_ARGS__)
#define coh_time_distributed(...)                                                           \
    COH_LAYER_(coh_time_distributed_with, coh_time_distributed_options, COH_LAYER_DEFAULTS, \
               "*:" #__VA_ARGS__, __VA_ARGS__)
#define coh_masking(...)                                                                     \
    COH_LAYER_(coh_masking_with, coh_masking_options, COH_LAYER_DEFAULTS, "n:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_repeat_vector(...)                                                        \
    COH_LAYER_(coh_repeat_vector_with, coh_repeat_vector_options, COH_LAYER_DEFAULTS, \
               "i:" #__VA_ARGS__, __VA_ARGS__)
#endif

#endif
