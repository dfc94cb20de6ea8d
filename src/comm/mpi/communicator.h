/* Communicators over MPI. Each call gives a reference that the caller owns, or NULL if this process
 * is the only worker. */
#ifndef COHORT_COMM_MPI_COMMUNICATOR_H
#define COHORT_COMM_MPI_COMMUNICATOR_H

#include "comm/communicator.h"

/* To the processes that the launcher started with this one. */
coh_status mpi_communicator_of_job(communicator **comm);
/* To those of the host program's communicator, given as an MPI_Fint. */
coh_status mpi_communicator_of_host(int handle, communicator **comm);

/* Whether a launcher started this process and no other. */
bool mpi_launched_alone(void);
bool mpi_launched_with_others(void);

#endif
