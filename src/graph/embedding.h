/* Embeddings: matrices of which a step reads and changes only the rows that its ids name.
 *
 * An embedding's gradient and update are always recorded as dense formulas, which any back end can
 * run. Where the same can be done to just those rows, an optimizer also offers that, and the offer
 * is taken if nothing else has been assigned to the variables by the end of the trace.
 *
 * A large embedding may be a sharded variable (mirror.h). Shards are cut by element, so a row may
 * lie on two workers. */
#ifndef COHORT_GRAPH_EMBEDDING_H
#define COHORT_GRAPH_EMBEDDING_H

#include "graph/trace.h"

/* The sum of the rows that the last axis of `ids` names, each times its weight if `weights` is
 * given. The caller checks that the ids are in range. If `is_padded`, -1 stands for no row.
 * OP_LOOKUP has the inputs (matrix, ids) or (matrix, ids, weights). */
coh_tensor embedding_lookup(coh_tensor matrix, coh_tensor ids, coh_tensor weights, bool is_padded);

/* The gradient that such a lookup in `matrix` has, if `upstream` is that of its result. */
coh_tensor embedding_gradient(coh_tensor matrix, coh_tensor upstream, coh_tensor ids,
                              coh_tensor weights, bool is_padded);

/* In `index` of an OP_SCATTER_ADD whose indices a check has already tried. */
enum { INDICES_ARE_CHECKED = 1 };

typedef enum row_rule_kind {
    ROW_RULE_NONE,
    ROW_RULE_SGD,
    ROW_RULE_ADAGRAD,
    ROW_RULE_LAZY_ADAM, /* leaves a row alone if its gradient is zero */
} row_rule_kind;

typedef struct row_rule {
    row_rule_kind kind;
    float epsilon, mean_rate, power_rate; /* the rates are one less the betas */
    float limit;                          /* to which the gradient is clipped, unless it is zero */
} row_rule;

enum { EMBEDDING_MOST_VARIABLES = 3 };

/* The inputs of OP_UPDATE_ROWS start with `index` variables: the embedding and its slots. After
 * them come these, and then the terms of the gradient. A term without weights has its ids twice. */
enum { UPDATE_STEP_SIZE, UPDATE_RULE, UPDATE_FIRST_TERM };
enum { TERM_UPSTREAM, TERM_IDS, TERM_WEIGHTS, TERM_INPUTS };

typedef struct row_offer {
    int update;                          /* a node, */
    int dense[EMBEDDING_MOST_VARIABLES]; /* and those that it can stand in for */
} row_offer;

/* True in a trace in which nothing has been assigned to the variables so far. */
bool embedding_is_untouched(const coh_tensor *variables, int count);
/* Says that what has just been assigned to untouched variables, an embedding and its slots, is what
 * the rule makes of them. `gradient` is summed over the replicas. Nothing is offered unless that
 * comes from lookups alone. */
coh_status embedding_offer_update(const row_rule *rule, coh_tensor step_size, coh_tensor gradient,
                                  const coh_tensor *variables, int count);
void embedding_take_offers(trace *ending);

/* Counts the terms of a traced gradient that is summed over the replicas, and lists up to `room` of
 * them in `terms`. It has none unless it comes from lookups alone. */
coh_status embedding_list_terms(coh_tensor gradient, coh_tensor *terms, int room, int *count);

/* How many of a node's first inputs are variables of which it touches only some rows. */
static inline int embedding_operands(const node *n) {
    return node_kind(n) == OP_UPDATE_ROWS ? n->op.index : node_kind(n) == OP_LOOKUP;
}

#endif
