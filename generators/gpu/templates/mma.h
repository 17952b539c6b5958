// `FwAtom` is one warp's product of 16 x depth and depth x 16, on whatever the GPU has:
//
//   values               accumulators in each thread
//   row(lane, i)         the row of accumulator i within the 16 x 16 result
//   column(lane, i)      its column; each `run` accumulators are neighbours in a row
//   rows, row_slot(i)    how many rows a thread has a part of, and which of them i is in
//   first_peer ...       the lanes that share a row differ in the bits first_peer to last_peer
//   load<Tile, Role>     a fragment from shared memory
//   from_accumulators    a fragment of A from a 16 x 16 result, for `fw_b_for_accumulators`
//   multiply(c, a, b)    c += a b

enum FwRole { fw_a, fw_b, fw_b_for_accumulators };

template <FwElement Element>
FW_FUNCTION f32 fw_widen(FwStored<Element> x) {
  if constexpr (Element == fw_f16) {
    return fw_widen_f16(x);
  } else if constexpr (Element == fw_bf16) {
    return fw_widen_bf16(x);
  } else {
    return x;
  }
}

template <FwElement Element>
FW_FUNCTION FwStored<Element> fw_narrow(f32 x) {
  if constexpr (Element == fw_f16) {
    return fw_narrow_f16(x);
  } else if constexpr (Element == fw_bf16) {
    return fw_narrow_bf16(x);
  } else {
    return x;
  }
}

template <typename T>
FW_FUNCTION T fw_read(const u8* address) {
  return *reinterpret_cast<const T*>(address);
}

/// Rounds the bits of an f32 to the nearest TF32. The tensor cores would truncate.
FW_FUNCTION u32 fw_round_tf32(u32 bits) {
  return fw_bits<f32>(bits) == fw_bits<f32>(bits) ? (bits + 0x1000) & 0xffffe000 : 0x7fffe000;
}

/// Writes an f32 as a TF32 and a remainder. For an infinity or a NaN the remainder is NaN.
FW_FUNCTION void fw_split_tf32(u32& high, u32& low) {
  const f32 whole = fw_bits<f32>(high);
  high = (high + 0x1000) & 0xffffe000;
  low = fw_bits<u32>(whole - fw_bits<f32>(high));
}

#if defined(FW_MMA)

/// In 3xTF32 an infinity meets a remainder of zero or of the other sign, which gives NaN. So the
/// epilogue computes every accumulator that is not finite again, with plain multiply-adds.
template <FwElement Element>
constexpr bool fw_needs_repair = Element == fw_f32;

/// Loads four matrices of 8 rows by 16 bytes. Lane l names row l % 8 of matrix l / 8.
template <bool Transpose>
FW_FUNCTION void fw_ldmatrix(u32* out, const u8* row) {
#ifdef FW_EMULATED
  fw_emulator_ldmatrix(out, row, Transpose);
#else
#define FW_LDMATRIX(form)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])                   \
               : "r"(fw_shared_address(row))                                              \
               : "memory")
  if constexpr (Transpose) FW_LDMATRIX(".trans");
  if constexpr (!Transpose) FW_LDMATRIX("");
#endif
}

/// One `mma.sync` of 16 x 8, over 32 bytes of k.
template <FwElement Element>
FW_FUNCTION void fw_mma_sync(i32* c, const u32* a, const u32* b) {
#ifdef FW_EMULATED
  fw_emulator_mma(Element, c, a, b);
#else
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
}

template <FwElement Element>
FW_FUNCTION void fw_mma_sync(f32* c, const u32* a, const u32* b) {
#ifdef FW_EMULATED
  fw_emulator_mma(Element, c, a, b);
#else
#define FW_MMA_SYNC(shape, type)                                             \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (Element == fw_f16) FW_MMA_SYNC("m16n8k16", "f16");
  if constexpr (Element == fw_bf16) FW_MMA_SYNC("m16n8k16", "bf16");
  if constexpr (Element == fw_tf32) FW_MMA_SYNC("m16n8k8", "tf32");
#endif
}

template <FwElement Element>
FW_FUNCTION u32 fw_pack(f32 low, f32 high) {
#ifdef FW_EMULATED
  return fw_narrow<Element>(low) | u32(fw_narrow<Element>(high)) << 16;
#else
  u32 both;
  if constexpr (Element == fw_f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  }
  return both;
#endif
}

