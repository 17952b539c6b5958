// A reduction of each of `m()` long rows, in two launches: `parts()` blocks each reduce a part of a
// row to `partials()`, and then one block reduces those to `totals()`. A row is `outer()` runs of
// `n()` terms. The `Problem` has `identity` and `combine` as for a scan, and `terms(m, outer, n)`.

template <typename P>
FW_FUNCTION void fw_reduce_parts(const P& p, u8* shared) {
  fw_follow_previous_kernel();
  const u32 thread = fw_position(fw_thread_id, 0);
  const u32 in_run = p.n() / P::lanes;
  const u64 vectors = u64(p.outer()) * in_run;
  for (u32 block = fw_position(fw_block_id, 0); block < u32(p.m()) * p.parts();
       block += fw_position(fw_grid_extent, 0)) {
    const u32 part = block % p.parts();
    const u64 end = vectors * (part + 1) / p.parts();
    decltype(p.terms(0, 0, 0)) own;
    FW_UNROLL for (auto& each : own.lane) each = p.identity();
    FW_UNROLL_BY(4) for (u64 i = vectors * part / p.parts() + thread; i < end; i += P::threads) {
      const u32 outer = p.outer() == 1 ? 0 : vectors >> 32 == 0 ? u32(i) / in_run : i / in_run;
      const auto terms = p.terms(block / p.parts(), outer, (u32(i) - outer * in_run) * P::lanes);
      FW_UNROLL for (i32 j = 0; j < P::lanes; ++j) own.lane[j] =
          p.combine(own.lane[j], terms.lane[j]);
    }
    FW_UNROLL for (i32 j = 1; j < P::lanes; ++j) own.lane[0] = p.combine(own.lane[0], own.lane[j]);
    auto total = p.identity();
    FwScan<P>::across_block(p, own.lane[0], total, shared);
    if (thread == 0) p.partials()[block] = total;
  }
}

template <typename P>
FW_FUNCTION void fw_reduce_totals(const P& p, u8* shared) {
  fw_follow_previous_kernel();
  const u32 thread = fw_position(fw_thread_id, 0);
  for (u32 m = fw_position(fw_block_id, 0); m < u32(p.m()); m += fw_position(fw_grid_extent, 0)) {
    auto own = p.identity();
    for (u32 part = thread; part < p.parts(); part += P::threads) {
      own = p.combine(own, p.partials()[m * p.parts() + part]);
    }
    auto total = p.identity();
    FwScan<P>::across_block(p, own, total, shared);
    if (thread == 0) p.totals()[m] = total;
  }
}
