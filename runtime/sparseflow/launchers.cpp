#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

#include <fusewright/runtime/environment.h>
#include <fusewright/runtime/gpu/queue.h>
#include <fusewright/runtime/sparseflow/patterns.h>
#include <fusewright/runtime/sparseflow/sparseflow.h>
#include <fusewright/runtime/sparseflow/tiles.h>

// Each is empty if the build had no compiler for it.
extern "C" const char fusewright_image_sm_90a[], fusewright_image_sm_90[], fusewright_image_sm_80[],
    fusewright_image_ptx[], fusewright_image_gfx942[], fusewright_image_gfx90a[],
    fusewright_image_gfx1100[];

namespace fusewright::sparseflow {
namespace {

using runtime::fail;
using runtime::Status;

enum Element : uint8_t { f32, f16, bf16 };
constexpr std::array element_names{"f32", "f16", "bf16"};
constexpr int block_threads = 256;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

runtime::LaunchShape shape_of(int64_t blocks, int threads) {
  return {static_cast<int32_t>(std::clamp<int64_t>(blocks, 1, INT32_MAX)), threads};
}

/// A kernel's arguments, as a driver takes them.
template <typename... T>
std::array<void*, sizeof...(T)> addresses_of(T&... arguments) {
  return {static_cast<void*>(&arguments)...};
}

struct Matmul {
  const void* a;
  const void* b;
  void* c;
  const void* mask;
  int32_t m, n, k;
};

class Launcher {
 public:
  Status open(runtime::Vendor vendor, const void* image) {
    const bool cuda = vendor == runtime::Vendor::cuda;
    const char* targets = image != nullptr ? "another GPU"
                          : cuda           ? "sm_80 and later"
                                           : "gfx90a, gfx942 and gfx1100";
    Status status = open_gpu(vendor, nullptr, targets, device_);
    if (status != Status::ok) return status;
    if (image != nullptr) return load(image);
    may_use_wgmma_ = runtime::read_environment().sparseflow_wgmma;

    // Only the driver knows which of them suits the device.
    status = fail(Status::wrong_gpu, "libsparseflow was built without a compiler for this vendor");
    using Images = std::array<const char*, 3>;
    for (const char* each :
         cuda
             ? Images{fusewright_image_sm_90, fusewright_image_sm_80, fusewright_image_ptx}
             : Images{fusewright_image_gfx942, fusewright_image_gfx90a, fusewright_image_gfx1100}) {
      if (status == Status::wrong_gpu && *each != '\0') status = load(each);
    }
    return status;
  }

  Status matmul(void* stream, Element element, Pattern pattern, const Matmul& job) {
    const auto which = std::ranges::find(patterns, pattern) - patterns.begin();
    if (which == std::ssize(patterns)) {
      return fail(Status::bad_argument,
                  "there is no pattern %d:%d; there are 1:4, 2:4, 2:8, 4:8, 4:16 and 8:32",
                  pattern.n, pattern.m);
    }
    if (std::min({job.m, job.n, job.k}) < 0) {
      return fail(Status::bad_dims, "M, N and K are %d, %d and %d", job.m, job.n, job.k);
    }
    if (job.m == 0 || job.n == 0) return Status::ok;
    if (job.c == nullptr || job.mask == nullptr || (job.k > 0 && (!job.a || !job.b))) {
      return fail(Status::bad_argument, "A, B, C or rowMask is a null pointer");
    }
    Status status = begin(stream);
    Variants& variants = matmuls_[element][which];
    if (variants.plain[0] == '\0') variants.name(element, pattern);
    // Below this most of a tile would be spare.
    bool tiled = std::min(job.m, job.n) >= tile_side / 2 && job.k >= tile_side / 8;
    if (status != Status::ok) return status;
    if (suits_wgmma(element, pattern, job)) return launch_wgmma(variants, element, job);
    if (tiled) {
      if (variants.trust == unknown) {
        status =
            element == f32
                ? check_tiles<uint32_t>(variants, {0x3f800000, 0xbf800000, 0x40000000, 0xc0400000})
            : element == f16 ? check_tiles<uint16_t>(variants, {0x3c00, 0xbc00, 0x4000, 0xc200})
                             : check_tiles<uint16_t>(variants, {0x3f80, 0xbf80, 0x4000, 0xc040});
      }
      tiled = variants.trust == trusted;
    }
    return status == Status::ok ? launch(variants, tiled, job) : status;
  }

