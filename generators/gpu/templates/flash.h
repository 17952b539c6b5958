// What the flash attention templates share. For each query m they compute
//
//   logit[key] = masked(m, key) ? -inf : scale * score(m, key, sum over d of Q[m, d] K[key, d])
//   accumulator[m, n] = sum over key of softmax(logit)[key] V[n, key]
//
// a block of keys at a time, with an online softmax, so no score is ever stored. Q, K and V are
// operands 0, 1 and 2. The `Problem` has the sizes `batches()`, `m()`, `n()`, `keys()` and
// `depth()`, and for the block of `block_m` queries and `block_keys` keys that starts at (m, key):
//
//   skips(batch, m, key)        true only if all of it is masked
//   unmasked(batch, m, key)     true only if none of it is
//
// `is_empty(total)` says whether a row whose weights have that sum gives zeros. With `has_sink`,
// that sum includes the weight of the logit `sink(batch, m)`.
//
// With one query there are few tiles, so the keys are split too, as in Flash-Decoding. Each of the
// `pieces()` has `piece_keys` keys and writes to `workspace()`, and `fw_flash_merge` adds them in
// order.

constexpr f32 fw_log2_e = 1.44269504088896340736F;

FW_FUNCTION f32 fw_minus_infinity() { return fw_bits<f32>(0xff800000U); }

/// 2^x, within 2 units in the last place. Subnormal results may be zero.
FW_FUNCTION f32 fw_exp2(f32 x) {
#if defined(__CUDA_ARCH__)
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#elif defined(__AMDGCN__)
  return __builtin_amdgcn_exp2f(x);
#else
  return __builtin_exp2f(x);
#endif
}

/// Calls `visit(batch, m, piece)` for each of this block's tiles of queries, the last queries
/// first. Under a causal mask their work differs, so `paired` tiles come as a long one and a short
/// one.
template <typename P, typename Visit>
FW_FUNCTION void fw_for_query_tiles(const P& p, const Visit& visit) {
  const u32 tiles = (u32(p.m()) + P::block_m - 1) / P::block_m;
  const u32 together = p.paired() ? 2 : 1;
  const u32 items = (tiles + together - 1) / together;
  for (u32 item = fw_position(fw_block_id, 0); item < items * p.batches() * p.pieces();
       item += fw_position(fw_grid_extent, 0)) {
    const u32 early = item % items;
    const u32 late = tiles - 1 - early;
    FW_NO_UNROLL for (u32 i = 0; i < (early < late ? together : 1); ++i) {
      visit(i32(item / items / p.pieces()), i32((i == 0 ? late : early) * P::block_m),
            item / items % p.pieces());
    }
  }
}

/// The start of the first block from `key` on that is not skipped, or else at least `end`.
template <typename P>
FW_FUNCTION u32 fw_next_keys(const P& p, i32 batch, i32 m, u32 key, u32 end) {
  FW_NO_UNROLL while (key < end && p.skips(batch, m, key)) key += P::block_keys;
  return key;
}

/// The running maximum and sum of the rows that a thread has a part of.
template <typename P>
struct FwOnlineSoftmax {
  using Atom = FwAtom<P::element_type>;
  static constexpr i32 count = P::block_keys / 16 * Atom::values;
  static constexpr i32 outputs = P::block_n / 16 * Atom::values;
  static constexpr f32 factor = P::scale * fw_log2_e;

  f32 peak[Atom::rows], total[Atom::rows], decay[Atom::rows];

  FW_METHOD FwOnlineSoftmax() {
    FW_UNROLL for (i32 r = 0; r < Atom::rows; ++r) {
      peak[r] = fw_minus_infinity();
      total[r] = 0;
    }
  }

