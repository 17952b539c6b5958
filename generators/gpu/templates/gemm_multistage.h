// The multistage GEMM, for `mma.sync`, MFMA and WMMA. All warps load and all warps multiply:
//
//   for each tile of the output:
//     start the copies of the first stages - 1 K blocks
//     for each K block:
//       wait for its copies; barrier
//       start the copies of the block that is stages - 1 ahead
//       for each step of k: load fragments; multiply
//     epilogue
//
// With `slices` above 1 (CUTLASS's sliced-K), that many groups of warps share the steps of each K
// block and add their accumulators in order. That keeps a tile of 16 rows fed from memory.

/// How many warps lie along m, when the longer side of their tiles is halved in turn.
FW_CONSTEXPR i32 fw_warps_along_m(i32 m, i32 n, i32 products, i32 warps) {
  if (warps == 1) return 1;
  if (n == 16 || (m > 16 && m > n * products)) {
    return 2 * fw_warps_along_m(m / 2, n, products, warps / 2);
  }
  return fw_warps_along_m(m, n / 2, products, warps / 2);
}

/// Adds the accumulators of the other slices to those of slice 0.
template <i32 Count, i32 Slices, i32 SliceThreads, typename T>
FW_FUNCTION void fw_add_slices(T* accumulator, u8* shared, u32 thread) {
  T* const own = reinterpret_cast<T*>(shared) + thread % SliceThreads;
  const u32 slice = thread / SliceThreads;
  if (slice > 0) {
    FW_UNROLL for (i32 i = 0; i < Count; ++i) {
      own[((slice - 1) * Count + i) * SliceThreads] = accumulator[i];
    }
  }
  fw_barrier();
  if (slice == 0) {
    FW_UNROLL for (i32 i = 0; i < (Slices - 1) * Count; ++i) {
      fw_accumulate(accumulator[i % Count], own[i * SliceThreads]);
    }
  }
  fw_barrier();
}

template <typename P>
FW_FUNCTION void fw_gemm_multistage(const P& p, u8* shared) {
  using Atom = FwAtom<P::element_type>;
  using Stage = typename P::Stage;
  constexpr i32 products = Stage::count - 1;
  constexpr i32 warps = P::threads / FW_WARP / P::slices;  // of one slice
  constexpr i32 warps_m = fw_warps_along_m(P::block_m, P::block_n, products, warps);
  constexpr i32 atoms_m = P::block_m / warps_m / 16;
  constexpr i32 atoms_n = P::block_n / (warps / warps_m) / 16;
  constexpr i32 count = products * atoms_m * atoms_n * Atom::values;
  constexpr i32 slice_k = P::block_k / P::slices;
  // With 3xTF32, the fragments of further steps would push the accumulators out of the registers.
  constexpr i32 unroll = P::element_type == fw_f32 && count > 32 ? 1 : 8;
  static_assert(count > 0 && slice_k % Atom::depth == 0 && P::stages >= 2);
  static_assert(P::stages * Stage::bytes <= P::shared_bytes &&
                warps * fw_staging_bytes <= P::shared_bytes &&
                (P::slices - 1) * warps * FW_WARP * count * 4 <= P::shared_bytes);

  const u32 thread = fw_position(fw_thread_id, 0) % P::threads;
  const u32 lane = thread % FW_WARP;
  const u32 warp = thread / FW_WARP % warps;
  const u32 slice = thread / FW_WARP / warps;
  const u32 warp_m = warp % warps_m * atoms_m * 16;
  const u32 warp_n = warp / warps_m * atoms_n * 16;

  fw_follow_previous_kernel();
  const u32 tiles = FwWorkTile<P>::count(p);
  for (u32 index = fw_position(fw_block_id, 0); index < tiles;
       index += fw_position(fw_grid_extent, 0)) {
    const FwWorkTile<P> tile(p, index);
    fw_fill_rows<P::threads>(p, tile, thread);
    if (p.skips(tile.m)) continue;

    typename Stage::template Loader<P, P::threads> loader;
    if (tile.k_blocks > 0) loader.seek(p, thread, tile.batch, tile.m, tile.n);
    FwAccumulator<P::element_type> accumulator[count] = {};
    // The first stages - 1 rounds only load, so the loader's code is there once.
    i32 loading = 0;
    i32 reading = 0;
    FW_NO_UNROLL for (i32 ahead = 0; ahead < tile.k_blocks + P::stages - 1; ++ahead) {
      const bool multiplies = ahead >= P::stages - 1;
      const bool loads = ahead < tile.k_blocks;
      if (multiplies) {
        fw_cp_async_wait<P::stages - 2>();
        fw_barrier();
      }
      if (loads) {
        loader.fetch(p, tile.first_k + ahead * P::block_k);
        loader.copy(p, shared + loading * Stage::bytes, tile.first_k + ahead * P::block_k);
      }
      fw_cp_async_commit();

      if (multiplies) {
        const u8* const stage = shared + reading * Stage::bytes;
        FW_UNROLL_BY(unroll) for (u32 step = 0; step < slice_k; step += Atom::depth) {
          const u32 k = slice * slice_k + step;
          typename Atom::Fragment a[atoms_m];
          Stage::each([&](auto operand) FW_LAMBDA {
            using Tile = typename decltype(operand)::Tile;
            constexpr i32 index = decltype(operand)::index;
            const u8* const own = stage + Stage::template offset<index>;
            if constexpr (index == 0) {
              FW_UNROLL for (i32 i = 0; i < atoms_m; ++i) {
                a[i] = Atom::template load<Tile, fw_a>(own, warp_m + 16 * i, k, lane);
              }
            } else {
              FW_UNROLL for (i32 j = 0; j < atoms_n; ++j) {
                const auto b = Atom::template load<Tile, fw_b>(own, warp_n + 16 * j, k, lane);
                FW_UNROLL for (i32 i = 0; i < atoms_m; ++i) {
                  const i32 atom = ((index - 1) * atoms_m + i) * atoms_n + j;
                  Atom::multiply(accumulator + atom * Atom::values, a[i], b);
                }
              }
            }
          });
        }
        reading = reading + 1 == P::stages ? 0 : reading + 1;
      }
      if (loads) loader.store(shared + loading * Stage::bytes);
      loading = loading + 1 == P::stages ? 0 : loading + 1;
    }

    // From here on the ring's memory holds accumulators.
    fw_barrier();
    if constexpr (P::slices > 1) {
      fw_add_slices<count, P::slices, warps * FW_WARP>(accumulator, shared, thread);
    }
    if (slice == 0) {
      fw_finish_tile<P, Atom, atoms_m, atoms_n>(
          p, tile, accumulator, shared + warp * fw_staging_bytes, lane, warp_m, warp_n);
    }
    fw_barrier();
  }
}
