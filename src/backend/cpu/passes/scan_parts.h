/* The inside of a loop's plan: scan.c makes it, and scan_run.c runs it. */
#ifndef COHORT_CPU_PASSES_SCAN_PARTS_H
#define COHORT_CPU_PASSES_SCAN_PARTS_H

#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/kept_product.h"
#include "backend/cpu/passes/scan.h"
#include "graph/scan.h"

/* Memory for some rows: a value of the outer graph, a constant, or else a thread's register. */
typedef struct scan_area {
    int node;                        /* of the outer graph, or NONE */
    char *data;                      /* a constant's, or during a run the node's */
    int64_t row_stride, step_stride; /* in bytes */
    int first_action, last_action;   /* a register's life */
    size_t offset;                   /* a register's place, for each row of a block */
} scan_area;

/* Columns of an area. */
typedef struct scan_view {
    int area;
    int64_t column, width, item;
} scan_view;

typedef enum scan_verb {
    SCAN_COPY,
    SCAN_REPEAT, /* one column into all */
    SCAN_ZERO,
    SCAN_MAP,
    SCAN_MULTIPLY,
    SCAN_REDUCE,
} scan_verb;

typedef struct scan_action {
    scan_verb verb;
    scan_view out, in[3];
    bool is_dense; /* the views' rows have no gaps, so all rows are one run */
    elementwise_loop map;
    float (*reduce)(const float *row, int64_t count);
    int matrix;
} scan_action;

typedef struct scan_matrix {
    int node; /* of the outer graph */
    bool transposed;
    kept_matrix kept;
} scan_matrix;

typedef enum scan_phase { SCAN_BEFORE, SCAN_EACH_STEP, SCAN_AFTER, SCAN_PHASES } scan_phase;

struct scan_plan {
    const scan_body *body;
    const kept_products *products;
    LIST(scan_area) areas;
    LIST(scan_action) actions[SCAN_PHASES];
    LIST(scan_matrix) matrices;
    size_t register_bytes; /* for each row of a block */
};

static inline bool scan_is_register(const scan_area *area) {
    return area->node == NONE && !area->data;
}

#endif