  /// Turns the products of a warp's 16 queries, from `tile_m + warp_m` on, into weights.
  FW_METHOD void update(const P& p, f32* s, i32 batch, i32 tile_m, i32 warp_m, i32 key, u32 lane) {
    const auto m_of = [&](i32 i)
                          FW_LAMBDA { return tile_m + warp_m + Atom::row(lane, i % Atom::values); };
    const auto key_of = [&](i32 i) FW_LAMBDA {
      return key + i / Atom::values * 16 + Atom::column(lane, i % Atom::values);
    };
    if (key <= p.keys() - P::block_keys && p.unmasked(batch, tile_m, key)) {
      FW_UNROLL for (i32 i = 0; i < count; ++i) s[i] = p.score(batch, m_of(i), key_of(i), s[i]);
    } else {
      FW_UNROLL for (i32 i = 0; i < count; ++i) {
        const f32 score = p.score(batch, m_of(i), key_of(i), s[i]);
        s[i] = p.masked(batch, m_of(i), key_of(i)) ? fw_minus_infinity() : score;
      }
    }

    f32 shift[Atom::rows];
    FW_UNROLL for (f32& each : shift) each = fw_minus_infinity();
    FW_UNROLL for (i32 i = 0; i < count; ++i) {
      f32& own = shift[Atom::row_slot(i % Atom::values)];
      own = FW_LIBRARY(fmaxf)(own, s[i]);
    }
    bool is_huge = false;
    FW_UNROLL for (i32 r = 0; r < Atom::rows; ++r) {
      FW_UNROLL for (i32 bit = Atom::first_peer; bit <= Atom::last_peer; bit *= 2) {
        shift[r] = FW_LIBRARY(fmaxf)(shift[r], fw_shuffle(shift[r], lane ^ bit));
      }
      const f32 before = peak[r];
      peak[r] = FW_LIBRARY(fmaxf)(before, P::only_scales ? shift[r] * factor : shift[r]);
      shift[r] = peak[r] == fw_minus_infinity() ? 0 : peak[r];
      decay[r] = fw_exp2(P::only_scales ? before - shift[r] : (before - shift[r]) * factor);
      total[r] *= decay[r];
      is_huge |= fw_abs(shift[r]) > 0x1p20F;
    }

    // Where the score is only scaled, one multiply-add gives the exponent. For the peak itself that
    // leaves the error of rounding its product, which would overflow if the peak were huge.
    f32 multiplier = factor;
    if (P::only_scales && is_huge) {
      FW_UNROLL for (i32 i = 0; i < count; ++i) s[i] *= factor;
      multiplier = 1;
    }
    FW_UNROLL for (i32 i = 0; i < count; ++i) {
      const i32 r = Atom::row_slot(i % Atom::values);
      s[i] = fw_exp2(P::only_scales ? fw_fma(s[i], multiplier, -shift[r])
                                    : (s[i] - shift[r]) * factor);
      total[r] += s[i];
    }
  }

  /// Brings what was accumulated so far to the peak of the last `update`.
  FW_METHOD void rescale(f32* accumulator) const {
    FW_UNROLL for (i32 i = 0; i < outputs; ++i) {
      accumulator[i] *= decay[Atom::row_slot(i % Atom::values)];
    }
  }

  /// What brings weights that are relative to one peak to a later one.
  FW_FUNCTION f32 decay_to(f32 peak, f32 before) {
    const f32 shift = peak == fw_minus_infinity() ? 0 : peak;
    return fw_exp2(P::only_scales ? before - shift : (before - shift) * factor);
  }

  /// The weight of a row's sink. With no key to compete with, it is all of the sum.
  FW_FUNCTION f32 sink_weight(const P& p, i32 batch, i32 m, f32 peak) {
    if constexpr (P::has_sink) {
      const f32 sink = p.sink(batch, m);
      if (peak == fw_minus_infinity() && sink > peak) return 1;
      return decay_to(peak, P::only_scales ? sink * fw_log2_e : sink);
    }
    return 0;
  }

