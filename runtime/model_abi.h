/* What the generated source of a compiled model calls. It is C, and private to Fusewright: users
 * call the functions of the generated header. The `v1` names the layout of the program image, so
 * that models compiled by different releases can share a process. */
#ifndef FUSEWRIGHT_RUNTIME_MODEL_ABI_H
#define FUSEWRIGHT_RUNTIME_MODEL_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

int fusewright_v1_open(const void* image, int (*const* kernels)(void**), const char* weights_path,
                       void** model);
void fusewright_v1_close(void* model);
int fusewright_v1_create_context(const void* model, void** context);
void fusewright_v1_destroy_context(void* context);

/* The same four for a model that runs on a GPU. They are in an object of their own, so that other
 * programs do not link the code that loads a driver. */
int fusewright_v1_gpu_open(const void* image, int (*const* kernels)(void**),
                           const char* weights_path, void** model);
void fusewright_v1_gpu_close(void* model);
int fusewright_v1_gpu_create_context(const void* model, void* stream, void** context);
void fusewright_v1_gpu_destroy_context(void* context);

/* Opens the part of this rank, with one of the two pairs above. All ranks call it together. */
struct fusewright_communicator;
typedef int (*fusewright_v1_opener)(const void*, int (*const*)(void**), const char*, void**);
typedef struct {
  const void* image;
  int (*const* kernels)(void**);
} fusewright_v1_part;
int fusewright_v1_open_sharded(const fusewright_v1_part* parts, int world,
                               fusewright_v1_opener open, void (*close)(void*),
                               const char* weights_path,
                               const struct fusewright_communicator* communicator, void** model);
const void* fusewright_v1_image_of(const void* model);

/* `sizes` is an array of the generated header's `NAME_size`: the inputs, then the outputs that
 * are the caller's buffers. */
int fusewright_v1_sizes(const void* image, const int64_t* symbols, void* sizes);
int fusewright_v1_run(void* context, const int64_t* symbols, const void* const* inputs,
                      void* const* outputs);
const char* fusewright_v1_error(void);
void fusewright_v1_set_threads(int count);
void fusewright_v1_set_pool(void* context, void (*run)(void*, int, void (*)(void*, int), void*),
                            void* pool);

#ifdef __cplusplus
}
#endif

#endif
