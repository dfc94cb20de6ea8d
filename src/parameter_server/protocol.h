/* The messages of asynchronous training. Each starts with one of these structs, which have no
 * padding. The values that follow have no framing, since all tasks derive the same layout from the
 * job, and so a message of any other length is refused. docs/clusters.md tells the whole story. */
#ifndef COHORT_PARAMETER_SERVER_PROTOCOL_H
#define COHORT_PARAMETER_SERVER_PROTOCOL_H

#include <stdint.h>

/* What the tasks of a job must have in common. */
enum {
    FACT_VARIABLES,
    FACT_SEED,
    FACT_COLUMNS,
    FACT_CLASSES,
    FACT_DATA,
    FACT_OPTIMIZERS,
    FACT_STEPS,
    FACT_AGREED,
    FACT_WEIGHTS, /* 0, which goes with any, unless they come from a file */
    FACT_COUNT
};

/* An era starts whenever the chief loads the servers, and its steps count from 0. */

/* MESSAGE_HELLO, from workers and servers to the chief, all the time. */
typedef struct hello {
    int64_t job;
    uint64_t era; /* that a server holds, or 0 */
    uint64_t facts[FACT_COUNT];
} hello;

/* MESSAGE_FINISH from the chief, with the message of a failure, and MESSAGE_GOODBYE in answer. */
typedef struct job_end {
    int64_t job, status;
} job_end;

/* MESSAGE_LOAD, with all of a server's pieces, and MESSAGE_LOADED in answer. */
typedef struct loading {
    uint64_t era;
    uint64_t scheduled; /* a bit for each optimizer whose rate follows its schedule */
} loading;

/* MESSAGE_GATHER, and MESSAGE_STATE in answer, with all of the server's pieces. */
typedef struct gathering {
    uint64_t era;
    int64_t applied; /* steps */
} gathering;

/* MESSAGE_ASSIGN, with the routine's arguments. */
typedef struct assignment {
    uint64_t era;
    int64_t step, routine;
    int64_t pass, position; /* of the batch, unless the routine's data is the worker's own */
} assignment;

typedef enum outcome {
    OUTCOME_DONE,      /* all servers have applied the step; the routine's outputs follow */
    OUTCOME_NO_BATCH,  /* the pass ends before that position */
    OUTCOME_OTHER_ERA, /* a server has lost its state */
    OUTCOME_FAILED,    /* the message follows */
    OUTCOME_MALFORMED, /* only from servers, as is the next */
    OUTCOME_NOT_FINITE,
} outcome;

/* MESSAGE_REPORT, a worker's one answer to each assignment. */
typedef struct report {
    uint64_t era;
    int64_t step, outcome, status;
} report;

typedef enum wanted { WANTED_NOTHING, WANTED_CHANGING, WANTED_ALL } wanted;

/* MESSAGE_PULL and MESSAGE_PUSH. A push has the gradient of each piece that the routine trains, and
 * then the old and the new value of each that it assigns. */
typedef struct request {
    uint64_t era, ticket;
    int64_t step, routine; /* of a push */
    int64_t wanted;        /* in the answer */
    int64_t row_lists;
} request;

/* What a request's `row_lists` says about the embeddings that can travel by row. A list is a count,
 * so many row numbers within a piece, and in a push then a gradient for each. All counts and
 * numbers are int64. */
enum {
    EMBEDDINGS_WHOLE,  /* they are like other variables */
    EMBEDDINGS_BY_ROW, /* no answer has them, and a push starts with a list for each of their pieces
                        */
    /* A pull with a list for each piece of the variable that `routine` numbers. The answer has just
     * those rows. */
    EMBEDDING_ROWS_WANTED,
};

/* MESSAGE_ANSWER, with the pieces that were wanted. */
typedef struct answer {
    uint64_t ticket;
    int64_t outcome, applied;
} answer;

#endif