  /// One accumulator, with plain multiply-adds.
  FW_FUNCTION f32 plainly(const P& p, i32 batch, i32 m, i32 n) {
    f32 peak = fw_minus_infinity();
    f32 total = 0;
    f32 sum = 0;
    FW_NO_UNROLL for (i32 pass = 0; pass < 2; ++pass) {
      FW_NO_UNROLL for (i32 key = 0; key < p.keys() && peak == peak && total == total; ++key) {
        if (p.masked(batch, m, key)) continue;
        f32 s = 0;
        FW_NO_UNROLL for (i32 d = 0; d < p.depth(); ++d) {
          s = fw_fma(p.element(FwTag<0>{}, batch, m, d), p.element(FwTag<1>{}, batch, key, d), s);
        }
        s = p.score(batch, m, key, s);
        if (pass == 0) {
          peak = s > peak || s != s ? s : peak;
        } else if (peak != fw_minus_infinity()) {
          const f32 weight = fw_exp2((s - peak) * factor);
          total += weight;
          sum = fw_fma(weight, p.element(FwTag<2>{}, batch, n, key), sum);
        }
      }
    }
    if constexpr (P::has_sink)
      total += sink_weight(p, batch, m, P::only_scales ? peak * factor : peak);
    return p.is_empty(peak == peak ? total : peak) ? 0 : sum / total;
  }

  /// Makes each thread of a row hold the row's whole sum.
  FW_METHOD void add_totals(u32 lane) {
    FW_UNROLL for (f32& each : total) {
      FW_UNROLL for (i32 bit = Atom::first_peer; bit <= Atom::last_peer; bit *= 2) {
        each += fw_shuffle(each, lane ^ bit);
      }
    }
  }

  /// A row of the workspace has the accumulators of one piece, then their peak and their total.
  FW_FUNCTION f32* partial(const P& p, i32 batch, i32 m, u32 piece) {
    return p.workspace() + ((i64(batch) * p.m() + m) * p.pieces() + piece) * (p.n() + 2);
  }

  /// In place of `finish`, if the keys are split.
  FW_METHOD void store_piece(const P& p, const f32* accumulator, i32 batch, i32 m, u32 piece,
                             u32 lane) {
    add_totals(lane);
    FW_UNROLL for (i32 i = 0; i < outputs; ++i) {
      const i32 row = m + Atom::row(lane, i % Atom::values);
      const i32 column = i / Atom::values * 16 + Atom::column(lane, i % Atom::values);
      if (row >= p.m() || column >= p.n()) continue;
      f32* const own = partial(p, batch, row, piece);
      own[column] = accumulator[i];
      if (column != 0) continue;
      own[p.n()] = peak[Atom::row_slot(i % Atom::values)];
      own[p.n() + 1] = total[Atom::row_slot(i % Atom::values)];
    }
  }

  /// Divides by the sums of the weights, and runs the epilogue for a warp's queries from `m` on.
  FW_METHOD void finish(const P& p, f32* accumulator, u8* staging, i32 batch, i32 m, u32 lane) {
    bool is_empty[Atom::rows];
    add_totals(lane);
    if constexpr (P::has_sink) {
      f32 sink[Atom::rows];
      FW_UNROLL for (i32 i = 0; i < Atom::values; ++i) {
        const i32 r = Atom::row_slot(i);
        sink[r] = sink_weight(p, batch, m + Atom::row(lane, i), peak[r]);
      }
      FW_UNROLL for (i32 r = 0; r < Atom::rows; ++r) total[r] += sink[r];
    }
    FW_UNROLL for (i32 r = 0; r < Atom::rows; ++r) {
      const bool is_suspect = fw_needs_repair<P::element_type> && total[r] != total[r];
      is_empty[r] = !is_suspect && p.is_empty(total[r]);
      total[r] = 1 / total[r];
    }
    FW_UNROLL for (i32 i = 0; i < outputs; ++i) {
      const i32 r = Atom::row_slot(i % Atom::values);
      accumulator[i] = is_empty[r] ? 0 : accumulator[i] * total[r];
    }
    const auto repair = [&](i32 /*product*/, i32 row, i32 column) FW_LAMBDA {
      if constexpr (fw_needs_repair<P::element_type>) {
        return plainly(p, batch, row, column);
      } else {
        return 0.0F;
      }
    };
    const auto store = [&](i32 row, i32 column, const auto& held, const auto& values)
                           FW_LAMBDA { p.store(batch, row, column, held, values); };
    fw_epilogue<P, Atom, 1, 1, P::block_n / 16>(p, accumulator, staging, lane, batch, m, 0, repair,
                                                store);
  }
};

