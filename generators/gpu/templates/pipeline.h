// A ring of stages between a producer warpgroup and the consumer warpgroups of a block. Each stage
// has a `full` mbarrier, on which consumers wait, and an `empty` one, on which the producer does.
#ifdef FW_WGMMA

/// A position in a ring, and the parity of the round.
template <i32 Stages>
struct FwCursor {
  i32 stage = 0, parity = 0;

  FW_METHOD void advance() {
    if (++stage == Stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

/// It lies in shared memory.
template <typename P, typename Stage, i32 Stages>
struct FwPipeline {
  using Loader = typename Stage::template Loader<P, fw_warpgroup>;
  using Cursor = FwCursor<Stages>;
  /// Then one thread is all the producer that there needs to be.
  static constexpr bool only_tma = !Loader::by_cp_async && !Loader::by_registers;

  u64 full[Stages], empty[Stages];

  template <typename Operand, typename Problem>
  FW_FUNCTION void prefetch_map(const Problem& p) {
    if constexpr (Operand::copy == fw_tma) fw_tma_prefetch_map(p.map(typename Operand::Tag{}));
  }

  FW_METHOD void initialize(const P& p) {
    constexpr i32 arrivals =
        (Loader::tma_bytes > 0) + fw_warpgroup * (Loader::by_cp_async + Loader::by_registers);
    FW_UNROLL for (i32 stage = 0; stage < Stages; ++stage) {
      fw_mbarrier_init(full + stage, arrivals);
      fw_mbarrier_init(empty + stage, 4 * P::consumers);
    }
    Stage::each([&](auto operand) FW_LAMBDA { prefetch_map<decltype(operand)>(p); });
  }

  /// Fills the next stage with the tiles that start at `k`.
  FW_METHOD void produce(const P& p, Loader& loader, Cursor& at, u8* ring, i32 k, u32 thread) {
    if (only_tma && thread != 0) return;
    u8* const stage = ring + at.stage * Stage::bytes;
    loader.fetch(p, k);
    fw_mbarrier_wait(empty + at.stage, at.parity ^ 1);
    if (Loader::tma_bytes > 0 && thread == 0) {
      fw_mbarrier_arrive_expect(full + at.stage, Loader::tma_bytes);
    }
    loader.copy(p, stage, k, full + at.stage);
    if constexpr (Loader::by_cp_async) fw_mbarrier_arrive_after_copies(full + at.stage);
    if constexpr (Loader::by_registers) {
      loader.store(stage);
      fw_fence_proxy_async();
      fw_mbarrier_arrive(full + at.stage);
    }
    at.advance();
  }

  /// Waits for a stage to be full, and returns its offset in the ring.
  FW_METHOD u32 acquire(const Cursor& at) {
    fw_mbarrier_wait(full + at.stage, at.parity);
    if constexpr (Loader::by_cp_async) fw_fence_proxy_async();
    return at.stage * Stage::bytes;
  }

  /// Each consumer warp calls this once it has read the stage.
  FW_METHOD void release(Cursor& at, u32 lane) {
    fw_sync_warp();
    if (lane == 0) fw_mbarrier_arrive(empty + at.stage);
    at.advance();
  }
};

/// Runs `produce(thread)` on the block's first warpgroup, and `consume(warpgroup, warp, lane)` on
/// the others, once one thread has run `initialize`.
template <typename P, typename Initialize, typename Produce, typename Consume>
FW_FUNCTION void fw_specialize_warps(const Initialize& initialize, const Produce& produce,
                                     const Consume& consume) {
  const u32 thread = fw_position(fw_thread_id, 0);
  if (thread == 0) {
    initialize();
    fw_fence_proxy_async();
  }
  fw_barrier();
  fw_follow_previous_kernel();
  // The shuffle tells the compiler that the whole warp agrees, so descriptors stay uniform.
  const u32 warp = fw_shuffle(thread / 32, 0);
  if (warp < 4) {
    if constexpr (P::producer_registers > 0) fw_set_max_registers<P::producer_registers, false>();
    produce(thread);
    fw_cp_async_commit();
    fw_cp_async_wait<0>();
  } else {
    if constexpr (P::producer_registers > 0) fw_set_max_registers<P::consumer_registers, true>();
    consume(warp / 4 - 1, warp - 4, thread % 32);
  }
}

#endif
