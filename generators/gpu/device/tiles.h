// The tile routines, which Halide cannot schedule. A block of 256 threads adds the product of
// a[128][32] and b[32][128], which lie in shared memory, to 64 sums in each thread. Which elements
// those are depends on the instruction: `fw_tile_row` and `fw_tile_column` say.
//
// For the emulator each instruction is written out from its vendor's description of which lane
// holds what: the PTX ISA for mma and ldmatrix, and AMD's CDNA 3 and RDNA 3 ISA guides.

constexpr i32 fw_a_stride = 32 + 8;  // The padding spreads a fragment's rows over the banks.
constexpr i32 fw_b_stride = 128 + 8;

template <bool Brain>
FW_FUNCTION f32 fw_widen(u16 bits) {
  return Brain ? fw_widen_bf16(bits) : fw_widen_f16(bits);
}

#if defined(FW_MMA)

/// Four 8 x 8 matrices. Each thread names one row, and gets two neighbours from each matrix.
template <bool Transposed>
FW_FUNCTION void fw_load_matrices(u32* out, const u16* row) {
#ifdef FW_EMULATED
  if (u64(row) % 16 != 0) fw_emulator_fault("a row for ldmatrix is misaligned");
  const FwExchange<FwLanes<u16, 8>> rows(fw_load<8, true>(row));
  const i32 lane = fw_position(fw_thread_id, 0) % 32;
  for (i32 matrix = 0; matrix < 4; ++matrix) {
    const auto at = [&](i32 i, i32 j) {
      return u32(Transposed ? rows[matrix * 8 + j].lane[i] : rows[matrix * 8 + i].lane[j]);
    };
    out[matrix] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
  }
#else
#define FW_LDMATRIX(form)                                                                    \
  asm volatile("{ .reg .u64 s; cvta.to.shared.u64 s, %4; ldmatrix.sync.aligned.m8n8.x4" form \
               ".shared.b16 {%0, %1, %2, %3}, [s]; }"                                        \
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])                      \
               : "l"(row)                                                                    \
               : "memory")
  if (Transposed) FW_LDMATRIX(".trans");
  if (!Transposed) FW_LDMATRIX("");
#endif
}

/// c[16][8] += a[16][16] b[16][8]
template <bool Brain>
FW_FUNCTION void fw_mma(f32* c, const u32* a, const u32* b) {
#ifdef FW_EMULATED
  const FwExchange all(FwLanes<u32, 6>{{a[0], a[1], a[2], a[3], b[0], b[1]}});
  const i32 lane = fw_position(fw_thread_id, 0) % 32;
  for (i32 e = 0; e < 4; ++e) {
    const i32 i = lane / 4 + e / 2 * 8;
    const i32 j = lane % 4 * 2 + e % 2;
    for (i32 k = 0; k < 16; ++k) {
      const u32 left = all[i % 8 * 4 + k % 8 / 2].lane[i / 8 + k / 8 * 2];
      const u32 right = all[j * 4 + k % 8 / 2].lane[4 + k / 8];
      c[e] += fw_widen<Brain>(left >> k % 2 * 16) * fw_widen<Brain>(right >> k % 2 * 16);
    }
  }
#else
#define FW_MMA_SYNC(type)                                                             \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if (Brain) FW_MMA_SYNC("bf16");
  if (!Brain) FW_MMA_SYNC("f16");
#endif
}

// Each of the eight warps has 64 x 32 sums, as 4 x 4 results of the instruction.
FW_FUNCTION i32 fw_tile_row(i32 thread, i32 sum) {
  return thread / 128 * 64 + sum / 16 * 16 + sum % 4 / 2 * 8 + thread % 32 / 4;
}
FW_FUNCTION i32 fw_tile_column(i32 thread, i32 sum) {
  return thread / 32 % 4 * 32 + sum / 4 % 4 * 8 + thread % 4 * 2 + sum % 2;
}

template <bool Brain>
FW_FUNCTION void fw_multiply_tile(f32* sums, const u16* a, const u16* b) {
  const i32 thread = fw_position(fw_thread_id, 0);
  a += (thread / 128 * 64 + thread % 16) * fw_a_stride + thread % 32 / 16 * 8;
  b += thread % 16 * fw_b_stride + thread / 32 % 4 * 32 + thread % 32 / 16 * 8;
  FW_UNROLL for (i32 k = 0; k < 32; k += 16) {
    u32 columns[8];
    fw_load_matrices<true>(columns, b + k * fw_b_stride);
    fw_load_matrices<true>(columns + 4, b + k * fw_b_stride + 16);
    FW_UNROLL for (i32 i = 0; i < 4; ++i) {
      u32 rows[4];
      fw_load_matrices<false>(rows, a + i * 16 * fw_a_stride + k);
      FW_UNROLL for (i32 j = 0; j < 4; ++j)
          fw_mma<Brain>(sums + i * 16 + j * 4, rows, columns + j * 2);
    }
  }
}

#elif defined(FW_MFMA) || defined(FW_WMMA)