/// Two `mma.sync` side by side. A warp's part of a wgmma has the same layouts of A and of C.
template <FwElement Element>
struct FwAtom {
  using T = FwStored<Element>;
  static constexpr bool is_wide = sizeof(T) == 4;
  static constexpr i32 depth = 32 / sizeof(T), values = 8, run = 2, rows = 2;
  static constexpr i32 first_peer = 1, last_peer = 2;

  struct Fragment {
    u32 high[4];
    u32 low[4];  ///< The remainders, in 3xTF32.
  };

  FW_FUNCTION i32 row_slot(i32 i) { return i / 2 % 2; }
  FW_FUNCTION i32 row(u32 lane, i32 i) { return lane / 4 + 8 * row_slot(i); }
  FW_FUNCTION i32 column(u32 lane, i32 i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }

  template <typename Tile, FwRole Role>
  FW_FUNCTION Fragment load(const u8* tile, u32 mn, u32 k, u32 lane) {
    // The four registers are the halves along mn and along k. A counts mn first, and B counts k.
    const auto mn_half = [](u32 j) FW_LAMBDA { return Role == fw_a ? j % 2 : j / 2; };
    const auto k_half = [](u32 j) FW_LAMBDA { return Role == fw_a ? j / 2 : j % 2; };
    static_assert(sizeof(T) > 1 || Tile::k_major, "ldmatrix cannot transpose bytes");
    Fragment x;
    if constexpr (!is_wide || (Tile::k_major && Role != fw_b_for_accumulators)) {
      mn += 8 * mn_half(lane / 8) + (Tile::k_major ? lane % 8 : 0);
      k += depth / 2 * k_half(lane / 8) + (Tile::k_major ? 0 : lane % 8);
      fw_ldmatrix<!Tile::k_major>(x.high, tile + Tile::offset(mn, k));
    } else {
      // A thread's accumulators are in the columns 2t and 2t + 1, and TF32 wants t and t + 4. The
      // order along k does not matter, so B is permuted to match and nothing is shuffled.
      FW_UNROLL for (u32 j = 0; j < 4; ++j) {
        const u32 own =
            Role == fw_b_for_accumulators ? lane % 4 * 2 + k_half(j) : lane % 4 + 4 * k_half(j);
        x.high[j] = fw_read<u32>(tile + Tile::offset(mn + 8 * mn_half(j) + lane / 4, k + own));
      }
    }
    return converted(x);
  }

  FW_FUNCTION Fragment from_accumulators(const f32* c, i32 k, u32 /*lane*/) {
    Fragment x;
    FW_UNROLL for (i32 j = 0; j < 4; ++j) {
      if constexpr (is_wide) {
        x.high[j] = fw_bits<u32>(c[k / 2 + j % 2 * 2 + j / 2]);
      } else {
        x.high[j] = fw_pack<Element>(c[2 * j], c[2 * j + 1]);
      }
    }
    return converted(x);
  }

  FW_FUNCTION Fragment converted(Fragment x) {
    FW_UNROLL for (i32 j = 0; j < 4; ++j) {
      if constexpr (Element == fw_tf32) x.high[j] = fw_round_tf32(x.high[j]);
      if constexpr (Element == fw_f32) fw_split_tf32(x.high[j], x.low[j]);
    }
    return x;
  }

  FW_FUNCTION void multiply(FwAccumulator<Element>* c, const Fragment& a, const Fragment& b) {
    FW_UNROLL for (i32 j = 0; j < 2; ++j) {
      if constexpr (Element == fw_f32) {
        // Tensor cores truncate as they accumulate, which would bias a long sum. So the three
        // products start from zero, and an ordinary addition takes them into the total.
        f32 partial[4] = {};
        fw_mma_sync<fw_tf32>(partial, a.low, b.high + 2 * j);
        fw_mma_sync<fw_tf32>(partial, a.high, b.low + 2 * j);
        fw_mma_sync<fw_tf32>(partial, a.high, b.high + 2 * j);
        FW_UNROLL for (i32 i = 0; i < 4; ++i) c[4 * j + i] += partial[i];
      } else {
        fw_mma_sync<Element>(c + 4 * j, a.high, b.high + 2 * j);
      }
    }
  }
};

#else

template <FwElement Element>
constexpr bool fw_needs_repair = false;

/// `count` elements from (mn, k) on, along k.
template <typename T, i32 Count, typename Tile>
FW_FUNCTION FwLanes<T, Count> fw_read_along_k(const u8* tile, u32 mn, u32 k) {
  constexpr i32 step = !Tile::k_major ? 1 : Count * sizeof(T) < 16 ? Count : 16 / sizeof(T);
  FwLanes<T, Count> x;
  FW_UNROLL for (i32 i = 0; i < Count; i += step) {
    const auto part =
        fw_load<step, true>(reinterpret_cast<const T*>(tile + Tile::offset(mn, k + i)));
    FW_UNROLL for (i32 j = 0; j < step; ++j) x.lane[i + j] = part.lane[j];
  }
  return x;
}

