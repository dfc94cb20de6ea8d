#include "comm/mpi/communicator.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>

static const char *size_of_launch(void) {
    /* Open MPI's mpirun, MPICH's and Intel's, and srun. A batch script alone sets none of these. */
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const char *size = getenv(sizes[i]);
        if (size)
            return size;
    }
    return NULL;
}

bool mpi_launched_alone(void) {
    const char *size = size_of_launch();
    return size && strtol(size, NULL, 10) == 1;
}

/* How many processes a launcher says that it started; 0 if it does not say, and 1 if there is none.
 */
static long launched_processes(void) {
    const char *size = size_of_launch();
    if (size)
        return strtol(size, NULL, 10);
    return getenv("PMIX_RANK") ? 0 : 1;
}

bool mpi_launched_with_others(void) {
    return launched_processes() != 1;
}

#ifndef COHORT_HAS_MPI

static coh_status refuse(void) {
    return coh_fail(COH_ERROR_UNSUPPORTED, "this build cannot work with other processes: install "
                                           "libopenmpi-dev or libmpich-dev, and build again");
}

coh_status mpi_communicator_of_job(communicator **comm) {
    *comm = NULL;
    return launched_processes() == 1 ? COH_OK : refuse();
}

coh_status mpi_communicator_of_host(int handle, communicator **comm) {
    (void)handle;
    *comm = NULL;
    return refuse();
}

#else

#include "comm/mpi/library.h"

#include <unistd.h>

/* Set if the library started MPI. It then lasts until the process exits. */
static communicator *job;
static pid_t job_process;

static void leave_job(void) {
    if (getpid() != job_process || !mpi_is_running())
        return;
    if (job)
        communicator_leave(job);
    /* Finalizing would wait for the worker that was lost. Exiting without it ends the job. */
    if (!job || job->state != COMM_BROKEN)
        mpi.MPI_Finalize();
}

static coh_status start_mpi(void) {
    int provided = 0;
    if (mpi.MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS)
        return coh_fail(COH_ERROR_CLUSTER, "MPI did not start");
    job_process = getpid();
    atexit(leave_job);
    return COH_OK;
}

static coh_status join_job(long expected) {
    int size = 0;
    mpi.MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (expected > 1 && size != expected)
        return coh_fail(COH_ERROR_CLUSTER,
                        "the launcher started %ld processes, but MPI sees %d: use the "
                        "mpirun of the MPI that cohort was built with, or srun --mpi=pmix",
                        expected, size);
    return mpi_transport_open(MPI_COMM_WORLD, &job);
}

static coh_status join_host(MPI_Comm given, communicator **comm) {
    if (!mpi_is_running())
        return coh_fail(COH_ERROR_ARGUMENT, "a guest strategy needs MPI to be running");
    int is_inter = 0;
    if (given == MPI_COMM_NULL || given == (MPI_Comm)0 ||
        mpi.MPI_Comm_test_inter(given, &is_inter) != MPI_SUCCESS || is_inter)
        return coh_fail(COH_ERROR_ARGUMENT, "the handle is not an MPI intracommunicator");
    return mpi_transport_open(given, comm);
}

coh_status mpi_communicator_of_job(communicator **comm) {
    *comm = NULL;
    const bool is_alone = launched_processes() == 1;
    if (is_alone && !mpi_is_in_process())
        return COH_OK;
    TRY(mpi_load());
    int was_started = 0;
    mpi.MPI_Initialized(&was_started);
    if (was_started && !job_process)
        return join_host(MPI_COMM_WORLD, comm);
    if (!was_started && !is_alone)
        TRY(start_mpi());
    if (!job && mpi_is_running())
        TRY(join_job(launched_processes()));
    *comm = coh_object_keep(job);
    return COH_OK;
}

coh_status mpi_communicator_of_host(int handle, communicator **comm) {
    *comm = NULL;
    TRY(mpi_load());
    return join_host(mpi_is_running() ? mpi_comm_from_fortran(handle) : MPI_COMM_NULL, comm);
}

#endif
