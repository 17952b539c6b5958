/* Calls a model in the ways that a host program may. The model is in a shared library, takes
 * SIZE floats and gives as many. Usage: host LIBRARY WEIGHTS TRIAL */
#define _GNU_SOURCE /* NOLINT(clang-diagnostic-reserved-macro-identifier) */
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xmmintrin.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "failed: %s\n", #holds), exit(1)))

enum { SIZE = 4 * 512 * 64 };
static float x[2 * SIZE], y[SIZE], expected[SIZE];
static void *library, *model, *context;
static int (*run)(void*, const float*, float*);

static void start(const char* path, const char* weights) {
  CHECK(library = dlopen(path, RTLD_NOW));
  CHECK(((int (*)(const char*, void**))dlsym(library, "m_open"))(weights, &model) == 0);
  CHECK(((int (*)(void*, void**))dlsym(library, "m_create_context"))(model, &context) == 0);
  run = (int (*)(void*, const float*, float*))dlsym(library, "m_run");
}

static void unload(void) {
  ((void (*)(void*))dlsym(library, "m_destroy_context"))(context);
  ((void (*)(void*))dlsym(library, "m_close"))(model);
  CHECK(dlclose(library) == 0);
}

static void* call(void* result) {
  CHECK(run(context, x, result) == 0);
  return NULL;
}

static void* call_and_unload(void* result) {
  call(result);
  unload();
  return NULL;
}

static void on_thread(void* (*body)(void*), const pthread_attr_t* attributes) {
  pthread_t thread;
  CHECK(pthread_create(&thread, attributes, body, y) == 0 && pthread_join(thread, NULL) == 0);
}

/* Those that may run on `cpus` CPUs. */
static int count_threads(int cpus) {
  int count = 0;
  DIR* tasks = opendir("/proc/self/task");
  for (struct dirent* task; (task = readdir(tasks));) {
    cpu_set_t mask;
    const int id = (int)strtol(task->d_name, NULL, 10);
    count += id > 0 && sched_getaffinity(id, sizeof mask, &mask) == 0 && CPU_COUNT(&mask) == cpus;
  }
  closedir(tasks);
  return count;
}

int main(int argc, char** argv) {
  const char* trial = argv[argc - 1];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  cpu_set_t all, one;
  sched_getaffinity(0, sizeof all, &all);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  for (int i = 0; i < SIZE; ++i) x[i] = (float)(i % 97) * 1e-40F;
  start(argv[1], argv[2]);

  if (strcmp(trial, "flush-to-zero") == 0) {
    const unsigned usual = _mm_getcsr();
    _mm_setcsr(usual | 0x8040);
    call(y);
    CHECK((_mm_getcsr() & 0x8040) == 0x8040);
    _mm_setcsr(usual);
  } else if (strcmp(trial, "small-stack") == 0) {
    pthread_attr_setstacksize(&attributes, 32 << 10);
    on_thread(call, &attributes);
  } else if (strcmp(trial, "pinned") == 0) {
    pthread_attr_setaffinity_np(&attributes, sizeof one, &one);
    on_thread(call, &attributes);
    for (int i = 0; i < 5000 && count_threads(CPU_COUNT(&all)) < 2; ++i) usleep(1000);
    CHECK(count_threads(CPU_COUNT(&all)) >= 2);
  } else if (strcmp(trial, "unload") == 0) {
    on_thread(call_and_unload, NULL);
    CHECK(dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) == NULL);
    usleep(10000);
    start(argv[1], argv[2]);
  } else if (strcmp(trial, "overlap") == 0) {
    call(expected);
    call(x + 64);
    memcpy(y, x + 64, sizeof y);
    for (int i = 0; i < SIZE; ++i) x[i] = (float)(i % 97) * 1e-40F;
  }
  call(expected);
  for (int i = 0; i < SIZE; ++i) CHECK(y[i] == expected[i] && expected[i] > 0);
  return 0;
}
