/* The command's way into MPI. It is compiled when it is needed, by the `mpicc` of the MPI that
 * started the job. */
#include "over_mpi.h"

/* `local_rank` is the rank among those that share this machine. */
const char* fusewright_mpi_start(fusewright_communicator* communicator, int* local_rank) {
  int level = 0;
  MPI_Comm machine = MPI_COMM_NULL;
  int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
  if (code != MPI_SUCCESS) return fusewright_mpi_error(code);
  if (level < MPI_THREAD_FUNNELED) return "it allows no threads beside the one that calls it";
  *communicator = fusewright_over_mpi(MPI_COMM_WORLD);
  code = MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  if (code == MPI_SUCCESS) code = MPI_Comm_rank(machine, local_rank);
  if (code == MPI_SUCCESS) code = MPI_Comm_free(&machine);
  return fusewright_mpi_error(code);
}

void fusewright_mpi_finish(void) { MPI_Finalize(); }