/// The second launch if the keys are split. Each thread has one vector of the output.
template <typename P>
FW_FUNCTION void fw_flash_merge(const P& p, u8* /*shared*/) {
  using Softmax = FwOnlineSoftmax<P>;
  fw_follow_previous_kernel();
  const u32 vectors = p.n() / P::lanes;
  const i64 items = i64(p.batches()) * p.m() * vectors;
  for (FwStride all = fw_stride_along_x(); all.first < items; all.first += all.step) {
    const i32 batch = all.first / vectors / p.m();
    const i32 m = all.first / vectors % p.m();
    const i32 n = all.first % vectors * P::lanes;
    f32 peak = fw_minus_infinity();
    for (i32 piece = 0; piece < p.pieces(); ++piece)
      peak = FW_LIBRARY(fmaxf)(peak, Softmax::partial(p, batch, m, piece)[p.n()]);

    f32 total = Softmax::sink_weight(p, batch, m, peak);
    FwLanes<f32, P::lanes> values{};
    for (i32 piece = 0; piece < p.pieces(); ++piece) {
      const f32* const own = Softmax::partial(p, batch, m, piece);
      const f32 decay = Softmax::decay_to(peak, own[p.n()]);
      total = fw_fma(own[p.n() + 1], decay, total);
      FW_UNROLL for (i32 i = 0; i < P::lanes; ++i) values.lane[i] =
          fw_fma(own[n + i], decay, values.lane[i]);
    }
    FW_UNROLL for (i32 i = 0; i < P::lanes; ++i) {
      f32& value = values.lane[i];
      value /= total;
      if constexpr (fw_needs_repair<P::element_type>) {
        if (!fw_is_finite(value)) value = Softmax::plainly(p, batch, m, n + i);
      } else if (p.is_empty(total)) {
        value = 0;
      }
    }
    p.store(batch, m, n, p.fetch(batch, m, n), values);
  }
}

/// For a mask that comes from memory, a launch that fills `block_mask()`, as FlexAttention's
/// BlockMask is filled. Bit 0 says that something in a block is masked, and bit 1 that something is
/// not. Only `mask_batches()` of the batch differ, and `batch_of_mask` names one of each.
template <typename P>
FW_FUNCTION void fw_flash_block_mask(const P& p, u8* shared) {
  fw_follow_previous_kernel();
  const u32 thread = fw_position(fw_thread_id, 0);
  const u32 threads = fw_position(fw_block_extent, 0);
  const u32 down = (u32(p.m()) + P::block_m - 1) / P::block_m;
  const u32 across = (u32(p.keys()) + P::block_keys - 1) / P::block_keys;
  for (u64 block = fw_position(fw_block_id, 0); block < u64(p.mask_batches()) * down * across;
       block += fw_position(fw_grid_extent, 0)) {
    const i32 batch = p.batch_of_mask(i32(block / across / down));
    const i32 m = block / across % down * P::block_m;
    const i32 key = block % across * P::block_keys;
    u32 seen = 0;
    FW_UNROLL_BY(8) for (u32 i = thread; i < P::block_m * P::block_keys; i += threads) {
      seen |= p.masked(batch, m + i / P::block_keys, key + i % P::block_keys) ? 1 : 2;
    }
    FW_UNROLL for (i32 bit = 1; bit < FW_WARP; bit *= 2) seen |=
        fw_shuffle(seen, thread % FW_WARP ^ bit);
    if (thread % FW_WARP == 0) shared[thread / FW_WARP] = seen;
    fw_barrier();
    if (thread == 0) {
      for (u32 warp = 1; warp < threads / FW_WARP; ++warp) seen |= shared[warp];
      p.block_mask()[block] = seen;
    }
    fw_barrier();
  }
}
