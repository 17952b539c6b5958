// Kernels in which each thread folds a short sequence into one vector of the output, whose rows are
// `m()` and whose columns are `n()`. The `Problem` has an epilogue, and
//
//   initial(m, n)              the `lanes` values to start from
//   combine(m, n, j, values)   those values after step j

/// `range(m, n)` gives the first step and the end, and `step_of` names each.
template <typename P, typename Range, typename StepOf>
FW_FUNCTION void fw_fold(const P& p, const Range& range, const StepOf& step_of) {
  fw_follow_previous_kernel();
  const u32 vectors = p.n() / P::lanes;
  const i64 items = i64(p.m()) * vectors;
  for (FwStride all = fw_stride_along_x(); all.first < items; all.first += all.step) {
    const bool is_small = items >> 32 == 0;
    const i32 m = is_small ? u32(all.first) / vectors : u64(all.first) / vectors;
    const i32 n = (u32(all.first) - m * vectors) * P::lanes;
    const auto held = p.fetch(0, m, n);
    auto values = p.initial(m, n);
    const FwLanes<i32, 2> steps = range(m, n);
    FW_UNROLL_BY(P::unroll) for (i32 j = steps.lane[0]; j < steps.lane[1]; ++j) {
      values = p.combine(m, n, step_of(j), values);
    }
    p.store(0, m, n, held, values);
  }
}

/// Depthwise convolution and pooling. The steps are the `taps()` of a window, and the lanes are
/// channels. Neighbouring windows overlap in L1.
template <typename P>
FW_FUNCTION void fw_window(const P& p, u8* /*shared*/) {
  const auto range = [&](i32 /*m*/, i32 /*n*/) FW_LAMBDA { return FwLanes<i32, 2>{{0, p.taps()}}; };
  fw_fold(p, range, [](i32 tap) FW_LAMBDA { return tap; });
}
