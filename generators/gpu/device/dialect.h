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
#define FW_METHOD __attribute__((device, always_inline))
#define FW_LAMBDA __attribute__((always_inline))
#define FW_TABLE static __attribute__((device)) const
#define FW_KERNEL_FOR(threads, blocks) \
  extern "C" __attribute__((global)) FW_LAUNCH_BOUNDS(threads, blocks) void
#define FW_EXPORT(kernel)
#define FW_SHARED(type, name, count) __attribute__((shared, aligned(16))) type name[count]
#define FW_DYNAMIC_SHARED(name) extern __attribute__((shared, aligned(1024))) u8 name[]
#define FW_GRID_CONSTANT __attribute__((grid_constant))
#define FW_PRAGMA(text) _Pragma(#text)
#define FW_UNROLL _Pragma("unroll")
#define FW_UNROLL_BY(count) FW_PRAGMA(unroll(count))
#define FW_NO_UNROLL _Pragma("unroll 1")
#else
#define FW_EMULATED
#define FW_FUNCTION static inline
#define FW_METHOD
#define FW_LAMBDA
#define FW_TABLE static const
#define FW_KERNEL_FOR(threads, blocks) static void
#define FW_EXPORT(kernel) \
  extern "C" const FwKernel fw_kernel_##kernel = fw_describe<kernel>(kernel);
// NOLINTBEGIN(bugprone-macro-parentheses): these are a type and a name
#define FW_SHARED(type, name, count) \
  type* const name = static_cast<type*>(fw_emulator_shared(__LINE__, sizeof(type) * (count)))
#define FW_DYNAMIC_SHARED(name) u8* const name = fw_emulator_dynamic_shared()
// NOLINTEND(bugprone-macro-parentheses)
#define FW_GRID_CONSTANT
#define FW_UNROLL
#define FW_UNROLL_BY(count)
#define FW_NO_UNROLL
#endif

// TMA cannot read a tensor map from local memory, which is where clang copies a parameter whose
// address is taken.
#if defined(__CUDA_ARCH__) && !defined(__NVCC__)
#define FW_PARAMETER_ADDRESS(kernel, position, name)                            \
  ({                                                                            \
    decltype(&name) address;                                                    \
    asm("cvta.param.u64 %0, " #kernel "_param_" #position ";" : "=l"(address)); \
    address;                                                                    \
  })
#else
#define FW_PARAMETER_ADDRESS(kernel, position, name) &name
#endif

// Unless it is told that one block on a multiprocessor will do, ptxas spills to fit more.
#define FW_KERNEL(threads) FW_KERNEL_FOR(threads, 1)
#define FW_CONSTEXPR FW_FUNCTION constexpr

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
//   fw_sync_warp()               orders the accesses of a warp's threads to shared memory
//   fw_atomic_or(word, bits)     in shared memory
//   fw_shuffle_word(word, lane)  needs all threads of the warp
//   fw_widen_f16, fw_narrow_f16  f16 and bf16 are carried as their bits
enum FwWhat { fw_thread_id, fw_block_id, fw_block_extent, fw_grid_extent };

#if defined(__CUDA_ARCH__)

#define FW_WARP 32
#define FW_LAUNCH_BOUNDS(threads, blocks) __attribute__((launch_bounds(threads, blocks)))
#if __CUDA_ARCH__ >= 800
#define FW_MMA
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define FW_WGMMA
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
FW_FUNCTION void fw_sync_warp() { asm volatile("bar.warp.sync -1;" ::: "memory"); }
FW_FUNCTION void fw_atomic_or(u32* word, u32 bits) {
  asm volatile("red.or.b32 [%0], %1;" ::"l"(word), "r"(bits) : "memory");
}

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
#define FW_LAUNCH_BOUNDS(threads, blocks) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define FW_MFMA
#ifdef __gfx90a__
#define FW_CDNA2
#endif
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

FW_FUNCTION void fw_sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

FW_FUNCTION void fw_atomic_or(u32* word, u32 bits) {
  __atomic_fetch_or(word, bits, __ATOMIC_RELAXED);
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

extern "C" {
u32 fw_emulator_position(i32 what, i32 axis);
void fw_emulator_barrier();
/// The block's array of that number, which is junk at first.
void* fw_emulator_shared(i32 number, u64 bytes);
u8* fw_emulator_dynamic_shared();
/// Waits for the warp, and gives the word that `lane` passed.
u32 fw_emulator_shuffle(i32 warp, u32 word, i32 lane);
[[noreturn]] void fw_emulator_fault(const char* cause);
}

template <auto Kernel, typename... T>
struct FwThunk {
  static constexpr u32 sizes[] = {sizeof(T)..., 0};
  template <typename Argument>
  static Argument take(const void* from) {
    Argument argument;
    __builtin_memcpy(&argument, from, sizeof argument);
    return argument;
  }
  static void call(void* const* next) {
    // Braces fix the order in which the arguments are taken.
    struct InOrder {
      explicit InOrder(T... arguments) { Kernel(arguments...); }
    };
    InOrder{take<T>(*next++)...};
  }
};

template <auto Kernel, typename... T>
constexpr FwKernel fw_describe(void (* /*kernel*/)(T...)) {
  return {FwThunk<Kernel, T...>::call, FwThunk<Kernel, T...>::sizes};
}

FW_FUNCTION u32 fw_position(FwWhat what, i32 axis) { return fw_emulator_position(what, axis); }
FW_FUNCTION void fw_barrier() { fw_emulator_barrier(); }

FW_FUNCTION u32 fw_shuffle_word(u32 word, i32 lane) {
  return fw_emulator_shuffle(FW_WARP, word, lane);
}
FW_FUNCTION void fw_sync_warp() { fw_shuffle_word(0, 0); }
FW_FUNCTION void fw_atomic_or(u32* word, u32 bits) { *word |= bits; }

#endif

#if !defined(__CUDA_ARCH__) && defined(__FLT16_MAX__)
FW_FUNCTION f32 fw_widen_f16(u16 bits) { return fw_bits<_Float16>(bits); }
FW_FUNCTION u16 fw_narrow_f16(f32 x) { return fw_bits<u16>(static_cast<_Float16>(x)); }
#endif

FW_FUNCTION f32 fw_widen_bf16(u16 bits) { return fw_bits<f32>(u32(bits) << 16); }
FW_FUNCTION u16 fw_narrow_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const u32 bits = fw_bits<u32>(x);
  return u16((x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}

// With programmatic dependent launch, from sm_90 on, a kernel starts while the one before it still
// runs. It must call this before it touches global memory, and that lets the next kernel start.
// A compiler may move a load through a restricted pointer above the wait, so there are none.
#if __CUDA_ARCH__ >= 900
#define FW_RESTRICT
FW_FUNCTION void fw_follow_previous_kernel() {
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
}
#else
#define FW_RESTRICT __restrict__
FW_FUNCTION void fw_follow_previous_kernel() {}
#endif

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

/// The same for a launch whose grid and blocks have only that axis.
FW_FUNCTION FwStride fw_stride_along_x() {
  const i64 threads = fw_position(fw_block_extent, 0);
  return {threads * fw_position(fw_block_id, 0) + fw_position(fw_thread_id, 0),
          threads * fw_position(fw_grid_extent, 0)};
}
