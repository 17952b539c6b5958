// The dialect of device source: C++17 that needs no header, and means the same to nvcc, to clang
// for CUDA or for HIP, and to the host's compiler for the emulator. The files of this folder are
// pasted at the top of each source. Arithmetic must not be contracted.

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

#if defined(__CUDA_ARCH__) || defined(__AMDGCN__)
#define FW_FUNCTION static inline __attribute__((device, always_inline))
#define FW_TABLE static __attribute__((device)) const
#define FW_KERNEL(threads) extern "C" __attribute__((global)) FW_AT_MOST(threads) void
#define FW_EXPORT(kernel)
#define FW_SHARED(type, name, count) __attribute__((shared, aligned(16))) type name[count]
#define FW_UNROLL _Pragma("unroll")
#else
#define FW_EMULATED
#define FW_FUNCTION static inline
#define FW_TABLE static const
#define FW_KERNEL(threads) static void
#define FW_EXPORT(kernel) \
  extern "C" const FwKernel fw_kernel_##kernel = fw_describe<kernel>(kernel);
// NOLINTBEGIN(bugprone-macro-parentheses): these are a type and a name
#define FW_SHARED(type, name, count) \
  type* const name = static_cast<type*>(fw_emulator_shared(__LINE__, sizeof(type) * (count)))
// NOLINTEND(bugprone-macro-parentheses)
#define FW_UNROLL
#endif

#ifdef __NVCC__
#define FW_LIBRARY(name) name
using FwWords2 = uint2;
using FwWords4 = uint4;
#else
#define FW_LIBRARY(name) __builtin_##name
using FwWords2 = u32 __attribute__((vector_size(8)));
using FwWords4 = u32 __attribute__((vector_size(16)));
#endif

template <typename To, typename From>
FW_FUNCTION To fw_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  FW_LIBRARY(memcpy)(&to, &from, sizeof to);
  return to;
}

// Each processor gives FW_WARP and
//
//   fw_position(what, axis)      of the thread or the block, or the extent of the block or the grid
//   fw_barrier()                 waits for all threads of the block
//   fw_shuffle_word(word, lane)  needs all threads of the warp
//   fw_widen_f16, fw_narrow_f16  f16 and bf16 are carried as their bits
enum FwWhat { fw_thread_id, fw_block_id, fw_block_extent, fw_grid_extent };

#if defined(__CUDA_ARCH__)

#define FW_WARP 32
// Unless it is told that one will do, ptxas spills to fit more blocks on a processor.
#define FW_AT_MOST(threads) __attribute__((launch_bounds(threads, 1)))
#if __CUDA_ARCH__ >= 800
#define FW_MMA
#endif

#ifdef __NVCC__
#define FW_AXIS(cuda, ptx) (axis == 0 ? cuda.x : axis == 1 ? cuda.y : cuda.z)
#else
#define FW_AXIS(cuda, ptx)                        \
  (axis == 0   ? __nvvm_read_ptx_sreg_##ptx##_x() \
   : axis == 1 ? __nvvm_read_ptx_sreg_##ptx##_y() \
               : __nvvm_read_ptx_sreg_##ptx##_z())
#endif
FW_FUNCTION u32 fw_position(FwWhat what, i32 axis) {
  if (what == fw_thread_id) return FW_AXIS(threadIdx, tid);
  if (what == fw_block_id) return FW_AXIS(blockIdx, ctaid);
  return what == fw_block_extent ? FW_AXIS(blockDim, ntid) : FW_AXIS(gridDim, nctaid);
}

FW_FUNCTION void fw_barrier() { __syncthreads(); }

FW_FUNCTION u32 fw_shuffle_word(u32 word, i32 lane) {
  asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(word) : "r"(lane));
  return word;
}

