// Flash attention for sm_90a in 16 bits, after FlashAttention-3. A producer warpgroup loads Q, K
// and V through a pipeline each. Each consumer warpgroup has 64 queries, and for block j of the
// keys
//
//   issues S = Q K[j], and then O += P V[j - 1];
//   waits for S, and computes its softmax while the second product runs;
//   waits for O, rescales it, and makes P of S.
//
// Consumers take turns to issue their products (ping-pong), so that the softmax of one runs under
// the products of another.
#ifdef FW_WGMMA

template <typename P>
struct FwFlashBarriers {
  FwPipeline<P, FwStage<typename P::Q>, 1> queries;
  FwPipeline<P, FwStage<typename P::K>, P::stages> keys;
  FwPipeline<P, FwStage<typename P::V>, P::stages> values;
  u64 turn[P::consumers];
};

template <typename P>
FW_FUNCTION void fw_flash_wgmma(const P& p, u8* shared) {
  using Atom = FwAtom<P::element_type>;
  using Softmax = FwOnlineSoftmax<P>;
  using Barriers = FwFlashBarriers<P>;
  using Q = typename P::Q::Tile;
  using K = typename P::K::Tile;
  using V = typename P::V::Tile;
  constexpr i32 tile_bytes = Q::bytes + P::stages * (K::bytes + V::bytes);
  constexpr i32 staging_bytes = 4 * P::consumers * fw_staging_bytes;
  static_assert(P::block_m == 64 * P::consumers && Atom::depth == 16 &&
                tile_bytes + staging_bytes + sizeof(Barriers) <= P::shared_bytes);

  u8* const key_ring = shared + Q::bytes;
  u8* const value_ring = key_ring + P::stages * K::bytes;
  auto& barriers = *reinterpret_cast<Barriers*>(shared + tile_bytes + staging_bytes);
  const u32 end = p.keys();

  const auto initialize = [&]() FW_LAMBDA {
    barriers.queries.initialize(p);
    barriers.keys.initialize(p);
    barriers.values.initialize(p);
    FW_UNROLL for (u64& turn : barriers.turn) fw_mbarrier_init(&turn, 4);
  };

  const auto produce = [&](u32 thread) FW_LAMBDA {
    using Queries = decltype(Barriers::queries);
    using Keys = decltype(Barriers::keys);
    using Values = decltype(Barriers::values);
    if (Queries::only_tma && Keys::only_tma && Values::only_tma && thread != 0) return;
    FwCursor<1> query_at;
    FwCursor<P::stages> key_at;
    FwCursor<P::stages> value_at;
    fw_for_query_tiles(p, [&](i32 batch, i32 m, u32 /*piece*/) FW_LAMBDA {
      u32 key = fw_next_keys(p, batch, m, 0, end);
      if (key >= end) return;
      typename Queries::Loader queries;
      typename Keys::Loader keys;
      typename Values::Loader values;
      queries.seek(p, thread, batch, m, 0);
      barriers.queries.produce(p, queries, query_at, shared, 0, thread);
      values.seek(p, thread, batch, 0, 0);
      FW_NO_UNROLL for (; key < end; key = fw_next_keys(p, batch, m, key + P::block_keys, end)) {
        keys.seek(p, thread, batch, 0, key);
        barriers.keys.produce(p, keys, key_at, key_ring, 0, thread);
        barriers.values.produce(p, values, value_at, value_ring, key, thread);
      }
    });
  };

  const auto consume = [&](u32 warpgroup, u32 warp, u32 lane) FW_LAMBDA {
    FwCursor<1> query_at;
    FwCursor<P::stages> key_at;
    FwCursor<P::stages> value_at;
    i32 turn_parity = warpgroup == 0 ? 1 : 0;
    fw_for_query_tiles(p, [&](i32 batch, i32 m, u32 /*piece*/) FW_LAMBDA {
      Softmax softmax;
      f32 accumulator[Softmax::outputs] = {};
      f32 s[Softmax::count];
      typename Atom::Fragment weights[P::block_keys / 16];

      const auto issue_scores = [&](u32 stage) FW_LAMBDA {
        fw_wgmma_fence();
        FW_UNROLL for (i32 d = 0; d < P::block_depth; d += 16) {
          fw_wgmma<P::element_type, Q, K>(s, fw_shared_address(shared), 64 * warpgroup,
                                          fw_shared_address(key_ring) + stage, d, d > 0);
        }
        fw_wgmma_commit();
      };
      const auto issue_values = [&]() FW_LAMBDA {
        const u32 stage = fw_shared_address(value_ring) + barriers.values.acquire(value_at);
        fw_pin<Softmax::outputs>(accumulator);
        fw_wgmma_fence();
        FW_UNROLL for (i32 j = 0; j < P::block_keys / 16; ++j) {
          fw_wgmma<P::element_type, V>(accumulator, weights[j].high, stage, 16 * j);
        }
        fw_wgmma_commit();
      };
      const auto take_scores = [&](u32 key) FW_LAMBDA {
        fw_pin<Softmax::count>(s);
        barriers.keys.release(key_at, lane);
        softmax.update(p, s, batch, m, 16 * warp, key, lane);
      };
      const auto take_values = [&]() FW_LAMBDA {
        fw_wgmma_wait<0>();
        fw_pin<Softmax::outputs>(accumulator);
        barriers.values.release(value_at, lane);
      };
      const auto make_weights = [&]() FW_LAMBDA {
        FW_UNROLL for (i32 j = 0; j < P::block_keys / 16; ++j) {
          weights[j] = Atom::from_accumulators(s + j * Atom::values, 0, lane);
        }
      };

      if (u32 key = fw_next_keys(p, batch, m, 0, end); key < end) {
        barriers.queries.acquire(query_at);
        issue_scores(barriers.keys.acquire(key_at));
        fw_wgmma_wait<0>();
        take_scores(key);
        make_weights();
        FW_NO_UNROLL while ((key = fw_next_keys(p, batch, m, key + P::block_keys, end)) < end) {
          const u32 stage = barriers.keys.acquire(key_at);
          if constexpr (P::consumers > 1) fw_mbarrier_wait(barriers.turn + warpgroup, turn_parity);
          turn_parity ^= 1;
          issue_scores(stage);
          issue_values();
          if (P::consumers > 1 && lane == 0) {
            fw_mbarrier_arrive(barriers.turn + (warpgroup + 1) % P::consumers);
          }
          fw_wgmma_wait<1>();
          take_scores(key);
          fw_pin<Softmax::count>(s);
          take_values();
          softmax.rescale(accumulator);
          make_weights();
        }
        barriers.queries.release(query_at, lane);
        issue_values();
        take_values();
      }
      softmax.finish(p, accumulator, shared + tile_bytes + warp * fw_staging_bytes, batch,
                     m + 16 * warp, lane);
    });
  };

  fw_specialize_warps<P>(initialize, produce, consume);
}

#endif
