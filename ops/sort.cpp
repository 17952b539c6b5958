#include <fusewright/dsl/control.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/op.h>
#include <fusewright/ops/ids.h>
#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

/// An i32 or an i64 that has the order of `x`, or the opposite. NaN is greatest, and the zeros are
/// equal.
Expr ordered_key(const Expr& x, bool descending) {
  const Halide::Type type = Halide::Int(std::max(x.type().bits(), 32));
  Expr key = Halide::cast(type, x);
  if (x.type().is_float()) {
    const Expr bits = Halide::reinterpret(type, widen(x));
    const Expr size = bits & type.max();
    key = Halide::select(x != x, type.max(), bits < 0, -size, size);
  } else if (x.type() == type.with_code(halide_type_uint)) {
    key = key ^ type.min();
  }
  return descending ? ~key : key;
}

struct SortKeys {
  bool descending = false;
  void attributes(Attributes& a) { a.flag("descending", descending); }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require(x.dtype() != DType::boolean, "takes numbers, not bool");
    return compute("y", x.shape(), [&](const Index& i) { return ordered_key(x(i), descending); });
  }
};

const Op<SortKeys> sort_keys_op{{.name = "sort_keys", .examples = {{{f32({"n"})}}}}};

/// Whether to sort along that axis by comparing all pairs, which is all in vectors.
bool suits_ranks(Value x, int axis) {
  constexpr int short_row = 128;
  return x.rank() < runtime::max_rank && (short_row - x.shape()[axis]).is_nonnegative() &&
         product(x.shape()) != 0;
}

/// For each of `count` places along the last axis of `x`, the sum of a term for each element of its
/// row.
Tensor sum_over_row(const Tensor& x, const Dim& count,
                    const std::function<Expr(const Index& place, const Index& element)>& term) {
  const int last = normalize_axis(-1, x.rank());
  return sum("y", joined(x.shape(), {count}), {last},
             [&](const Index& i) { return term(without(i, {last}), without(i, {last + 1})); });
}

/// The rank of a key is the number of those in its row that precede it.
struct SortRanks {
  [[nodiscard]] Tensor algorithm(const Tensor& keys) const {
    // Halide would narrow the masks of an integer count, which takes shuffles.
    const Tensor count =
        sum_over_row(keys, keys.extent(normalize_axis(-1, keys.rank())),
                     [&](const Index& own, const Index& other) {
                       const Expr is_tied = keys(other) == keys(own) && other.back() < own.back();
                       return Halide::select(keys(other) < keys(own) || is_tied, 1.0F, 0.0F);
                     });
    return compute("ranks", keys.shape(),
                   [&](const Index& i) { return Halide::cast<int32_t>(count(i)); });
  }
};

const Op<SortRanks> sort_ranks_op{{.name = "sort_ranks", .examples = {{{i32({"n", 19})}}}}};

/// Where each of the first `k` ranks lies in its row.
struct FindRanks {
  Dim k = 1;
  void attributes(Attributes& a) { a.dim("k", k); }

  [[nodiscard]] Tensor algorithm(const Tensor& ranks) const {
    return sum_over_row(ranks, k, [&](const Index& rank, const Index& at) {
      return Halide::select(cast(DType::i32, ranks(at)) == rank.back(), at.back(), 0);
    });
  }
};

const Op<FindRanks> find_ranks_op{
    {.name = "find_ranks", .examples = {{{i32({"n", 19})}, {{"k", 5}}}}}};

/// The values and the positions that `choose` takes from the keys of `x`, which have `axis` last.
Values take(Value x, int axis, bool descending, const std::function<Value(Value keys)>& choose) {
  const Value chosen =
      moveaxis(choose(sort_keys_op({descending}, moveaxis(x, axis, -1))), -1, axis);
  return {gather_in_bounds(x, chosen, axis), chosen};
}

/// The first `k` values in order, and their positions.
Values take_by_rank(Value x, int axis, bool descending, const Dim& k) {
  return take(x, axis, descending, [&](Value keys) {
    return cast(find_ranks_op({k}, sort_ranks_op(keys)), DType::i64);
  });
}

