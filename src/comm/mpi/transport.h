#ifndef COHORT_COMM_MPI_TRANSPORT_H
#define COHORT_COMM_MPI_TRANSPORT_H

#include "comm/communicator.h"

#include <mpi.h>

bool mpi_is_running(void);
/* Collective. A communicator over a duplicate of `given`, or NULL if that has one process. */
coh_status mpi_transport_open(MPI_Comm given, communicator **comm);

#endif
