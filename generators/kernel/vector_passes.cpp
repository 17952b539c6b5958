#include <fusewright/generators/kernel/vector_passes.h>

#include <bit>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fusewright/dsl/halide/loads.h>

namespace fusewright {
namespace {

using namespace Halide::Internal;
using Halide::Expr;

const Ramp* as_dense_ramp(const Expr& value) {
  const auto* ramp = value.as<Ramp>();
  return ramp != nullptr && ramp->base.type().is_scalar() && is_const_one(ramp->stride) ? ramp
                                                                                        : nullptr;
}

/// Rewrites a piecewise affine index as the piece that its first lane is in.
class FirstPiece : public IRMutator {
 public:
  explicit FirstPiece(const Scope<Expr>& lets) : lets_(lets) {}

  Expr has_all_lanes;  // Undefined if the index had only one piece.

 private:
  using IRMutator::visit;

  /// For an operation on a ramp and a broadcast, `piece` gives its value and when that holds.
  template <typename Node, typename Piece>
  Expr rewrite(const Node* node, Piece piece) {
    if (node->type.is_scalar()) return node;
    const Expr a = simplify(mutate(node->a));
    const Expr b = simplify(mutate(node->b));
    const Ramp* ramp = as_dense_ramp(a);
    const auto* same = b.as<Broadcast>();
    if (ramp == nullptr || same == nullptr || same->value.type().is_vector())
      return Node::make(a, b);
    const auto [value, holds] = piece(*ramp, same->value);
    has_all_lanes = has_all_lanes.defined() ? has_all_lanes && holds : holds;
    return value;
  }

  static Expr stays_below(const Ramp& x, const Expr& divisor) {
    return x.base % divisor + x.lanes <= divisor;
  }

  Expr visit(const Min* node) override {
    return rewrite(node, [](const Ramp& x, const Expr& high) {
      return std::pair(Expr(&x), x.base + (x.lanes - 1) <= high);
    });
  }
  Expr visit(const Max* node) override {
    return rewrite(
        node, [](const Ramp& x, const Expr& low) { return std::pair(Expr(&x), x.base >= low); });
  }
  Expr visit(const Div* node) override {
    return rewrite(node, [](const Ramp& x, const Expr& divisor) {
      return std::pair(Broadcast::make(x.base / divisor, x.lanes), stays_below(x, divisor));
    });
  }
  Expr visit(const Mod* node) override {
    return rewrite(node, [](const Ramp& x, const Expr& divisor) {
      return std::pair(Ramp::make(x.base % divisor, x.stride, x.lanes), stays_below(x, divisor));
    });
  }

  Expr visit(const Variable* variable) override {
    const Expr* value = lets_.find(variable->name);
    return value != nullptr ? mutate(lower_intrinsics(*value)) : variable;
  }

  /// The simplifier does not take a conversion to 64 bits into a ramp.
  Expr visit(const Cast* cast) override {
    if (cast->type.is_scalar()) return cast;
    const Expr value = simplify(mutate(cast->value));
    const Ramp* ramp = as_dense_ramp(value);
    if (ramp == nullptr || cast->type.element_of() != Halide::Int(64) ||
        ramp->base.type() != Halide::Int(32)) {
      return Cast::make(cast->type, value);
    }
    return Ramp::make(Halide::cast<int64_t>(ramp->base), make_one(Halide::Int(64)), ramp->lanes);
  }

  const Scope<Expr>& lets_;
};

class LoadDensely : public IRMutator {
 public:
  explicit LoadDensely(Isa isa) : isa_(isa) {}

 private:
  using IRMutator::visit;

  template <typename Binding>
  auto bind(const Binding* let) {
    const bool is_index =
        let->value.type().is_int() && let->value.type().is_vector() && !reads_memory(let->value);
    const ScopedBinding<Expr> binding(is_index, lets_, let->name, let->value);
    return IRMutator::visit(let);
  }
  Expr visit(const Let* let) override { return bind(let); }
  Stmt visit(const LetStmt* let) override { return bind(let); }