/// A bitonic network, which takes n log² n steps whatever the data. In this form every comparison
/// sends the earlier element down, so the length need not be a power of two.
struct Sort {
  int64_t axis = -1;
  bool descending = false;
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.flag("descending", descending);
  }

  /// A key of up to 32 bits shares a word with its position, so that one comparison orders two
  /// entries.
  [[nodiscard]] Halide::Tuple entry(const Expr& x, const Expr& position) const {
    const Expr key = ordered_key(x, descending);
    if (key.type().bits() == 64) return {key, position};
    return Halide::Tuple(std::vector{cast(DType::i64, key) << 32 | cast(DType::i64, position)});
  }

  static Expr precedes(const Halide::Tuple& a, const Halide::Tuple& b) {
    return a.size() == 1 ? a[0] < b[0] : a[0] < b[0] || (a[0] == b[0] && a[1] < b[1]);
  }

  [[nodiscard]] std::vector<Tensor> algorithm(const Tensor& x) const {
    require(x.dtype() != DType::boolean, "takes numbers, not bool");
    const int along = normalize_axis(axis, x.rank());
    const Expr length = x.extent(along);
    const Expr levels =
        32 - cast(DType::i32,
                  Halide::count_leading_zeros(cast(DType::u32, max(x.extent(along) - 1, 1))));

    // Each pass reads one of two copies, and writes the other.
    Halide::Func pairs = stage("pairs");
    const auto at = [&](const Index& i, const Expr& position, const Expr& copy) {
      return pairs(joined(Index{position, copy}, halide_order(without(i, {along}))));
    };
    const Index all = axis_vars(x.rank());
    at(all, all[along], Halide::Var("copy")) = entry(x(all), all[along]);

    Halide::RDom loop = domain({length, levels, levels});
    const Expr mine = loop.x;
    const Expr step = loop.y;
    const Expr level = loop.z;
    loop.where(step <= level);
    const Expr pass = level * (level + 1) / 2 + step;
    const Expr distance = Expr(1U) << cast(DType::u32, Halide::max(level - step, 0));
    const Expr partner = cast(
        DType::i32, cast(DType::u32, mine) ^ Halide::select(step == 0, 2 * distance - 1, distance));
    const auto read = [&](const Index& i, const Expr& position, const Expr& copy) {
      return Halide::Tuple(fields_of(
          pairs, halide_order(joined(Index{position, copy}, halide_order(without(i, {along}))))));
    };
    const Halide::Tuple own = read(all, mine, pass % 2);
    const Halide::Tuple other = read(all, Halide::clamp(partner, 0, length - 1), pass % 2);
    const Expr swap = partner < length && (mine < partner) == precedes(other, own);
    at(all, mine, 1 - pass % 2) = Halide::select(swap, other, own);

    const auto source = [&](const Index& i) {
      const Halide::Tuple last = read(i, i[along], levels * (levels + 1) / 2 % 2);
      return Halide::clamp(cast(DType::i32, last[last.size() - 1]), 0, max(x.extent(along) - 1, 0));
    };
    return {
        compute("values", x.shape(), [&](const Index& i) { return x(with(i, along, source(i))); }),
        compute("positions", x.shape(),
                [&](const Index& i) { return cast(DType::i64, source(i)); })};
  }

  [[nodiscard]] Values lower(Value x) const {
    const int along = normalize_axis(axis, x.rank());
    return suits_ranks(x, along) ? take_by_rank(x, along, descending, x.shape()[along]) : Values{};
  }

  void schedule(Kernel& k) const {
    Halide::Func pairs = k.func("pairs");
    Halide::Stage passes = pairs.compute_root().update();
    constexpr int usual_passes = 64;
    if (const auto rows = ir::loops_of(passes).independent; !rows.empty())
      parallelize(passes, rows, {k.shape()[normalize_axis(axis, k.rank())], usual_passes});
    schedule_elementwise(k);
  }

  /// A pass is one launch, with a thread for each element. By default a row would have one.
  static void spread_passes(Halide::Func pairs) {
    gpu::spread_loops(pairs.compute_root(), ir::loops_of(pairs).independent);
    Halide::Stage passes = pairs.update().allow_race_conditions();
    const auto [rows, in_row] = ir::loops_of(passes);
    const auto elements = joined(only(in_row, {0}), rows);
    gpu::spread_loops(passes.reorder(joined(elements, without(in_row, {0}))), elements);
  }

  void gpu_schedule(Kernel& k) const {
    spread_passes(k.func("pairs"));
    gpu::schedule_elementwise(k);
  }
};

const Op<Sort> sort_op{
    {.name = "sort",
     .results = {"values", "indices"},
     .examples = {{{f32({"m", "n"})}}, {{i8({37, 3})}, {{"axis", 0}, {"descending", 1}}}}}};

/// The positions of the `k` greatest keys along the last axis, in the order in which they lie. This
/// is a radix select: each sweep over the keys finds one more bit of the k-th.
Value select_greatest(Value keys, const Dim& k) {
  Graph& graph = keys.graph();
  const int bits = 8 * size_of(keys.dtype());
  const Value wanted = scalar(graph, k, DType::i32);
  const auto ones = [](Value mask) { return cast(mask, DType::i32); };
  const auto bit = [&](const Dim& place) {
    return left_shift(scalar_like(keys, 1), scalar(graph, place, keys.dtype()));
  };
  const auto refine = [&](const Dim& step, const Values& bound) {
    const Value higher = bound[0] + bit(bits - 1 - step);
    const Value count = sum(ones(greater_equal(keys, higher)), {-1}, true);
    return LoopValues{{where(greater_equal(count, wanted), higher, bound[0])}};
  };
  const int last = keys.rank() - 1;
  const Value lowest = broadcast_to(lowest_like(keys), with(keys.shape(), last, 1));
  const Value bound = loop(graph, {bits}, {lowest}, refine).state[0];

  const Value above = greater(keys, bound);
  const Value tied = equal(keys, bound);
  const Value room_for_ties = wanted - sum(ones(above), {-1}, true);
  const Value taken =
      logical_or(above, logical_and(tied, less_equal(cumsum(ones(tied), -1), room_for_ties)));
  const Value places = where(taken, cumsum(ones(taken), -1) - 1, wanted);
  const Value positions = broadcast_to(arange(graph, keys.shape().back()), keys.shape());
  const Value room = broadcast_to(scalar(graph, 0), with(keys.shape(), last, k + 1));
  return slice(scatter_in_bounds(room, places, positions, -1), -1, 0, k);
}