// Both are 16 x 16 x 16, and lane l holds part of row l % 16 of a and of column l % 16 of b and c.
#ifdef FW_MFMA
constexpr i32 fw_terms = 4;
FW_FUNCTION i32 fw_first_term(i32 lane) { return lane / 16 * 4; }
FW_FUNCTION i32 fw_result_row(i32 lane, i32 e) { return lane / 16 * 4 + e; }
#else
constexpr i32 fw_terms = 16;  // The two halves of the warp must hold the same.
FW_FUNCTION i32 fw_first_term(i32 /*lane*/) { return 0; }
FW_FUNCTION i32 fw_result_row(i32 lane, i32 e) { return e * 2 + lane / 16; }
#endif
constexpr i32 fw_results = 256 / FW_WARP;
using FwTerms = FwLanes<u16, fw_terms>;

template <bool Brain>
FW_FUNCTION void fw_matrix_instruction(f32* c, FwTerms a, FwTerms b) {
#ifdef FW_EMULATED
  const FwExchange all(FwLanes<FwTerms, 2>{{a, b}});
  const i32 lane = fw_position(fw_thread_id, 0) % FW_WARP;
  for (i32 e = 0; e < fw_results; ++e) {
    const i32 i = FW_WARP == 64 ? lane / 16 * 4 + e : e * 2 + lane / 16;
    for (i32 k = 0; k < 16; ++k) {
      const i32 holders = FW_WARP == 64 ? k / 4 * 16 : lane / 16 * 16;
      c[e] += fw_widen<Brain>(all[holders + i].lane[0].lane[k % fw_terms]) *
              fw_widen<Brain>(all[holders + lane % 16].lane[1].lane[k % fw_terms]);
    }
  }
#else
  using Halves = _Float16 __attribute__((ext_vector_type(fw_terms)));
  using Shorts = i16 __attribute__((ext_vector_type(fw_terms)));
  using Floats = f32 __attribute__((ext_vector_type(fw_results)));
  Floats sums;
  __builtin_memcpy(&sums, c, sizeof sums);
#ifdef FW_MFMA
  sums = Brain ? __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(fw_bits<Shorts>(a), fw_bits<Shorts>(b),
                                                           sums, 0, 0, 0)
               : __builtin_amdgcn_mfma_f32_16x16x16f16(fw_bits<Halves>(a), fw_bits<Halves>(b), sums,
                                                       0, 0, 0);
#else
  sums = Brain ? __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(fw_bits<Shorts>(a), fw_bits<Shorts>(b),
                                                             sums)
               : __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(fw_bits<Halves>(a), fw_bits<Halves>(b),
                                                            sums);
#endif
  __builtin_memcpy(c, &sums, sizeof sums);
#endif
}

// Each warp has 64 x FW_WARP sums, as 4 x `fw_across` results of the instruction.
constexpr i32 fw_across = FW_WARP / 16;
FW_FUNCTION i32 fw_tile_row(i32 thread, i32 sum) {
  return thread / 128 * 64 + sum / 16 * 16 + fw_result_row(thread % FW_WARP, sum % fw_results);
}
FW_FUNCTION i32 fw_tile_column(i32 thread, i32 sum) {
  return thread % 128 / FW_WARP * FW_WARP + sum % 16 / fw_results * 16 + thread % 16;
}

template <bool Brain>
FW_FUNCTION void fw_multiply_tile(f32* sums, const u16* a, const u16* b) {
  const i32 thread = fw_position(fw_thread_id, 0);
  const i32 first = fw_first_term(thread % FW_WARP);
  a += (thread / 128 * 64 + thread % 16) * fw_a_stride + first;
  b += first * fw_b_stride + fw_tile_column(thread, 0);
  FW_UNROLL for (i32 k = 0; k < 32; k += 16) {
    FwTerms columns[fw_across];
    FW_UNROLL for (i32 n = 0; n < fw_across * fw_terms; ++n) {
      columns[n / fw_terms].lane[n % fw_terms] =
          b[(k + n % fw_terms) * fw_b_stride + n / fw_terms * 16];
    }
    FW_UNROLL for (i32 i = 0; i < 4; ++i) {
      FwTerms row;
      FW_UNROLL for (i32 n = 0; n < fw_terms; ++n) row.lane[n] = a[i * 16 * fw_a_stride + k + n];
      FW_UNROLL for (i32 j = 0; j < fw_across; ++j) {
        fw_matrix_instruction<Brain>(sums + i * 16 + j * fw_results, row, columns[j]);
      }
    }
  }
}

#else

// A GPU that has none of these instructions.
FW_FUNCTION i32 fw_tile_row(i32 thread, i32 sum) { return sum / 8 * 16 + thread / 16; }
FW_FUNCTION i32 fw_tile_column(i32 thread, i32 sum) { return sum % 8 * 16 + thread % 16; }

template <bool Brain>
FW_FUNCTION void fw_multiply_tile(f32* sums, const u16* a, const u16* b) {
  const i32 thread = fw_position(fw_thread_id, 0);
  for (i32 k = 0; k < 32; ++k) {
    FW_UNROLL for (i32 n = 0; n < 64; ++n) {
      sums[n] = fw_fma(fw_widen<Brain>(a[fw_tile_row(thread, n) * fw_a_stride + k]),
                       fw_widen<Brain>(b[k * fw_b_stride + fw_tile_column(thread, n)]), sums[n]);
    }
  }
}

#endif
