/* Stands in front of malloc, its relatives and pthread_create for the whole process, so that what
 * libc, json-c, libzip and the codecs ask for on the library's behalf can be refused too.
 *
 * HDF5 and json-c's parser are spared, because they crash when they are refused. The
 * library makes sure of room before it calls them, which test_memory_cap.c tests. */
#ifndef COHORT_TESTS_FAULTS_ALLOCATOR_H
#define COHORT_TESTS_FAULTS_ALLOCATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Until allocator_stop, notes for each request a hash of its nearest callers, or 0 if it is spared.
 * Requests beyond the capacity are only counted. */
void allocator_survey(uint64_t *callers, size_t capacity);
/* Refuses the request with this number, and with `lasts` all later ones. */
void allocator_refuse(size_t place, bool lasts);
/* Gives the number of requests since either call. */
size_t allocator_stop(void);
/* Prints the callers of the first request that was refused, for addr2line. */
void allocator_print_refusal(void);

#endif
