// With levels a and w, zero points za and zw, scales sa and sw, and sums over k:
//
//   sum (a - za) sa (w - zw) sw = (sum a w - zw sum a - za sum (w - zw)) sa sw
//
// The first term is the integer product. Weights are usually symmetric, which drops the second. The
// third is folded at compile time, unless the activations are quantized at run time.
#include <fusewright/ops/rewrites/integer_arithmetic.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/override.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/ops/conv.h>
#include <fusewright/ops/nn.h>
#include <fusewright/ops/rewrites/pieces.h>
#include <fusewright/ops/window.h>

namespace fusewright {
namespace {

/// (levels - zero) * scale. The zero point is i32 and the scale f32, and both broadcast to
/// `levels`.
struct Quantized {
  Value levels;
  std::optional<Value> zero, scale;
  bool is_narrowed = false;  ///< The graph rounds it to 16 bits on the way.
};

bool is_bytes(Value x) { return x.dtype() == DType::u8 || x.dtype() == DType::i8; }

bool is_per_tensor(const Quantized& x) {
  return (!x.zero || product(x.zero->shape()) == 1) && (!x.scale || product(x.scale->shape()) == 1);
}

Value with_rank(Value x, int rank) {
  return reshape(x, joined(Shape(rank - x.rank(), 1), x.shape()));
}

/// What a level gains when it goes from one type of byte to another.
int sign_shift(DType from, DType to) { return from == to ? 0 : to == DType::u8 ? 128 : -128; }

/// Adds that, which makes an i8 a u8 or the reverse.
Value with_sign(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return bitcast(bitwise_xor(x, scalar_like(x, x.dtype() == DType::u8 ? 128 : -128)), dtype);
}

/// Finds the levels under the operand of a product, and gives them one type.
class Levels {
 public:
  explicit Levels(DType dtype) : dtype_(dtype) {}

  /// Equal operands share their nodes, so that their products can be siblings.
  std::optional<Quantized> find(Value x) {
    if (const auto known = found_.find(x); known != found_.end()) return known->second;
    constexpr int max_depth = 16;
    const Override depth(depth_, depth_ + 1);
    std::optional<Quantized> result =
        depth_ > max_depth || x.node().op == nullptr ? std::nullopt : derive(x);
    if (result && size_of(x.dtype()) == 2) result->is_narrowed = true;
    return found_[x] = result;
  }

 private:
  std::optional<Quantized> derive(Value x) {
    if (is_op(x, "cast")) {
      const Value source = operand_of(x);
      if (is_bytes(source) && (is_float(x.dtype()) || x.dtype() == DType::i32))
        return shifted(source, std::nullopt);
      return is_float(source.dtype()) && is_float(x.dtype()) ? find(source) : std::nullopt;
    }
    if (is_op(x, "subtract")) return centered(x);
    if (is_op(x, "multiply") && widen(x.dtype()) == DType::f32) return scaled(x);
    if (is_op(x, "pad")) return padded(x);
    return x.node().only_reindexes() && x.node().operands.size() == 1 ? moved(x) : std::nullopt;
  }

  [[nodiscard]] Quantized shifted(Value levels, std::optional<Value> zero) const {
    Quantized result{with_sign(levels, dtype_)};
    const int shift = sign_shift(levels.dtype(), dtype_);
    const std::optional<Array> known = zero ? constant_under(*zero) : std::nullopt;
    if (known && std::ranges::count(known->numbers(), -shift) == known->size()) {
      levels.graph().add_literal("no zero point");
    } else if (zero) {
      result.zero = cast(with_sign(*zero, dtype_), DType::i32);
    } else if (shift != 0) {
      result.zero = levels.graph().constant(Array(i32({}), {static_cast<double>(shift)}));
    }
    return result;
  }

  std::optional<Quantized> centered(Value x) {
    const Value zero = unbroadcast(operand_of(x, 1));
    const Value wide = operand_of(x);
    if (!is_op(wide, "cast") || !is_op(zero, "cast") || !is_bytes(operand_of(wide)) ||
        operand_of(zero).dtype() != operand_of(wide).dtype() || !find(wide)) {
      return std::nullopt;
    }
    return shifted(operand_of(wide), operand_of(zero));
  }

  std::optional<Quantized> scaled(Value x) {
    for (const size_t side : {0, 1}) {
      std::optional<Quantized> inner = find(operand_of(x, side));
      if (!inner) continue;
      const Value scale = widen(unbroadcast(operand_of(x, 1 - side)));
      inner->scale = inner->scale ? *inner->scale * scale : scale;
      return inner;
    }
    return std::nullopt;
  }

