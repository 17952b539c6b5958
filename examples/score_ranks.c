/* Scores a batch with a DLRM whose tables are spread over the ranks:
 *
 *     fusewright compile dlrm.onnx -o gen --name dlrm --shard auto --ranks 4
 *     mpicc score_ranks.c -Igen gen/libdlrm.a -lpthread -lm -o score_ranks
 *     mpirun -n 4 score_ranks gen/dlrm.weights
 *
 * Every feature is 1 and every id 0. Rank 0 prints the scores. */
#include <stdio.h>

#include "dlrm.h"

enum { BATCH = 5 };

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const dlrm_dims dims = {.batch = BATCH};
  float dense[BATCH * 13];
  const int64_t ids[26 * BATCH] = {0};
  float score[BATCH];
  for (int i = 0; i < BATCH * 13; ++i) dense[i] = 1;

  dlrm_model* model = NULL;
  dlrm_context* context = NULL;
  int status = dlrm_open(argv[1], MPI_COMM_WORLD, &model);
  if (status == DLRM_OK) status = dlrm_create_context(model, &context);
  if (status == DLRM_OK) status = dlrm_run(context, &dims, dense, ids, score);

  if (rank == 0 && status != DLRM_OK) fprintf(stderr, "error %d: %s\n", status, dlrm_error());
  for (int i = 0; i < BATCH && rank == 0 && status == DLRM_OK; ++i) printf("%.9g\n", score[i]);
  dlrm_destroy_context(context);
  dlrm_close(model);
  MPI_Finalize();
  return status != DLRM_OK;
}
