#ifndef COHORT_COMM_MPI_TRANSPORT_H
#define COHORT_COMM_MPI_TRANSPORT_H

#include "comm/communicator.h"
#include "comm/mpi/library.h"

/* Collective. A communicator over a duplicate of `given`, or NULL if that has one process. */
coh_status mpi_transport_open(MPI_Comm given, communicator **comm);

#endif
