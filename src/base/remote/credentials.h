/* Google's application default credentials: the file that GOOGLE_APPLICATION_CREDENTIALS names, or
 * the one that gcloud wrote, or the machine's own account. The process shares one token. */
#ifndef COHORT_BASE_REMOTE_CREDENTIALS_H
#define COHORT_BASE_REMOTE_CREDENTIALS_H

#include <cohort/core.h>

typedef struct credentials {
    char authorization[8192]; /* a header line; empty without a token */
    char project[160];        /* the header that names who pays, or empty */
    char account[1024];       /* for messages: whose token this is, or why there is none */
} credentials;

/* Having none is no error, since a bucket may be public. */
coh_status credentials_get(credentials *current);
/* The server has turned these down, so this looks for new ones, and tells whether a second try may
 * go differently. */
coh_status credentials_refused(const credentials *used, bool *may_differ);

#endif
