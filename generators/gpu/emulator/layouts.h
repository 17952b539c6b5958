// Which thread holds which element of a matrix instruction's operands, and where wgmma and TMA find
// an element in shared memory. These come from the PTX ISA and from AMD's CDNA 3 and RDNA 3 guides,
// and share no code with the templates. A test compares NVIDIA's with CuTe's.
#pragma once

#include <cstdint>

namespace fusewright::emulator {

struct Position {
  int row, column;
};

/// Element `i` of a lane's fragment of A for `mma.sync`, as (m, k). A register holds `packed`
/// elements: 4 for the m16n8k32 of i8, 2 for m16n8k16, and 1 for the m16n8k8 of TF32.
constexpr Position mma_a(int packed, int lane, int i) {
  const int word = i / packed;
  return {lane / 4 + word % 2 * 8, (lane % 4 + word / 2 * 4) * packed + i % packed};
}

/// The same for B, as (n, k).
constexpr Position mma_b(int packed, int lane, int i) {
  return {lane / 4, (lane % 4 + i / packed * 4) * packed + i % packed};
}

/// The same for the accumulators, as (m, n). Those of a warp in a wgmma go on in the same way, and
/// warp w of the warpgroup has the rows from 16 w on.
constexpr Position mma_c(int lane, int i) {
  return {lane / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2};
}

/// Half `i` of the register that a lane gets of one 8 x 8 matrix, as it lay in shared memory.
constexpr Position ldmatrix(bool transpose, int lane, int i) {
  const Position plain{lane / 4, lane % 4 * 2 + i};
  return transpose ? Position{plain.column, plain.row} : plain;
}

/// Element `i` of `count` in a lane's fragment of either operand of a 16 x 16 MFMA, as (m or n, k).
constexpr Position mfma_operand(int count, int lane, int i) {
  return {lane % 16, lane / 16 * count + i};
}
constexpr Position mfma_c(int lane, int i) { return {lane / 16 * 4 + i, lane % 16}; }
constexpr Position wmma_c(int lane, int i) { return {2 * i + lane / 16, lane % 16}; }

/// Bits 7 and up of an address choose how its 16-byte chunk moves within a span of `bytes`.
constexpr uint32_t swizzle(uint32_t bytes, uint32_t address) {
  return address ^ (address >> 7 & (bytes / 16 - 1)) << 4;
}

/// The address of element (mn, k) of a matrix that wgmma reads through a descriptor with a swizzle.
constexpr uint32_t wgmma_address(uint64_t descriptor, bool transposed, int element_bytes, int mn,
                                 int k) {
  const auto field = [&](int bit) {
    return static_cast<uint32_t>(descriptor >> bit & 0x3fff) * 16;
  };
  const uint32_t span = 256 >> (descriptor >> 62);
  const uint32_t leading = field(16);
  const uint32_t stride = field(32);
  const uint32_t along = (transposed ? mn : k) * element_bytes;
  const uint32_t across = transposed ? k : mn;
  return swizzle(span, field(0) + along / span * leading + along % span + across / 8 * stride +
                           across % 8 * span);
}

}  // namespace fusewright::emulator
