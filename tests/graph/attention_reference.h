/* Attention and its gradients by the definition, one query at a time and in double precision. */
#ifndef COHORT_TESTS_GRAPH_ATTENTION_REFERENCE_H
#define COHORT_TESTS_GRAPH_ATTENTION_REFERENCE_H

#include "checks.h"

#include <stdlib.h>

enum { QUERY, KEY, VALUE, OUTPUT, ARRAYS };

typedef struct reference {
    coh_attention_options options;
    int64_t queries, keys, heads, groups, width, value_width;
    const float *given[ARRAYS]; /* with the output's gradient */
    const float *bias, *noise;  /* these and the mask have the scores' whole shape */
    const bool *mask, *query_mask;
    double *found[ARRAYS]; /* the three gradients, and the output */
} reference;

static bool is_seen(const reference *r, int64_t row, int64_t i, int64_t j, int64_t score) {
    return (!r->options.causal || j <= i) &&
           (!r->options.window || llabs(i - j) < r->options.window) &&
           (!r->mask || r->mask[score]) && (!r->query_mask || r->query_mask[row * r->queries + i]);
}

static double dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static void add_scaled(double *to, const float *from, double factor, int64_t count) {
    for (int64_t i = 0; factor != 0 && i < count; i++)
        to[i] += factor * from[i];
}

static void refer_to_query(const reference *r, int64_t row, int64_t head, int64_t i) {
    const int64_t query = (row * r->queries + i) * r->heads + head, w = r->width,
                  v = r->value_width;
    const int64_t key = row * r->keys * r->groups + head / (r->heads / r->groups);
    const int64_t first = ((row * r->heads + head) * r->queries + i) * r->keys;
    const double scale = isnan(r->options.scale) ? 1 / sqrt((double)w) : r->options.scale;
    const float *q = r->given[QUERY] + query * w, *upstream = r->given[OUTPUT] + query * v;
    double *weights = calloc(2 * r->keys, sizeof(double)), *slopes = weights + r->keys;
    double top = -INFINITY, total = 0, baseline = 0;
    for (int64_t j = 0; j < r->keys; j++) {
        weights[j] = !is_seen(r, row, i, j, first + j)
                         ? -INFINITY
                         : dot(q, r->given[KEY] + (key + j * r->groups) * w, w) * scale +
                               (r->bias ? r->bias[first + j] : 0);
        top = fmax(top, weights[j]);
    }
    const bool is_empty = top == -INFINITY;
    for (int64_t j = 0; j < r->keys; j++)
        total += weights[j] = is_empty ? r->options.average_if_masked : exp(weights[j] - top);
    for (int64_t j = 0; total > 0 && j < r->keys; j++) {
        const int64_t at = (key + j * r->groups) * v;
        const double kept =
            !r->noise || is_empty
                ? 1
                : (r->noise[first + j] >= (float)r->options.dropout) / (1 - r->options.dropout);
        weights[j] /= total;
        add_scaled(r->found[OUTPUT] + query * v, r->given[VALUE] + at, weights[j] * kept, v);
        add_scaled(r->found[VALUE] + at, upstream, weights[j] * kept, v);
        slopes[j] = weights[j] > 0 ? dot(upstream, r->given[VALUE] + at, v) * kept : 0;
        baseline += weights[j] * slopes[j];
    }
    for (int64_t j = 0; !is_empty && j < r->keys; j++) {
        const int64_t at = (key + j * r->groups) * w;
        const double slope = weights[j] * (slopes[j] - baseline) * scale;
        add_scaled(r->found[QUERY] + query * w, r->given[KEY] + at, slope, w);
        add_scaled(r->found[KEY] + at, q, slope, w);
    }
    free(weights);
}

static const void *spread(coh_tensor x, coh_shape shape) {
    return x.id ? coh_data(coh_broadcast_to(x, shape)) : NULL;
}

/* Takes the query, key, value and the output's gradient. Gives their gradients and the output. */
static void attend_plainly(const coh_tensor *in, const coh_attention_options *options,
                           coh_tensor *out) {
    const coh_shape q = coh_shape_of(in[QUERY]), v = coh_shape_of(in[VALUE]);
    const coh_shape scores = COH_SHAPE(q.dims[0], q.dims[2], q.dims[1], v.dims[1]);
    reference r = {*options,
                   q.dims[1],
                   v.dims[1],
                   q.dims[2],
                   v.dims[2],
                   q.dims[3],
                   v.dims[3],
                   .bias = spread(options->bias, scores),
                   .mask = spread(options->mask, scores),
                   .query_mask = spread(options->query_mask, COH_SHAPE(q.dims[0], q.dims[1]))};
    if (options->dropout > 0)
        r.noise = coh_data(coh_random_uniform(options->dropout_key, scores, 0, 1));
    for (int i = 0; i < ARRAYS; i++) {
        r.given[i] = coh_data(in[i]);
        r.found[i] = calloc(coh_size(in[i]) + 1, sizeof(double));
    }
    for (int64_t i = 0; i < q.dims[0] * r.heads * r.queries; i++)
        refer_to_query(&r, i / r.queries / r.heads, i / r.queries % r.heads, i % r.queries);
    for (int i = 0; i < ARRAYS; i++) {
        out[i] =
            coh_cast(coh_tensor_from(COH_FLOAT64, coh_shape_of(in[i]), r.found[i]), COH_FLOAT32);
        free(r.found[i]);
    }
}

#endif
