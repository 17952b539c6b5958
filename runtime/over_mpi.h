/* A communicator over MPI. It is compiled with the caller's own mpi.h, so that nothing of ours
 * depends on one MPI's binary interface. */
#ifndef FUSEWRIGHT_OVER_MPI_H
#define FUSEWRIGHT_OVER_MPI_H

#include <mpi.h>
#include <stddef.h>

#ifndef FUSEWRIGHT_COMMUNICATOR_H
#include "distributed/communicator.h"
#endif

static inline const char* fusewright_mpi_error(int code) {
  static __thread char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  if (code == MPI_SUCCESS) return NULL; /* NOLINT(modernize-use-nullptr): it is C */
  return MPI_Error_string(code, text, &length) == MPI_SUCCESS ? text : "an unknown error of MPI";
}

/* By default MPI aborts on an error. This makes it return one, and gives the handler to restore. */
static inline MPI_Errhandler fusewright_mpi_enter(MPI_Comm comm) {
  MPI_Errhandler callers = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(comm, &callers);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  return callers;
}

static inline const char* fusewright_mpi_leave(MPI_Comm comm, MPI_Errhandler callers, int code) {
  MPI_Comm_set_errhandler(comm, callers);
  MPI_Errhandler_free(&callers);
  return fusewright_mpi_error(code);
}

static inline const char* fusewright_mpi_all_gather(intptr_t handle, void* pieces, const int* sizes,
                                                    const int* offsets) {
  MPI_Comm comm = MPI_Comm_f2c((MPI_Fint)handle);
  MPI_Errhandler callers = fusewright_mpi_enter(comm);
  const int code =
      MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, pieces, sizes, offsets, MPI_BYTE, comm);
  return fusewright_mpi_leave(comm, callers, code);
}

static inline const char* fusewright_mpi_all_to_all(intptr_t handle, const void* sent,
                                                    const int* sent_sizes, const int* sent_offsets,
                                                    void* received, const int* received_sizes,
                                                    const int* received_offsets) {
  MPI_Comm comm = MPI_Comm_f2c((MPI_Fint)handle);
  MPI_Errhandler callers = fusewright_mpi_enter(comm);
  const int code = MPI_Alltoallv(sent, sent_sizes, sent_offsets, MPI_BYTE, received, received_sizes,
                                 received_offsets, MPI_BYTE, comm);
  return fusewright_mpi_leave(comm, callers, code);
}

/* `comm` must outlive the model that is given the result. */
static inline fusewright_communicator fusewright_over_mpi(MPI_Comm comm) {
  fusewright_communicator communicator = {0, 0, MPI_Comm_c2f(comm), fusewright_mpi_all_gather,
                                          fusewright_mpi_all_to_all};
  MPI_Comm_rank(comm, &communicator.rank);
  MPI_Comm_size(comm, &communicator.world);
  return communicator;
}

#endif
