/* A driver that runs nothing, and says on standard output what it is asked to do. It is compiled
 * against the vendor's own header, which fixes each function's prototype and its exported name.
 *
 * STAND_IN_MACHINE is the SM number or the AMDGPU machine code of the two devices; without it there
 * are none. STAND_IN_MEMORY is the largest allocation, in bytes. The stream
 * STAND_IN_CAPTURED says that it is being captured. */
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
typedef PICK(CUgraph, hipGraph_t) Graph;
typedef PICK(CUgraphExec, hipGraphExec_t) GraphExec;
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
  return say("free");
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

Result PICK(cuStreamCreate, hipStreamCreateWithFlags)(Stream* stream, unsigned flags) {
  *stream = (Stream)0xca97;
  return SUCCESS;
}

Result PICK(cuStreamDestroy, hipStreamDestroy)(Stream stream) { return SUCCESS; }

Result PICK(cuStreamIsCapturing,
            hipStreamIsCapturing)(Stream stream,
                                  PICK(CUstreamCaptureStatus, hipStreamCaptureStatus) * status) {
  *status = stream == (Stream)setting("STAND_IN_CAPTURED", -1)
                ? PICK(CU_STREAM_CAPTURE_STATUS_ACTIVE, hipStreamCaptureStatusActive)
                : PICK(CU_STREAM_CAPTURE_STATUS_NONE, hipStreamCaptureStatusNone);
  return SUCCESS;
}

Result PICK(cuStreamBeginCapture,
            hipStreamBeginCapture)(Stream stream,
                                   PICK(CUstreamCaptureMode, hipStreamCaptureMode) mode) {
  return say(mode == PICK(CU_STREAM_CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed)
                 ? "begin capture"
                 : "wrong mode");
}

Result PICK(cuStreamEndCapture, hipStreamEndCapture)(Stream stream, Graph* graph) {
  *graph = (Graph)stream;
  return say("end capture");
}

Result PICK(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags)(GraphExec* instance,
                                                                       Graph graph,
                                                                       unsigned long long flags) {
  *instance = (GraphExec)graph;
  return SUCCESS;
}

/* CUDA's header gives this name to a later version, which HIP lacks. */
#undef cuGraphExecUpdate
Result PICK(cuGraphExecUpdate,
            hipGraphExecUpdate)(GraphExec instance, Graph graph,
                                PICK(CUgraphNode, hipGraphNode_t) * bad_node,
                                PICK(CUgraphExecUpdateResult, hipGraphExecUpdateResult) * result) {
  return say("update a graph");
}

Result PICK(cuGraphLaunch, hipGraphLaunch)(GraphExec instance, Stream stream) {
  printf("replay on %p", (void*)stream);
  return say("");
}

Result PICK(cuGraphDestroy, hipGraphDestroy)(Graph graph) { return SUCCESS; }
Result PICK(cuGraphExecDestroy, hipGraphExecDestroy)(GraphExec instance) {
  return say("destroy a graph");
}

#ifdef STAND_IN_FOR_HIP
Result hipDeviceSynchronize(void) { return SUCCESS; }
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

Result cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = 132;
  return attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

Result cuFuncSetAttribute(Kernel kernel, CUfunction_attribute attribute, int value) {
  return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? SUCCESS
                                                                      : CUDA_ERROR_INVALID_VALUE;
}

Result cuLaunchKernelEx(const CUlaunchConfig* config, Kernel kernel, void** arguments,
                        void** extra) {
  if (config->numAttrs != 1 ||
      config->attrs->id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION ||
      config->attrs->value.programmaticStreamSerializationAllowed != 1) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return cuLaunchKernel(kernel, config->gridDimX, config->gridDimY, config->gridDimZ,
                        config->blockDimX, config->blockDimY, config->blockDimZ,
                        config->sharedMemBytes, config->hStream, arguments, extra);
}

Result cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                              void* base, const cuuint64_t* extents, const cuuint64_t* strides,
                              const cuuint32_t* box, const cuuint32_t* steps,
                              CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                              CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  const unsigned size =
      type == CU_TENSOR_MAP_DATA_TYPE_UINT16                                                ? 2
      : type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32 || type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 ? 4
                                                                                            : 0;
  const unsigned span = swizzle == CU_TENSOR_MAP_SWIZZLE_128B  ? 128
                        : swizzle == CU_TENSOR_MAP_SWIZZLE_64B ? 64
                                                               : 32;
  return box[0] * size == span ? SUCCESS : CUDA_ERROR_INVALID_VALUE;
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
