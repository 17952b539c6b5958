/* A driver that runs nothing, and says on standard output what it is asked to do. It is compiled
 * against the vendor's own header, which fixes each function's prototype and its exported name.
 *
 * STAND_IN_MACHINE is the SM number or the AMDGPU machine code of the two devices; without it there
 * are none. STAND_IN_MEMORY is the largest allocation, in bytes. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef STAND_IN_FOR_HIP
#include <hip/hip_runtime_api.h>
#define PICK(cuda, hip) hip
typedef hipError_t Result;
#else
#include <cuda.h>
#define PICK(cuda, hip) cuda
typedef CUresult Result;
#endif
typedef PICK(CUdeviceptr, hipDeviceptr_t) Address;
typedef PICK(CUstream, hipStream_t) Stream;
typedef PICK(CUmodule, hipModule_t) Module;
typedef PICK(CUfunction, hipFunction_t) Kernel;
#define SUCCESS PICK(CUDA_SUCCESS, hipSuccess)

/* NOLINTBEGIN(readability-i*, performance-no-int-to-ptr): the vendors' declarations */

static long setting(const char* name, long otherwise) {
  const char* text = getenv(name);
  return text == NULL ? otherwise : strtol(text, NULL, 0);
}

static Result say(const char* what) {
  puts(what);
  fflush(stdout);
  return SUCCESS;
}

static int current_device;

Result PICK(cuInit, hipInit)(unsigned flags) { return SUCCESS; }

Result PICK(cuDeviceGetCount, hipGetDeviceCount)(int* count) {
  *count = setting("STAND_IN_MACHINE", 0) != 0 ? 2 : 0;
  return SUCCESS;
}

Result PICK(cuCtxGetDevice, hipGetDevice)(int* device) {
  *device = current_device;
  return SUCCESS;
}

Result PICK(cuDeviceGetName, hipDeviceGetName)(char* name, int size, int device) {
  snprintf(name, size, "Stand-in");
  return SUCCESS;
}

Result PICK(cuMemAlloc, hipMalloc)(Address* address, size_t bytes) {
  if (bytes > (size_t)setting("STAND_IN_MEMORY", 1L << 30)) {
    return PICK(CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory);
  }
  *address = (Address)calloc(bytes, 1);
  if (current_device != 0) fputs("allocate on the second device\n", stderr);
  return say("allocate");
}

Result PICK(cuMemFree, hipFree)(Address address) {
  if (current_device != 0) fputs("free on the second device\n", stderr);
  free((void*)address);
  return SUCCESS;
}

Result PICK(cuMemcpyHtoDAsync, hipMemcpyHtoDAsync)(Address to, PICK(const void*, void*) from,
                                                   size_t bytes, Stream stream) {
  memcpy((void*)to, from, bytes);
  return say("upload");
}

Result PICK(cuMemcpyDtoHAsync, hipMemcpyDtoHAsync)(void* to, Address from, size_t bytes,
                                                   Stream stream) {
  memcpy(to, (void*)from, bytes);
  return say("download");
}

Result PICK(cuMemcpyDtoDAsync, hipMemcpyDtoDAsync)(Address to, Address from, size_t bytes,
                                                   Stream stream) {
  return say("copy");
}

Result PICK(cuStreamSynchronize, hipStreamSynchronize)(Stream stream) { return say("wait"); }

Result PICK(cuModuleLoadData, hipModuleLoadData)(Module* module, const void* image) {
  const unsigned machine = setting("STAND_IN_MACHINE", 0);
  *module = (Module)image;
  if (strncmp(image, ELFMAG, SELFMAG) != 0) {
    if (PICK(machine >= 80, 0)) return say("load PTX");
  } else {
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    /* From version 8 of its ABI on, a cubin has the number in the second byte. */
    const int shift = PICK(header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0, 0);
    const unsigned built_for = header.e_flags >> shift & 255;
    if (header.e_machine == PICK(EM_CUDA, EM_AMDGPU) && built_for == machine) return say("load");
  }
  return PICK(CUDA_ERROR_NO_BINARY_FOR_GPU, hipErrorNoBinaryForGpu);
}

Result PICK(cuModuleUnload, hipModuleUnload)(Module module) { return SUCCESS; }

Result PICK(cuModuleGetFunction, hipModuleGetFunction)(Kernel* kernel, Module module,
                                                       const char* name) {
  *kernel = (Kernel)name;
  return SUCCESS;
}

Result PICK(cuLaunchKernel, hipModuleLaunchKernel)(Kernel kernel, unsigned x, unsigned y,
                                                   unsigned z, unsigned block_x, unsigned block_y,
                                                   unsigned block_z, unsigned shared, Stream stream,
                                                   void** arguments, void** extra) {
  printf("launch %s, %u x %u, on %p", (const char*)kernel, x * y * z, block_x * block_y * block_z,
         (void*)stream);
  return say("");
}

#ifdef STAND_IN_FOR_HIP
const char* hipGetErrorName(Result code) { return "stand-in error"; }
Result hipGetLastError(void) { return SUCCESS; }

Result hipSetDevice(int device) {
  current_device = device;
  return SUCCESS;
}
#else
static CUcontext current;
static char primary_contexts[2];

Result cuDriverGetVersion(int* version) {
  *version = 12040;
  return SUCCESS;
}

Result cuGetErrorName(Result code, const char** name) {
  *name = "stand-in error";
  return SUCCESS;
}

Result cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = (CUcontext)&primary_contexts[device];
  return say("retain the primary context");
}

Result cuCtxGetCurrent(CUcontext* context) {
  *context = current;
  return SUCCESS;
}

Result cuCtxSetCurrent(CUcontext context) {
  current = context;
  current_device = context == (CUcontext)&primary_contexts[1];
  return SUCCESS;
}
#endif
/* NOLINTEND(readability-i*, performance-no-int-to-ptr) */
