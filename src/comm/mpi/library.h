/* MPI's functions and constants, from a library that is loaded on first use. */
#ifndef COHORT_COMM_MPI_LIBRARY_H
#define COHORT_COMM_MPI_LIBRARY_H

#include "base/library.h"
#include "comm/communicator.h"

#include <mpi.h>

/* clang-format off */
#define MPI_FUNCTIONS(X)                                                                         \
    X(MPI_Initialized) X(MPI_Cancel) X(MPI_Comm_dup) X(MPI_Comm_free) X(MPI_Comm_rank)           \
    X(MPI_Comm_set_errhandler) X(MPI_Comm_size) X(MPI_Comm_test_inter) X(MPI_Error_string)       \
    X(MPI_Finalize) X(MPI_Finalized) X(MPI_Get_address) X(MPI_Init_thread) X(MPI_Irecv)          \
    X(MPI_Isend) X(MPI_Request_free) X(MPI_Test) X(MPI_Type_commit) X(MPI_Type_create_hindexed)  \
    X(MPI_Type_free)
/* clang-format on */

#ifdef OPEN_MPI
/* clang-format off */
#define MPI_OWN_SYMBOLS(X)                                                                       \
    X(MPI_Comm_f2c) X(ompi_mpi_comm_world) X(ompi_mpi_comm_null) X(ompi_mpi_byte)                \
    X(ompi_mpi_datatype_null) X(ompi_mpi_errors_return) X(ompi_request_null)
/* clang-format on */
#elif defined(MPI_Comm_f2c)
#define MPI_OWN_SYMBOLS(X)
#else
#define MPI_OWN_SYMBOLS(X) X(MPI_Comm_f2c)
#endif

#define MPI_SYMBOLS(X) MPI_FUNCTIONS(X) MPI_OWN_SYMBOLS(X)
extern struct mpi_symbols { MPI_SYMBOLS(LIBRARY_FIELD) } mpi;

/* Open MPI's constants are the addresses of variables in its library. MPICH's are numbers. */
#ifdef OPEN_MPI
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, variable) ((type)mpi.variable)
#endif

/* MPICH converts handles with a macro. */
static inline MPI_Comm mpi_comm_from_fortran(MPI_Fint handle) {
#ifdef MPI_Comm_f2c
    return MPI_Comm_f2c(handle);
#else
    return mpi.MPI_Comm_f2c(handle);
#endif
}

/* Fills in `mpi`. */
coh_status mpi_load(void);
/* Whether the process has loaded an MPI library already. */
bool mpi_is_in_process(void);
/* Only after mpi_load. */
bool mpi_is_running(void);

/* Collective. A communicator over a duplicate of `given`, or NULL if that has one process. */
coh_status mpi_transport_open(MPI_Comm given, communicator **comm);

#endif
