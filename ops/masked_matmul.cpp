#include <algorithm>
#include <numeric>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

constexpr int word_bits = 32;

Expr low_bits(const Expr& count) {
  return cast(DType::u32, (literal(DType::u64, 1) << cast(DType::u64, count)) - 1);
}

Expr has_bit(const Expr& word, const Expr& bit) {
  return ((word >> cast(DType::u32, bit)) & 1) != 0;
}

Expr is_active(const Tensor& words, const Expr& row) {
  return has_bit(words({row / word_bits}), row % word_bits);
}

Expr ones_in(const Expr& word) { return cast(DType::i32, Halide::popcount(word)); }

/// The active rows in a block of `size` words.
Expr count_active(const Tensor& words, int size, const Expr& block) {
  Expr total = 0;
  for (int w = 0; w < size; ++w) total += ones_in(words({block * size + w}));
  return ir::expand(total);
}

/// The j-th of them, found without a list: first its word, and then its bit, by halves.
Expr find_active(const Tensor& words, int size, const Expr& block, const Expr& j) {
  Expr word = words({block * size});
  Expr row = 0;
  Expr rest = j;
  Expr before = ones_in(word);
  for (int w = 1; w < size; ++w) {
    const Expr next = words({block * size + w});
    word = Halide::select(j >= before, next, word);
    row = Halide::select(j >= before, w * word_bits, row);
    rest = Halide::select(j >= before, j - before, rest);
    before += ones_in(next);
  }
  for (int half = word_bits / 2; half > 0; half /= 2) {
    const Expr low = ones_in(word & low_bits(half));
    const Expr is_high = rest >= low;
    word = Halide::select(is_high, word >> half, word);
    row += Halide::select(is_high, half, 0);
    rest -= Halide::select(is_high, low, 0);
  }
  return ir::expand(block * size * word_bits + row);
}

/// For each block of rows, a list with the active ones at its start and the others at its end.
class RowLists {
 public:
  /// Under every pattern, this many rows hold a whole number of tiles.
  static constexpr int word_count = 6;
  static constexpr int size = word_count * word_bits;

  RowLists(const Tensor& words, const Dim& rows) : rows_(rows), blocks_(ceil_div(rows, size)) {
    const Halide::Var j("j");
    const Halide::Var block("block");
    const auto word = [&](const Expr& which) { return words({block * word_count + which}); };
    const Halide::RDom scan = domain({word_count});
    earlier_(j, block) = 0;
    earlier_(scan + 1, block) = earlier_(scan, block) + ones_in(word(scan));

    const Halide::RDom bit = domain({word_bits, word_count});
    const Expr row = bit.y * word_bits + bit.x;
    const Expr place = earlier_(bit.y, block) + ones_in(word(bit.y) & low_bits(bit.x)) +
                       Halide::select(has_bit(word(bit.y), bit.x), 0, size - 1 - row);
    listed_(j, block) = Halide::undef<int32_t>();
    listed_(ir::promise_within(place, size - 1), block) = Halide::min(block * size + row, rows - 1);
    for (Halide::Func func : {earlier_, listed_}) func.compute_root().bound(block, 0, blocks_);
  }

  [[nodiscard]] Expr active_count(const Expr& block) const {
    return earlier_(word_count, clamped(block));
  }
  [[nodiscard]] Expr active(const Expr& block, const Expr& j) const {
    return ir::promise_within(listed_(ir::promise_within(j, size - 1), clamped(block)), rows_ - 1);
  }
  [[nodiscard]] Expr inactive_count(const Expr& block) const {
    return Halide::min(Expr(rows_) - block * size, size) - active_count(block);
  }
  [[nodiscard]] Expr address_of_inactive(const Expr& block) const {
    return ir::address_of(
        listed_(Halide::clamp(size - inactive_count(block), 0, size - 1), clamped(block)));
  }

 private:
  [[nodiscard]] Expr clamped(const Expr& block) const {
    return Halide::clamp(block, 0, blocks_ - 1);
  }

