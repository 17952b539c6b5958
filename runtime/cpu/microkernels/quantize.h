// Quantizes activations by blocks, for block_scaled.h.
#pragma once

#include <utility>

#include <fusewright/runtime/cpu/microkernels/microkernels.h>
#include <fusewright/runtime/cpu/microkernels/vectors.h>

namespace fusewright::microkernels {
namespace {

template <int Distance, size_t... Lane>
Words swap_lanes(Words x, std::index_sequence<Lane...> /*lanes*/) {
  return __builtin_shufflevector(x, x, (Lane ^ Distance)...);
}

/// Gives every lane the combination of all.
template <int Distance = lanes / 2, typename Combine>
Words all_reduce(Words x, const Combine& combine) {
  x = combine(x, swap_lanes<Distance>(x, std::make_index_sequence<lanes>{}));
  if constexpr (Distance > 1) x = all_reduce<Distance / 2>(x, combine);
  return x;
}

inline void quantize_blocks(QuantizedBlock* out, const float* values, int blocks, int weight_bits) {
  const auto greater = [](Words a, Words b) { return a > b ? a : b; };
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
  const Floats rounder = broadcast(12582912.0F);
  for (; blocks > 0; --blocks, ++out, values += block_size) {
    // As integers, magnitudes keep their order and NaN is the greatest. The reciprocal of the least
    // one allowed is still finite.
    auto peak = as<Words>(broadcast(0x1p-118F));
#pragma GCC unroll 8
    for (int k = 0; k < block_size; k += lanes)
      peak = greater(peak, load<Words>(values + k) & INT32_MAX);
    const float largest = as<Floats>(all_reduce(peak, greater))[0];
    const Floats factor = broadcast(127 / largest);

    Words sums{};
#pragma GCC unroll 8
    for (int k = 0; k < block_size; k += lanes) {
      const Words levels =
          wrapping_add(as<Words>(load<Floats>(values + k) * factor + rounder), -as<Words>(rounder));
      store_as_bytes(out->levels + k, levels);
      sums = wrapping_add(sums, levels);
    }
    const auto sum = static_cast<int16_t>(all_reduce(sums, wrapping_add)[0]);
    out->scale = largest * (1.0F / 127);
    out->sum = out->scale * static_cast<float>(sum);
    out->correction = -sum * (1 << (weight_bits - 1));
  }
}

}  // namespace
}  // namespace fusewright::microkernels
