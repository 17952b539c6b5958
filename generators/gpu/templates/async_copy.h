// Asynchronous copies to shared memory: `cp.async` from sm_80 on, and TMA with mbarriers on sm_90.

#if defined(FW_EMULATED)
FW_FUNCTION u32 fw_shared_address(const void* pointer) {
  return fw_emulator_shared_address(pointer);
}
#elif defined(__NVCC__)
FW_FUNCTION u32 fw_shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
#else
FW_FUNCTION u32 fw_shared_address(const void* pointer) {
  return u32(u64((const __attribute__((address_space(3))) void*)pointer));
}
#endif

// Where there is no `cp.async`, loaders go through registers and these do nothing.
#ifdef FW_MMA
constexpr bool fw_has_cp_async = true;
#else
constexpr bool fw_has_cp_async = false;
#endif

/// Copies 16 aligned bytes. If they are not `valid`, it reads nothing and writes zeros.
FW_FUNCTION void fw_cp_async(void* to, const void* from, bool valid) {
#if defined(FW_MMA) && defined(FW_EMULATED)
  fw_emulator_cp_async(to, from, valid);
#elif defined(FW_MMA)
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(fw_shared_address(to)),
               "l"(from), "r"(valid ? 16 : 0)
               : "memory");
#endif
}

FW_FUNCTION void fw_cp_async_commit() {
#if defined(FW_MMA) && defined(FW_EMULATED)
  fw_emulator_cp_async_commit();
#elif defined(FW_MMA)
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most `Pending` of the groups that this thread has committed are unfinished.
template <i32 Pending>
FW_FUNCTION void fw_cp_async_wait() {
#if defined(FW_MMA) && defined(FW_EMULATED)
  fw_emulator_cp_async_wait(Pending);
#elif defined(FW_MMA)
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

#if defined(FW_WGMMA) && defined(FW_EMULATED)

FW_FUNCTION void fw_mbarrier_init(u64* barrier, i32 count) {
  fw_emulator_mbarrier_init(barrier, count);
}
FW_FUNCTION void fw_mbarrier_arrive(u64* barrier) { fw_emulator_mbarrier_arrive(barrier, 0); }
FW_FUNCTION void fw_mbarrier_arrive_expect(u64* barrier, i32 bytes) {
  fw_emulator_mbarrier_arrive(barrier, bytes);
}
FW_FUNCTION void fw_mbarrier_arrive_after_copies(u64* barrier) {
  fw_emulator_mbarrier_arrive_after_copies(barrier);
}
FW_FUNCTION void fw_mbarrier_wait(u64* barrier, i32 parity) {
  fw_emulator_mbarrier_wait(barrier, parity);
}
FW_FUNCTION void fw_tma_load(void* to, const FwTensorMap* map, u64* barrier, FwLanes<i32, 4> at) {
  fw_emulator_tma_load(to, map, barrier, at.lane);
}
FW_FUNCTION void fw_tma_prefetch_map(const FwTensorMap* /*map*/) {}
FW_FUNCTION void fw_fence_proxy_async() { fw_emulator_fence_proxy_async(); }

#elif defined(FW_WGMMA)

FW_FUNCTION void fw_mbarrier_init(u64* barrier, i32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(fw_shared_address(barrier)),
               "r"(count)
               : "memory");
}

FW_FUNCTION void fw_mbarrier_arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(fw_shared_address(barrier))
               : "memory");
}

/// Arrives, and makes the phase wait for so many more bytes from TMA.
FW_FUNCTION void fw_mbarrier_arrive_expect(u64* barrier, i32 bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(fw_shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

/// Arrives once all that this thread has passed to `cp.async` has landed.
FW_FUNCTION void fw_mbarrier_arrive_after_copies(u64* barrier) {
  asm volatile(
      "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(fw_shared_address(barrier))
      : "memory");
}

/// Waits for the phase of that parity to end. On a new barrier, parity 1 passes at once. After 2^34
/// nanoseconds, about 17 seconds, the kernel traps: a fault is then an error and not a hung device.
FW_FUNCTION void fw_mbarrier_wait(u64* barrier, i32 parity) {
  asm volatile(
      "{\n.reg .pred done;\n.reg .u64 start, elapsed;\n"
      "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@done bra PASSED;\n"
      "mov.u64 start, %%globaltimer;\n"
      "AGAIN:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@done bra PASSED;\n"
      "mov.u64 elapsed, %%globaltimer;\nsub.s64 elapsed, elapsed, start;\n"
      "setp.gt.s64 done, elapsed, 0x400000000;\n@!done bra AGAIN;\ntrap;\n"
      "PASSED:\n}" ::"r"(fw_shared_address(barrier)),
      "r"(parity)
      : "memory");
}

/// Copies one box of a tensor map, with zeros for whatever lies outside the tensor.
FW_FUNCTION void fw_tma_load(void* to, const FwTensorMap* map, u64* barrier, FwLanes<i32, 4> at) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(fw_shared_address(to)),
      "l"(map), "r"(fw_shared_address(barrier)), "r"(at.lane[0]), "r"(at.lane[1]), "r"(at.lane[2]),
      "r"(at.lane[3])
      : "memory");
}

FW_FUNCTION void fw_tma_prefetch_map(const FwTensorMap* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

/// Orders ordinary writes to shared memory, and those of `cp.async`, before wgmma and TMA.
FW_FUNCTION void fw_fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

#endif
