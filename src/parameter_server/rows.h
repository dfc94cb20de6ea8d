/* The lists in which rows of embeddings travel: see EMBEDDINGS_BY_ROW in protocol.h. */
#ifndef COHORT_PARAMETER_SERVER_ROWS_H
#define COHORT_PARAMETER_SERVER_ROWS_H

#include "parameter_server/job.h"

typedef LIST(char) row_bytes;

/* For workers */

/* Some rows of one embedding that a step is about to read. */
typedef struct row_request {
    int embedding; /* among the job's shared variables */
    const int64_t *ids;
    int64_t count;
} row_request;

coh_status rows_list_request(const job *work, int server, const row_request *rows_wanted,
                             row_bytes *lists);
size_t rows_answer_bytes(const job *work, int server, const row_request *rows_wanted);
/* Writes the rows into the embedding's storage. The answers' lengths have been checked. */
void rows_take_answers(const job *work, const row_request *rows_wanted,
                       comm_message *const *from_servers);
/* `terms` are the last outputs of the routine's diverted function. */
coh_status rows_list_gradients(const routine *source, const coh_tensor *terms, int server,
                               row_bytes *lists);

/* For servers */

/* Reads past a list. False if it is cut short or names a row that the piece lacks. */
bool rows_skip_list(const job *work, const piece *part, bool has_gradients, comm_message *item,
                    int64_t *count);
/* These read a list that is sound. The first adds the rows that it asks for to `answer`. The second
 * gives its ids and gradients with a batch axis of `rows`, padded with -1 and 0. */
coh_status rows_answer(const job *work, const piece *part, const float *values, comm_message *item,
                       row_bytes *answer_rows);
coh_status rows_read_gradients(const job *work, const piece *part, comm_message *item, int64_t rows,
                               coh_tensor pair[2]);

#endif
