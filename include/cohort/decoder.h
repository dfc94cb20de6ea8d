/* Ops for transformers that generate text. All that give floats have gradients. */
#ifndef COHORT_DECODER_H
#define COHORT_DECODER_H

#include <cohort/tensor.h>

COH_BEGIN_DECLS

/* x times the normal distribution's share below x. */
COH_API coh_tensor coh_gelu(coh_tensor x);
/* GELU by its tanh approximation, as in GPT-2. */
COH_API coh_tensor coh_gelu_tanh(coh_tensor x);
/* x over the root of its mean square plus `epsilon`, along the last axis, times `scale`. */
COH_API coh_tensor coh_rms_normalize(coh_tensor x, coh_tensor scale, double epsilon);

/* Rotary positions for x of (rows, steps, heads, width). `positions` is (steps) or (rows, steps).
 * Element i and element i + width / 2 turn together, as in Llama, by position * base^(-2i / width).
 * The usual base is 10000. */
COH_API coh_tensor coh_rotary(coh_tensor x, coh_tensor positions, double base);

/* Causal attention that stores its keys and values, so that later steps need only their own.
 *
 * The query is (rows, steps, heads, width), and so is the result. Keys and values may have fewer
 * heads, each of which serves a group. The caches are variables of (rows, their heads, capacity,
 * their width) that start as zeros. `position` is an integer scalar: the place of the first of
 * these steps. No shape depends on it, so one program serves every length, and a new text simply
 * starts at 0. Going past the capacity is an error. Replicas share the caches, so use one. */
COH_API coh_tensor coh_cached_attention(coh_tensor query, coh_tensor key, coh_tensor value,
                                        coh_tensor key_cache, coh_tensor value_cache,
                                        coh_tensor position);

/* Draws a class as int32, with the softmax of the last axis as its odds. That axis is dropped. */
COH_API coh_tensor coh_random_categorical(coh_tensor key, coh_tensor logits);
/* The same among the k largest logits. */
COH_API coh_tensor coh_random_top_k(coh_tensor key, coh_tensor logits, int64_t k);

COH_END_DECLS

#endif
