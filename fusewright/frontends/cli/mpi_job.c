/* The command's way into MPI. It is compiled when it is needed, by the `mpicc` of the MPI that
 * started the job. */
#include "over_mpi.h"

const char* fusewright_mpi_start(fusewright_communicator* communicator) {
  int level = 0;
  const int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
  if (code == MPI_SUCCESS) *communicator = fusewright_over_mpi(MPI_COMM_WORLD);
  return fusewright_mpi_error(code);
}

void fusewright_mpi_finish(void) { MPI_Finalize(); }