  Dim rows_, blocks_;
  Halide::Func earlier_ = stage("earlier");  // how many active rows come before each word
  Halide::Func listed_ = stage("listed");
};

/// The mask selects whole rows of `a`. This is not the 2:4 format of sparse tensor cores.
struct MaskedMatmul {
  int64_t n = 2;
  int64_t m = 4;
  void attributes(Attributes& a) {
    a.integer("n", n);
    a.integer("m", m);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& a, const Tensor& b, const Tensor& mask) const {
    require_dtypes({a, b}, Takes::floats);
    require(0 < n && n <= m && word_bits % m == 0,
            "{}:{} is no pattern: m must divide 32, and n lie in [1, m]", n, m);
    const std::string mismatch = fmt::format("cannot multiply {} by {}", a.shape(), b.shape());
    require(a.rank() == 2 && b.rank() == 2, "{}", mismatch);
    require_equal(a.extent(1), b.extent(0), mismatch);
    const Dim& rows = a.extent(0);
    const Dim word_count = ceil_div(rows, word_bits);
    const std::string bad_mask =
        fmt::format("the mask is {} but {} rows need {}", mask.type(), rows, i32({word_count}));
    require(mask.dtype() == DType::i32 && mask.rank() == 1, "{}", bad_mask);
    require_equal(mask.extent(0), word_count, bad_mask);

    // Spare bits are cleared, and words past the end read as zero.
    const Tensor words = compute("words", {word_count}, [&](const Index& i) {
      return cast(DType::u32, mask({Halide::clamp(i[0], 0, max(word_count - 1, 0))})) &
             low_bits(Halide::clamp(Expr(rows) - i[0] * word_bits, 0, word_bits));
    });
    require_pattern(words, rows, mask.label());

    const Shape shape{rows, b.extent(1)};
    const Tensor sums = sum("sums", joined(shape, {a.extent(1)}), {2}, [&](const Index& i) {
      return widen(a({i[0], i[2]})) * widen(b({i[2], i[1]}));
    });
    return compute("y", shape, [&](const Index& i) {
      return cast(a.dtype(), Halide::select(is_active(words, i[0]), sums(i), 0));
    });
  }

  void require_pattern(const Tensor& words, const Dim& rows, const std::string& label) const {
    const Tensor counts = compute("counts", {ceil_div(rows, m)}, [&](const Index& i) {
      const Expr first = i[0] * Dim(m);
      const Expr bits = words({first / word_bits}) >> cast(DType::u32, first % word_bits);
      return ones_in(bits & low_bits(Dim(m)));
    });
    require_each(counts,
                 [&](const Index& i) {
                   return counts(i) == Dim(n) || (i[0] >= rows / m && counts(i) < Dim(n));
                 },
                 {fmt::format("mask {:?} has ", label), " active rows in block ",
                  fmt::format(", but the pattern is {}:{}", n, m)});
  }

  /// Lists the active rows and runs dense tiles over the list, so that a masked row costs no
  /// arithmetic and is never read. It relies on no pattern.
  void schedule(Kernel& k) const {
    const Tensor words = k.stage("words").tensor();
    const RowLists lists(words, k.shape()[0]);
    RowBlocks rows{RowLists::size,
                   [&](const Expr& b) { return count_active(words, RowLists::word_count, b); },
                   [&](const Expr& b, const Expr& j) { return lists.active(b, j); }};

    // Plain zeros that would not stay in the cache are streamed out while the products run, if
    // their schedule asks for such work.
    Expr streams = Halide::cast<bool>(0);
    if (k.results().size() == 1 && k.results()[0].func().name() == k.func("y").name()) {
      rows.beside_tile = [&](const Expr& b, const Expr& tile, const Expr& tiles,
                             const Expr& is_last) {
        streams = is_large_and_deep(k);
        const Expr row_bytes = dim_as(DType::i64, k.shape()[1] * size_of(k.results()[0].dtype()));
        const Index arguments{ir::result_address(0),     row_bytes, lists.address_of_inactive(b),
                              lists.inactive_count(b),   tile,      tiles,
                              cast(DType::i32, is_last), k.lanes()};
        return ir::branch(streams, ir::call_runtime("fusewright_stream_zeros", arguments), 0);
      };
    }

    // Each pass knows which kind of row it writes, so neither need test the mask.
    const Stage& sums = k.stage("sums");
    ir::edit_first_value(k.func("y"), [&](const Expr& y) {
      return Halide::cast(y.type(), sums.tensor()(axis_vars(2)));
    });
    schedule_contraction(k, sums, rows);
    write_zeros(k, [&](const Expr& row) {
      const Expr has_tiles = lists.active_count(row / RowLists::size) > 0;
      return !ir::expand(is_active(words, row)) && !(streams && has_tiles);
    });
  }

