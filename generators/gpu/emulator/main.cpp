// Serves the driver's requests until it hangs up.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <fusewright/generators/gpu/emulator/async.h>
#include <fusewright/generators/gpu/emulator/grid.h>
#include <fusewright/generators/gpu/emulator/matrix.h>
#include <fusewright/generators/gpu/emulator/protocol.h>

// The threads' stacks are not AddressSanitizer's, so it must not keep frames of its own.
// NOLINTNEXTLINE(clang-diagnostic-reserved-identifier, readability-identifier-naming)
extern "C" const char* __asan_default_options() {
  return "detect_leaks=0:detect_stack_use_after_return=0:detect_odr_violation=0:"
         "allocator_may_return_null=1:verify_asan_link_order=0:quarantine_size_mb=32:redzone=64";
}

namespace fusewright::emulator {
namespace {

constexpr uint64_t memory_bytes = uint64_t{4} << 30;

template <typename T = void>
T* as_pointer(uint64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

Reply handle_of(const void* made, Code otherwise) {
  return {made == nullptr ? otherwise : ok, reinterpret_cast<uint64_t>(made)};
}

class Device {
 public:
  /// `data` is what came with the request, and becomes what goes with the reply.
  Reply serve(const Request& request, std::string& data) {
    const std::string given = std::exchange(data, {});
    void* const target = as_pointer(request.target);
    switch (request.kind) {
      case Request::allocate: return allocate(request.size);
      case Request::release: return release(target);
      case Request::upload: std::memcpy(target, given.data(), given.size()); break;
      case Request::download: data.assign(as_pointer<char>(request.source), request.size); break;
      case Request::copy: std::memcpy(target, as_pointer(request.source), request.size); break;
      case Request::load: return load(given);
      case Request::unload: dlclose(target); break;
      case Request::find: return find(target, given, data);
      case Request::launch: return launch(*static_cast<FwKernel*>(target), request, given);
    }
    return {};
  }

 private:
  Reply allocate(uint64_t bytes) {
    void* memory = nullptr;
    if (bytes == 0) return {invalid_value};
    if (bytes > memory_bytes - used_ || posix_memalign(&memory, 256, bytes) != 0) {
      return {out_of_memory};
    }
    used_ += sizes_[memory] = bytes;
    return handle_of(std::memset(memory, 0xff, bytes), out_of_memory);
  }

  Reply release(void* memory) {
    const auto entry = sizes_.extract(memory);
    if (entry.empty()) return {invalid_value};
    used_ -= entry.mapped();
    std::free(memory);
    return {};
  }

  static Reply load(const std::string& image) {
    std::string path = std::filesystem::temp_directory_path() / "fusewright-module-XXXXXX";
    const int file = mkstemp(path.data());
    if (file < 0) return {invalid_image};
    close(file);
    std::ofstream(path, std::ios::binary) << image;
    void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    unlink(path.c_str());
    return handle_of(module, invalid_image);
  }

  static Reply find(void* module, const std::string& name, std::string& sizes) {
    const auto* kernel = static_cast<const FwKernel*>(dlsym(module, ("fw_kernel_" + name).c_str()));
    for (const u32* size = kernel ? kernel->sizes : nullptr; size && *size != 0; ++size) {
      sizes.append(reinterpret_cast<const char*>(size), sizeof *size);
    }
    return handle_of(kernel, not_found);
  }

  static Reply launch(const FwKernel& kernel, const Request& request, std::string packed) {
    const auto [x, y, z, block_x, block_y, block_z] = request.geometry;
    const uint64_t threads = uint64_t{block_x} * block_y * block_z;
    if (x == 0 || y == 0 || z == 0 || threads == 0 || threads > max_threads) return {invalid_value};
    std::vector<void*> arguments;
    size_t offset = 0;
    for (const u32* size = kernel.sizes; *size != 0; offset += padded(*size++)) {
      arguments.push_back(&packed[offset]);
    }
    const auto end_block = [] {
      end_async_copies();
      end_wgmma();
    };
    run_grid({&kernel, arguments.data(), request.geometry, request.size, end_block});
    return {};
  }

  std::map<void*, uint64_t> sizes_;
  uint64_t used_ = 0;
};

}  // namespace
}  // namespace fusewright::emulator

int main() try {
  using namespace fusewright::emulator;
  Device device;
  for (Request request{}; receive_all(STDIN_FILENO, &request, sizeof request);) {
    std::string data(request.bytes, '\0');
    if (!receive_all(STDIN_FILENO, data.data(), data.size())) break;
    Reply reply = device.serve(request, data);
    reply.bytes = data.size();
    send_all(STDIN_FILENO, &reply, sizeof reply);
    send_all(STDIN_FILENO, data.data(), data.size());
  }
  return 0;
} catch (const std::exception& error) {
  fw_emulator_fault(error.what());
}