#if defined(FW_MFMA)

// In MFMA and WMMA a lane holds part of one column of the result. These atoms pass B first and so
// compute the transpose: a lane then holds part of one row, as softmax and the epilogue want.
template <FwElement Element>
struct FwAtom {
  using T = FwStored<Element>;
  using Fragment = FwLanes<T, 4>;
  static constexpr i32 depth = 16, values = 4, run = 4, rows = 1, first_peer = 16, last_peer = 32;

  FW_FUNCTION i32 row_slot(i32 /*i*/) { return 0; }
  FW_FUNCTION i32 row(u32 lane, i32 /*i*/) { return lane % 16; }
  FW_FUNCTION i32 column(u32 lane, i32 i) { return lane / 16 * 4 + i; }

  template <typename Tile, FwRole Role>
  FW_FUNCTION Fragment load(const u8* tile, u32 mn, u32 k, u32 lane) {
    return fw_read_along_k<T, 4, Tile>(tile, mn + lane % 16, k + lane / 16 * 4);
  }

  FW_FUNCTION Fragment from_accumulators(const f32* c, i32 /*k*/, u32 /*lane*/) {
    Fragment x;
    FW_UNROLL for (i32 i = 0; i < 4; ++i) x.lane[i] = fw_narrow<Element>(c[i]);
    return x;
  }

  /// For f32 it is four instructions of depth 4, which are exact multiply-adds.
  FW_FUNCTION void multiply(f32* c, const Fragment& a, const Fragment& b) {
    constexpr i32 instructions = sizeof(T) == 4 ? 4 : 1;
#ifdef FW_EMULATED
    for (i32 i = 0; i < instructions; ++i) {
      fw_emulator_mfma(sizeof(T) == 4 ? fw_f32 : Element, 4 / instructions, c, b.lane + i,
                       a.lane + i);
    }
#else
    using Halves = _Float16 __attribute__((ext_vector_type(4)));
    using Shorts = i16 __attribute__((ext_vector_type(4)));
    using Floats = f32 __attribute__((ext_vector_type(4)));
    Floats d{c[0], c[1], c[2], c[3]};
    if constexpr (Element == fw_f16) {
      d = __builtin_amdgcn_mfma_f32_16x16x16f16(fw_bits<Halves>(b), fw_bits<Halves>(a), d, 0, 0, 0);
    } else if constexpr (Element == fw_bf16) {
      d = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(fw_bits<Shorts>(b), fw_bits<Shorts>(a), d, 0, 0,
                                                    0);
    } else {
      FW_UNROLL for (i32 i = 0; i < instructions; ++i) {
        d = __builtin_amdgcn_mfma_f32_16x16x4f32(b.lane[i], a.lane[i], d, 0, 0, 0);
      }
    }
    FW_UNROLL for (i32 i = 0; i < 4; ++i) c[i] = d[i];
#endif
  }
};

template <>
struct FwAtom<fw_i8> : FwAtom<fw_f16> {
#ifdef FW_CDNA2
  static constexpr i32 depth = 16;
#else
  static constexpr i32 depth = 32;
#endif
  using Fragment = FwLanes<i8, depth / 4>;

  template <typename Tile, FwRole Role>
  FW_FUNCTION Fragment load(const u8* tile, u32 mn, u32 k, u32 lane) {
    return fw_read_along_k<i8, depth / 4, Tile>(tile, mn + lane % 16, k + lane / 16 * (depth / 4));
  }

  FW_FUNCTION void multiply(i32* c, const Fragment& a, const Fragment& b) {
#ifdef FW_EMULATED
    fw_emulator_mfma(fw_i8, depth / 4, c, b.lane, a.lane);
#else
    using Integers = i32 __attribute__((ext_vector_type(4)));
    Integers d{c[0], c[1], c[2], c[3]};
#ifdef FW_CDNA2
    d = __builtin_amdgcn_mfma_i32_16x16x16i8(fw_bits<i32>(b), fw_bits<i32>(a), d, 0, 0, 0);
#else
    d = __builtin_amdgcn_mfma_i32_16x16x32_i8(fw_bits<i64>(b), fw_bits<i64>(a), d, 0, 0, 0);
#endif
    FW_UNROLL for (i32 i = 0; i < 4; ++i) c[i] = d[i];
#endif
  }
};

