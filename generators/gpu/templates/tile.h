// How the tile of an operand lies in shared memory.
//
// An operand is indexed by `mn` and `k`, where `mn` is the M index of A or the N index of B. It is
// K-major if k is contiguous, and MN-major otherwise. The contiguous axis is cut into panels of 32,
// 64 or 128 bytes, and the 16-byte chunks of each row of a panel are permuted by CuTe's
// Swizzle<1, 4, 3>, <2, 4, 3> or <3, 4, 3>. TMA writes this layout, wgmma reads it, and `ldmatrix`
// meets no bank conflict in it.

template <bool Condition, typename Then, typename Otherwise>
struct FwConditional {
  using Type = Then;
};
template <typename Then, typename Otherwise>
struct FwConditional<false, Then, Otherwise> {
  using Type = Otherwise;
};

/// The type that holds an element in memory.
template <FwElement Element>
using FwStored = typename FwConditional<
    Element == fw_i8, i8,
    typename FwConditional<Element == fw_f16 || Element == fw_bf16, u16, f32>::Type>::Type;

template <FwElement Element>
using FwAccumulator = typename FwConditional<Element == fw_i8, i32, f32>::Type;

/// Integers wrap round.
FW_FUNCTION void fw_accumulate(i32& total, i32 x) { total = i32(u32(total) + u32(x)); }
FW_FUNCTION void fw_accumulate(f32& total, f32 x) { total += x; }

template <typename T, i32 Mn, i32 K, bool KMajor>
struct FwTile {
  static constexpr bool k_major = KMajor;
  static constexpr i32 rows = KMajor ? Mn : K;
  static constexpr i32 columns = KMajor ? K : Mn;
  static constexpr i32 width = columns * sizeof(T);
  static constexpr i32 row_bytes = width % 128 == 0 ? 128 : width % 64 == 0 ? 64 : 32;
  static constexpr i32 panel_bytes = rows * row_bytes;
  static constexpr i32 bytes = rows * width;
  static_assert(rows % 8 == 0 && width % 32 == 0);

  /// The byte offset of an element.
  FW_FUNCTION u32 offset(u32 mn, u32 k) {
    const u32 row = KMajor ? mn : k;
    return before_swizzle(mn, k) - within_row(mn, k) +
           (within_row(mn, k) ^ row % 8 * row_bytes / 128 * 16);
  }

  /// The offset that a wgmma descriptor takes, since the hardware applies the swizzle itself.
  FW_FUNCTION u32 before_swizzle(u32 mn, u32 k) {
    const u32 panel = (KMajor ? k : mn) * u32(sizeof(T)) / row_bytes;
    return panel * panel_bytes + (KMajor ? mn : k) * row_bytes + within_row(mn, k);
  }

  FW_FUNCTION u32 within_row(u32 mn, u32 k) {
    return (KMajor ? k : mn) * u32(sizeof(T)) % row_bytes;
  }
};

/// The matrix descriptor with which wgmma reads a tile from the element (mn, k) on. The tile must
/// start at a multiple of 1024 bytes, because the swizzle is a function of the address.
template <typename Tile>
FW_FUNCTION u64 fw_descriptor(u32 tile_address, u32 mn, u32 k) {
  constexpr u64 leading_offset = Tile::k_major ? 1 : Tile::panel_bytes / 16;
  constexpr u64 stride_offset = 8 * Tile::row_bytes / 16;
  constexpr u64 swizzle = Tile::row_bytes == 128 ? 1 : Tile::row_bytes == 64 ? 2 : 3;
  const u32 start = tile_address / 16 + Tile::before_swizzle(mn, k) / 16;
  return (stride_offset << 32 | swizzle << 62) + u32(start + (leading_offset << 16));
}
