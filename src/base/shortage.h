/* Keeps a lack of memory from being overlooked, by us or by the libraries that we call. */
#ifndef COHORT_BASE_SHORTAGE_H
#define COHORT_BASE_SHORTAGE_H

#include "base/error.h"

/* Forgets the failure of an optional step, as error_rewind does. Running out of memory is never
 * forgotten, and is the only error that this returns. */
coh_status error_forgive(error_mark mark);

/* Fails unless the process could take this much more. It is for just before a call into a library
 * that does not survive a failed allocation. */
coh_status memory_check_room(size_t bytes);

#endif