#else

/// Plain multiply-adds, for a GPU or a type that has no matrix instruction.
template <FwElement Element, bool Wide = sizeof(FwStored<Element>) == 4>
struct FwAtom {
  using T = FwStored<Element>;
  static constexpr i32 depth = 1, values = 256 / FW_WARP, run = 4;
  using Fragment = FwLanes<f32, values>;

  FW_FUNCTION i32 row(u32 lane, i32 /*i*/) { return lane % 16; }
  FW_FUNCTION i32 column(u32 lane, i32 i) { return lane / 16 * values + i; }

  template <typename Tile, FwRole Role>
  FW_FUNCTION Fragment load(const u8* tile, u32 mn, u32 k, u32 lane) {
    Fragment x;
    FW_UNROLL for (i32 i = 0; i < values; ++i) {
      const u32 own = Role == fw_a ? row(lane, i) : column(lane, i);
      x.lane[i] = fw_widen<Element>(fw_read<T>(tile + Tile::offset(mn + own, k)));
    }
    return x;
  }

  FW_FUNCTION void multiply(f32* c, const Fragment& a, const Fragment& b) {
    FW_UNROLL for (i32 i = 0; i < values; ++i) c[i] = fw_fma(a.lane[i], b.lane[i], c[i]);
  }
};

#ifdef FW_WMMA
/// As with MFMA it computes the transpose. Both halves of the warp must hold the same operands.
template <FwElement Element>
struct FwAtom<Element, false> {
  using Fragment = FwLanes<u16, 16>;
  static constexpr i32 depth = 16, values = 8, run = 1, rows = 1, first_peer = 16, last_peer = 16;

  FW_FUNCTION i32 row_slot(i32 /*i*/) { return 0; }
  FW_FUNCTION i32 row(u32 lane, i32 /*i*/) { return lane % 16; }
  FW_FUNCTION i32 column(u32 lane, i32 i) { return 2 * i + lane / 16; }

  template <typename Tile, FwRole Role>
  FW_FUNCTION Fragment load(const u8* tile, u32 mn, u32 k, u32 lane) {
    return fw_read_along_k<u16, 16, Tile>(tile, mn + lane % 16, k);
  }

  FW_FUNCTION Fragment from_accumulators(const f32* c, i32 /*k*/, u32 lane) {
    Fragment x;
    FW_UNROLL for (i32 i = 0; i < 16; ++i) {
      x.lane[i] = fw_shuffle(fw_narrow<Element>(c[i / 2]), lane % 16 + i % 2 * 16);
    }
    return x;
  }

  FW_FUNCTION void multiply(f32* c, const Fragment& a, const Fragment& b) {
#ifdef FW_EMULATED
    fw_emulator_wmma(Element, c, b.lane, a.lane);
#else
    using Halves = _Float16 __attribute__((ext_vector_type(16)));
    using Shorts = i16 __attribute__((ext_vector_type(16)));
    using Floats = f32 __attribute__((ext_vector_type(8)));
    Floats d{c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]};
    if constexpr (Element == fw_f16) {
      d = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(fw_bits<Halves>(b), fw_bits<Halves>(a), d);
    } else {
      d = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(fw_bits<Shorts>(b), fw_bits<Shorts>(a), d);
    }
    FW_UNROLL for (i32 i = 0; i < 8; ++i) c[i] = d[i];
#endif
  }
};

template <>
struct FwAtom<fw_i8, false> : FwAtom<fw_f16> {
  using Fragment = FwLanes<i8, 16>;

  template <typename Tile, FwRole Role>
  FW_FUNCTION Fragment load(const u8* tile, u32 mn, u32 k, u32 lane) {
    return fw_read_along_k<i8, 16, Tile>(tile, mn + lane % 16, k);
  }

  FW_FUNCTION void multiply(i32* c, const Fragment& a, const Fragment& b) {
#ifdef FW_EMULATED
    fw_emulator_wmma(fw_i8, c, b.lane, a.lane);
#else
    using Words = i32 __attribute__((ext_vector_type(4)));
    using Integers = i32 __attribute__((ext_vector_type(8)));
    constexpr bool is_signed = true;
    constexpr bool saturates = false;
    Integers d{c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]};
    d = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(is_signed, fw_bits<Words>(b), is_signed,
                                                   fw_bits<Words>(a), d, saturates);
    FW_UNROLL for (i32 i = 0; i < 8; ++i) c[i] = d[i];
#endif
  }
};
#endif

#endif
#endif
