#include <fusewright/generators/gpu/emulator/matrix.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <vector>

#include <fusewright/generators/gpu/emulator/async.h>
#include <fusewright/generators/gpu/emulator/grid.h>
#include <fusewright/generators/gpu/emulator/layouts.h>

namespace fusewright::emulator {
namespace {

constexpr int max_depth = 32;
using Row = std::array<float, max_depth>;

int bytes_of(FwElement element) {
  return element == fw_i8 ? 1 : element == fw_f16 || element == fw_bf16 ? 2 : 4;
}

/// Element `i` at `address`. A TF32 instruction ignores the low 13 bits of what it is given.
float read(FwElement element, const void* address, int i = 0) {
  static const std::vector<float> halves = [] {
    std::vector<float> all(1 << 16);
    for (size_t bits = 0; bits < all.size(); ++bits) all[bits] = fw_widen_f16(bits);
    return all;
  }();
  if (element == fw_i8) return static_cast<const int8_t*>(address)[i];
  if (bytes_of(element) == 2) {
    const u16 bits = static_cast<const u16*>(address)[i];
    return element == fw_f16 ? halves[bits] : fw_widen_bf16(bits);
  }
  const u32 bits = static_cast<const u32*>(address)[i];
  return std::bit_cast<float>(element == fw_tf32 ? bits & 0xffffe000 : bits);
}

/// Products of these types are exact in f64. NVIDIA's tensor cores round their sum towards zero.
void accumulate(float& total, const Row& a, const Row& b, int depth, bool truncates) {
  double sum = total;
  for (int k = 0; k < depth; ++k) sum += static_cast<double>(a[k]) * b[k];
  total = static_cast<float>(sum);
  if (truncates && std::isfinite(total) && std::abs(total) > std::abs(sum)) {
    total = std::bit_cast<float>(std::bit_cast<u32>(total) - 1);
  }
}

struct Operands {
  FwElement element;
  void* c;
  const void* a;
  const void* b;

  /// Into accumulator `i`. Integers wrap round.
  void add(int i, const Row& lhs, const Row& rhs, int depth, bool truncates) const {
    if (element != fw_i8) return accumulate(static_cast<float*>(c)[i], lhs, rhs, depth, truncates);
    for (int k = 0; k < depth; ++k) static_cast<u32*>(c)[i] += static_cast<i32>(lhs[k] * rhs[k]);
  }
};

struct Wgmma {
  FwWgmma operands;
  std::array<u32, 4> registers;
};

/// Those of one thread. A null accumulator ends a group.
struct Wgmmas {
  std::deque<Wgmma> pending;
  int groups = 0;
  bool is_fenced = false;
};
std::array<Wgmmas, max_threads> wgmmas;

void read_rows(Row* rows, int first, int count, FwElement element, u64 descriptor,
               bool transposed) {
  if (descriptor >> 62 == 0)
    fw_emulator_fault("a wgmma descriptor without a swizzle is not modelled");
  const int bytes = bytes_of(element);
  for (int mn = 0; mn < count; ++mn) {
    for (int k = 0; k < 32 / bytes; ++k) {
      const void* address =
          shared_pointer(wgmma_address(descriptor, transposed, bytes, first + mn, k));
      if (k == 0) require_fenced(address);
      rows[mn][k] = read(element, address);
    }
  }
}

/// Runs the oldest wgmma of the warp whose first thread is `first`.
void run_wgmma(int first) {
  const FwWgmma& common = wgmmas[first].pending.front().operands;
  const int packed = 4 / bytes_of(common.element);
  std::array<Row, 16> a;
  static std::array<Row, 256> b;
  read_rows(b.data(), 0, common.n, common.element, common.b, common.transpose_b);
  if (common.a_registers == nullptr) {
    read_rows(a.data(), first % 128 / 32 * 16, 16, common.element, common.a, common.transpose_a);
  }
  for (int lane = 0; lane < 32; ++lane) {
    const Wgmma& own = wgmmas[first + lane].pending.front();
    if (own.operands.a != common.a || own.operands.b != common.b) {
      fw_emulator_fault("the threads of a warp give wgmma different descriptors");
    }
    for (int i = 0; common.a_registers != nullptr && i < 4 * packed; ++i) {
      const auto [m, k] = mma_a(packed, lane, i);
      a[m][k] = read(common.element, own.registers.data(), i);
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    float* d = wgmmas[first + lane].pending.front().operands.accumulator;
    for (int i = 0; i < common.n / 2; ++i) {
      const auto [m, n] = mma_c(lane, i);
      if (!common.accumulate) d[i] = 0;
      accumulate(d[i], a[m], b[n], 8 * packed, true);
    }
  }
}

}  // namespace

void end_wgmma() {
  for (Wgmmas& own : wgmmas) {
    if (!own.pending.empty()) fw_emulator_fault("the block ends while a wgmma is in flight");
    own.is_fenced = false;
  }
}

}  // namespace fusewright::emulator

using namespace fusewright::emulator;

void fw_emulator_ldmatrix(u32* out, const void* row, bool transpose) {
  if (reinterpret_cast<uintptr_t>(row) % 16 != 0)
    fw_emulator_fault("a row for ldmatrix is misaligned");
  require_addressable(row, 16);
  struct Own {
    u32* out;
    const u16* row;
  };
  with_warp(32, Own{out, static_cast<const u16*>(row)}, [&](const auto& of) {
    for (int lane = 0; lane < 32; ++lane) {
      for (int matrix = 0; matrix < 4; ++matrix) {
        const auto half = [&](int i) -> u32 {
          const auto [r, c] = ldmatrix(transpose, lane, i);
          return of(8 * matrix + r).row[c];
        };
        of(lane).out[matrix] = half(0) | half(1) << 16;
      }
    }
  });
}

void fw_emulator_mma(FwElement element, void* c, const u32* a, const u32* b) {
  with_warp(32, Operands{element, c, a, b}, [&](const auto& of) {
    const int packed = 4 / bytes_of(element);
    std::array<Row, 16> lhs;
    std::array<Row, 8> rhs;
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 4 * packed; ++i) {
        lhs[mma_a(packed, lane, i).row][mma_a(packed, lane, i).column] =
            read(element, of(lane).a, i);
      }
      for (int i = 0; i < 2 * packed; ++i) {
        rhs[mma_b(packed, lane, i).row][mma_b(packed, lane, i).column] =
            read(element, of(lane).b, i);
      }
    }
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 4; ++i) {
        of(lane).add(i, lhs[mma_c(lane, i).row], rhs[mma_c(lane, i).column], 8 * packed, true);
      }
    }
  });
}

