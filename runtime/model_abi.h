/* What the generated source of a compiled model calls. It is C, and private to Fusewright: users
 * call the functions of the generated header. The `v2` names the layout of the program image, so
 * that no model is ever linked to a runtime that would misread it. */
#ifndef FUSEWRIGHT_RUNTIME_MODEL_ABI_H
#define FUSEWRIGHT_RUNTIME_MODEL_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

int fusewright_v2_open(const void* image, int (*const* kernels)(void**), const char* weights_path,
                       void** model);
void fusewright_v2_close(void* model);
int fusewright_v2_create_context(const void* model, void** context);
void fusewright_v2_destroy_context(void* context);

/* The same four for a model that runs on a GPU. They are in an object of their own, so that other
 * programs do not link the code that loads a driver. */
int fusewright_v2_gpu_open(const void* image, int (*const* kernels)(void**),
                           const char* weights_path, void** model);
void fusewright_v2_gpu_close(void* model);
int fusewright_v2_gpu_create_context(const void* model, void* stream, void** context);
void fusewright_v2_gpu_destroy_context(void* context);

/* Opens the part of this rank, with one of the two pairs above. All ranks call it together. */
struct fusewright_communicator;
typedef int (*fusewright_v2_opener)(const void*, int (*const*)(void**), const char*, void**);
typedef struct {
  const void* image;
  int (*const* kernels)(void**);
} fusewright_v2_part;
int fusewright_v2_open_sharded(const fusewright_v2_part* parts, int world,
                               fusewright_v2_opener open, void (*close)(void*),
                               const char* weights_path,
                               const struct fusewright_communicator* communicator, void** model);
const void* fusewright_v2_image_of(const void* model);

/* `sizes` is an array of the generated header's `NAME_size`: the inputs, then the outputs that
 * are the caller's buffers. */
int fusewright_v2_sizes(const void* image, const int64_t* symbols, void* sizes);
int fusewright_v2_run(void* context, const int64_t* symbols, const void* const* inputs,
                      void* const* outputs);
int64_t fusewright_v2_state_length(void* context);
int fusewright_v2_cut_state(void* context, int64_t length);
int fusewright_v2_reserve_state(void* context, int64_t length);
int fusewright_v2_state_size(void* context, int number, void* size);
int fusewright_v2_read_state(void* context, int number, void* data);
int fusewright_v2_write_state(void* context, int number, const void* data, const void* size);
const char* fusewright_v2_error(void);
void fusewright_v2_set_threads(int count);
void fusewright_v2_set_pool(void* context, void (*run)(void*, int, void (*)(void*, int), void*),
                            void* pool);

#ifdef __cplusplus
}
#endif

#endif