  /// Gives `x` the levels of another shape.
  static Quantized with_levels(Quantized x, Value levels) {
    for (std::optional<Value>* parameter : {&x.zero, &x.scale}) {
      if (*parameter) *parameter = reshape(**parameter, {});
    }
    x.levels = levels;
    return x;
  }

  /// A real zero is the zero point.
  std::optional<Quantized> padded(Value x) {
    const Node& node = x.node();
    const std::optional<Quantized> inner = find(node.operands[0]);
    if (!inner || !is_per_tensor(*inner)) return std::nullopt;
    std::vector<Value> operands{inner->levels};
    if (node.operands.size() > 1) {
      if (number_in(node.operands[1]) != 0) return std::nullopt;
      x.graph().add_literal("padded with zeros");
      operands.push_back(inner->zero ? cast(*inner->zero, dtype_) : scalar_like(inner->levels, 0));
    }
    return with_levels(*inner, x.graph().apply(*node.op, operands, node.attrs)[0]);
  }

  std::optional<Quantized> moved(Value x) {
    const Node& node = x.node();
    std::optional<Quantized> inner = find(node.operands[0]);
    const bool is_ours =
        node.is_view() || std::ranges::any_of(std::array{"transpose", "broadcast_to", "slice"},
                                              [&](const char* op) { return is_op(x, op); });
    if (!inner || !is_ours) return std::nullopt;
    const auto apply = [&](Value y) { return x.graph().apply(*node.op, {y}, node.attrs)[0]; };
    if (is_per_tensor(*inner)) return with_levels(*inner, apply(inner->levels));
    if (is_op(x, "transpose")) {
      for (std::optional<Value>* parameter : {&inner->zero, &inner->scale}) {
        if (*parameter) *parameter = apply(with_rank(**parameter, x.rank()));
      }
    } else if (!is_op(x, "broadcast_to")) {
      return std::nullopt;
    }
    inner->levels = apply(inner->levels);
    return inner;
  }

  DType dtype_;
  int depth_ = 0;
  std::map<Value, std::optional<Quantized>> found_;
};

/// Whether the zero point and the scale are the same all along those axes.
bool is_uniform(const Quantized& x, const Axes& axes) {
  return std::ranges::all_of(
      std::array{x.zero, x.scale}, [&](const std::optional<Value>& parameter) {
        return !parameter ||
               product(only(with_rank(*parameter, x.levels.rank()).shape(), axes)) == 1;
      });
}

/// For each node, whether it is a softmax or lies shortly before or after one. Attention is faster
/// whole, in floating point, than as two integer products that store their scores.
std::vector<bool> near_softmax(const Graph& graph) {
  std::vector<bool> before(graph.nodes().size());
  std::vector<bool> after(graph.nodes().size());
  const auto passes = [](const Node& node) {
    return node.op != nullptr && node.access.family != Family::contraction;
  };
  for (const Node& node : graph.nodes()) {
    after[node.id] =
        is_op({node, 0}, "softmax") || std::ranges::any_of(node.operands, [&](Value x) {
          return after[x.node().id] && passes(x.node());
        });
  }
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!passes(node) || !(before[node.id] || is_op({node, 0}, "softmax"))) continue;
    for (const Value& operand : node.operands) before[operand.node().id] = true;
  }
  for (size_t id = 0; id < after.size(); ++id) after[id] = after[id] || before[id];
  return after;
}

/// Whether a max pool pads with -inf, and so little that each window has a pixel.
bool has_no_empty_window(const Node& pad, const Node& windows) {
  const auto list = [](const Node& node, const char* name) {
    return std::get<Shape>(node.attrs.at(name));
  };
  const Shape taps = list(windows, "kernel_shape");
  const Shape dilations = list(windows, "dilations");
  const auto is_short = [&](const Shape& amounts) {
    for (size_t axis = 2; axis < amounts.size(); ++axis) {
      if (!(taps[axis - 2] - 1 - amounts[axis]).is_nonnegative()) return false;
    }
    return amounts.empty() || (amounts[0] == 0 && amounts[1] == 0);
  };
  return pad.operands.size() == 2 && number_in(pad.operands[1]) == -INFINITY &&
         list(pad, "between").empty() &&
         std::ranges::count(dilations, 1) == std::ssize(dilations) &&
         is_short(list(pad, "before")) && is_short(list(pad, "after"));
}

/// The sum of some integers times their factors, and of an offset. Only the integers are large.
struct Linear {
  std::vector<std::pair<Value, std::optional<Value>>> terms;
  std::optional<Value> offset;
};

