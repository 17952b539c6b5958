/* Counts what a program allocates, if it is linked with --wrap for each of these functions. */
#include <stddef.h>

int allocations;

#define COUNT(name, parameters, arguments) \
  void* __real_##name parameters;          \
  void* __wrap_##name parameters { return ++allocations, __real_##name arguments; }
COUNT(malloc, (size_t n), (n))
COUNT(calloc, (size_t n, size_t size), (n, size))
COUNT(realloc, (void* old, size_t n), (old, n))
COUNT(mmap, (void* at, size_t n, int a, int b, int c, long d), (at, n, a, b, c, d))
