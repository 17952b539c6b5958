// What the GEMM templates share. They compute, for each product j,
//
//   accumulator_j[batch, m, n] = sum over k of A[batch, m, k] B_j[batch, n, k]
//
// and hand all products of an element to the epilogue. A is operand 0, and B_j is operand j + 1.
// The `Problem` also has the sizes `batches()`, `m()`, `n()` and `k()`, and the tile's `block_m`,
// `block_n` and `block_k`.
//
// With split-K, `splits()` blocks each take a range of k and write to `workspace()`. A second
// launch adds the ranges in order, so the result never depends on timing.
//
// `discards(batch, m, n)` is true only if the epilogue uses no accumulator of that tile.
//
// With gathered rows, m counts the chosen rows. `skips(m)` says that a tile has none, and
// `fill(batch, m, i, n)` writes the i-th of the `fill_rows` rows that the tile stands for, unless
// it is chosen.

/// One block's share of the work.
template <typename P>
struct FwWorkTile {
  i32 batch, m, n, split;
  i32 first_k, k_blocks;

  FW_FUNCTION u32 blocks_over(u32 extent, u32 block) { return (extent + block - 1) / block; }
  FW_FUNCTION u32 count(const P& p) {
    return p.batches() * p.splits() * blocks_over(p.m(), P::block_m) *
           blocks_over(p.n(), P::block_n);
  }

  /// Tiles run down a band of rows and then across, so those in flight share operands in L2.
  FW_METHOD FwWorkTile(const P& p, u32 index) {
    constexpr u32 band = P::block_m >= 2 * P::block_n ? 8 : 16;
    const u32 down = blocks_over(p.m(), P::block_m);
    const u32 across = blocks_over(p.n(), P::block_n);
    const u32 tile = index % (down * across);
    const u32 first_row = tile / (band * across) * band;
    const u32 height = down - first_row < band ? down - first_row : band;
    m = (first_row + tile % (band * across) % height) * P::block_m;
    n = tile % (band * across) / height * P::block_n;
    split = index / (down * across) % p.splits();
    batch = index / (down * across) / p.splits();

    const u64 all = blocks_over(p.k(), P::block_k);
    const u32 first = all * split / p.splits();
    first_k = first * P::block_k;
    k_blocks = p.discards(batch, m, n) ? 0 : all * (split + 1) / p.splits() - first;
  }
};

/// The accumulators of one vector of the output, for one range of k.
template <typename P>
FW_FUNCTION auto* fw_partial(const P& p, i32 split, i32 batch, i32 m, i32 n) {
  const i64 row = (i64(split) * p.batches() + batch) * p.m() + m;
  return p.workspace() + (row * p.n() + n) * (P::Stage::count - 1);
}

template <typename P>
FW_FUNCTION f32 fw_plain_product(const P& p, const FwWorkTile<P>& tile, i32 product, i32 m, i32 n) {
  const i64 end = tile.first_k + i64(tile.k_blocks) * P::block_k;
  f32 sum = 0;
  P::Stage::each([&](auto operand) FW_LAMBDA {
    using Operand = decltype(operand);
    if constexpr (Operand::index > 0) {
      if (Operand::index != product + 1) return;
      FW_NO_UNROLL for (i32 k = tile.first_k; k < end && k < p.k() && sum == sum; ++k) {
        sum = fw_fma(p.element(FwTag<0>{}, tile.batch, m, k),
                     p.element(typename Operand::Tag{}, tile.batch, n, k), sum);
      }
    }
  });
  return sum;
}

/// Ends a tile, for the warp whose accumulators start at (m, n) in it.
template <typename P, typename Atom, i32 AtomsM, i32 AtomsN>
FW_FUNCTION void fw_finish_tile(const P& p, const FwWorkTile<P>& tile,
                                const FwAccumulator<P::element_type>* accumulator, u8* staging,
                                u32 lane, i32 m, i32 n) {
  constexpr i32 products = P::Stage::count - 1;
  const auto repair = [&](i32 product, i32 row, i32 column) FW_LAMBDA {
    if constexpr (fw_needs_repair<P::element_type>) {
      return fw_plain_product(p, tile, product, row, column);
    } else {
      return 0.0F;
    }
  };
  const auto store = [&](i32 row, i32 column, const auto& held, const auto& values) FW_LAMBDA {
    if constexpr (P::splits_k) {
      if (p.splits() > 1) {
        if (row >= p.m() || column >= p.n()) return;
        constexpr i32 piece = P::lanes < 4 ? P::lanes : 4;
        auto* const to = fw_partial(p, tile.split, tile.batch, row, column);
        FW_UNROLL for (i32 i = 0; i < products * P::lanes; i += piece) {
          FwLanes<FwAccumulator<P::element_type>, piece> part;
          FW_UNROLL for (i32 j = 0; j < piece; ++j) part.lane[j] = values.lane[i + j];
          fw_store<piece, true>(to + i, part);
        }
        return;
      }
    }
    p.store(tile.batch, row, column, held, values);
  };
  fw_epilogue<P, Atom, products, AtomsM, AtomsN>(p, accumulator, staging, lane, tile.batch,
                                                 tile.m + m, tile.n + n, repair, store);
}

/// Writes the rows that a tile of gathered rows leaves out.
template <i32 Threads, typename P>
FW_FUNCTION void fw_fill_rows(const P& p, const FwWorkTile<P>& tile, u32 thread) {
  if constexpr (P::fill_rows > 0) {
    constexpr u32 vectors = P::block_n / P::lanes;
    FW_NO_UNROLL for (u32 i = thread; i < P::fill_rows * vectors; i += Threads) {
      p.fill(tile.batch, tile.m, i / vectors, tile.n + i % vectors * P::lanes);
    }
  }
}

/// The second launch of split-K. Each thread has one vector of the output.
template <typename P>
FW_FUNCTION void fw_gemm_reduce(const P& p, u8* /*shared*/) {
  constexpr i32 count = (P::Stage::count - 1) * P::lanes;
  constexpr i32 piece = P::lanes < 4 ? P::lanes : 4;
  fw_follow_previous_kernel();
  const u32 vectors = p.n() / P::lanes;
  const u32 items = p.batches() * p.m() * vectors;
  for (FwStride all = fw_stride_along_x(); all.first < items; all.first += all.step) {
    const i32 batch = u32(all.first) / vectors / p.m();
    const i32 m = u32(all.first) / vectors % p.m();
    const i32 n = u32(all.first) % vectors * P::lanes;
    const auto held = p.fetch(batch, m, n);
    FwLanes<FwAccumulator<P::element_type>, count> values{};
    FW_UNROLL_BY(4) for (i32 split = 0; split < p.splits(); ++split) {
      FW_UNROLL for (i32 i = 0; i < count; i += piece) {
        const auto part = fw_load<piece, true>(fw_partial(p, split, batch, m, n) + i);
        FW_UNROLL for (i32 j = 0; j < piece; ++j) fw_accumulate(values.lane[i + j], part.lane[j]);
      }
    }
    p.store(batch, m, n, held, values);
  }
}