std::optional<Linear> as_linear(Value x, int depth = 0) {
  constexpr int max_depth = 4;
  if (is_op(x, "cast") && is_integer(operand_of(x).dtype())) return Linear{{{x, std::nullopt}}};
  const bool adds = is_op(x, "add");
  if (depth == max_depth || !(adds || is_op(x, "subtract") || is_op(x, "multiply")))
    return std::nullopt;
  std::optional<Linear> form = as_linear(operand_of(x), depth + 1);
  if (!form) return std::nullopt;
  const auto add = [&](std::optional<Value> more) {
    if (more) form->offset = form->offset ? *form->offset + *more : *more;
  };
  const Value other = unbroadcast(operand_of(x, 1));
  if (other.shape() == x.shape()) {
    const std::optional<Linear> second = adds ? as_linear(other, depth + 1) : std::nullopt;
    if (!second) return std::nullopt;
    form->terms = joined(form->terms, second->terms);
    add(second->offset);
  } else if (is_op(x, "multiply")) {
    for (auto& [integers, factor] : form->terms) factor = factor ? *factor * other : other;
    if (form->offset) form->offset = *form->offset * other;
  } else {
    add(adds ? other : -other);
  }
  return form;
}

/// Quantizing a rescaled product, or a sum of dequantized values, takes no division for each
/// element.
std::optional<Value> requantized(const Node& node, const std::vector<Value>& operands) {
  if (!is_op(operands[0], "divide") || operands[0].dtype() != DType::f32) return std::nullopt;
  const Value step = unbroadcast(operand_of(operands[0], 1));
  const std::optional<Linear> form = as_linear(operand_of(operands[0]));
  if (!form || step.shape() == operands[0].shape()) return std::nullopt;
  std::optional<Value> ratio;
  for (const auto& [integers, factor] : form->terms) {
    if (!factor) return std::nullopt;
    const Value term = integers * (*factor / step);
    ratio = ratio ? *ratio + term : term;
  }
  if (form->offset) ratio = ratio.value() + *form->offset / step;
  return call("round_to_levels", {ratio.value(), operands[1]}, node.attrs);
}

/// Quantizes each activation to the type that products take, if it is only ever dequantized. The
/// zero points on both sides move with it, so no value changes.
Graph with_activations_as(const Graph& graph, DType dtype) {
  const std::vector<bool> is_constant = constant_nodes(graph);
  const std::vector<std::vector<const Node*>> users = users_in(graph);
  std::set<const Node*> outputs;
  for (const GraphOutput& output : graph.outputs()) outputs.insert(&output.value.node());
  const auto is_centering = [&](const Node* user) {
    if (!is_op({*user, 0}, "subtract")) return false;
    const Value zero = unbroadcast(user->operands[1]);
    return is_op(zero, "cast") && is_bytes(operand_of(zero)) && operand_of(zero).dtype() != dtype;
  };
  const auto is_dequantizing = [&](const Node* user) {
    return is_op({*user, 0}, "cast") && user->types[0].dtype == DType::f32 && !user->pin;
  };
  const auto is_flipped = [&](Value x) {
    const Node& node = x.node();
    return is_op(x, "round_to_levels") && is_bytes(x) && x.dtype() != dtype && !node.pin &&
           std::get<int64_t>(node.attrs.at("bits")) == 0 && !is_constant[node.id] &&
           !outputs.contains(&node) && std::ranges::all_of(users[node.id], is_dequantizing);
  };

  std::map<Value, Value> levels;  // by those in the old graph
  const auto rule = [&](Graph& target, const Node& node,
                        const std::vector<Value>& operands) -> std::vector<Value> {
    if (node.op == nullptr || node.operands.empty()) return {};
    const auto centered = [&](Value x, Value zero) {
      return cast(x, DType::f32) - cast(with_sign(zero, dtype), DType::f32);
    };
    if (is_flipped(node.operands[0])) {
      const Value old = operands[0];
      const auto [entry, is_new] = levels.try_emplace(node.operands[0], old);
      if (is_new) {
        target.name_next(node.operands[0].node().name);
        entry->second =
            round_to_levels(operand_of(old), with_sign(unbroadcast(operand_of(old, 1)), dtype));
        target.name_next(node.name);
      }
      return {centered(entry->second, scalar_like(old, 0))};
    }
    if (!is_centering(&node) || node.pin || !is_op(node.operands[0], "cast") ||
        !is_flipped(operand_of(node.operands[0])))
      return {};
    return {
        centered(levels.at(operand_of(node.operands[0])), operand_of(unbroadcast(operands[1])))};
  };
  return lower(rewrite(graph, {.level = Graph::Level::mid, .rule = rule}));
}

