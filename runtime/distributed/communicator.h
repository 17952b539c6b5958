#ifndef FUSEWRIGHT_COMMUNICATOR_H
#define FUSEWRIGHT_COMMUNICATOR_H

#include <stdint.h>

/* How the ranks of a sharded model reach each other. Sizes and offsets are in bytes, with one for
 * each rank. A function returns NULL, or says what went wrong. */
typedef struct fusewright_communicator {
  int rank, world;
  intptr_t handle;
  /* Each rank has filled its own piece of `pieces`, and gets those of all the others. */
  const char* (*all_gather)(intptr_t handle, void* pieces, const int* sizes, const int* offsets);
  const char* (*all_to_all)(intptr_t handle, const void* sent, const int* sent_sizes,
                            const int* sent_offsets, void* received, const int* received_sizes,
                            const int* received_offsets);
} fusewright_communicator;

#endif