  /// `form` is 0, 1 or 2, for the kernels of two, three and any number of segments.
  Status gather(void* stream, Element element, int form, int64_t elements, void** arguments) {
    Name& name = gathers_[element][form];
    if (name[0] == '\0') {
      std::snprintf(name.data(), name.size(), "sparseflow_gpu_gather_concat_%c_%s", "23n"[form],
                    element_names[element]);
    }
    const int64_t blocks = ceil_div(elements, block_threads * (element == f32 ? 4 : 8));
    const Status status = begin(stream);
    if (status != Status::ok) return status;
    return queue_.launch(image_, name.data(), shape_of(blocks, block_threads), arguments);
  }

  /// The last stream may be gone.
  void close() { queue_.use_stream(nullptr); }

 private:
  using Name = std::array<char, 48>;
  enum Trust : uint8_t { unknown, trusted, distrusted };

  struct Variants {
    void name(Element element, Pattern given) {
      pattern = given;
      std::snprintf(plain.data(), plain.size(), "sparseflow_gpu_matmul_%d_%d_%s", given.n, given.m,
                    element_names[element]);
      std::snprintf(tiled.data(), tiled.size(), "%.40s_tiled", plain.data());
      std::snprintf(wgmma.data(), wgmma.size(), "sparseflow_wgmma_1_%d_%s", given.m / given.n,
                    element_names[element]);
    }

    Name plain{}, tiled{}, wgmma{};
    Pattern pattern{};
    Trust trust = unknown;  ///< In the matrix instructions of `tiled`.
  };

  Status load(const void* image) {
    void* module = nullptr;
    image_ = image;
    return queue_.load(image, module);
  }

  Status begin(void* stream) {
    queue_.use_stream(stream);
    return queue_.enter();
  }

  Status launch(const Variants& variants, bool tiled, Matmul job) {
    const auto [n, m] = variants.pattern;
    const int64_t blocks = tiled ? ceil_div(job.m, tile_side * m / n) * ceil_div(job.n, tile_side)
                                 : ceil_div(ceil_div(job.m, 4) * ceil_div(job.n, 4), block_threads);
    auto arguments = addresses_of(job.a, job.b, job.c, job.mask, job.m, job.n, job.k);
    return queue_.launch(image_, (tiled ? variants.tiled : variants.plain).data(),
                         shape_of(blocks, tiled_threads), arguments.data());
  }

  static HopperTile tile_for(Element element) { return hopper_tile(element == f32 ? 4 : 2); }

  static int64_t hopper_tiles(Element element, Pattern pattern, const Matmul& job) {
    const HopperTile tile = tile_for(element);
    return ceil_div(job.m, tile.rows * pattern.m / pattern.n) * ceil_div(job.n, tile.columns);
  }

  /// Its tiles are large, so there must be enough of them to fill most of an H100.
  [[nodiscard]] bool suits_wgmma(Element element, Pattern pattern, const Matmul& job) const {
    constexpr int min_tiles = 48;
    const auto bits = [](const void* address) { return reinterpret_cast<uintptr_t>(address); };
    return may_use_wgmma_ && image_ == fusewright_image_sm_90 && *fusewright_image_sm_90a != '\0' &&
           (bits(job.a) | bits(job.b) | bits(job.c)) % 16 == 0 &&
           (job.n | job.k) % (element == f32 ? 4 : 8) == 0 && job.k > 0 && job.m <= INT32_MAX / 2 &&
           hopper_tiles(element, pattern, job) >= min_tiles;
  }

