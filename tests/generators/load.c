/* Eight threads call one model a million times in all, with changing sizes and some bad ids. The
 * model gives row i of a table whose every row is its number, times a matrix of ones. It prints the
 * wrong results, and the kilobytes by which the process grew after the first fifth of the calls. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "m.h"

enum { threads = 8, calls = 125000, rows = 100, width = 16, largest = 3000 };

static m_model* model;
static pthread_barrier_t barrier;
static long settled_kb, final_kb;

static long resident_kb(void) {
  char line[64] = "";
  FILE* file = fopen("/proc/self/statm", "r");
  if (file == NULL || fgets(line, sizeof line, file) == NULL) abort();
  fclose(file);
  return 4 * strtol(strchr(line, ' '), NULL, 10);
}

static void measure_together(long* kilobytes) {
  if (pthread_barrier_wait(&barrier) != 0) *kilobytes = resident_kb();
  pthread_barrier_wait(&barrier);
}

static void* serve(void* tally) {
  long* wrong = tally;
  unsigned seed = (unsigned)(size_t)tally;
  int64_t* ids = malloc(sizeof(int64_t) * largest);
  float* y = malloc(sizeof(float) * largest * width);
  m_context* context = NULL;
  if (ids == NULL || y == NULL || m_create_context(model, &context) != M_OK) abort();

  for (int call = 0; call < calls; ++call) {
    if (call == calls / 5) measure_together(&settled_kb);
    const m_dims dims = {call % 1000 == 0 ? largest : rand_r(&seed) % 9};
    for (int i = 0; i < dims.n; ++i) ids[i] = rand_r(&seed) % rows;
    if (dims.n > 0 && call % 7 == 3) {
      char expected[32];
      ids[dims.n - 1] = rows + seed;
      snprintf(expected, sizeof expected, "id %ld ", (long)ids[dims.n - 1]);
      *wrong += m_run(context, &dims, ids, y) != M_BAD_DATA || strstr(m_error(), expected) == NULL;
      continue;
    }
    *wrong += m_run(context, &dims, ids, y) != M_OK;
    for (int i = 0; i < dims.n * width; ++i)
      *wrong += y[i] != (float)(ids[i / width] * width * width);
  }
  measure_together(&final_kb);
  m_destroy_context(context);
  free(ids);
  free(y);
  return NULL;
}

int main(int argc, char** argv) {
  pthread_t running[threads];
  long tallies[threads] = {0};
  long wrong = 0;
  if (m_open(argv[argc - 1], &model) != M_OK) return 1;
  pthread_barrier_init(&barrier, NULL, threads);
  for (int i = 0; i < threads; ++i) pthread_create(&running[i], NULL, serve, &tallies[i]);
  for (int i = 0; i < threads; ++i) {
    pthread_join(running[i], NULL);
    wrong += tallies[i];
  }
  m_close(model);
  printf("%ld %ld\n", wrong, final_kb - settled_kb);
  return 0;
}