  /// One lane of `index`, if that is a dense ramp which is only shifted and clamped.
  [[nodiscard]] Expr lane_of_clamped(const Expr& index, int lane) const {
    if (const Ramp* ramp = as_dense_ramp(index)) return ramp->base + lane;
    if (const auto* variable = index.as<Variable>()) {
      const Expr* value = lets_.find(variable->name);
      return value != nullptr ? lane_of_clamped(simplify(lower_intrinsics(*value)), lane) : Expr();
    }
    if (const auto* cast = index.as<Cast>(); cast && cast->type.can_represent(cast->value.type())) {
      const Expr value = lane_of_clamped(cast->value, lane);
      return value.defined() ? Cast::make(cast->type.element_of(), value) : value;
    }
    Expr result;
    const auto take = [&]<typename Node>(const Node* node) {
      if (node == nullptr) return;
      for (const auto& [own, other] : {std::pair(node->a, node->b), std::pair(node->b, node->a)}) {
        const auto* same = other.template as<Broadcast>();
        if (same == nullptr || same->value.type().is_vector()) continue;
        if (const Expr value = lane_of_clamped(own, lane); value.defined())
          result = Node::make(value, same->value);
      }
    };
    take(index.as<Add>());
    take(index.as<Min>());
    take(index.as<Max>());
    return result;
  }

  /// The lanes that a clamp has moved repeat the first or the last. The others are a masked load.
  [[nodiscard]] Expr across_pieces(const Load* load, const Expr& index, const Expr& dense) const {
    const int lanes = load->type.lanes();
    const Expr first = lane_of_clamped(index, 0);
    const bool has_masks = isa_ >= Isa::avx512 || (isa_ == Isa::avx2 && load->type.bits() >= 32);
    if (!has_masks || !first.defined() || !is_const_one(load->predicate)) return load;
    const auto read = [&](const Expr& at, const Expr& mask) {
      return Load::make(load->type.with_lanes(at.type().lanes()), load->name, at, load->image,
                        load->param, mask, {});
    };
    const Expr last = lane_of_clamped(index, lanes - 1);
    const auto position = [&](const Expr& end) {
      const Expr lane = Halide::clamp(end - dense.as<Ramp>()->base, -1, lanes);
      return Broadcast::make(simplify(Halide::cast<int32_t>(lane)), lanes);
    };
    const Expr lane = Ramp::make(0, 1, lanes);
    const Expr is_early = lane <= position(first);
    const Expr is_late = lane >= position(last);
    const auto repeated = [&](const Expr& end) {
      return Broadcast::make(read(simplify(end), const_true()), lanes);
    };
    return Select::make(is_early, repeated(first),
                        Select::make(is_late, repeated(last), read(dense, !is_early && !is_late)));
  }

  Expr visit(const Load* load) override {
    if (load->type.is_scalar() || load->index.as<Ramp>() != nullptr || reads_memory(load->index))
      return IRMutator::visit(load);
    FirstPiece piece(lets_);
    const Expr given = lower_intrinsics(load->index);
    const Expr index = simplify(piece.mutate(given));
    const Ramp* ramp = as_dense_ramp(index);
    // Halide cannot generate a load from before a buffer's start, even one that never runs.
    if (!piece.has_all_lanes.defined() || ramp == nullptr || is_negative_const(ramp->base))
      return load;
    const Expr is_dense = simplify(piece.has_all_lanes);
    Expr ragged = across_pieces(load, simplify(given), index);
    if (is_const_zero(is_dense)) return ragged;
    const Expr dense =
        Load::make(load->type, load->name, index, load->image, load->param, load->predicate, {});
    return Call::make(load->type, Call::if_then_else, {is_dense, dense, ragged},
                      Call::PureIntrinsic);
  }

  Isa isa_;
  Scope<Expr> lets_;
};

class NarrowMaskedStores : public IRMutator {
  using IRMutator::visit;

  /// How many lanes are set, if those are known to be the first.
  static std::optional<int> first_lanes(const Expr& mask) {
    const int lanes = mask.type().lanes();
    const auto lane = [&](int i) { return simplify(extract_lane(mask, i)); };
    int count = 0;
    while (count < lanes && is_const_one(lane(count))) ++count;
    for (int i = count; i < lanes; ++i) {
      if (!is_const_zero(lane(i))) return std::nullopt;
    }
    return count;
  }

  Stmt visit(const Store* store) override {
    const auto* ramp = store->index.as<Ramp>();
    if (ramp == nullptr || !is_const_one(ramp->stride) || is_const_one(store->predicate))
      return store;
    const int count = first_lanes(store->predicate).value_or(0);
    if (count == 0) return store;
    const std::string name = unique_name('t');
    const Expr value = Variable::make(store->value.type(), name);
    std::vector<Stmt> parts;
    for (int first = 0, lanes = 0; first < count; first += lanes) {
      lanes = static_cast<int>(std::bit_floor<unsigned>(count - first));
      const Expr start = ramp->base + first;
      parts.push_back(Store::make(store->name, Shuffle::make_slice(value, first, 1, lanes),
                                  lanes == 1 ? start : Ramp::make(start, ramp->stride, lanes),
                                  store->param, const_true(lanes), {}));
    }
    return LetStmt::make(name, store->value, Block::make(parts));
  }
};

class TransposeByButterflies : public IRMutator {
 public:
  explicit TransposeByButterflies(int lanes) : lanes_(lanes) {}