class Rewriter {
 public:
  Rewriter(const Graph& graph, const IntegerArithmetic& options)
      : options_(options),
        lhs_(options.lhs),
        near_softmax_(near_softmax(graph)),
        is_constant_(constant_nodes(graph)) {}

  std::vector<Value> operator()(Graph& /*target*/, const Node& node,
                                const std::vector<Value>& operands) {
    if (!node.is_operation() || node.pin || node.types.size() != 1) return {};
    const Value old(node, 0);
    const std::optional<Value> result =
        is_op(old, "batch_matmul") || is_op(old, "unpadded_conv") ? multiplied(node, operands)
        : is_op(old, "amax")                                      ? pooled(node, operands[0])
        : is_op(old, "round_to_levels") && options_.rescales      ? rounded(node, operands)
                                                                  : std::nullopt;
    return result ? std::vector{*result} : std::vector<Value>{};
  }

 private:
  /// The three sums of the formula, and the parameters, in forms that broadcast to the result.
  struct Terms {
    Value sums;
    std::function<Value()> lhs_sums, rhs_sums;
    Dim depth;
    Quantized lhs, rhs;
  };

  static std::optional<Terms> matmul_terms(const Quantized& a, const Quantized& w) {
    const int rank = a.levels.rank();
    if (!is_uniform(a, {rank - 1}) || !is_uniform(w, {rank - 2})) return std::nullopt;
    const auto sums_along = [=](Value levels, int axis) {
      const Value own = unbroadcast(levels);
      const bool has_axis =
          own.rank() >= 2 && own.shape()[own.rank() + axis] == levels.shape()[rank + axis];
      return sum(cast(has_axis ? own : levels, DType::i32), {axis}, true);
    };
    return Terms{call("integer_batch_matmul", {a.levels, w.levels}),
                 [=] { return sums_along(a.levels, -1); },
                 [=] { return sums_along(w.levels, -2); },
                 a.levels.shape().back(),
                 a,
                 w};
  }

  static std::optional<Terms> conv_terms(const Node& node, const Quantized& a, Quantized w) {
    const int rank = a.levels.rank();
    const Axes filter = axis_range(1, rank);
    if (!is_uniform(a, filter) || !is_uniform(w, filter)) return std::nullopt;
    const auto along_channels = [=](Value x) {
      return reshape(x, joined(Shape{product(x.shape())}, Shape(rank - 2, 1)));
    };
    for (std::optional<Value>* parameter : {&w.zero, &w.scale}) {
      if (*parameter) *parameter = along_channels(**parameter);
    }
    const auto convolve = [=, attrs = node.attrs](Value weights) {
      return call("integer_conv", {a.levels, weights}, attrs);
    };
    const Shape shape = w.levels.shape();
    const bool is_dense = std::get<int64_t>(node.attrs.at("group")) == 1;
    return Terms{
        convolve(w.levels),
        [=] {
          const Value one = scalar_like(w.levels, 1);
          return convolve(broadcast_to(one, is_dense ? with(shape, 0, 1) : shape));
        },
        [=] {
          return along_channels(sum(cast(w.levels, DType::i32), {filter.begin(), filter.end()}));
        },
        product(only(shape, filter)),
        a,
        w};
  }

  std::optional<Value> multiplied(const Node& node, const std::vector<Value>& operands) {
    const DType dtype = node.types[0].dtype;
    const bool is_matmul = is_op({node, 0}, "batch_matmul");
    if (dtype != DType::i32) {
      const bool is_attention = is_matmul && near_softmax_[node.id] &&
                                !is_constant_[unbroadcast(node.operands[1]).node().id];
      if (!options_.rescales || widen(dtype) != DType::f32 || is_attention ||
          (!is_matmul && !is_dense_or_depthwise(node))) {
        return std::nullopt;
      }
    }
    const std::optional<Quantized> a = lhs_.find(operands[0]);
    const std::optional<Quantized> w = a ? rhs_.find(operands[1]) : std::nullopt;
    if (!a || !w) return std::nullopt;
    // A real sum does not wrap round. So many products of differences of bytes cannot make it.
    constexpr int max_depth = INT32_MAX / (255 * 255);
    const Shape& weights = operands[1].shape();
    const Dim depth = is_matmul ? operands[0].shape().back() : product(without(weights, {0}));
    if (dtype != DType::i32 && !(max_depth - depth).is_nonnegative()) return std::nullopt;
    const std::optional<Terms> terms = is_matmul ? matmul_terms(*a, *w) : conv_terms(node, *a, *w);
    if (!terms) return std::nullopt;

    const auto& [products, lhs_sums, rhs_sums, count, lhs, rhs] = *terms;
    Value sums = products;
    if (rhs.zero) sums = sums - *rhs.zero * lhs_sums();
    if (lhs.zero) {
      const Value own = rhs_sums();
      sums = sums - *lhs.zero *
                        (rhs.zero ? own - *rhs.zero * scalar(own.graph(), count, DType::i32) : own);
    }
    const std::optional<Value> bias = operands.size() > 2
                                          ? std::optional(along_channels(widen(operands[2]), sums))
                                          : std::nullopt;
    if (dtype == DType::i32) return bias ? sums + *bias : sums;

    Value y = cast(sums, DType::f32);
    if (lhs.scale || rhs.scale) {
      y = y * (lhs.scale && rhs.scale ? *lhs.scale * *rhs.scale
               : lhs.scale            ? *lhs.scale
                                      : *rhs.scale);
    }
    return cast(bias ? y + *bias : y, dtype);
  }

