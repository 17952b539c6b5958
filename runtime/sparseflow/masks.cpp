#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include <fusewright/runtime/sparseflow/sparseflow.h>

namespace {

constexpr int word_bits = 32;

double from_f32(float x) { return x; }
double from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16U); }

/// The magnitude only. Infinity and NaN both give infinity.
double from_f16(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  if (exponent == 31) return std::numeric_limits<double>::infinity();
  return exponent == 0 ? fraction * 0x1p-24 : (1024 + fraction) * 0x1p-25 * (1 << exponent);
}

/// The rows of a matrix, by their squared norms. In double these neither overflow nor vanish.
template <typename T, double (*value_of)(T)>
struct Rows {
  const T* data;
  int64_t length;

  double operator[](int64_t row) const {
    double total = 0;
    for (int64_t k = 0; k < length; ++k) {
      const double x = value_of(data[row * length + k]);
      total += x * x;
    }
    return std::isnan(total) ? std::numeric_limits<double>::infinity() : total;
  }
};

bool is_pattern(int32_t n, int32_t m) { return 0 < n && n <= m && word_bits % m == 0; }

bool is_active(const int32_t* mask, int64_t row) {
  return ((static_cast<uint32_t>(mask[row / word_bits]) >> (row % word_bits)) & 1U) != 0;
}

/// Activates the n largest rows of each block and, with `keep_nonzero`, any other that is not zero.
/// Returns the first block where that came to more than n.
int32_t select_rows(const auto& rows, int32_t* mask, int64_t count, int32_t n, int32_t m,
                    bool keep_nonzero) {
  if (!is_pattern(n, m)) return SPARSEFLOW_BAD_PATTERN;
  std::fill_n(mask, (count + word_bits - 1) / word_bits, 0);
  int32_t fault = SPARSEFLOW_OK;
  for (int64_t first = 0; first < count; first += m) {
    const int64_t size = std::min<int64_t>(m, count - first);
    std::array<double, word_bits> norms{};
    for (int64_t i = 0; i < size; ++i) norms[i] = rows[first + i];
    for (int64_t i = 0; i < size; ++i) {
      int ahead = 0;
      for (int64_t j = 0; j < size; ++j) {
        ahead += static_cast<int>(j < i ? norms[j] >= norms[i] : norms[j] > norms[i]);
      }
      const bool surplus = ahead >= n;
      if (surplus && !(keep_nonzero && norms[i] != 0)) continue;
      if (surplus && fault == SPARSEFLOW_OK) fault = static_cast<int32_t>(first / m);
      mask[first / word_bits] |= static_cast<int32_t>(1U << ((first + i) % word_bits));
    }
  }
  return fault;
}

template <typename T>
int32_t prune(const auto& rows, T* matrix, int32_t* mask, int64_t count, int32_t n, int32_t m) {
  const int32_t status = select_rows(rows, mask, count, n, m, false);
  for (int64_t row = 0; status == SPARSEFLOW_OK && row < count; ++row) {
    if (!is_active(mask, row)) std::fill_n(matrix + row * rows.length, rows.length, T{});
  }
  return status;
}

int32_t first_dropped_row(const auto& rows, const int32_t* mask, int32_t count) {
  for (int32_t row = 0; row < count; ++row) {
    if (!is_active(mask, row) && rows[row] != 0) return row;
  }
  return SPARSEFLOW_OK;
}

}  // namespace

int32_t sparseflow_check_mask(const int32_t* rowMask, int32_t M, int32_t n, int32_t m) {
  if (!is_pattern(n, m)) return SPARSEFLOW_BAD_PATTERN;
  for (int64_t first = 0; first < M; first += m) {
    const int64_t size = std::min<int64_t>(m, M - first);
    int active = 0;
    for (int64_t i = 0; i < size; ++i) active += static_cast<int>(is_active(rowMask, first + i));
    if (active > n || (size == m && active < n)) return static_cast<int32_t>(first / m);
  }
  return SPARSEFLOW_OK;
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define DEFINE_HELPERS(dtype, T)                                                                \
  int32_t sparseflow_build_mask_##dtype(const T* A, int32_t* rowMask, int32_t M, int32_t K,     \
                                        int32_t n, int32_t m) {                                 \
    return select_rows(Rows<T, from_##dtype>{A, K}, rowMask, M, n, m, true);                    \
  }                                                                                             \
  int32_t sparseflow_prune_##dtype(T* A, int32_t* rowMask, int32_t M, int32_t K, int32_t n,     \
                                   int32_t m) {                                                 \
    return prune(Rows<T, from_##dtype>{A, K}, A, rowMask, M, n, m);                             \
  }                                                                                             \
  int32_t sparseflow_check_inactive_rows_##dtype(const T* A, const int32_t* rowMask, int32_t M, \
                                                 int32_t K) {                                   \
    return first_dropped_row(Rows<T, from_##dtype>{A, K}, rowMask, M);                          \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_HELPERS(f32, float)
DEFINE_HELPERS(f16, sparseflow_f16)
DEFINE_HELPERS(bf16, sparseflow_bf16)
