#ifndef COHORT_BASE_NOTICE_H
#define COHORT_BASE_NOTICE_H

#include <cohort/notice.h>

/* Hands a line to the thread's notice handler, if it has one. */
void notice_send(const char *format, ...) COH_PRINTF(1, 2);

#endif
