// The part of CUDA's driver API that the runtime uses, served by the emulator. Every call is done
// when it returns. After a fault all calls fail, as on a GPU.
#include <dlfcn.h>
#include <elf.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fusewright/generators/gpu/emulator/protocol.h>
#include <fusewright/runtime/gpu/launch.h>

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
  std::map<const void*, unsigned> shared_limits;  // of the kernels that have asked for more
};

/// A stream is the work that it has captured, and so is a graph.
using Work = std::vector<std::pair<Request, std::string>>;
struct Stream {
  std::optional<Work> captured;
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

/// A stream that the caller has made up, and that the driver never created, is never captured.
std::set<const void*> own_streams;

Work* capture_of(void* stream) {
  const std::scoped_lock lock(connection().mutex);
  if (!own_streams.contains(stream)) return nullptr;
  std::optional<Work>& captured = static_cast<Stream*>(stream)->captured;
  return captured ? &*captured : nullptr;
}

int submit(void* stream, const Request& request, std::string data = {}) {
  Work* captured = capture_of(stream);
  if (captured == nullptr) return ask(request, data);
  captured->emplace_back(request, std::move(data));
  return ok;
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
int cuStreamSynchronize(void* stream) { return capture_of(stream) ? not_while_capturing : ok; }

// Few multiprocessors, so that persistent blocks take several tiles even of a small problem.
int cuDeviceGetAttribute(int* value, int /*attribute*/, int /*device*/) {
  *value = 3;
  return ok;
}

int cuStreamCreate(void** stream, unsigned /*flags*/) {
  const std::scoped_lock lock(connection().mutex);
  own_streams.insert(*stream = new Stream);
  return ok;
}

int cuStreamDestroy_v2(void* stream) {
  const std::scoped_lock lock(connection().mutex);
  own_streams.erase(stream);
  delete static_cast<Stream*>(stream);
  return ok;
}

int cuStreamIsCapturing(void* stream, int* status) {
  *status = capture_of(stream) ? 1 : 0;
  return ok;
}

int cuStreamBeginCapture_v2(void* stream, int /*mode*/) {
  static_cast<Stream*>(stream)->captured.emplace();
  return ok;
}

int cuStreamEndCapture(void* stream, void** graph) {
  *graph = new Work(std::exchange(static_cast<Stream*>(stream)->captured, std::nullopt).value());
  return ok;
}

int cuGraphInstantiateWithFlags(void** instance, void* graph, unsigned long long /*flags*/) {
  *instance = new Work(*static_cast<Work*>(graph));
  return ok;
}

/// A real driver refuses another topology.
int cuGraphExecUpdate(void* instance, void* graph, void** /*bad_node*/, int* /*result*/) {
  constexpr int update_failure = 910;
  if (static_cast<Work*>(instance)->size() != static_cast<Work*>(graph)->size())
    return update_failure;
  *static_cast<Work*>(instance) = *static_cast<Work*>(graph);
  return ok;
}

int cuGraphDestroy(void* graph) {
  delete static_cast<Work*>(graph);
  return ok;
}

int cuGraphExecDestroy(void* instance) { return cuGraphDestroy(instance); }

int cuGraphLaunch(void* instance, void* stream) {
  for (const auto& [request, data] : *static_cast<Work*>(instance)) {
    if (const int code = submit(stream, request, data)) return code;
  }
  return ok;
}

int cuFuncSetAttribute(void* kernel, int attribute, int value) {
  constexpr int max_dynamic_shared_bytes = 8;
  if (attribute != max_dynamic_shared_bytes) return ok;
  const std::scoped_lock lock(connection().mutex);
  connection().shared_limits[kernel] = value;
  return value <= 227 << 10 ? ok : invalid_value;
}

// It takes the maps of rank 4 whose box is one swizzled matrix, within the limits of CUDA's manual.
int cuTensorMapEncodeTiled(void* out, int type, uint32_t rank, void* base, const uint64_t* extents,
                           const uint64_t* strides, const uint32_t* box, const uint32_t* /*steps*/,
                           int /*interleave*/, int swizzle, int /*promotion*/, int /*fill*/) {
  using Shape = fusewright::runtime::TensorMapShape;
  const TensorMap map{static_cast<const char*>(base),
                      {extents[0], extents[1], extents[2], extents[3]},
                      {strides[0], strides[1], strides[2]},
                      {box[0], box[1]},
                      type == Shape::u16 ? 2U : 4U,
                      16U << swizzle,
                      type == Shape::tf32};
  const bool is_valid =
      rank == 4 && number(out) % 64 == 0 && number(base) % 16 == 0 && box[1] <= 256 &&
      box[2] * box[3] == 1 && box[0] * map.element_bytes == map.swizzle_bytes &&
      std::ranges::all_of(map.extents, [](uint64_t extent) { return extent - 1 < 1ULL << 32; }) &&
      std::ranges::all_of(map.strides,
                          [](uint64_t bytes) { return bytes % 16 == 0 && bytes < 1ULL << 40; });
  std::memcpy(out, &map, sizeof map);
  return is_valid ? ok : invalid_value;
}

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

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  if (capture_of(stream)) return not_while_capturing;
  const auto room = [&](const Reply&) { return to; };
  return static_cast<int>(ask({Request::download, 0, number(from), bytes}, {}, room).code);
}

int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  return submit(stream, {Request::copy, number(to), number(from), bytes});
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
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                   void** arguments, void** /*extra*/) {
  const std::scoped_lock lock(connection().mutex);
  if (shared_bytes > std::max<unsigned>(connection().shared_limits[kernel], 48 << 10))
    return invalid_value;
  std::string packed;
  for (const uint32_t size : connection().argument_sizes[number(kernel)]) {
    packed.append(static_cast<const char*>(*arguments++), size);
    packed.resize(padded(packed.size()));
  }
  return submit(
      stream,
      {Request::launch, number(kernel), 0, shared_bytes, {x, y, z, block_x, block_y, block_z}},
      packed);
}
}
// NOLINTEND(readability-identifier-naming)