/// The same. Only the `k` blocks with the greatest peaks can hold any of those keys, so most of a
/// long row is swept just once.
Value select_greatest_by_blocks(Value keys, const Dim& k) {
  const Dim length = keys.shape().back();
  // With fewer blocks, their peaks and the candidates together would be over half as many as the
  // keys.
  const auto suits = [&](int size) { return (length - 4 * size * max(k, 8)).is_nonnegative(); };
  const int block = suits(32) ? 32 : 8;
  if (!suits(block)) return select_greatest(keys, k);
  const int last = keys.rank() - 1;
  const Shape rows = without(keys.shape(), {last});
  const Dim blocks = ceil_div(length, block);
  const Padding to_blocks{.after = joined(Shape(last, 0), {blocks * block - length})};
  const Value padded = pad(keys, to_blocks, lowest_like(keys));
  const Value peaks = amax(reshape(padded, joined(rows, {blocks, block})), {-1});
  const Value starts = expand_dims(select_greatest(peaks, k), -1) * block;
  const Value candidates = reshape(starts + arange(keys.graph(), block), joined(rows, {k * block}));
  const Value chosen = select_greatest(gather_in_bounds(padded, candidates, -1), k);
  return gather_in_bounds(candidates, chosen, -1);
}

/// The positions of the `k` least keys along the last axis, in order, with a pass for each. A key
/// shares a word with its position, so no two are equal.
Value take_least(Value keys, int64_t k) {
  const Value positions = arange(keys.graph(), keys.shape().back());
  const Value entries =
      bitwise_or(left_shift(cast(keys, DType::i64), scalar_like(positions, 32)), positions);
  const Value never = scalar(keys.graph(), INT64_MAX);
  Values least{amin(entries, {-1}, true)};
  while (std::ssize(least) < k)
    least.push_back(amin(where(greater(entries, least.back()), entries, never), {-1}, true));
  return bitwise_and(concat(least, -1), scalar_like(positions, UINT32_MAX));
}

struct TopK {
  Dim k = 1;
  int64_t axis = -1;
  bool largest = true;
  void attributes(Attributes& a) {
    a.dim("k", k);
    a.axis("axis", axis);
    a.flag("largest", largest);
  }

  [[nodiscard]] std::vector<Value> lower(Value x) const {
    const int along = normalize_axis(axis, x.rank());
    x.graph().add_guard({x.shape()[along] - k,
                         fmt::format("k is {} but axis {} of {} is shorter", k, along, x.shape())});
    constexpr int few = 8;
    if (k.is_constant() && k.value() > 0 && k.value() <= few && size_of(x.dtype()) <= 4)
      return take(x, along, largest, [&](Value keys) { return take_least(keys, k.value()); });
    if (suits_ranks(x, along)) return take_by_rank(x, along, largest, k);
    // A symbolic row is taken to be long.
    const Dim& length = x.shape()[along];
    const bool drops_most =
        (length - 2 * k).is_nonnegative() || (!length.is_constant() && length != k);
    if (drops_most && x.graph().level() != Graph::Level::flat) {
      const Values best =
          take(x, along, !largest, [&](Value keys) { return select_greatest_by_blocks(keys, k); });
      const auto [values, order] = sort(best[0], along, largest);
      return {values, gather_in_bounds(best[1], order, along)};
    }
    const auto [values, positions] = sort(x, along, largest);
    return {slice(values, along, 0, k), slice(positions, along, 0, k)};
  }
};

const Op<TopK> top_k_op{{.name = "top_k",
                         .results = {"values", "indices"},
                         .examples = {{{f16({"n", 19})}, {{"k", 3}}}}}};

}  // namespace

Sorted sort(Value x, int axis, bool descending) {
  const std::vector<Value> results = sort_op.all({axis, descending}, {x});
  return {results[0], results[1]};
}

Sorted top_k(Value x, Dim k, int axis, bool largest) {
  const std::vector<Value> results = top_k_op.all({std::move(k), axis, largest}, {x});
  return {results[0], results[1]};
}

}  // namespace fusewright
