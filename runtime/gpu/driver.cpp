#include <fusewright/runtime/gpu/driver.h>

#include <dlfcn.h>

#include <initializer_list>
#include <utility>

#include <fusewright/runtime/environment.h>

namespace fusewright::runtime {
namespace {

constexpr int out_of_memory_code = 2;  // for both vendors

const char* name_of(Vendor vendor) { return vendor == Vendor::cuda ? "CUDA" : "HIP"; }

void* open_library(Vendor vendor, const char* library) {
  constexpr int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
  if (library != nullptr) return dlopen(library, flags);
  if (vendor == Vendor::cuda) return dlopen("libcuda.so.1", flags);
  // A runtime that the caller has loaded owns the caller's pointers and streams, so it comes first.
  for (const int only_loaded : {RTLD_NOLOAD, 0}) {
    for (const char* name : {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
                             "/opt/rocm/lib/libamdhip64.so", "libamdhip64.so"}) {
      if (void* handle = dlopen(name, flags | only_loaded)) return handle;
    }
  }
  return nullptr;
}

/// Returns the name of a function that the library lacks, or null.
const char* bind(void* library, GpuDriver& driver) {
  const char* missing = nullptr;
  const auto find = [&]<typename F>(F*& function, const char* cuda, const char* hip) {
    const char* name = driver.vendor == Vendor::cuda ? cuda : hip;
    if (name == nullptr) return;
    function = reinterpret_cast<F*>(dlsym(library, name));
    if (function == nullptr) missing = name;
  };
  // Without `_v2`, CUDA's functions are the old ones that take 32-bit sizes.
  find(driver.init, "cuInit", "hipInit");
  find(driver.device_count, "cuDeviceGetCount", "hipGetDeviceCount");
  find(driver.current_device, "cuCtxGetDevice", "hipGetDevice");
  find(driver.device_name, "cuDeviceGetName", "hipDeviceGetName");
  find(driver.allocate, "cuMemAlloc_v2", "hipMalloc");
  find(driver.free, "cuMemFree_v2", "hipFree");
  find(driver.upload, "cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync");
  find(driver.download, "cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync");
  find(driver.copy, "cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync");
  find(driver.synchronize, "cuStreamSynchronize", "hipStreamSynchronize");
  find(driver.load_module, "cuModuleLoadData", "hipModuleLoadData");
  find(driver.unload_module, "cuModuleUnload", "hipModuleUnload");
  find(driver.find_kernel, "cuModuleGetFunction", "hipModuleGetFunction");
  find(driver.launch, "cuLaunchKernel", "hipModuleLaunchKernel");
  find(driver.current_context, "cuCtxGetCurrent", nullptr);
  find(driver.set_context, "cuCtxSetCurrent", nullptr);
  find(driver.retain_primary_context, "cuDevicePrimaryCtxRetain", nullptr);
  find(driver.cuda_version, "cuDriverGetVersion", nullptr);
  find(driver.cuda_error_name, "cuGetErrorName", nullptr);
  find(driver.set_device, nullptr, "hipSetDevice");
  find(driver.clear_error, nullptr, "hipGetLastError");
  find(driver.hip_error_name, nullptr, "hipGetErrorName");
  const char* const required = std::exchange(missing, nullptr);

  find(driver.create_stream, "cuStreamCreate", "hipStreamCreateWithFlags");
  find(driver.destroy_stream, "cuStreamDestroy_v2", "hipStreamDestroy");
  find(driver.is_capturing, "cuStreamIsCapturing", "hipStreamIsCapturing");
  find(driver.begin_capture, "cuStreamBeginCapture_v2", "hipStreamBeginCapture");
  find(driver.end_capture, "cuStreamEndCapture", "hipStreamEndCapture");
  find(driver.instantiate_graph, "cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags");
  find(driver.update_graph, "cuGraphExecUpdate", "hipGraphExecUpdate");
  find(driver.launch_graph, "cuGraphLaunch", "hipGraphLaunch");
  find(driver.destroy_graph, "cuGraphDestroy", "hipGraphDestroy");
  find(driver.destroy_instantiated_graph, "cuGraphExecDestroy", "hipGraphExecDestroy");
  find(driver.synchronize_device, nullptr, "hipDeviceSynchronize");
  driver.has_graphs = missing == nullptr && !read_environment().no_gpu_graphs;

  find(driver.allocate_pinned, "cuMemHostAlloc", "hipHostMalloc");
  find(driver.free_pinned, "cuMemFreeHost", "hipHostFree");
  find(driver.device_attribute, "cuDeviceGetAttribute", nullptr);
  find(driver.set_kernel_attribute, "cuFuncSetAttribute", nullptr);
  find(driver.encode_tensor_map, "cuTensorMapEncodeTiled", nullptr);
  // Graphs can hold dependent launches from CUDA 12.3 on.
  if (int version = 0; required == nullptr && driver.vendor == Vendor::cuda &&
                       driver.cuda_version(&version) == 0 && version >= 12030) {
    find(driver.launch_with_attributes, "cuLaunchKernelEx", nullptr);
  }
  return required;
}

void append_code(const GpuDriver& driver, int code) {
  const char* name = nullptr;  // The Toolkit's stub library leaves it so.
  if (driver.vendor == Vendor::cuda) {
    driver.cuda_error_name(code, &name);
  } else {
    name = driver.hip_error_name(code);
    driver.clear_error();  // Or the caller's next check of a launch of their own would report it.
  }
  append_error(" (%s %d)", name == nullptr ? "error" : name, code);
}

int make_current(const GpuDriver& driver, const GpuContext& context) {
  return driver.vendor == Vendor::cuda ? driver.set_context(context.handle)
                                       : driver.set_device(context.device);
}

}  // namespace

Status GpuDriver::check(int code, const char* action) const {
  if (code == 0) return Status::ok;
  const Status status =
      code == out_of_memory_code
          ? fail(Status::out_of_memory, "the GPU is out of memory: cannot %s", action)
          : fail(Status::gpu_error, "the GPU cannot %s", action);
  append_code(*this, code);
  return status;
}

Status load_gpu_driver(Vendor vendor, const char* library, GpuDriver& driver) {
  driver = {vendor};
  void* handle = open_library(vendor, library != nullptr ? library : read_environment().gpu_driver);
  if (handle == nullptr) {
    return fail(Status::no_gpu, "there is no %s driver: %s; install %s", name_of(vendor), dlerror(),
                vendor == Vendor::cuda ? "NVIDIA's driver" : "ROCm's HIP runtime");
  }
  if (const char* missing = bind(handle, driver)) {
    return fail(Status::no_gpu, "the %s driver lacks %s; it is too old, or no such driver",
                name_of(vendor), missing);
  }
  int count = 0;
  int code = driver.init(0);
  if (code == 0) code = driver.device_count(&count);
  if (code == 0 && count > 0) return Status::ok;

  constexpr int stub_code = 34;
  fail(Status::no_gpu, "the %s driver finds no device", name_of(vendor));
  if (vendor == Vendor::cuda && code == stub_code) {
    append_error(": it is the Toolkit's stub, which is only for linking");
  }
  if (code != 0) append_code(driver, code);
  return Status::no_gpu;
}

Status current_gpu_context(const GpuDriver& driver, const GpuContext& fallback,
                           GpuContext& context) {
  int code = 0;
  if (driver.vendor == Vendor::cuda) {
    code = driver.current_context(&context.handle);
    if (code == 0 && context.handle == nullptr) {
      context.handle = fallback.handle;
      if (context.handle == nullptr) code = driver.retain_primary_context(&context.handle, 0);
      if (code == 0) code = driver.set_context(context.handle);
    }
  }
  if (code == 0) code = driver.current_device(&context.device);
  return driver.check(code, "give this thread a context");
}

Status deal_gpu(const GpuDriver& driver, int number) {
  int count = 1;
  int code = driver.device_count(&count);
  GpuContext context{.device = number % count};
  if (code == 0 && driver.vendor == Vendor::cuda) {
    code = driver.retain_primary_context(&context.handle, context.device);
  }
  if (code == 0) code = make_current(driver, context);
  return driver.check(code, "give this thread a device");
}

InGpuContext::InGpuContext(const GpuDriver& driver, const GpuContext& context) : driver_(driver) {
  if (driver.vendor == Vendor::cuda) {
    driver.current_context(&before_.handle);
  } else {
    driver.current_device(&before_.device);
  }
  make_current(driver, context);
}

InGpuContext::~InGpuContext() { make_current(driver_, before_); }

}  // namespace fusewright::runtime
