// A scan along each of `m()` rows of `n()` terms, by reduce-then-scan. A row is cut into `parts()`,
// each for one block. If there are several, a first launch writes their totals to `partials()`. The
// order in which terms are combined depends on the sizes alone. The `Problem` has an epilogue, and
//
//   identity(), combine(a, b)    an associative operation
//   terms(m, n)                  `lanes` neighbours

template <typename P>
struct FwScan {
  using T = decltype(fw_declare<const P>().identity());
  static constexpr u32 threads = P::threads;
  static constexpr u32 warps = threads / FW_WARP;

  /// Combines one value from each thread. Returns what precedes this thread's, after `carry`, and
  /// adds all of them to `carry`.
  FW_FUNCTION T across_block(const P& p, T own, T& carry, u8* shared) {
    const u32 thread = fw_position(fw_thread_id, 0);
    const u32 lane = thread % FW_WARP;
    T* const of_warps = reinterpret_cast<T*>(shared);
    FW_UNROLL for (u32 distance = 1; distance < FW_WARP; distance *= 2) {
      const T earlier = fw_shuffle(own, (lane - distance) % FW_WARP);
      if (lane >= distance) own = p.combine(earlier, own);
    }
    if (lane == FW_WARP - 1) of_warps[thread / FW_WARP] = own;
    const T in_warp = fw_shuffle(own, (lane - 1) % FW_WARP);
    fw_barrier();
    T before = carry;
    FW_UNROLL for (u32 warp = 0; warp < warps; ++warp) {
      if (warp == thread / FW_WARP) before = carry;
      carry = p.combine(carry, of_warps[warp]);
    }
    fw_barrier();
    return lane == 0 ? before : p.combine(before, in_warp);
  }

  template <bool Stores>
  FW_FUNCTION void run(const P& p, u8* shared) {
    fw_follow_previous_kernel();
    const u32 thread = fw_position(fw_thread_id, 0);
    const u32 vectors = p.n() / P::lanes;
    const auto in_order = [](i32 lane)
                              FW_LAMBDA { return P::reverse ? P::lanes - 1 - lane : lane; };
    for (u32 block = fw_position(fw_block_id, 0); block < u32(p.m()) * p.parts();
         block += fw_position(fw_grid_extent, 0)) {
      const i32 m = block / p.parts();
      const u32 part = block % p.parts();
      T carry = p.identity();
      for (u32 first = 0; Stores && first < part; first += threads) {
        const bool exists = first + thread < part;
        across_block(p, exists ? p.partials()[block - part + first + thread] : p.identity(), carry,
                     shared);
      }

      const u32 end = u64(vectors) * (part + 1) / p.parts();
      for (u32 first = u64(vectors) * part / p.parts(); first < end; first += threads) {
        const bool exists = first + thread < end;
        const u32 vector = exists ? first + thread : first;
        const i32 n = (P::reverse ? vectors - 1 - vector : vector) * P::lanes;
        auto values = p.terms(m, n);
        T total = values.lane[in_order(0)];
        FW_UNROLL for (i32 i = 1; i < P::lanes; ++i) total =
            p.combine(total, values.lane[in_order(i)]);
        total = across_block(p, exists ? total : p.identity(), carry, shared);
        if (!Stores || !exists) continue;
        FW_UNROLL for (i32 i = 0; i < P::lanes; ++i) {
          const T after = p.combine(total, values.lane[in_order(i)]);
          values.lane[in_order(i)] = P::exclusive ? total : after;
          total = after;
        }
        p.store(0, m, n, p.fetch(0, m, n), values);
      }
      if (!Stores && thread == 0) p.partials()[block] = carry;
    }
  }
};

template <typename P>
FW_FUNCTION void fw_scan_partials(const P& p, u8* shared) {
  FwScan<P>::template run<false>(p, shared);
}

template <typename P>
FW_FUNCTION void fw_scan(const P& p, u8* shared) {
  FwScan<P>::template run<true>(p, shared);
}
