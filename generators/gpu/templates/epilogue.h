// Takes a warp's accumulators through shared memory, so that each thread has `P::lanes` neighbours
// of one row and the stores are coalesced. The `Problem` has
//
//   fetch(batch, m, n)                    what the epilogue reads from memory: `held`
//   store(batch, m, n, held, values)      applies it, and writes what lies within bounds
//
// where `values` has `lanes` accumulators of each product in turn.

/// The shared memory of one warp: 16 rows of 64 accumulators.
constexpr i32 fw_staging_bytes = 16 * 64 * 4;

/// The swizzle avoids bank conflicts both for fragments and for runs of eight.
template <typename T>
FW_FUNCTION T* fw_staged(u8* staging, u32 row, u32 column) {
  return reinterpret_cast<T*>(staging) + row * 64 + (column ^ row % 4 * 8 ^ column / 32 * 4);
}

FW_FUNCTION bool fw_is_finite(f32 x) { return x * 0 == 0; }

/// Whether any thread of the warp has a value that is not finite.
template <i32 Count>
FW_FUNCTION bool fw_any_not_finite(const f32* values, u32 lane) {
  f32 probe = 0;
  FW_UNROLL for (i32 i = 0; i < Count; ++i) probe = fw_fma(values[i], 0.0F, probe);
  FW_UNROLL for (i32 bit = 1; bit < FW_WARP; bit *= 2) probe += fw_shuffle(probe, lane ^ bit);
  return probe != 0;
}

/// `accumulator` is [product][atom along m][atom along n][value], and its corner is (m, n).
/// `repair(product, m, n)` computes one accumulator plainly. `store` is called like the problem's.
template <typename P, typename Atom, i32 Products, i32 AtomsM, i32 AtomsN, typename Repair,
          typename Store, typename T>
FW_FUNCTION void fw_epilogue(const P& p, const T* accumulator, u8* staging, u32 lane, i32 batch,
                             i32 m, i32 n, const Repair& repair, const Store& store) {
  constexpr i32 room = Products > 2 ? 1 : 4 / Products;
  constexpr i32 atoms = AtomsN < room ? AtomsN : room;  // of each product, in one pass
  constexpr i32 passes_n = AtomsN / atoms;
  constexpr i32 vectors_in_row = 16 * atoms / P::lanes;
  constexpr i32 rounds = (16 * vectors_in_row + FW_WARP - 1) / FW_WARP;
  constexpr i32 together = rounds < 4 ? rounds : 4;
  constexpr i32 piece = P::lanes < 4 ? P::lanes : 4;
  static_assert(Products <= 4 && AtomsN % atoms == 0);

  bool suspect = false;
  if constexpr (fw_needs_repair<P::element_type>) {
    suspect = fw_any_not_finite<Products * AtomsM * AtomsN * Atom::values>(accumulator, lane);
  }
  // The loop stays rolled so that a long epilogue is in the instruction cache once.
  FW_NO_UNROLL for (i32 pass = 0; pass < AtomsM * passes_n; ++pass) {
    const i32 first_m = m + pass / passes_n * 16;
    const i32 first_n = n + pass % passes_n * atoms * 16;
    if (first_m >= p.m() || first_n >= p.n()) continue;
    fw_sync_warp();
    FW_UNROLL for (i32 each = 0; each < AtomsM * passes_n; ++each) {
      if (each != pass) continue;
      FW_UNROLL for (i32 atom = 0; atom < Products * atoms; ++atom) {
        const T* values =
            accumulator +
            (atom / atoms * AtomsM * AtomsN + each * atoms + atom % atoms) * Atom::values;
        FW_UNROLL for (i32 i = 0; i < Atom::values; i += Atom::run) {
          FwLanes<T, Atom::run> run;
          FW_UNROLL for (i32 j = 0; j < Atom::run; ++j) run.lane[j] = values[i + j];
          fw_store<Atom::run, true>(
              fw_staged<T>(staging, Atom::row(lane, i), 16 * atom + Atom::column(lane, i)), run);
        }
      }
    }
    fw_sync_warp();

    if (suspect) {
      FW_NO_UNROLL for (i32 i = lane; i < 256 * Products * atoms; i += FW_WARP) {
        T* const value = fw_staged<T>(staging, i % 16, i / 16);
        const i32 row = first_m + i % 16;
        const i32 column = first_n + i / 16 % (16 * atoms);
        if (fw_is_finite(*value) || row >= p.m() || column >= p.n()) continue;
        *value = repair(i / (256 * atoms), row, column);
      }
      fw_sync_warp();
    }

    if (16 * vectors_in_row < FW_WARP && lane >= 16 * vectors_in_row) continue;
    FW_NO_UNROLL for (i32 round = 0; round < rounds; round += together) {
      // Lanes of one warp cover whole rows, or else part of one.
      const auto row = [&](i32 i) FW_LAMBDA {
        return i32(((round + i) * FW_WARP + lane) / vectors_in_row);
      };
      const auto column = [&](i32 i) FW_LAMBDA {
        return i32(((round + i) * FW_WARP + lane) % vectors_in_row * P::lanes);
      };
      // All loads come first, because a load cannot be moved past a store that it might alias.
      decltype(p.fetch(0, 0, 0)) held[together];
      FW_UNROLL for (i32 i = 0; i < together; ++i) {
        held[i] = p.fetch(batch, first_m + row(i), first_n + column(i));
      }
      FW_UNROLL for (i32 i = 0; i < together; ++i) {
        FwLanes<T, Products * P::lanes> values;
        FW_UNROLL for (i32 j = 0; j < Products * P::lanes; j += piece) {
          const auto part = fw_load<piece, true>(
              fw_staged<T>(staging, row(i), j / P::lanes * 16 * atoms + column(i) + j % P::lanes));
          FW_UNROLL for (i32 e = 0; e < piece; ++e) values.lane[j + e] = part.lane[e];
        }
        store(first_m + row(i), first_n + column(i), held[i], values);
      }
    }
  }
}
