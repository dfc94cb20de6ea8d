/* An embedding layer that is configured by tables and features, as TensorFlow's TPUEmbedding is.
 *
 *     coh_layer *embed = coh_feature_embedding(
 *         COH_TABLES({"films", .rows = 200000, .width = 16}),
 *         COH_FEATURES({"next", "films"}, {"watched", "films", .max_ids = 100}));
 *     coh_symbol *first = coh_apply(embed, next, watched), *second = coh_symbol_output(first, 1);
 *
 * It takes an input for each feature, followed by the weights if the feature has any, and gives an
 * output for each. An input is a ragged list for each row, one id, or an array whose last axis is a
 * list. In an array, -1 or the empty string stands for no id. An empty list gives zeros. */
#ifndef COHORT_LAYERS_FEATURES_H
#define COHORT_LAYERS_FEATURES_H

#include <cohort/layers/core.h>
#include <cohort/optimizer.h>

COH_BEGIN_DECLS

/* A table of `rows` vectors, each `width` long. */
typedef struct coh_embedding_table {
    const char *name;
    int64_t rows; /* with a vocabulary it may be left out */
    int width;
    coh_initializer initializer; /* uniform within 0.05 by default, as for coh_embedding */
    coh_optimizer *optimizer;    /* its settings, in place of the model's optimizer */
    coh_split split;
    /* Strings and large ids need one of these. Both give the rows that Keras's layers would. */
    bool hashed;           /* as Hashing with a bin for each row */
    coh_tensor vocabulary; /* strings or integers, for the rows from 1 on; others get row 0 */
} coh_embedding_table;

/* How the rows for a list of ids become a feature's output. */
typedef enum coh_combiner {
    COH_COMBINE_MEAN, /* the weighted sum over the sum of the weights */
    COH_COMBINE_SUM,
    COH_COMBINE_SQRTN, /* the weighted sum over the root of the sum of the weights' squares */
    COH_COMBINE_NONE,  /* a sequence of rows, with a mask */
} coh_combiner;

/* An input whose ids are looked up in the table of that name. */
typedef struct coh_embedding_feature {
    const char *name, *table;
    coh_combiner combiner;
    bool weighted;
    int max_ids; /* in a ragged list, where more are an error; 32 by default */
} coh_embedding_feature;

/* COH_TABLES(...) and COH_FEATURES(...). `item_size` is sizeof one item, which lets it grow. */
typedef struct coh_embedding_tables {
    int count;
    size_t item_size;
    const coh_embedding_table *items;
} coh_embedding_tables;
typedef struct coh_embedding_features {
    int count;
    size_t item_size;
    const coh_embedding_feature *items;
} coh_embedding_features;

typedef struct coh_feature_embedding_options {
    size_t size;
    coh_embedding_tables tables;
    coh_embedding_features features;
    COH_LAYER_OPTIONS;
} coh_feature_embedding_options;
COH_API void coh_feature_embedding_defaults(coh_feature_embedding_options *options, size_t size);
/* It copies all that it is given. Its weights are the tables, in order. */
COH_API coh_layer *coh_feature_embedding_with(const coh_feature_embedding_options *options);

COH_END_DECLS

#ifndef __cplusplus
#define coh_feature_embedding(...)                                                            \
    COH_LAYER_(coh_feature_embedding_with, coh_feature_embedding_options, COH_LAYER_DEFAULTS, \
               "***:" #__VA_ARGS__, __VA_ARGS__)
#define COH_TABLES(...) COH_SIZED_LIST_(coh_embedding_table, __VA_ARGS__)
#define COH_FEATURES(...) COH_SIZED_LIST_(coh_embedding_feature, __VA_ARGS__)
#define COH_SIZED_LIST_(type, ...)                                                    \
    (type##s) {                                                                       \
        (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)), sizeof(type), (type[]) { \
            __VA_ARGS__                                                               \
        }                                                                             \
    }
#endif

#endif
