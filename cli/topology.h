/* How the current strategy lies on hosts, processes and threads. */
#ifndef COHORT_CLI_TOPOLOGY_H
#define COHORT_CLI_TOPOLOGY_H

#include <stdio.h>

int topology_hosts(void);

/* Ends a line with "8 replicas, 4 processes on 2 hosts, 16 threads each". */
void topology_print(FILE *stream);

/* Names the launcher's flag if its binding leaves cores idle. */
void topology_check_binding(void);

#endif