 private:
  using IRMutator::visit;
  using Lets = std::vector<std::pair<std::string, Expr>>;

  static Expr named(const Expr& value, Lets& lets) {
    return Variable::make(value.type(), lets.emplace_back(unique_name('t'), value).first);
  }

  /// Takes runs of `run` lanes from `a` and `b` in turn. Of every `span` lanes, it takes the lower
  /// half of each, or with `half` 1 the upper. These are x86's unpacks and its shuffles of blocks.
  [[nodiscard]] Expr unpack(const Expr& a, const Expr& b, int run, int span, int half) const {
    std::vector<int> sources;
    for (int lane = 0; lane < lanes_; ++lane) {
      const int runs = lane % span / run;
      sources.push_back(runs % 2 * lanes_ + lane / span * span + half * span / 2 + runs / 2 * run +
                        lane % run);
    }
    return Shuffle::make({a, b}, sources);
  }

  [[nodiscard]] std::vector<Expr> transposed(std::vector<Expr> rows, Lets& lets) const {
    for (int run = 1; run < lanes_; run *= 2) {
      // The first two rounds transpose each 4 x 4 block inside its 128 bits.
      const int span = std::max(2 * run, 4);
      std::vector<Expr> next(lanes_);
      for (int i = 0; i < lanes_; ++i) {
        if ((i & run) != 0) continue;
        for (const int half : {0, 1}) {
          const int place = run == 2 ? i + i % 2 + half : i + half * run;
          next[place] = named(unpack(rows[i], rows[i + run], run, span, half), lets);
        }
      }
      rows = std::move(next);
    }
    return rows;
  }

  Stmt visit(const Store* store) override {
    Lets lets;
    Expr value = store->value;
    while (const auto* let = value.as<Let>()) {
      lets.emplace_back(let->name, let->value);
      value = let->body;
    }
    const auto* tile = value.as<Shuffle>();
    const auto* ramp = store->index.as<Ramp>();
    if (tile == nullptr || !tile->is_interleave() || tile->type.bits() != 32 || ramp == nullptr ||
        !is_const_one(ramp->stride) || !is_const_one(store->predicate) ||
        tile->vectors[0].type().lanes() != lanes_ || tile->vectors.size() % lanes_ != 0) {
      return store;
    }
    const int count = static_cast<int>(tile->vectors.size());
    std::vector<Stmt> stores;
    for (int first = 0; first < count; first += lanes_) {
      std::vector<Expr> rows(lanes_);
      for (int i = 0; i < lanes_; ++i) rows[i] = named(tile->vectors[first + i], lets);
      for (int offset = first; const Expr& column : transposed(rows, lets)) {
        stores.push_back(Store::make(store->name, column,
                                     Ramp::make(ramp->base + offset, ramp->stride, lanes_),
                                     store->param, const_true(lanes_), {}));
        offset += count;
      }
    }
    Stmt result = Block::make(stores);
    for (const auto& [name, bound] : reverse_view(lets))
      result = LetStmt::make(name, bound, result);
    return result;
  }

  int lanes_;
};

class GuardScalarCalls : public IRMutator {
  using IRMutator::visit;

  Expr visit(const Select* original) override {
    Expr mutated = IRMutator::visit(original);
    const auto* choice = mutated.as<Select>();
    const auto* call = choice->false_value.as<Call>();
    if (call == nullptr || call->call_type != Call::PureExtern || !call->type.is_float())
      return mutated;
    const std::string test = unique_name('t');
    const std::string value = unique_name('t');
    const Expr holds = Variable::make(choice->condition.type(), test);
    const Expr usual = Variable::make(choice->type, value);
    const Expr always =
        holds.type().is_scalar() ? holds : VectorReduce::make(VectorReduce::And, holds, 1);
    const Expr guarded =
        Call::make(choice->type, Call::if_then_else,
                   {always, usual, Select::make(holds, usual, call)}, Call::PureIntrinsic);
    return Let::make(test, choice->condition, Let::make(value, choice->true_value, guarded));
  }
};

}  // namespace

IRMutator* narrow_masked_stores() { return new NarrowMaskedStores; }

IRMutator* load_densely(Isa isa) { return new LoadDensely(isa); }
IRMutator* guard_scalar_calls() { return new GuardScalarCalls; }
IRMutator* transpose_by_butterflies(int lanes) { return new TransposeByButterflies(lanes); }

}  // namespace fusewright