FW_FUNCTION f32 fw_widen_f16(u16 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

FW_FUNCTION u16 fw_narrow_f16(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

#elif defined(__AMDGCN__)

#ifdef __GFX9__
#define FW_WARP 64
#else
#define FW_WARP 32
#endif
#define FW_AT_MOST(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define FW_MFMA
#elif defined(__GFX11__)
#define FW_WMMA
#endif

#define FW_AXIS(name)                          \
  (axis == 0   ? __builtin_amdgcn_##name##_x() \
   : axis == 1 ? __builtin_amdgcn_##name##_y() \
               : __builtin_amdgcn_##name##_z())
FW_FUNCTION u32 fw_position(FwWhat what, i32 axis) {
  if (what == fw_thread_id) return FW_AXIS(workitem_id);
  if (what == fw_block_id) return FW_AXIS(workgroup_id);
  const u32 threads = FW_AXIS(workgroup_size);
  return what == fw_block_extent ? threads : FW_AXIS(grid_size) / threads;
}

FW_FUNCTION void fw_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

FW_FUNCTION u32 fw_shuffle_word(u32 word, i32 lane) {
  return __builtin_amdgcn_ds_bpermute(lane * 4, word);
}

#else

#ifndef FW_WARP
#define FW_WARP 32
#endif

/// How the emulator calls a kernel.
struct FwKernel {
  void (*call)(void* const* arguments);
  const u32* sizes;  ///< Of the arguments, in bytes, and then 0.
};

/// What one thread shows to the others of its warp.
struct alignas(8) FwOffer {
  u8 bytes[64];
};

extern "C" {
u32 fw_emulator_position(i32 what, i32 axis);
void fw_emulator_barrier();
/// The block's array of that number, which is junk at first.
void* fw_emulator_shared(i32 number, u64 bytes);
/// Waits for the warp. Its offers stay valid until this thread's next exchange.
const FwOffer* fw_emulator_exchange(i32 warp, const void* offer, u32 bytes);
[[noreturn]] void fw_emulator_fault(const char* cause);
}

template <auto Kernel, typename... T>
struct FwThunk {
  static constexpr u32 sizes[] = {sizeof(T)..., 0};
  static void call(void* const* next) {
    // Braces fix the order in which the arguments are taken.
    struct InOrder {
      explicit InOrder(T... arguments) { Kernel(arguments...); }
    };
    InOrder{*static_cast<T*>(*next++)...};
  }
};

template <auto Kernel, typename... T>
constexpr FwKernel fw_describe(void (* /*kernel*/)(T...)) {
  return {FwThunk<Kernel, T...>::call, FwThunk<Kernel, T...>::sizes};
}

FW_FUNCTION u32 fw_position(FwWhat what, i32 axis) { return fw_emulator_position(what, axis); }
FW_FUNCTION void fw_barrier() { fw_emulator_barrier(); }

/// The values that the threads of a warp passed.
template <typename T>
struct FwExchange {
  static_assert(sizeof(T) <= sizeof(FwOffer));
  explicit FwExchange(const T& mine) : all(fw_emulator_exchange(FW_WARP, &mine, sizeof mine)) {}
  const T& operator[](i32 lane) const { return *reinterpret_cast<const T*>(all + lane); }
  const FwOffer* all;
};

FW_FUNCTION u32 fw_shuffle_word(u32 word, i32 lane) { return FwExchange<u32>(word)[lane]; }

#endif

#if !defined(__CUDA_ARCH__) && defined(__FLT16_MAX__)
FW_FUNCTION f32 fw_widen_f16(u16 bits) { return fw_bits<_Float16>(bits); }
FW_FUNCTION u16 fw_narrow_f16(f32 x) { return fw_bits<u16>(static_cast<_Float16>(x)); }
#endif

FW_FUNCTION f32 fw_widen_bf16(u16 bits) { return fw_bits<f32>(u32(bits) << 16); }
FW_FUNCTION u16 fw_narrow_bf16(f32 x) {
  const u32 bits = fw_bits<u32>(x);
  return u16((x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

template <typename T>
FW_FUNCTION T fw_shuffle(T value, i32 lane) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  FW_LIBRARY(memcpy)(words, &value, sizeof value);
  FW_UNROLL for (u32& word : words) word = fw_shuffle_word(word, lane);
  FW_LIBRARY(memcpy)(&value, words, sizeof value);
  return value;
}

/// This thread's place among all of a launch, whatever its geometry.
struct FwStride {
  i64 first, step;
};

FW_FUNCTION FwStride fw_stride() {
  FwStride all{0, 1};
  FW_UNROLL for (i32 level = 0; level < 6; ++level) {
    all.first += all.step * fw_position(level < 3 ? fw_thread_id : fw_block_id, level % 3);
    all.step *= fw_position(level < 3 ? fw_block_extent : fw_grid_extent, level % 3);
  }
  return all;
}