  Status launch_wgmma(const Variants& variants, Element element, Matmul job) {
    const HopperTile tile = tile_for(element);
    runtime::LaunchShape shape =
        shape_of(hopper_tiles(element, variants.pattern, job), tile.threads);
    shape.shared_bytes = tile.shared_bytes;
    shape.blocks_per_sm = 1;
    shape.tensor_maps = tile.has_tensor_map ? 1 : 0;
    const auto columns = static_cast<uint64_t>(job.n);
    runtime::TensorMapShape map{reinterpret_cast<uint64_t>(job.b),
                                runtime::TensorMapShape::u16,
                                columns,
                                static_cast<uint64_t>(job.k),
                                2 * columns,
                                64,
                                64};
    auto arguments = addresses_of(map, job.a, job.b, job.c, job.mask, job.m, job.n, job.k);
    return queue_.launch(fusewright_image_sm_90a, variants.wgmma.data(), shape,
                         &arguments[1 - shape.tensor_maps]);
  }

  /// Runs both kernels on `numbers`, the bits of 1, -1, 2 and -3, whose sums are exact in any
  /// order.
  template <typename Bits>
  Status check_tiles(Variants& variants, const std::array<Bits, 4>& numbers) {
    constexpr int side = tile_side + 16;
    constexpr int terms = 72;
    struct Trial {
      std::array<Bits, side * terms> a, b;
      std::array<Bits, side * side> plain, tiled;
      std::array<uint32_t, 8> mask;
    };
    const runtime::HeapArray<Trial> trial(1);
    if (!trial) return fail(Status::out_of_memory, "out of memory");
    uint32_t random = 1;
    for (auto* factor : {&trial[0].a, &trial[0].b}) {
      for (Bits& x : *factor) x = numbers[(random *= 747796405U) >> 30];
    }
    trial[0].mask.fill(~4U);
    trial[0].tiled.fill(Bits(~0U));

    runtime::Pages pages;
    Status status = queue_.place(trial.data(), sizeof(Trial), pages);
    auto* there = static_cast<Trial*>(pages.data);
    for (const bool tiled : {false, true}) {
      if (status != Status::ok) break;
      status = launch(variants, tiled,
                      {&there->a, &there->b, tiled ? &there->tiled : &there->plain, &there->mask,
                       side, side, terms});
    }
    if (status == Status::ok) status = queue_.read(trial.data(), there, sizeof(Trial));
    queue_.release(pages);
    if (status != Status::ok) return status;
    variants.trust = trial[0].plain == trial[0].tiled ? trusted : distrusted;
    if (variants.trust == distrusted) {
      std::fprintf(stderr, "sparseflow: warning: %s is wrong on this device; using the slower %s\n",
                   variants.tiled.data(), variants.plain.data());
    }
    return Status::ok;
  }

  runtime::GpuDevice device_;
  runtime::GpuQueue queue_{device_, nullptr};
  const void* image_ = nullptr;
  bool may_use_wgmma_ = false;
  std::array<std::array<Variants, patterns.size()>, element_names.size()> matmuls_;
  std::array<std::array<Name, 3>, element_names.size()> gathers_{};
};

template <typename Call>
int with(sparseflow_gpu* gpu, const Call& call) {
  return static_cast<int>(gpu == nullptr ? fail(Status::bad_argument, "gpu is a null pointer")
                                         : call(*reinterpret_cast<Launcher*>(gpu)));
}

template <typename... Segments>
int gather_each(sparseflow_gpu* gpu, void* stream, Element element, void* out, int64_t batch,
                int32_t* bad_id, Segments... segments) {
  auto arguments = addresses_of(segments..., out, batch, bad_id);
  const int64_t columns = ((int64_t{segments.width} * segments.lookups) + ...);
  return with(gpu, [&](Launcher& launcher) {
    return launcher.gather(stream, element, sizeof...(segments) - 2, batch * columns,
                           arguments.data());
  });
}

int gather_list(sparseflow_gpu* gpu, void* stream, Element element, const void* segments,
                int32_t count, void* out, int64_t batch, int32_t* bad_id) {
  // The host cannot see the widths. This fills any GPU, and spare threads end at once.
  constexpr int64_t elements = int64_t{1} << 21;
  auto arguments = addresses_of(segments, count, out, batch, bad_id);
  return with(gpu, [&](Launcher& launcher) {
    return launcher.gather(stream, element, 2, elements, arguments.data());
  });
}

}  // namespace
}  // namespace fusewright::sparseflow

