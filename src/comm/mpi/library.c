#include "comm/mpi/library.h"

#include <dlfcn.h>

struct mpi_symbols mpi;
static shared_library libmpi = {"mpi", LIBRARY_SYMBOLS(MPI_SYMBOLS), &mpi, .is_global = true};

#ifdef OPEN_MPI
static const bool built_with_open_mpi = true;
#else
static const bool built_with_open_mpi = false;
#endif

static bool program_has(const char *symbol) {
    return dlsym(RTLD_DEFAULT, symbol) != NULL;
}

coh_status mpi_load(void) {
    /* The two families' handles differ in size, so one's functions crash on the other's. */
    if (!libmpi.is_loaded && program_has("MPI_Initialized") &&
        program_has("ompi_mpi_comm_world") != built_with_open_mpi)
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "this program has another MPI than the %s that cohort was built with: "
                        "build cohort with -DMPI_HOME set to the prefix of the program's",
                        built_with_open_mpi ? "Open MPI" : "MPICH");
    return library_load(&libmpi);
}

bool mpi_is_in_process(void) {
    return program_has("MPI_Initialized") || library_is_in_process(libmpi.name);
}

bool mpi_is_running(void) {
    int started = 0, finished = 0;
    mpi.MPI_Initialized(&started);
    mpi.MPI_Finalized(&finished);
    return started && !finished;
}
