/* From a row of a tensor to its tokens. */
#ifndef COHORT_NN_PREPROCESSING_TOKENIZER_H
#define COHORT_NN_PREPROCESSING_TOKENIZER_H

#include <cohort/layers/preprocessing.h>

typedef struct tokenizer {
    coh_standardize standardize;
    coh_text_split split;
    int ngrams[COH_MAX_LIST];
} tokenizer;

/* The token lasts until it returns. */
typedef coh_status (*token_visitor)(void *user, int64_t row, coh_span token);

/* Gives the tokens of each row of strings in turn. */
coh_status tokenize(const tokenizer *self, coh_tensor strings, token_visitor visit, void *user);

#endif
