// Vectors of the widest kind that the including file is compiled for.
//
// Files with different flags include this, and the linker must not take one's functions for
// another's. So all is in an unnamed namespace, and uses no inline function of the standard
// library.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

// NOLINTBEGIN(*-avoid-c-arrays, portability-simd-intrinsics)
namespace fusewright::microkernels {
namespace {

#if defined(__AVX512BW__)
using Bits = __m512i;
#define FUSEWRIGHT_INTRINSIC(name) _mm512_##name
#elif defined(__AVX2__)
using Bits = __m256i;
#define FUSEWRIGHT_INTRINSIC(name) _mm256_##name
#else
using Bits = __m128i;
#define FUSEWRIGHT_INTRINSIC(name) _mm_##name
#endif

inline constexpr int lanes = sizeof(Bits) / 4;
inline constexpr int registers = lanes == 16 ? 32 : 16;

using Words [[gnu::vector_size(sizeof(Bits))]] = int32_t;
using Floats [[gnu::vector_size(sizeof(Bits))]] = float;
using Halves [[gnu::vector_size(sizeof(Bits))]] = int16_t;
using UnsignedWords [[gnu::vector_size(sizeof(Bits))]] = uint32_t;
using UnsignedHalves [[gnu::vector_size(sizeof(Bits))]] = uint16_t;

template <typename To, typename From>
To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <typename T>
T load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void store(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

inline Words broadcast(const void* word) { return Words{} + load<int32_t>(word); }
inline Floats broadcast(float value) { return as<Floats>(broadcast(&value)); }

inline int least(int a, int b) { return a < b ? a : b; }

/// A bit for each lane, which is set unless that holds +0 or -0.
inline uint32_t nonzero_lanes(Floats x) {
#if defined(__AVX512BW__)
  return _mm512_cmpneq_ps_mask(x, Floats{});
#else
  return FUSEWRIGHT_INTRINSIC(movemask_ps)(as<Floats>(x != 0));
#endif
}

inline Words wrapping_add(Words a, Words b) {
  return as<Words>(as<UnsignedWords>(a) + as<UnsignedWords>(b));
}

/// The even or the odd bytes, widened to 16 bits.
inline Words unsigned_bytes(Words x, bool odd) {
  return as<Words>(odd ? as<UnsignedHalves>(x) >> 8 : as<UnsignedHalves>(x) & 0xff);
}
inline Words signed_bytes(Words x, bool odd) {
  return as<Words>(as<Halves>(odd ? as<UnsignedHalves>(x) : as<UnsignedHalves>(x) << 8) >> 8);
}

/// In each word, the sum of the two products of signed halves.
inline Words dot_halves(Words a, Words b) {
  return as<Words>(FUSEWRIGHT_INTRINSIC(madd_epi16)(as<Bits>(a), as<Bits>(b)));
}

/// In each half, the sum of the two products of an unsigned and a signed byte. It must fit.
inline Halves dot_byte_pairs(Words u, Words s) {
#ifdef __AVX2__
  return as<Halves>(FUSEWRIGHT_INTRINSIC(maddubs_epi16)(as<Bits>(u), as<Bits>(s)));
#else
  return as<Halves>(unsigned_bytes(u, false)) * as<Halves>(signed_bytes(s, false)) +
         as<Halves>(unsigned_bytes(u, true)) * as<Halves>(signed_bytes(s, true));
#endif
}

/// Stores each lane as a signed byte, which it should fit.
inline void store_as_bytes(void* address, Words x) {
#if defined(__AVX512BW__)
  _mm512_mask_cvtepi32_storeu_epi8(address, 0xffff, as<Bits>(x));
#else
#if defined(__AVX2__)
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(as<Bits>(x)),
                                         _mm256_extracti128_si256(as<Bits>(x), 1));
#else
  const __m128i halves = _mm_packs_epi32(as<Bits>(x), as<Bits>(x));
#endif
  const __m128i bytes = _mm_packs_epi16(halves, halves);
  std::memcpy(address, &bytes, lanes);
#endif
}

/// Keeps a value in a register at this point. Otherwise GCC regroups a chain of integer additions,
/// and spills the products that then wait.
template <typename Vector>
Vector pinned(Vector value) {
  asm("" : "+v"(value));
  return value;
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
/// `sums` plus, in each word, the four products of an unsigned and a signed byte. With the
/// intrinsic, GCC copies the accumulator before and after.
inline Words dot_bytes(Words sums, Words u, Words s) {
#ifdef __AVX512VNNI__
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(u), "v"(s));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(u), "x"(s));
#endif
  return sums;
}
#endif

#undef FUSEWRIGHT_INTRINSIC

}  // namespace
}  // namespace fusewright::microkernels
// NOLINTEND(*-avoid-c-arrays, portability-simd-intrinsics)
