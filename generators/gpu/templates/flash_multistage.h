// Flash attention for `mma.sync`, MFMA and WMMA, after FlashAttention-2. Each warp has 16 queries:
//
//   for each tile of queries:
//     start the copies of Q, and of the first K and V
//     for each block of keys that is not skipped:
//       wait for its copies; barrier
//       start the copies of the next block, into the other stage
//       S = Q K; online softmax; O = O * decay + P V
//     epilogue

template <typename P>
FW_FUNCTION void fw_flash_multistage(const P& p, u8* shared) {
  using Atom = FwAtom<P::element_type>;
  using Softmax = FwOnlineSoftmax<P>;
  using Q = typename P::Q::Tile;
  using K = typename P::K::Tile;
  using V = typename P::V::Tile;
  constexpr i32 stage_bytes = K::bytes + V::bytes;
  static_assert(P::block_m == P::threads / FW_WARP * 16 &&
                Q::bytes + 2 * stage_bytes <= P::shared_bytes &&
                P::threads / FW_WARP * fw_staging_bytes <= P::shared_bytes);

  const u32 thread = fw_position(fw_thread_id, 0) % P::threads;
  const u32 lane = thread % FW_WARP;
  const u32 warp = thread / FW_WARP;
  u8* const ring = shared + Q::bytes;

  fw_follow_previous_kernel();
  fw_for_query_tiles(p, [&](i32 batch, i32 m, u32 piece) FW_LAMBDA {
    FwLoader<P, typename P::K, P::threads> keys;
    FwLoader<P, typename P::V, P::threads> values;
    Softmax softmax;
    f32 accumulator[Softmax::outputs] = {};

    const u32 first = piece * P::piece_keys;
    const u32 end = piece + 1 < u32(p.pieces()) ? first + P::piece_keys : p.keys();
    // The first round only loads.
    u32 key = end;
    u32 next = fw_next_keys(p, batch, m, first, end);
    if (next < end) {
      FwLoader<P, typename P::Q, P::threads> queries;
      queries.seek(p, thread, batch, m);
      queries.fetch(p, 0);
      queries.copy(p, shared, 0, nullptr);
      queries.store(shared);
      values.seek(p, thread, batch, 0);
    }
    FW_NO_UNROLL for (u32 stage = 0; key < end || next < end; stage ^= 1) {
      u8* const loading = ring + stage * stage_bytes;
      if (key < end) {
        fw_cp_async_wait<0>();
        fw_barrier();
      }
      if (next < end) {
        keys.seek(p, thread, batch, next);
        keys.fetch(p, 0);
        values.fetch(p, next);
        keys.copy(p, loading, 0, nullptr);
        values.copy(p, loading + K::bytes, next, nullptr);
        fw_cp_async_commit();
      }

      // With one query, most warps have no rows and only load.
      if (key < end && (P::piece_keys == 0 || i32(16 * warp) < p.m())) {
        const u8* const reading = ring + (stage ^ 1) * stage_bytes;
        f32 s[Softmax::count] = {};
        FW_UNROLL_BY(8) for (i32 d = 0; d < P::block_depth; d += Atom::depth) {
          const auto a = Atom::template load<Q, fw_a>(shared, 16 * warp, d, lane);
          FW_UNROLL for (i32 j = 0; j < P::block_keys / 16; ++j) {
            Atom::multiply(s + j * Atom::values, a,
                           Atom::template load<K, fw_b>(reading, 16 * j, d, lane));
          }
        }
        softmax.update(p, s, batch, m, 16 * warp, key, lane);
        softmax.rescale(accumulator);
        FW_UNROLL for (i32 k = 0; k < P::block_keys; k += Atom::depth) {
          const auto a = Atom::from_accumulators(s + k / 16 * Atom::values, k % 16, lane);
          FW_UNROLL for (i32 j = 0; j < P::block_n / 16; ++j) {
            Atom::multiply(
                accumulator + j * Atom::values, a,
                Atom::template load<V, fw_b_for_accumulators>(reading + K::bytes, 16 * j, k, lane));
          }
        }
      }

      key = next;
      if (next < end) {
        keys.store(loading);
        values.store(loading + K::bytes);
        next = fw_next_keys(p, batch, m, next + P::block_keys, end);
      }
    }

    // From here on shared memory holds accumulators.
    fw_barrier();
    if constexpr (P::piece_keys > 0) {
      softmax.store_piece(p, accumulator, batch, m + 16 * warp, piece, lane);
    } else {
      softmax.finish(p, accumulator, shared + warp * fw_staging_bytes, batch, m + 16 * warp, lane);
    }
    fw_barrier();
  });
}