using namespace fusewright;
using namespace fusewright::sparseflow;

int sparseflow_gpu_open(int32_t vendor, const void* image, sparseflow_gpu** gpu) {
  if (gpu == nullptr || (vendor != SPARSEFLOW_CUDA && vendor != SPARSEFLOW_ROCM)) {
    return static_cast<int>(
        fail(Status::bad_argument, "gpu is a null pointer, or %d is no vendor", vendor));
  }
  auto* launcher = runtime::create<Launcher>();
  const Status status = launcher == nullptr
                            ? fail(Status::out_of_memory, "out of memory")
                            : launcher->open(static_cast<runtime::Vendor>(vendor), image);
  if (status != Status::ok) runtime::destroy(std::exchange(launcher, nullptr));
  *gpu = reinterpret_cast<sparseflow_gpu*>(launcher);
  return static_cast<int>(status);
}

void sparseflow_gpu_close(sparseflow_gpu* gpu) {
  auto* launcher = reinterpret_cast<Launcher*>(gpu);
  if (launcher != nullptr) launcher->close();
  runtime::destroy(launcher);
}

const char* sparseflow_error() { return runtime::last_error(); }

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define DEFINE_LAUNCHERS(dtype, T)                                                                 \
  int sparseflow_launch_matmul_##dtype(sparseflow_gpu* gpu, void* stream, int32_t n, int32_t m,    \
                                       const T* A, const T* B, T* C, const int32_t* rowMask,       \
                                       int32_t M, int32_t N, int32_t K) {                          \
    return with(gpu, [&](Launcher& launcher) {                                                     \
      return launcher.matmul(stream, dtype, {n, m}, {A, B, C, rowMask, M, N, K});                  \
    });                                                                                            \
  }                                                                                                \
  int sparseflow_launch_gather_concat_2_##dtype(sparseflow_gpu* gpu, void* stream,                 \
                                                sparseflow_segment a, sparseflow_segment b,        \
                                                T* out, int64_t batch, int32_t* bad_id) {          \
    return gather_each(gpu, stream, dtype, out, batch, bad_id, a, b);                              \
  }                                                                                                \
  int sparseflow_launch_gather_concat_3_##dtype(                                                   \
      sparseflow_gpu* gpu, void* stream, sparseflow_segment a, sparseflow_segment b,               \
      sparseflow_segment c, T* out, int64_t batch, int32_t* bad_id) {                              \
    return gather_each(gpu, stream, dtype, out, batch, bad_id, a, b, c);                           \
  }                                                                                                \
  int sparseflow_launch_gather_concat_n_##dtype(sparseflow_gpu* gpu, void* stream,                 \
                                                const sparseflow_segment* segments, int32_t count, \
                                                T* out, int64_t batch, int32_t* bad_id) {          \
    return gather_list(gpu, stream, dtype, segments, count, out, batch, bad_id);                   \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_LAUNCHERS(f32, float)
DEFINE_LAUNCHERS(f16, sparseflow_f16)
DEFINE_LAUNCHERS(bf16, sparseflow_bf16)
