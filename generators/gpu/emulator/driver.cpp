// The part of CUDA's driver API that the runtime uses, served by the emulator. Every call is done
// when it returns. After a fault all calls fail, as on a GPU.
#include <dlfcn.h>
#include <elf.h>
#include <spawn.h>
#include <unistd.h>

#include <bit>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <fusewright/generators/gpu/emulator/protocol.h>

namespace fusewright::emulator {
namespace {

/// The socket to a new emulator, which lies beside this library; or -1.
int start_emulator() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&start_emulator), &library);
  std::string path = std::filesystem::path(library.dli_fname).parent_path() / "gpu-emulator";
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return -1;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  std::array<char*, 2> arguments{path.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, path.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) close(ends[0]);
  return error == 0 ? ends[0] : -1;
}

struct Connection {
  std::recursive_mutex mutex;
  int socket = start_emulator();
  std::map<uint64_t, std::vector<uint32_t>> argument_sizes;
};

/// It is never destroyed, because a static object of the caller may outlive it.
Connection& connection() {
  static auto* const only = new Connection;
  return *only;
}

uint64_t number(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

/// `room` is asked where the bytes of the reply go.
template <typename Room>
Reply ask(Request request, std::string_view data, const Room& room) {
  const std::scoped_lock lock(connection().mutex);
  const int socket = connection().socket;
  request.bytes = data.size();
  Reply reply;
  const bool answered =
      send_all(socket, &request, sizeof request) && send_all(socket, data.data(), data.size()) &&
      receive_all(socket, &reply, sizeof reply) && receive_all(socket, room(reply), reply.bytes);
  return answered ? reply : Reply{launch_failed};
}

int ask(const Request& request, std::string_view data = {}, void** value = nullptr) {
  const Reply reply = ask(request, data, [](const Reply&) { return nullptr; });
  if (value != nullptr) *value = std::bit_cast<void*>(reply.value);
  return static_cast<int>(reply.code);
}

int the_context;

}  // namespace
}  // namespace fusewright::emulator

using namespace fusewright::emulator;

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

int cuInit(unsigned /*flags*/) { return connection().socket < 0 ? no_device : ok; }

int cuDeviceGetCount(int* count) {
  *count = 1;
  return ok;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, size, "Fusewright's GPU emulator");
  return ok;
}

int cuDriverGetVersion(int* /*version*/) { return invalid_image; }  // It takes no code of nvcc's.

int cuCtxGetDevice(int* device) {
  *device = 0;
  return ok;
}

int cuCtxGetCurrent(void** context) {
  *context = &the_context;
  return ok;
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) { return cuCtxGetCurrent(context); }
int cuCtxSetCurrent(void* /*context*/) { return ok; }
int cuStreamSynchronize(void* /*stream*/) { return ok; }

int cuGetErrorName(int code, const char** name) {
  *name = code == launch_failed ? "the emulator met a fault, and reported it above; code" : "code";
  return ok;
}

int cuMemAlloc_v2(void** memory, size_t bytes) {
  return ask({.kind = Request::allocate, .size = bytes}, {}, memory);
}

int cuMemFree_v2(void* memory) { return ask({Request::release, number(memory)}); }

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* /*stream*/) {
  return ask({Request::upload, number(to)}, {static_cast<const char*>(from), bytes});
}

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* /*stream*/) {
  const auto room = [&](const Reply&) { return to; };
  return static_cast<int>(ask({Request::download, 0, number(from), bytes}, {}, room).code);
}

int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* /*stream*/) {
  return ask({Request::copy, number(to), number(from), bytes});
}

int cuModuleLoadData(void** module, const void* image) {
  const auto* start = static_cast<const char*>(image);
  if (std::strncmp(start, ELFMAG, SELFMAG) != 0) return invalid_image;
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  if (header.e_machine != EM_X86_64) return invalid_image;
  const size_t bytes = header.e_shoff + size_t{header.e_shnum} * header.e_shentsize;
  return ask({Request::load}, {start, bytes}, module);
}

int cuModuleUnload(void* module) { return ask({Request::unload, number(module)}); }

int cuModuleGetFunction(void** kernel, void* module, const char* name) {
  const Reply reply = ask({Request::find, number(module)}, name, [](const Reply& found) {
    std::vector<uint32_t>& sizes = connection().argument_sizes[found.value];
    sizes.resize(found.bytes / sizeof(uint32_t));
    return sizes.data();
  });
  *kernel = std::bit_cast<void*>(reply.value);
  return static_cast<int>(reply.code);
}

int cuLaunchKernel(void* kernel, unsigned x, unsigned y, unsigned z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned /*shared_bytes*/, void* /*stream*/,
                   void** arguments, void** /*extra*/) {
  const std::scoped_lock lock(connection().mutex);
  std::string packed;
  for (const uint32_t size : connection().argument_sizes[number(kernel)]) {
    packed.append(static_cast<const char*>(*arguments++), size);
    packed.resize(padded(packed.size()));
  }
  return ask({Request::launch, number(kernel), 0, 0, {x, y, z, block_x, block_y, block_z}}, packed);
}
}
// NOLINTEND(readability-identifier-naming)
