// A scatter that keeps the order of its updates. A stable radix sort puts the `updates()` in the
// order of their targets, and then each vector of the output folds its own run of them:
//
//   target(update)     the number of the slice that an update goes to
//   slice(m, n)        that of the slice which a vector of the output is in
//
// Each of the `passes()` over 8 bits is two launches, which both have `parts()` blocks of 256
// threads. The launch's `step` is the pass. Entries go back and forth between two halves of
// `entries()`, each as its target and its number.

using FwEntry = FwLanes<u64, 2>;
constexpr u32 fw_radix = 256;

/// The entries as they are after `pass` passes.
template <typename P>
FW_FUNCTION FwEntry* fw_entries(const P& p, i32 pass) {
  return reinterpret_cast<FwEntry*>(p.entries()) + i64(pass % 2) * p.updates();
}

/// Calls `visit(entry, rank)` for each entry of a part, where `rank` counts the
/// earlier ones with that digit on from `counts[digit]`.
template <typename P, typename Visit>
FW_FUNCTION void fw_rank_digits(const P& p, u32 part, u32* counts, const Visit& visit) {
  constexpr u32 words = fw_radix / 32;
  u32* const threads_with = counts + fw_radix;  // [word][digit], a bit for each thread
  const u32 thread = fw_position(fw_thread_id, 0);
  const i64 end = i64(p.updates()) * (part + 1) / p.parts();
  for (i64 first = i64(p.updates()) * part / p.parts(); first < end; first += fw_radix) {
    FW_UNROLL for (u32 word = 0; word < words; ++word) threads_with[word * fw_radix + thread] = 0;
    fw_barrier();
    const bool exists = first + thread < end;
    FwEntry entry{{0, u64(first + thread)}};
    if (exists && p.step == 0) entry.lane[0] = p.target(i32(first + thread));
    if (exists && p.step > 0) entry = fw_entries(p, p.step)[first + thread];
    const u32 digit = (entry.lane[0] >> 8 * p.step) % fw_radix;
    if (exists) fw_atomic_or(threads_with + thread / 32 * fw_radix + digit, 1U << thread % 32);
    fw_barrier();

    u32 rank = counts[digit];
    u32 found = 0;
    FW_UNROLL for (u32 word = 0; word < words; ++word) {
      const u32 earlier = word < thread / 32    ? ~0U
                          : word == thread / 32 ? (1U << thread % 32) - 1
                                                : 0;
      rank += fw_ones(threads_with[word * fw_radix + digit] & earlier);
      found += fw_ones(threads_with[word * fw_radix + thread]);
    }
    if (exists) visit(entry, rank);
    fw_barrier();
    counts[thread] += found;
  }
}

template <typename P>
FW_FUNCTION void fw_radix_count(const P& p, u8* shared) {
  fw_follow_previous_kernel();
  auto* const counts = reinterpret_cast<u32*>(shared);
  const u32 thread = fw_position(fw_thread_id, 0);
  for (u32 part = fw_position(fw_block_id, 0); part < p.parts();
       part += fw_position(fw_grid_extent, 0)) {
    counts[thread] = 0;
    fw_rank_digits(p, part, counts, [](const FwEntry& /*entry*/, u32 /*rank*/) FW_LAMBDA {});
    p.histograms()[part * fw_radix + thread] = counts[thread];
  }
}

template <typename P>
FW_FUNCTION void fw_radix_move(const P& p, u8* shared) {
  fw_follow_previous_kernel();
  auto* const counts = reinterpret_cast<u32*>(shared);
  u32* const totals = counts + fw_radix;
  const u32 thread = fw_position(fw_thread_id, 0);
  for (u32 part = fw_position(fw_block_id, 0); part < p.parts();
       part += fw_position(fw_grid_extent, 0)) {
    // An entry goes after all with a lower digit, and those with its own in earlier parts.
    u32 before = 0;
    u32 total = 0;
    FW_UNROLL_BY(8) for (u32 other = 0; other < p.parts(); ++other) {
      const u32 count = p.histograms()[other * fw_radix + thread];
      total += count;
      before += other < part ? count : 0;
    }
    totals[thread] = total;
    fw_barrier();
    for (u32 digit = 0; digit < thread; ++digit) before += totals[digit];
    counts[thread] = before;
    fw_barrier();
    fw_rank_digits(p, part, counts, [&](const FwEntry& entry, u32 rank) FW_LAMBDA {
      fw_entries(p, p.step + 1)[rank] = entry;
    });
  }
}

/// If updates overwrite, only the last of a run matters.
template <typename P>
FW_FUNCTION void fw_scatter(const P& p, u8* /*shared*/) {
  const FwEntry* const sorted = fw_entries(p, p.passes());
  const auto count_below = [&](u64 target, u32 low) FW_LAMBDA {
    for (u32 high = p.updates(); low < high;) {
      const u32 middle = (low + high) / 2;
      const bool is_below = sorted[middle].lane[0] < target;
      low = is_below ? middle + 1 : low;
      high = is_below ? high : middle;
    }
    return i32(low);
  };
  const auto range = [&](i32 m, i32 n) FW_LAMBDA {
    const u64 slice = p.slice(m, n);
    const i32 first = count_below(slice, 0);
    const bool is_hit = first < p.updates() && sorted[first].lane[0] == slice;
    const i32 end = is_hit ? count_below(slice + 1, first) : first;
    return FwLanes<i32, 2>{{P::overwrites && is_hit ? end - 1 : first, end}};
  };
  fw_fold(p, range, [&](i32 j) FW_LAMBDA { return i32(sorted[j].lane[1]); });
}
