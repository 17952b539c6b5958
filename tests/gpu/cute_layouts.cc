// Compares the layouts that the emulator and the templates were written with to CuTe's, and prints how
// many elements it compared. test_layouts.py compiles it, since it needs CUTLASS and CUDA's headers.
#include <cstdio>
#include <cstdlib>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>
#include <cute/atom/copy_traits_sm75.hpp>

#include <fusewright/generators/gpu/emulator/layouts.h>

namespace ours {
#include <fusewright/generators/gpu/device/dialect.h>
#include <fusewright/generators/gpu/templates/emulated.h>
#include <fusewright/generators/gpu/templates/tile.h>
}  // namespace ours

namespace {

using namespace cute;
namespace emulator = fusewright::emulator;

int compared = 0;

void expect(bool holds, const char* what) {
  ++compared;
  if (holds) return;
  std::printf("%s differs from CuTe's\n", what);
  std::exit(1);
}

/// CuTe maps (thread, value) to a column-major index into a matrix of `rows`.
template <typename Layout, typename Ours>
void check_fragment(const char* what, Layout layout, int rows, const Ours& ours) {
  for (int thread = 0; thread < size<0>(layout); ++thread) {
    for (int value = 0; value < size<1>(layout); ++value) {
      const emulator::Position at = ours(thread % 32, value);
      expect(layout(thread, value) == at.row + thread / 32 * 16 + rows * at.column, what);
    }
  }
}

template <typename Operation, int Packed>
void check_mma() {
  using Traits = MMA_Traits<Operation>;
  check_fragment("A of mma", typename Traits::ALayout(), 16, [](int l, int i) { return emulator::mma_a(Packed, l, i); });
  check_fragment("B of mma", typename Traits::BLayout(), 8, [](int l, int i) { return emulator::mma_b(Packed, l, i); });
  check_fragment("C of mma", typename Traits::CLayout(), 16, emulator::mma_c);
}

/// Both layouts map (thread, bit) to one numbering of the bits. A thread's source is its row.
template <typename Operation>
void check_ldmatrix(bool transpose) {
  const typename Copy_Traits<Operation>::SrcLayout source;
  const typename Copy_Traits<Operation>::DstLayout target;
  for (int lane = 0; lane < 32; ++lane) {
    for (int half = 0; half < 8; ++half) {
      const auto [row, column] = emulator::ldmatrix(transpose, lane, half % 2);
      expect(target(lane, 16 * half) == source(half / 2 * 8 + row, 16 * column), "ldmatrix");
    }
  }
}

/// A tile of 64 by two atoms' worth, as CuTe lays it out and describes each step of k in it.
template <typename T, GMMA::Major Major, typename Atom, int Mn, int K>
void check_tile() {
  constexpr bool k_major = Major == GMMA::Major::K;
  constexpr int depth = 32 / sizeof(T);
  using Tile = ours::FwTile<T, Mn, K, k_major>;
  using Order = std::conditional_t<k_major, Step<_1, _2>, Step<_2, _1>>;
  alignas(1024) static T memory[Mn * K];
  const auto tile = make_tensor(make_smem_ptr(memory), tile_to_shape(Atom(), Shape<Int<Mn>, Int<K>>(), Order()));
  const auto offset = [&](int mn, int k) { return (&tile(mn, k) - memory) * sizeof(T); };
  for (int step = 0; step < K / depth; ++step) {
    // On the host CuTe has no address to put in the descriptor, so that alone is ours.
    constexpr uint64_t address_bits = 0x3fff;
    const uint64_t theirs = GMMA::make_gmma_desc<Major>(local_tile(tile, Shape<Int<Mn>, Int<depth>>(), make_coord(0, step)));
    const uint64_t own = ours::fw_descriptor<Tile>(0, 0, step * depth);
    const uint64_t completed = (theirs & ~address_bits) | (own & address_bits);
    for (int mn = 0; mn < Mn; ++mn) {
      for (int k = 0; k < depth; ++k) {
        const size_t expected = offset(mn, step * depth + k);
        expect(Tile::offset(mn, step * depth + k) == expected, "the swizzle of a tile");
        expect(emulator::wgmma_address(completed, !k_major, sizeof(T), mn, k) == expected, "a descriptor's meaning");
        expect(emulator::wgmma_address(own, !k_major, sizeof(T), mn, k) == expected, "a tile's descriptor");
      }
    }
  }
}

}  // namespace

int main() {
  check_mma<SM80_16x8x16_F32F16F16F32_TN, 2>();
  check_mma<SM80_16x8x32_S32S8S8S32_TN, 4>();
  check_mma<SM80_16x8x8_F32TF32TF32F32_TN, 1>();
  check_ldmatrix<SM75_U32x4_LDSM_N>(false);
  check_ldmatrix<SM75_U16x8_LDSM_T>(true);
  check_fragment("C of wgmma", GMMA::CLayout_64x256(), 64, emulator::mma_c);
  check_fragment("A of wgmma", GMMA::ALayout_64x16(), 64, [](int l, int i) { return emulator::mma_a(2, l, i); });
  check_fragment("A of wgmma in TF32", GMMA::ALayout_64x8(), 64, [](int l, int i) { return emulator::mma_a(1, l, i); });

  check_tile<half_t, GMMA::Major::K, GMMA::Layout_K_SW128_Atom<half_t>, 64, 128>();
  check_tile<half_t, GMMA::Major::K, GMMA::Layout_K_SW64_Atom<half_t>, 64, 96>();
  check_tile<half_t, GMMA::Major::K, GMMA::Layout_K_SW32_Atom<half_t>, 64, 48>();
  check_tile<float, GMMA::Major::K, GMMA::Layout_K_SW128_Atom<float>, 64, 32>();
  check_tile<half_t, GMMA::Major::MN, GMMA::Layout_MN_SW128_Atom<half_t>, 256, 64>();
  check_tile<half_t, GMMA::Major::MN, GMMA::Layout_MN_SW64_Atom<half_t>, 32, 64>();
  std::printf("\n%d\n", compared);
}
