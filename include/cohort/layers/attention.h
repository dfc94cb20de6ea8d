/* Attention: with many heads, as in transformers, or with one. */
#ifndef COHORT_LAYERS_ATTENTION_H
#define COHORT_LAYERS_ATTENTION_H

#include <cohort/layers/core.h>

COH_BEGIN_DECLS

/* Apply it to (query, value), to (query, value, key) or to (query, value, key, mask). The mask is
 * (batch, queries, keys), and true where a query may attend. With `return_attention_scores`, the
 * scores are a second output: see coh_symbol_output. */
typedef struct coh_multi_head_attention_options {
    size_t size;
    int num_heads, key_dim;
    int value_dim;  /* key_dim by default */
    double dropout; /* of the scores */
    bool use_bias;  /* true by default */
    bool use_gate;  /* multiplies each head's result by a sigmoid of the query */
    bool use_causal_mask, return_attention_scores;
    int sliding_window;               /* unless zero, only keys nearer than this are attended to */
    int output_shape[COH_MAX_LIST];   /* in place of the query's last axis */
    int attention_axes[COH_MAX_LIST]; /* by default all but the first and the last */
    coh_initializer kernel_initializer, bias_initializer;
    coh_regularizer kernel_regularizer, bias_regularizer;
    coh_constraint kernel_constraint, bias_constraint;
    int64_t seed; /* of the dropout */
    COH_LAYER_OPTIONS;
    int64_t num_key_value_heads; /* only for the grouped one */
} coh_multi_head_attention_options;
#define COH_MULTI_HEAD_ATTENTION_DEFAULTS .trainable = true, .use_bias = true
COH_API void coh_multi_head_attention_defaults(coh_multi_head_attention_options *options,
                                               size_t size);
COH_API coh_layer *coh_multi_head_attention_with(const coh_multi_head_attention_options *options);
/* The same on (batch, steps, features), where groups of the `num_heads` queries share a key and a
 * value: coh_group_query_attention(8, 64, .num_key_value_heads = 2). It takes no `value_dim`,
 * `output_shape` or `attention_axes`. */
COH_API coh_layer *coh_group_query_attention_with(const coh_multi_head_attention_options *options);

/* How a query and a key give a score: their dot product, or the sum of tanh(query + key). */
typedef enum coh_score_mode { COH_SCORE_DOT, COH_SCORE_CONCAT } coh_score_mode;

/* Luong's attention, without projections. Apply it to (query, value) or (query, value, key). */
typedef struct coh_attention_layer_options {
    size_t size;
    bool use_scale; /* learns a factor */
    coh_score_mode score_mode;
    double dropout; /* of the scores */
    bool use_causal_mask, return_attention_scores;
    int64_t seed;
    COH_LAYER_OPTIONS;
} coh_attention_layer_options;
COH_API void coh_attention_layer_defaults(coh_attention_layer_options *options, size_t size);
COH_API coh_layer *coh_attention_layer_with(const coh_attention_layer_options *options);

typedef coh_attention_layer_options coh_additive_attention_options;
#define COH_ADDITIVE_ATTENTION_DEFAULTS .trainable = true, .use_scale = true
COH_API void coh_additive_attention_defaults(coh_additive_attention_options *options, size_t size);
/* Bahdanau's: the sum of tanh(query + key), with a learned factor for each feature. */
COH_API coh_layer *coh_additive_attention_with(const coh_additive_attention_options *options);

COH_END_DECLS

#ifndef __cplusplus
#define coh_attention_layer(...)                                                          \
    COH_LAYER_(coh_attention_layer_with, coh_attention_layer_options, COH_LAYER_DEFAULTS, \
               "ben:" #__VA_ARGS__, __VA_ARGS__)
#define coh_additive_attention(...)                                         \
    COH_LAYER_(coh_additive_attention_with, coh_additive_attention_options, \
               COH_ADDITIVE_ATTENTION_DEFAULTS, "bn:" #__VA_ARGS__, __VA_ARGS__)
#define coh_group_query_attention(...)                                           \
    COH_LAYER_(coh_group_query_attention_with, coh_multi_head_attention_options, \
               COH_MULTI_HEAD_ATTENTION_DEFAULTS, "iiinb:" #__VA_ARGS__, __VA_ARGS__)
#define coh_multi_head_attention(...)                                           \
    COH_LAYER_(coh_multi_head_attention_with, coh_multi_head_attention_options, \
               COH_MULTI_HEAD_ATTENTION_DEFAULTS, "iiinb:" #__VA_ARGS__, __VA_ARGS__)
#endif

#endif