  /// Shallower products would end before their share of the zeros had drained.
  static Expr is_large_and_deep(const Kernel& k) {
    constexpr int least_bytes = 8 << 20;
    constexpr int least_depth = 32;
    return dim_as(DType::i64, bytes_of(k.results()[0].type())) >= least_bytes &&
           Expr(k.stage("sums").reduction.value().extents()[0]) >= least_depth;
  }

  static void write_zeros(Kernel& k, const std::function<Expr(const Expr& row)>& where) {
    const Stage& sums = k.stage("sums");
    Halide::RDom loop = domain({k.shape()[1], k.shape()[0]});
    loop.where(where(loop.y));
    const Halide::RVar vectors("vectors");
    const Halide::RVar lane("lane");
    Halide::Stage zeros = k.write({loop.y, loop.x}, {{&sums, literal(sums.type.dtype, 0)}});
    zeros.split(loop.x, vectors, lane, k.lanes(), Halide::TailStrategy::GuardWithIf)
        .vectorize(lane);
    parallelize(zeros, {loop.y}, {k.shape()[1]});
  }

  /// The pattern only sizes the blocks of rows, so that each fills one tile.
  void gpu_schedule(Kernel& k) const {
    constexpr int64_t max_words = 16;
    const Tensor words = k.stage("words").tensor();
    const auto blocks = [&](int wanted) {
      const auto size =
          static_cast<int>(std::clamp<int64_t>(wanted * m / n / word_bits, 1, max_words));
      return RowBlocks{
          size * word_bits, [=](const Expr& b) { return count_active(words, size, b); },
          [=](const Expr& b, const Expr& j) { return find_active(words, size, b, j); }};
    };
    const auto is_chosen = [&](const Expr& row) { return is_active(words, row); };
    gpu::schedule_contraction(k, k.stage("sums"), {{blocks, is_chosen}});
  }

  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    if (operand != 2) return std::nullopt;
    Array mask(types[2]);
    std::vector<int> bits(m);
    std::iota(bits.begin(), bits.end(), 0);
    for (int64_t first = 0; first < mask.size() * word_bits; first += m) {
      std::ranges::shuffle(bits, random);
      int64_t word = mask.integer(first / word_bits);
      for (int i = 0; i < n; ++i) word |= int64_t{1} << (first % word_bits + bits[i]);
      mask.set_integer(first / word_bits, word);
    }
    return mask;
  }
};

const Op<MaskedMatmul> masked_matmul_op{
    {.name = "masked_matmul",
     .onnx = "sparseflow::MaskedMatMul",
     .operands = {"input", "other", "mask"},
     .examples = {{{f32({"m", "k"}), f32({"k", "n"}), i32({ceil_div("m", 32)})}},
                  {{bf16({401, 9}), bf16({9, 70}), i32({13})}, {{"n", 8}, {"m", 32}}}}}};

}  // namespace

Value masked_matmul(Value a, Value b, Value mask, int n, int m) {
  return masked_matmul_op({n, m}, a, b, mask);
}

}  // namespace fusewright
