// Halide's operations that C++ has no operator for, and wide loads and stores.

// NOLINTBEGIN(bugprone-macro-parentheses): these are names
#define FW_FOR_BOTH_FLOATS(name, library)                                \
  FW_FUNCTION f32 fw_##name(f32 x) { return FW_LIBRARY(library##f)(x); } \
  FW_FUNCTION f64 fw_##name(f64 x) { return FW_LIBRARY(library)(x); }
// NOLINTEND(bugprone-macro-parentheses)
FW_FOR_BOTH_FLOATS(sqrt, sqrt)
FW_FOR_BOTH_FLOATS(floor, floor)
FW_FOR_BOTH_FLOATS(ceil, ceil)
FW_FOR_BOTH_FLOATS(trunc, trunc)
FW_FOR_BOTH_FLOATS(round, rint)
FW_FOR_BOTH_FLOATS(abs, fabs)

FW_FUNCTION f32 fw_fma(f32 a, f32 b, f32 c) { return FW_LIBRARY(fmaf)(a, b, c); }
FW_FUNCTION f64 fw_fma(f64 a, f64 b, f64 c) { return FW_LIBRARY(fma)(a, b, c); }

#ifdef __NVCC__
FW_FUNCTION i32 fw_leading_zeros(u64 x) { return __clzll(x); }
FW_FUNCTION i32 fw_ones(u64 x) { return __popcll(x); }
FW_FUNCTION i32 fw_ones(u32 x) { return __popc(x); }
#else
FW_FUNCTION i32 fw_leading_zeros(u64 x) { return x == 0 ? 64 : __builtin_clzll(x); }
FW_FUNCTION i32 fw_ones(u64 x) { return __builtin_popcountll(x); }
FW_FUNCTION i32 fw_ones(u32 x) { return __builtin_popcount(x); }
#endif

/// A float as an integer. One that does not fit gives what it does on x86, where a GPU's own
/// conversion would saturate.
template <typename T, typename Float>
FW_FUNCTION T fw_truncate(Float x) {
  constexpr bool is_signed = T(-1) < T(0);
  constexpr auto two_31 = Float(1U << 31U);
  constexpr auto two_63 = Float(u64(1) << 63U);
  if (sizeof(T) < 4 || (sizeof(T) == 4 && is_signed))
    return x > -two_31 && x < two_31 ? T(i32(x)) : T(1U << 31U);
  if (!is_signed && sizeof(T) == 8 && x >= two_63 && x < 2 * two_63) return T(u64(x));
  return x > -two_63 && x < two_63 ? T(i64(x)) : T(u64(1) << 63U);
}

/// Rounds towards zero, and never traps.
template <typename T>
FW_FUNCTION T fw_quotient(T a, T b) {
  if (b == 0) return 0;
  return T(-1) < T(0) && b == T(-1) ? T(0 - u64(a)) : T(a / b);
}

template <typename T>
FW_FUNCTION T fw_remainder(T a, T b) {
  return b == 0 ? T(0) : T(u64(a) - u64(fw_quotient(a, b)) * u64(b));
}

/// Halide's division is Euclid's: what remains is never negative.
template <typename T>
FW_FUNCTION T fw_divide(T a, T b) {
  return T(fw_quotient(a, b) - (fw_remainder(a, b) < T(0) ? (b > T(0) ? 1 : -1) : 0));
}

template <typename T>
FW_FUNCTION T fw_modulo(T a, T b) {
  const T rest = fw_remainder(a, b);
  return rest < T(0) ? T(b > T(0) ? rest + b : rest - b) : rest;
}

/// Neighbours in memory. `fw_load` and `fw_store` take one of them, or 4, 8 or 16 bytes.
template <typename T, i32 N>
struct FwLanes {
  T lane[N];
};

template <typename T, i32 N>
FW_FUNCTION auto* fw_as_words(T* address) {
#ifdef FW_EMULATED
  if (u64(address) % (sizeof(T) * N) != 0) fw_emulator_fault("a wide access is misaligned");
#endif
  if constexpr (sizeof(T) * N == 4) {
    return reinterpret_cast<u32*>(address);
  } else if constexpr (sizeof(T) * N == 8) {
    return reinterpret_cast<FwWords2*>(address);
  } else {
    return reinterpret_cast<FwWords4*>(address);
  }
}

/// Unless it is known to be `Aligned`, the address decides.
template <i32 N, bool Aligned, typename T>
FW_FUNCTION FwLanes<T, N> fw_load(const T* from) {
  if constexpr (N > 1) {
    if (Aligned || u64(from) % (sizeof(T) * N) == 0) {
      return fw_bits<FwLanes<T, N>>(*fw_as_words<T, N>(const_cast<T*>(from)));
    }
  }
  FwLanes<T, N> lanes;
  FW_UNROLL for (i32 i = 0; i < N; ++i) lanes.lane[i] = from[i];
  return lanes;
}

template <typename Words, typename From>
FW_FUNCTION void fw_assign_bits(Words* to, From from) {
  *to = fw_bits<Words>(from);
}

template <i32 N, bool Aligned, typename T>
FW_FUNCTION void fw_store(T* to, FwLanes<T, N> lanes) {
  if constexpr (N > 1) {
    if (Aligned || u64(to) % (sizeof(T) * N) == 0)
      return fw_assign_bits(fw_as_words<T, N>(to), lanes);
  }
  FW_UNROLL for (i32 i = 0; i < N; ++i) to[i] = lanes.lane[i];
}