void fw_emulator_mfma(FwElement element, i32 count, void* c, const void* a, const void* b) {
  with_warp(64, Operands{element, c, a, b}, [&](const auto& of) {
    std::array<Row, 16> lhs;
    std::array<Row, 16> rhs;
    for (int lane = 0; lane < 64; ++lane) {
      for (int i = 0; i < count; ++i) {
        const auto [mn, k] = mfma_operand(count, lane, i);
        lhs[mn][k] = read(element, of(lane).a, i);
        rhs[mn][k] = read(element, of(lane).b, i);
      }
    }
    for (int lane = 0; lane < 64; ++lane) {
      for (int i = 0; i < 4; ++i) {
        of(lane).add(i, lhs[mfma_c(lane, i).row], rhs[mfma_c(lane, i).column], 4 * count, false);
      }
    }
  });
}

void fw_emulator_wmma(FwElement element, void* c, const void* a, const void* b) {
  with_warp(32, Operands{element, c, a, b}, [&](const auto& of) {
    std::array<Row, 16> lhs;
    std::array<Row, 16> rhs;
    const int bytes = 16 * bytes_of(element);
    for (int lane = 0; lane < 16; ++lane) {
      if (std::memcmp(of(lane).a, of(lane + 16).a, bytes) != 0 ||
          std::memcmp(of(lane).b, of(lane + 16).b, bytes) != 0) {
        fw_emulator_fault("the halves of a warp give WMMA different operands");
      }
      for (int k = 0; k < 16; ++k) {
        lhs[lane][k] = read(element, of(lane).a, k);
        rhs[lane][k] = read(element, of(lane).b, k);
      }
    }
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 8; ++i) {
        of(lane).add(i, lhs[wmma_c(lane, i).row], rhs[wmma_c(lane, i).column], 16, false);
      }
    }
  });
}

void fw_emulator_wgmma_fence() { wgmmas[current_thread()].is_fenced = true; }

void fw_emulator_wgmma(const FwWgmma* operands) {
  Wgmmas& own = wgmmas[current_thread()];
  if (!own.is_fenced) fw_emulator_fault("a wgmma follows a wait, with no wgmma.fence between them");
  Wgmma& next = own.pending.emplace_back(*operands);
  if (operands->a_registers != nullptr)
    std::copy_n(operands->a_registers, 4, next.registers.begin());
}

void fw_emulator_wgmma_commit() {
  wgmmas[current_thread()].pending.emplace_back();
  ++wgmmas[current_thread()].groups;
  with_warp(32, 0, [](const auto& /*of*/) {});
}

void fw_emulator_wgmma_wait(i32 pending) {
  const int first = current_thread() / 32 * 32;
  wgmmas[current_thread()].is_fenced = false;
  with_warp(32, 0, [&](const auto& /*of*/) {
    while (wgmmas[first].groups > pending) {
      const bool ends_group = wgmmas[first].pending.front().operands.accumulator == nullptr;
      if (!ends_group) run_wgmma(first);
      for (int thread = first; thread < first + 32; ++thread) {
        wgmmas[thread].pending.pop_front();
        wgmmas[thread].groups -= ends_group ? 1 : 0;
      }
    }
  });
}
