/* The layers with a vocabulary: StringLookup, IntegerLookup and TextVectorization. */
#ifndef COHORT_NN_PREPROCESSING_LOOKUP_H
#define COHORT_NN_PREPROCESSING_LOOKUP_H

#include "base/vocabulary.h"
#include "nn/preprocessing/adapt.h"
#include "nn/preprocessing/encoding.h"
#include "nn/preprocessing/tokenizer.h"

typedef enum lookup_kind { LOOKUP_STRINGS, LOOKUP_INTEGERS, LOOKUP_TEXT } lookup_kind;

/* The options of all three. */
typedef struct lookup {
    lookup_kind kind;
    COH_VOCABULARY_OPTIONS; /* its tensors serve only until the layer is prepared */
    COH_SALT_OPTIONS;
    int num_oov_indices;
    bool invert, hash_oov;
    const char *mask_text, *oov_text; /* of strings; */
    int64_t mask_value, oov_value;    /* and of integers */
    tokenizer text;
    int output_sequence_length;

    char *own_texts[2];
    vocabulary tokens; /* without the special ones */
    float *idf;        /* for COH_TF_IDF: `lookup_depth` weights */
    bool is_given;     /* the vocabulary is part of the config, and cannot be adapted */
    bool is_known;     /* it has been given, adapted or loaded */
    int declared_size; /* until then, what a config says */
} lookup;

/* NULL for a layer of another class. */
lookup *lookup_of(const coh_layer *layer);

/* The ids that come before the vocabulary's. */
int lookup_special_ids(const lookup *self);
int lookup_size(const lookup *self);
/* The length of an encoded axis. */
int lookup_depth(const lookup *self);
/* Any id but those of the mask and the vocabulary gives the unknown token. */
coh_span lookup_token(const lookup *self, int64_t id);
/* True for the mask token, if there is one. */
bool lookup_masks(const lookup *self, coh_span token);
/* Sets the id, which is -1 for a mask that has none. */
coh_status lookup_find(const lookup *self, coh_span token, int64_t *id);
/* The token of each int64 id. */
coh_tensor lookup_tokens(const lookup *self, coh_tensor ids);
coh_status lookup_check_input(const lookup *self, const coh_spec *input);
/* Gives the tokens of each row in turn. */
coh_status lookup_each_token(const lookup *self, coh_tensor values, token_visitor visit,
                             void *user);

/* Checks the options, and takes in a vocabulary that they give. */
coh_status lookup_prepare(lookup *self);
/* Adds a token that must be new. */
coh_status lookup_add_token(lookup *self, coh_span token);
/* From the weights of the last `count` ids. Any special ids before them get their mean. */
coh_status lookup_set_idf(lookup *self, const float *weights, int count);
void lookup_free(lookup *self);

coh_status lookup_adapt(coh_layer *layer, const adapt_source *source);

/* In Keras's files. A vocabulary that was adapted is an asset, with a token on each line, unless
 * Keras could not read that back; any other is in the config. */
void lookup_map(coh_layer *layer, config *c);
/* True if the layer's file is to have the asset, and for a layer that was just read, has it. */
bool lookup_has_asset(const lookup *self);
/* Free it with memory_free. */
char *lookup_write_asset(const lookup *self, size_t *size);
coh_status lookup_read_asset(lookup *self, const char *text, size_t size);

#endif
