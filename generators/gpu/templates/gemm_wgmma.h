// The warp-specialized GEMM, for sm_90a. Blocks are persistent, so the producer loads the next tile
// while the consumers are in the epilogue of this one:
//
//   producer:  for each tile, for each K block: wait for an empty stage; fill it
//   consumers: for each tile:
//                for each K block: wait for a full stage; wgmma; release the stage before it
//                epilogue
//
// Each consumer warpgroup has an equal share of the tile's rows, and all of its columns.
#ifdef FW_WGMMA

template <typename P>
struct FwWgmmaGemm {
  using Atom = FwAtom<P::element_type>;
  using Stage = typename P::Stage;
  using Pipeline = FwPipeline<P, Stage, P::stages>;
  using Cursor = typename Pipeline::Cursor;
  using A = typename P::A::Tile;
  static constexpr i32 products = Stage::count - 1;
  static constexpr i32 each = P::block_n / 2;  ///< The accumulators of one product in a thread.
  static constexpr i32 ring_bytes = P::stages * Stage::bytes;
  static constexpr i32 staging_bytes = 4 * P::consumers * fw_staging_bytes;
  static_assert(P::block_m == 64 * P::consumers &&
                ring_bytes + staging_bytes + sizeof(Pipeline) <= P::shared_bytes);

  /// Calls `visit(operand, product)` for each B.
  template <typename Visit>
  FW_FUNCTION void for_products(const Visit& visit) {
    Stage::each([&](auto operand) FW_LAMBDA {
      if constexpr (decltype(operand)::index > 0) visit(operand, decltype(operand)::index - 1);
    });
  }

  /// One group of wgmma stays in flight while the next is issued.
  FW_FUNCTION void multiply(Pipeline& pipeline, Cursor& at, const u8* ring, i32 k_blocks, u32 warp,
                            u32 lane, f32* accumulator) {
    Cursor behind = at;
    FW_NO_UNROLL for (i32 block = 0; block < k_blocks; ++block, at.advance()) {
      const u32 stage = fw_shared_address(ring) + pipeline.acquire(at);
      fw_pin<products * each>(accumulator);
      fw_wgmma_fence();
      FW_UNROLL for (i32 k = 0; k < P::block_k; k += Atom::depth) {
        for_products([&](auto operand, i32 product) FW_LAMBDA {
          using B = decltype(operand);
          fw_wgmma<P::element_type, A, typename B::Tile>(
              accumulator + product * each, stage, warp / 4 * 64,
              stage + Stage::template offset<B::index>, k);
        });
      }
      fw_wgmma_commit();
      fw_wgmma_wait<1>();
      fw_pin<products * each>(accumulator);
      if (block > 0) pipeline.release(behind, lane);
    }
    fw_wgmma_wait<0>();
    fw_pin<products * each>(accumulator);
    if (k_blocks > 0) pipeline.release(behind, lane);
  }

  /// 3xTF32. The producer has split B, and A is split in registers. Tensor cores truncate as they
  /// accumulate, so each K block starts from zero and an ordinary addition takes it into the total.
  FW_FUNCTION void multiply_split(Pipeline& pipeline, Cursor& at, const u8* ring, i32 k_blocks,
                                  u32 warp, u32 lane, f32* accumulator) {
    constexpr i32 steps = P::block_k / Atom::depth;
    f32 partial[products * each] = {};
    FW_NO_UNROLL for (i32 block = 0; block < k_blocks; ++block) {
      const u8* const stage = ring + pipeline.acquire(at);
      typename Atom::Fragment a[steps];
      FW_UNROLL for (i32 i = 0; i < steps; ++i) {
        a[i] = Atom::template load<A, fw_a>(stage, 16 * warp, i * Atom::depth, lane);
      }
      fw_pin<products * each>(partial);
      fw_wgmma_fence();
      for_products([&](auto operand, i32 product) FW_LAMBDA {
        using B = typename decltype(operand)::Tile;
        const u32 high =
            fw_shared_address(stage) + Stage::template offset<decltype(operand)::index>;
        f32* const d = partial + product * each;
        FW_UNROLL for (i32 i = 0; i < steps; ++i) {
          fw_wgmma<fw_tf32, B>(d, a[i].low, high, i * Atom::depth, i > 0);
          fw_wgmma<fw_tf32, B>(d, a[i].high, high + B::bytes, i * Atom::depth);
        }
        FW_UNROLL for (i32 i = 0; i < steps; ++i) {
          fw_wgmma<fw_tf32, B>(d, a[i].high, high, i * Atom::depth);
        }
      });
      fw_wgmma_commit();
      fw_wgmma_wait<0>();
      fw_pin<products * each>(partial);
      pipeline.release(at, lane);
      FW_UNROLL for (i32 i = 0; i < products * each; ++i) accumulator[i] += partial[i];
    }
  }
};

template <typename P>
FW_FUNCTION void fw_gemm_wgmma(const P& p, u8* shared) {
  using Gemm = FwWgmmaGemm<P>;
  u8* const staging = shared + Gemm::ring_bytes;
  auto& pipeline = *reinterpret_cast<typename Gemm::Pipeline*>(staging + Gemm::staging_bytes);
  const u32 tiles = FwWorkTile<P>::count(p);
  const u32 first = fw_position(fw_block_id, 0);
  const u32 step = fw_position(fw_grid_extent, 0);

  const auto produce = [&](u32 thread) FW_LAMBDA {
    if (Gemm::Pipeline::only_tma && P::fill_rows == 0 && thread != 0) return;
    typename Gemm::Cursor at;
    for (u32 index = first; index < tiles; index += step) {
      const FwWorkTile<P> tile(p, index);
      if (!p.skips(tile.m) && tile.k_blocks > 0) {
        typename Gemm::Pipeline::Loader loader;
        loader.seek(p, thread, tile.batch, tile.m, tile.n);
        FW_NO_UNROLL for (i32 block = 0; block < tile.k_blocks; ++block) {
          pipeline.produce(p, loader, at, shared, tile.first_k + block * P::block_k, thread);
        }
      }
      fw_fill_rows<fw_warpgroup>(p, tile, thread);
    }
  };

  const auto consume = [&](u32 /*warpgroup*/, u32 warp, u32 lane) FW_LAMBDA {
    typename Gemm::Cursor at;
    for (u32 index = first; index < tiles; index += step) {
      const FwWorkTile<P> tile(p, index);
      if (p.skips(tile.m)) continue;
      f32 accumulator[Gemm::products * Gemm::each] = {};
      if constexpr (P::element_type == fw_f32) {
        Gemm::multiply_split(pipeline, at, shared, tile.k_blocks, warp, lane, accumulator);
      } else {
        Gemm::multiply(pipeline, at, shared, tile.k_blocks, warp, lane, accumulator);
      }
      fw_finish_tile<P, typename Gemm::Atom, 1, P::block_n / 16>(
          p, tile, accumulator, staging + warp * fw_staging_bytes, lane, 16 * warp, 0);
    }
  };

  fw_specialize_warps<P>([&]() FW_LAMBDA { pipeline.initialize(p); }, produce, consume);
}

#endif
