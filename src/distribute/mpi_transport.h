#ifndef COHORT_DISTRIBUTE_MPI_TRANSPORT_H
#define COHORT_DISTRIBUTE_MPI_TRANSPORT_H

#include "graph/communicator.h"

#include <mpi.h>

bool mpi_is_running(void);
/* Collective. A communicator over a duplicate of `given`, or NULL if that has one process. */
coh_status mpi_transport_open(MPI_Comm given, communicator **link);

#endif
