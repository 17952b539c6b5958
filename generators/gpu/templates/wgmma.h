// `wgmma`: the four warps of a warpgroup add A[64][32 bytes] B[32 bytes][N] to their accumulators.
// B is in shared memory, and A is there too or in registers.
#ifdef FW_WGMMA

constexpr i32 fw_warpgroup = 128;

#ifdef FW_EMULATED

FW_FUNCTION void fw_wgmma_fence() { fw_emulator_wgmma_fence(); }
FW_FUNCTION void fw_wgmma_commit() { fw_emulator_wgmma_commit(); }
template <i32 Pending>
FW_FUNCTION void fw_wgmma_wait() {
  fw_emulator_wgmma_wait(Pending);
}
template <i32 Count>
FW_FUNCTION void fw_pin(f32* /*accumulator*/) {}
template <i32 Registers, bool More>
FW_FUNCTION void fw_set_max_registers() {}

template <FwElement Element, i32 N, bool InRegisters, bool TransposeA, bool TransposeB>
FW_FUNCTION void fw_wgmma_instruction(f32* d, const u32* registers, u64 a, u64 b, bool accumulate) {
  const FwWgmma operands{Element, N, d, registers, a, b, TransposeA, TransposeB, accumulate};
  fw_emulator_wgmma(&operands);
}

#else

/// Comes before the first wgmma, and after any other write to its registers.
FW_FUNCTION void fw_wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FW_FUNCTION void fw_wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <i32 Pending>
FW_FUNCTION void fw_wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of the accumulators across a fence or a wait.
template <i32 Count>
FW_FUNCTION void fw_pin(f32* accumulator) {
  FW_UNROLL for (i32 i = 0; i < Count; ++i) asm volatile("" : "+f"(accumulator[i])::"memory");
}

/// Gives registers of this warpgroup back to the block, or takes `More` of them.
template <i32 Registers, bool More>
FW_FUNCTION void fw_set_max_registers() {
  if constexpr (More) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
  if constexpr (!More) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

// PTX wants every accumulator spelled out, and numbers the other operands after them.
// clang-format off
#define FW_NAMES_16 \
  "%0, %1, %2, %3, %4, %5, %6, %7" ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FW_NAMES_32 FW_NAMES_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23" ", %24, %25, %26, %27, %28, %29, %30, %31"
#define FW_NAMES_64 FW_NAMES_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39" ", %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55" ", %56, %57, %58, %59, %60, %61, %62, %63"
#define FW_NAMES_128 FW_NAMES_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71" ", %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87" ", %88, %89, %90, %91, %92, %93, %94, %95" \
  ", %96, %97, %98, %99, %100, %101, %102, %103" ", %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119" ", %120, %121, %122, %123, %124, %125, %126, %127"
#define FW_BIND_4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define FW_BIND_16(i) FW_BIND_4(i), FW_BIND_4((i) + 4), FW_BIND_4((i) + 8), FW_BIND_4((i) + 12)
#define FW_BIND_32(i) FW_BIND_16(i), FW_BIND_16((i) + 16)
#define FW_BIND_64(i) FW_BIND_32(i), FW_BIND_32((i) + 32)
#define FW_BIND_128(i) FW_BIND_64(i), FW_BIND_64((i) + 64)

#define FW_WGMMA_ASM(count, shape, B, ADD, A, flags, ...)                                  \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, " ADD ", 0; wgmma.mma_async.sync.aligned." \
               shape " {" FW_NAMES_##count "}, " A ", " B ", add, 1, 1" flags "; }"        \
               : FW_BIND_##count(0)                                                        \
               : "l"(b), "r"(i32(accumulate)), "n"(i32(TransposeA)), "n"(i32(TransposeB)), \
                 __VA_ARGS__)
#define FW_WGMMA_TYPES(n, count, B, ADD, A, flags, ...)                                    \
  if constexpr (Element == fw_f16)                                                         \
    FW_WGMMA_ASM(count, "m64n" #n "k16.f32.f16.f16", B, ADD, A, flags, __VA_ARGS__);       \
  if constexpr (Element == fw_bf16)                                                        \
    FW_WGMMA_ASM(count, "m64n" #n "k16.f32.bf16.bf16", B, ADD, A, flags, __VA_ARGS__);     \
  if constexpr (Element == fw_tf32)                                                        \
    FW_WGMMA_ASM(count, "m64n" #n "k8.f32.tf32.tf32", B, ADD, A, "", __VA_ARGS__)
#define FW_WGMMA_WIDTH(n, count, B, ADD, TA, TB, A, REGISTERS)                             \
  if constexpr (N == (n) && InRegisters) {                                                 \
    FW_WGMMA_TYPES(n, count, B, ADD, "{" A ", " REGISTERS "}", ", " TB, "r"(registers[0]), \
                   "r"(registers[1]), "r"(registers[2]), "r"(registers[3]));               \
  } else if constexpr (N == (n)) {                                                         \
    FW_WGMMA_TYPES(n, count, B, ADD, A, ", " TA ", " TB, "l"(a));                          \
  }
// clang-format on

template <FwElement Element, i32 N, bool InRegisters, bool TransposeA, bool TransposeB>
FW_FUNCTION void fw_wgmma_instruction(f32* d, const u32* registers, u64 a, u64 b, bool accumulate) {
  static_assert(N == 32 || N == 64 || N == 128 || N == 256);
  FW_WGMMA_WIDTH(32, 16, "%16", "%17", "%18", "%19", "%20", "%21, %22, %23")
  FW_WGMMA_WIDTH(64, 32, "%32", "%33", "%34", "%35", "%36", "%37, %38, %39")
  FW_WGMMA_WIDTH(128, 64, "%64", "%65", "%66", "%67", "%68", "%69, %70, %71")
  FW_WGMMA_WIDTH(256, 128, "%128", "%129", "%130", "%131", "%132", "%133, %134, %135")
}

#endif

/// d += A[m, m + 64)[k...] B[k...], with both tiles in shared memory.
template <FwElement Element, typename A, typename B>
FW_FUNCTION void fw_wgmma(f32* d, u32 a, u32 m, u32 b, u32 k, bool accumulate = true) {
  static_assert(Element != fw_tf32 || (A::k_major && B::k_major), "TF32 cannot be transposed");
  fw_wgmma_instruction<Element, B::k_major ? B::rows : B::columns, false, !A::k_major, !B::k_major>(
      d, nullptr, fw_descriptor<A>(a, m, k), fw_descriptor<B>(b, 0, k), accumulate);
}

/// The same with a fragment of A from each warp.
template <FwElement Element, typename B>
FW_FUNCTION void fw_wgmma(f32* d, const u32* fragment, u32 b, u32 k, bool accumulate = true) {
  static_assert(Element != fw_tf32 || B::k_major, "TF32 cannot be transposed");
  fw_wgmma_instruction<Element, B::k_major ? B::rows : B::columns, true, false, !B::k_major>(
      d, fragment, 0, fw_descriptor<B>(b, 0, k), accumulate);
}

#endif
