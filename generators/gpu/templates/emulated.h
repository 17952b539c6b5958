// The instructions that the emulator models in its own process. Each stands for the PTX, CDNA or
// RDNA instruction that it is named after. Those that belong to a warp wait for all of its threads.

/// The type in which a matrix instruction takes its operands. Accumulators are i32 for i8, and
/// otherwise f32.
enum FwElement { fw_f16, fw_bf16, fw_tf32, fw_f32, fw_i8 };

/// What `cuTensorMapEncodeTiled` writes.
struct alignas(64) FwTensorMap {
  u64 opaque[16];
};

#ifdef FW_EMULATED

/// The operands of one `wgmma.mma_async`, as one thread passes them.
struct FwWgmma {
  FwElement element;
  i32 n;
  f32* accumulator;
  const u32* a_registers;  ///< Null if A is in shared memory.
  u64 a, b;                ///< Matrix descriptors.
  bool transpose_a, transpose_b, accumulate;
};

extern "C" {
/// The offset of a pointer in the block's shared memory.
u32 fw_emulator_shared_address(const void* pointer);

void fw_emulator_cp_async(void* to, const void* from, bool valid);
void fw_emulator_cp_async_commit();
void fw_emulator_cp_async_wait(i32 pending);

void fw_emulator_mbarrier_init(u64* barrier, i32 count);
void fw_emulator_mbarrier_arrive(u64* barrier, i32 expected_bytes);
void fw_emulator_mbarrier_arrive_after_copies(u64* barrier);
void fw_emulator_mbarrier_wait(u64* barrier, i32 parity);
void fw_emulator_tma_load(void* to, const FwTensorMap* map, u64* barrier, const i32* coordinates);
void fw_emulator_fence_proxy_async();

void fw_emulator_ldmatrix(u32* out, const void* row, bool transpose);
void fw_emulator_mma(FwElement element, void* c, const u32* a, const u32* b);
/// `count` is the number of elements that a lane has of each operand.
void fw_emulator_mfma(FwElement element, i32 count, void* c, const void* a, const void* b);
void fw_emulator_wmma(FwElement element, void* c, const void* a, const void* b);

void fw_emulator_wgmma_fence();
void fw_emulator_wgmma(const FwWgmma* operands);
void fw_emulator_wgmma_commit();
void fw_emulator_wgmma_wait(i32 pending);
}

#endif
