/* Scores a batch with a DLRM that was compiled ahead of time:
 *
 *     fusewright compile dlrm.onnx -o gen --name dlrm --target x86-64
 *     cc score.c -Igen gen/libdlrm.a -lpthread -lm -o score
 *     ./score gen/dlrm.weights BATCH dense.bin ids.bin
 *
 * The two files hold the raw elements of the inputs. The scores are printed one to a line. */
#include <stdio.h>
#include <stdlib.h>

#include "dlrm.h"

static void check(int status) {
  if (status == DLRM_OK) return;
  fprintf(stderr, "error %d: %s\n", status, dlrm_error());
  exit(1);
}

static void* read_file(const char* path, size_t bytes) {
  void* data = malloc(bytes + 1);
  FILE* file = fopen(path, "rb");
  if (data == NULL || file == NULL || fread(data, 1, bytes, file) != bytes) {
    fprintf(stderr, "cannot read %zu bytes from %s\n", bytes, path);
    exit(1);
  }
  fclose(file);
  return data;
}

int main(int argc, char** argv) {
  if (argc != 5) {
    fprintf(stderr, "usage: %s WEIGHTS BATCH DENSE IDS\n", argv[0]);
    return 2;
  }
  /* A service opens the model once, and makes one context for each of its threads. */
  dlrm_model* model = NULL;
  dlrm_context* context = NULL;
  check(dlrm_open(argv[1], &model));
  check(dlrm_create_context(model, &context));

  const dlrm_dims dims = {.batch = strtoll(argv[2], NULL, 10)};
  dlrm_sizes sizes;
  check(dlrm_get_sizes(&dims, &sizes));
  float* dense = read_file(argv[3], sizes.dense.bytes);
  int64_t* ids = read_file(argv[4], sizes.ids.bytes);
  float* score = malloc(sizes.score.bytes);

  check(dlrm_run(context, &dims, dense, ids, score));
  for (int64_t i = 0; i < dims.batch; ++i) printf("%.9g\n", score[i]);

  free(score);
  free(ids);
  free(dense);
  dlrm_destroy_context(context);
  dlrm_close(model);
  return 0;
}
