// CUDA's driver API and HIP's module API differ in little but their names, so one table holds
// either. The library is loaded when it is first needed: nothing links against it.
#pragma once

#include <cstddef>
#include <cstdint>

#include <fusewright/runtime/program.h>
#include <fusewright/runtime/status.h>

namespace fusewright::runtime {

/// Each function returns the vendor's code, which is 0 for success.
struct GpuDriver {
  Vendor vendor;
  int (*init)(unsigned flags);
  int (*device_count)(int* count);
  int (*current_device)(int* device);
  int (*device_name)(char* name, int size, int device);
  int (*allocate)(void** memory, size_t bytes);
  int (*free)(void* memory);
  int (*upload)(void* to, const void* from, size_t bytes, void* stream);
  int (*download)(void* to, const void* from, size_t bytes, void* stream);
  int (*copy)(void* to, const void* from, size_t bytes, void* stream);
  int (*synchronize)(void* stream);
  int (*load_module)(void** module, const void* image);
  int (*unload_module)(void* module);
  int (*find_kernel)(void** kernel, void* module, const char* name);
  int (*launch)(void* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                void** arguments, void** extra);

  // A driver may lack any of the next. Calls are then launched plainly, and read more slowly.
  int (*allocate_pinned)(void** memory, size_t bytes, unsigned flags);
  int (*free_pinned)(void* memory);
  int (*create_stream)(void** stream, unsigned flags);
  int (*destroy_stream)(void* stream);
  int (*is_capturing)(void* stream, int* status);
  int (*begin_capture)(void* stream, int mode);
  int (*end_capture)(void* stream, void** graph);
  int (*instantiate_graph)(void** instantiated, void* graph, unsigned long long flags);
  int (*update_graph)(void* instantiated, void* graph, void** bad_node, int* result);
  int (*launch_graph)(void* instantiated, void* stream);
  int (*destroy_graph)(void* graph);
  int (*destroy_instantiated_graph)(void* instantiated);
  bool has_graphs;

  // CUDA's alone. It may lack the first four, if no kernel needs them.
  int (*device_attribute)(int* value, int attribute, int device);
  int (*set_kernel_attribute)(void* kernel, int attribute, int value);
  int (*launch_with_attributes)(const void* config, void* kernel, void** arguments, void** extra);
  int (*encode_tensor_map)(void* map, int type, uint32_t rank, void* base, const uint64_t* extents,
                           const uint64_t* strides, const uint32_t* box, const uint32_t* steps,
                           int interleave, int swizzle, int promotion, int fill);
  int (*current_context)(void** context);
  int (*set_context)(void* context);
  int (*retain_primary_context)(void** context, int device);
  int (*cuda_version)(int* version);
  int (*cuda_error_name)(int code, const char** name);
  // HIP's alone.
  int (*set_device)(int device);
  int (*synchronize_device)();
  int (*clear_error)();
  const char* (*hip_error_name)(int code);

  /// Fails with the driver's name for `code`, unless that is 0. `action` completes "cannot".
  Status check(int code, const char* action) const;
};

/// A driver that is initialised and has a device. `library` may be null: then it is the one that
/// FUSEWRIGHT_GPU_DRIVER names, or else the vendor's.
Status load_gpu_driver(Vendor vendor, const char* library, GpuDriver& driver);

/// What memory and modules belong to: a CUDA context, or a HIP device.
struct GpuContext {
  void* handle = nullptr;
  int device = 0;

  bool operator==(const GpuContext&) const = default;
};

/// The calling thread's. A thread that has none is given `fallback`, or without one the primary
/// context of the first device, which CUDA's runtime would give it too.
Status current_gpu_context(const GpuDriver& driver, const GpuContext& fallback,
                           GpuContext& context);

/// Gives the calling thread a device: the one that `number` falls on if all are dealt in turn.
Status deal_gpu(const GpuDriver& driver, int number);

/// Puts the thread in a context for a while. Freeing and unloading need that of their object, and
/// cannot refuse to run in another.
class InGpuContext {
 public:
  InGpuContext(const GpuDriver& driver, const GpuContext& context);
  InGpuContext(const InGpuContext&) = delete;
  InGpuContext& operator=(const InGpuContext&) = delete;
  ~InGpuContext();

 private:
  const GpuDriver& driver_;
  GpuContext before_;
};

}  // namespace fusewright::runtime
