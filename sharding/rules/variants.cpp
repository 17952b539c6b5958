#include <fusewright/sharding/rules/variants.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include <fusewright/dsl/reference/compiled_reference.h>
#include <fusewright/dsl/rewrite.h>

namespace fusewright::sharding {
namespace {

/// The op on symbolic extents.
struct Variant {
  Shape extents;  ///< A symbol or a number for each of `extents_in`.
  Graph graph{Graph::Level::flat};
  std::optional<Value> result;
  std::optional<CompiledReference> reference;
  std::unique_ptr<std::mutex> compiling = std::make_unique<std::mutex>();

  void compile() {
    const std::scoped_lock lock(*compiling);
    if (!reference) reference.emplace(result.value());
  }

  [[nodiscard]] std::optional<Dim::Bindings> match(const Shape& values) const {
    Dim::Bindings sizes;
    for (size_t i = 0; i < values.size(); ++i) {
      const std::optional<std::string> symbol = extents[i].symbol();
      const Dim& expected = symbol ? sizes.emplace(*symbol, values[i]).first->second : extents[i];
      if (expected != values[i] || (symbol && values[i].value() < 0)) return std::nullopt;
    }
    return sizes;
  }

  /// The demand of an op in the graph on what is `input` under another shape.
  [[nodiscard]] std::optional<Array> draw(Value input, const Dim::Bindings& sizes,
                                          Random& random) const {
    for (const Node& node : graph.nodes()) {
      if (node.op == nullptr || !node.op->draw) continue;
      const auto use = std::ranges::find(node.operands, input, storage_of);
      if (use == node.operands.end()) continue;
      std::vector<TensorType> types;
      types.reserve(node.operands.size());
      for (const Value& x : node.operands)
        types.push_back({x.dtype(), substitute(x.shape(), sizes)});
      const auto position = static_cast<int>(use - node.operands.begin());
      if (const auto values =
              node.op->draw(substitute(node.attrs, sizes), position, types, random)) {
        return values->reshaped(substitute(input.shape(), sizes));
      }
    }
    return std::nullopt;
  }
};

class Variants : public std::enable_shared_from_this<Variants> {
 public:
  explicit Variants(const OpDef& op) : op_(op), kwargs_(op.attributes()) {}

  Binding bind(Example use) try {
    Shape values;
    for (Dim* extent : extents_in(use, kwargs_)) values.push_back(std::exchange(*extent, 0));
    std::string key = fmt::format("{}", use.operands);
    for (const auto& [name, value] : use.attrs) key += fusewright::to_string(value) + ";";

    std::vector<int>& numbers = numbers_[key];
    for (const int number : numbers) {
      if (const auto sizes = variants_[number].match(values)) return bind(number, *sizes);
    }
    variants_.push_back(most_general(use, values));
    numbers.push_back(static_cast<int>(variants_.size()) - 1);
    return bind(numbers.back(), variants_.back().match(values).value());
  } catch (const Error& error) {
    return {.refusal = error.what()};
  }

 private:
  [[nodiscard]] Variant build(Example use, const Shape& extents) const {
    auto extent = extents.begin();
    for (Dim* slot : extents_in(use, kwargs_)) *slot = *extent++;
    Variant variant{extents};
    variant.graph.name_next(op_.name);
    variant.result = apply(variant.graph, op_, use);
    require(std::ranges::none_of(variant.graph.nodes(),
                                 [](const Node& node) { return node.control.has_value(); }),
            "{} lowers to control flow, for which rules cannot be checked", op_.name);
    return variant;
  }

  /// An op may need an extent to be a number, or two to be the very same symbol.
  [[nodiscard]] Variant most_general(const Example& use, const Shape& values) const {
    std::optional<Variant> best;
    const auto attempt = [&](const auto& replace) {
      Shape extents = best ? best->extents : values;
      for (size_t i = 0; i < values.size(); ++i) {
        if (values[i].value() >= 0) extents[i] = replace(i, extents[i]);
      }
      try {
        best = build(use, extents);
        return true;
      } catch (const Error&) {
        return false;
      }
    };
    const auto own_symbol = [](size_t i) { return Dim(fmt::format("n{}", i)); };
    if (attempt([&](size_t i, const Dim&) { return own_symbol(i); })) return std::move(*best);

    best = build(use, values);
    for (size_t first = 0; first < values.size(); ++first) {
      if (std::ranges::find(values, values[first]) != values.begin() + std::ptrdiff_t(first))
        continue;
      const Dim shared(fmt::format("m{}", first));
      attempt([&](size_t i, const Dim& old) { return values[i] == values[first] ? shared : old; });
    }
    for (size_t alone = 0; alone < values.size(); ++alone) {
      attempt([&](size_t i, const Dim& old) { return i == alone ? own_symbol(i) : old; });
    }
    return std::move(*best);
  }

  Binding bind(int number, const Dim::Bindings& sizes) {
    Variant& variant = variants_[number];
    for (const auto& [nonnegative, message] : variant.graph.guards()) {
      if (nonnegative.substitute(sizes).value() < 0) return {.refusal = message, .variant = number};
    }
    const Value result = variant.result.value();
    const auto run = [owner = shared_from_this(), &variant, sizes,
                      arguments = std::optional<std::vector<int32_t>>()](
                         std::span<const Array> operands, Array& output) mutable {
      if (!arguments) {
        variant.compile();
        arguments = variant.reference->arguments(sizes);
      }
      return variant.reference->run(*arguments, operands, output);
    };
    const auto draw = [owner = shared_from_this(), &variant, sizes](int operand, Random& random) {
      return variant.draw(variant.graph.inputs()[operand], sizes, random);
    };
    int64_t terms = 0;
    for (const Node& node : variant.graph.nodes()) {
      if (node.access.rows) terms = std::max(terms, node.access.terms.substitute(sizes).value());
    }
    return {"",    {result.dtype(), substitute(result.shape(), sizes)},          number, run, draw,
            terms, [owner = shared_from_this(), &variant] { variant.compile(); }};
  }

  const OpDef& op_;
  std::vector<Attribute> kwargs_;
  std::deque<Variant> variants_;
  std::map<std::string, std::vector<int>> numbers_;
};

}  // namespace

std::function<Binding(const Example&)> binder_for(const OpDef& op) {
  return [variants = std::make_shared<Variants>(op)](const Example& use) {
    return variants->bind(use);
  };
}

bool holds_extents(const Attribute& kwarg) {
  return kwarg.kind == Attribute::extent || kwarg.kind == Attribute::extents ||
         kwarg.kind == Attribute::result_shape;
}

std::vector<Dim*> extents_in(Example& use, const std::vector<Attribute>& kwargs) {
  std::vector<Dim*> extents;
  for (TensorType& type : use.operands) {
    for (Dim& extent : type.shape) extents.push_back(&extent);
  }
  for (const Attribute& kwarg : kwargs) {
    if (!holds_extents(kwarg)) continue;
    for (Dim& extent : std::get<Shape>(use.attrs.at(kwarg.name))) extents.push_back(&extent);
  }
  return extents;
}

}  // namespace fusewright::sharding