  std::optional<Value> rounded(const Node& node, const std::vector<Value>& operands) {
    const std::optional<Value> same = unchanged_levels(node, operands[0], operands[1]);
    return same ? same : requantized(node, operands);
  }

  /// Quantizers wrap each reshape and transpose in a pair with the same parameters.
  std::optional<Value> unchanged_levels(const Node& node, Value ratio, Value zero_point) {
    if (!is_op(ratio, "divide") || ratio.dtype() != DType::f32 || !is_bytes(zero_point) ||
        std::get<int64_t>(node.attrs.at("bits")) != 0) {
      return std::nullopt;
    }
    const std::optional<Quantized> x = lhs_.find(operand_of(ratio));
    const std::optional<double> step = number_in(operand_of(ratio, 1));
    const std::optional<double> zero = number_in(zero_point);
    // Beyond these steps a dequantized value could overflow, or be subnormal.
    if (!x || x->is_narrowed || !x->scale || !zero || !(step > 0x1p-100 && step < 0x1p100) ||
        number_in(*x->scale) != step || x->levels.shape() != node.types[0].shape) {
      return std::nullopt;
    }
    const DType dtype = zero_point.dtype();
    const std::optional<double> before =
        x->zero ? number_in(is_op(*x->zero, "cast") ? operand_of(*x->zero) : *x->zero) : 0;
    if (before != *zero + sign_shift(dtype, options_.lhs)) return std::nullopt;
    ratio.graph().add_literal("quantized as before");
    return with_sign(x->levels, dtype);
  }

  /// The greatest of some dequantized values is that of their levels, dequantized.
  std::optional<Value> pooled(const Node& node, Value windows) {
    if (!options_.rescales || !is_op(windows, "sliding_windows") || windows.dtype() != DType::f32)
      return std::nullopt;
    const Value image = operand_of(windows);
    const bool is_padded = is_op(image, "pad");
    if (is_padded && !has_no_empty_window(image.node(), windows.node())) return std::nullopt;
    const std::optional<Quantized> x = lhs_.find(is_padded ? operand_of(image) : image);
    if (!x || !x->scale || !(number_in(*x->scale) > 0) || !is_per_tensor(*x)) return std::nullopt;

    Graph& graph = windows.graph();
    graph.add_literal("a positive scale");
    const auto again = [&](const Node& old, const std::vector<Value>& operands) {
      return graph.apply(*old.op, operands, old.attrs)[0];
    };
    const Value lowest = scalar_like(x->levels, options_.lhs == DType::u8 ? 0 : INT8_MIN);
    const Value levels = is_padded ? again(image.node(), {x->levels, lowest}) : x->levels;
    const Value greatest = again(node, {again(windows.node(), {levels})});
    const Value scale = reshape(*x->scale, {});
    if (!x->zero) return call("dequantize", {greatest, scale});
    return dequantize(greatest, scale, cast(reshape(*x->zero, {}), options_.lhs));
  }

  IntegerArithmetic options_;
  Levels lhs_;
  Levels rhs_{DType::i8};
  std::vector<bool> near_softmax_, is_constant_;
};

}  // namespace

Graph with_integer_arithmetic(const Graph& given, const IntegerArithmetic& options) {
  const Graph graph = with_activations_as(given, options.lhs);
  const auto regions = [&](const Graph& body) { return with_integer_arithmetic(body, options); };
  return lower(rewrite(
      graph, {.level = Graph::Level::mid, .rule = Rewriter(graph, options), .regions = regions}));
}

}  // namespace fusewright
