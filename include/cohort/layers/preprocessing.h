/* Layers that turn raw values into numbers to learn from, and give the ids that Keras gives.
 *
 *     coh_layer *lookup = coh_string_lookup(.output_mode = COH_ONE_HOT);
 *     coh_adapt(lookup, rows, .column = "island");
 *     coh_symbol *x = coh_apply(lookup, coh_input(1, .dtype = COH_STRING, .name = "island"));
 *
 * The lookups, Hashing and TextVectorization run on the host. Fitting, evaluating and predicting
 * move them into the input pipeline, so they must read the model's inputs or each other. */
#ifndef COHORT_LAYERS_PREPROCESSING_H
#define COHORT_LAYERS_PREPROCESSING_H

#include <cohort/dataset.h>
#include <cohort/layers/core.h>
#include <cohort/ragged.h>

COH_BEGIN_DECLS

/* How a layer gives its ids. All but the first are float32, with one place for each id. */
typedef enum coh_output_mode {
    COH_IDS,
    COH_ONE_HOT,   /* along a new last axis, which replaces one of length 1 */
    COH_MULTI_HOT, /* 1 for each id that the last axis holds */
    COH_COUNTS,    /* how often it holds each */
    COH_TF_IDF,    /* the counts times a weight for each; for layers with a vocabulary */
} coh_output_mode;

/* Ids go to the mask token, if there is one and the mode is COH_IDS, then to the buckets for
 * unknown tokens, and then to the vocabulary. */
#define COH_VOCABULARY_OPTIONS                                                          \
    int max_tokens; /* the most ids, special ones included; no limit by default */      \
    coh_output_mode output_mode;                                                        \
    bool pad_to_max_tokens; /* the encoded axis has max_tokens places */                \
    coh_tensor vocabulary;  /* a vector of tokens; without it, coh_adapt learns them */ \
    coh_tensor idf_weights  /* for COH_TF_IDF with a vocabulary: a weight for each token */

/* With a salt, strings are hashed by SipHash under that key, and otherwise by FarmHash. */
#define COH_SALT_OPTIONS \
    bool salted;         \
    int64_t salt[2]

/* Turns strings into ids by a vocabulary. */
typedef struct coh_string_lookup_options {
    size_t size;
    COH_VOCABULARY_OPTIONS;
    int num_oov_indices;    /* buckets for unknown tokens; 1. With 0, such a token is an error */
    const char *mask_token; /* none by default */
    const char *oov_token;  /* the name of those buckets; "[UNK]" */
    bool invert;            /* from ids to tokens */
    COH_SALT_OPTIONS;
    COH_LAYER_OPTIONS;
} coh_string_lookup_options;
#define COH_STRING_LOOKUP_DEFAULTS .trainable = true, .num_oov_indices = 1, .oov_token = "[UNK]"
COH_API void coh_string_lookup_defaults(coh_string_lookup_options *options, size_t size);
COH_API coh_layer *coh_string_lookup_with(const coh_string_lookup_options *options);

/* An integer token that is not set. */
#define COH_NO_TOKEN INT64_MIN

/* Turns integers into ids by a vocabulary. */
typedef struct coh_integer_lookup_options {
    size_t size;
    COH_VOCABULARY_OPTIONS;
    int num_oov_indices; /* as above */
    int64_t mask_token;  /* COH_NO_TOKEN by default */
    int64_t oov_token;   /* -1 by default */
    bool invert;
    bool hash_oov; /* an unknown token's bucket comes from its hash, rather than its remainder */
    COH_SALT_OPTIONS;
    COH_LAYER_OPTIONS;
} coh_integer_lookup_options;
#define COH_INTEGER_LOOKUP_DEFAULTS \
    .trainable = true, .num_oov_indices = 1, .mask_token = COH_NO_TOKEN, .oov_token = -1
COH_API void coh_integer_lookup_defaults(coh_integer_lookup_options *options, size_t size);
COH_API coh_layer *coh_integer_lookup_with(const coh_integer_lookup_options *options);

/* How text is cleaned before it is split. */
typedef enum coh_standardize {
    COH_LOWER_AND_STRIP_PUNCTUATION, /* of ASCII; other characters stay as they are */
    COH_LOWER,
    COH_STRIP_PUNCTUATION,
    COH_KEEP_TEXT,
} coh_standardize;

/* What the tokens of a text are: its words, its characters, or all of it. */
typedef enum coh_text_split { COH_WHITESPACE, COH_CHARACTERS, COH_NO_SPLIT } coh_text_split;

/* Each row's text becomes tokens, and those become ids: 0 is padding, and 1 an unknown token. */
typedef struct coh_text_vectorization_options {
    size_t size;
    COH_VOCABULARY_OPTIONS;
    int output_sequence_length; /* ids are cut or padded to it; or else to the batch's longest */
    coh_standardize standardize;
    coh_text_split split;
    int ngrams[COH_MAX_LIST]; /* the lengths of the runs of words that are tokens: {1, 2} */
    COH_LAYER_OPTIONS;
} coh_text_vectorization_options;
COH_API void coh_text_vectorization_defaults(coh_text_vectorization_options *options, size_t size);
COH_API coh_layer *coh_text_vectorization_with(const coh_text_vectorization_options *options);

/* Strings, or integers by their decimal text, go to one of `num_bins` ids. */
typedef struct coh_hashing_options {
    size_t size;
    int num_bins;
    coh_output_mode output_mode;
    /* The string or the integer that gets id 0 to itself; none by default. */
    const char *mask_text;
    int64_t mask_value;
    COH_SALT_OPTIONS;
    COH_LAYER_OPTIONS;
} coh_hashing_options;
#define COH_HASHING_DEFAULTS .trainable = true, .mask_value = COH_NO_TOKEN
COH_API void coh_hashing_defaults(coh_hashing_options *options, size_t size);
COH_API coh_layer *coh_hashing_with(const coh_hashing_options *options);

/* A number's id is how many boundaries are at or below it. */
typedef struct coh_discretization_options {
    size_t size;
    int num_bins;              /* coh_adapt finds the boundaries of this many equal shares */
    coh_tensor bin_boundaries; /* or else they are given, ascending */
    double epsilon;            /* the error that those shares may have; 0.01 */
    coh_output_mode output_mode;
    COH_LAYER_OPTIONS;
} coh_discretization_options;
#define COH_DISCRETIZATION_DEFAULTS .trainable = true, .epsilon = 0.01
COH_API void coh_discretization_defaults(coh_discretization_options *options, size_t size);
COH_API coh_layer *coh_discretization_with(const coh_discretization_options *options);

/* Encodes ids from 0 to num_tokens - 1. Any other sets no place. */
typedef struct coh_category_encoding_options {
    size_t size;
    int num_tokens;
    coh_output_mode output_mode; /* COH_MULTI_HOT by default */
    COH_LAYER_OPTIONS;
} coh_category_encoding_options;
#define COH_CATEGORY_ENCODING_DEFAULTS .trainable = true, .output_mode = COH_MULTI_HOT
COH_API void coh_category_encoding_defaults(coh_category_encoding_options *options, size_t size);
COH_API coh_layer *coh_category_encoding_with(const coh_category_encoding_options *options);

typedef struct coh_adapt_options {
    size_t size;
    const char *column; /* by default the first that is no target or weight */
    int64_t steps;      /* the most elements to read; all by default */
} coh_adapt_options;
COH_API void coh_adapt_defaults(coh_adapt_options *options, size_t size);

/* Learns from one pass over a column, batched or not: Normalization its mean and variance and
 * Discretization its boundaries, both without any NaN, and a lookup or TextVectorization its
 * vocabulary, commonest first. Adapt a layer before making a model of it, unless that changes no
 * shape, and in any case before compiling. Every worker must be given the same data. */
COH_API coh_status coh_adapt_with(coh_layer *layer, coh_dataset *data,
                                  const coh_adapt_options *options);
/* The same for an array of rows. */
COH_API coh_status coh_adapt_to(coh_layer *layer, coh_tensor rows);

/* A layer's token for each id, special ones included: strings, or int64. */
COH_API coh_tensor coh_layer_vocabulary(const coh_layer *layer);
/* Their number, which is an Embedding's input_dim. */
COH_API int coh_layer_vocabulary_size(const coh_layer *layer);

COH_END_DECLS

#ifndef __cplusplus
#define coh_string_lookup(...)                                                                \
    COH_LAYER_(coh_string_lookup_with, coh_string_lookup_options, COH_STRING_LOOKUP_DEFAULTS, \
               "ie:" #__VA_ARGS__, __VA_ARGS__)
#define coh_integer_lookup(...)                                                                  \
    COH_LAYER_(coh_integer_lookup_with, coh_integer_lookup_options, COH_INTEGER_LOOKUP_DEFAULTS, \
               "ie:" #__VA_ARGS__, __VA_ARGS__)
#define coh_text_vectorization(...)                                                             \
    COH_LAYER_(coh_text_vectorization_with, coh_text_vectorization_options, COH_LAYER_DEFAULTS, \
               "ie:" #__VA_ARGS__, __VA_ARGS__)
#define coh_hashing(...)                                                                        \
    COH_LAYER_(coh_hashing_with, coh_hashing_options, COH_HASHING_DEFAULTS, "ie:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_discretization(...)                                                                  \
    COH_LAYER_(coh_discretization_with, coh_discretization_options, COH_DISCRETIZATION_DEFAULTS, \
               "i:" #__VA_ARGS__, __VA_ARGS__)
#define coh_category_encoding(...)                                        \
    COH_LAYER_(coh_category_encoding_with, coh_category_encoding_options, \
               COH_CATEGORY_ENCODING_DEFAULTS, "ie:" #__VA_ARGS__, __VA_ARGS__)

/* coh_adapt(layer, dataset, .column = "island") */
#define coh_adapt(...) COH_ADAPT_(__VA_ARGS__, )
#define COH_ADAPT_(layer, data, ...) \
    COH_CALL(coh_adapt_with(layer, data, COH_OPTIONS(coh_adapt_options, __VA_ARGS__)))
#endif

#endif
