#pragma once

#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <fusewright/dsl/graph.h>
#include <fusewright/dsl/math.h>
#include <fusewright/dsl/recurrence.h>
#include <fusewright/dsl/registry.h>
#include <fusewright/dsl/tensor.h>

namespace fusewright {
namespace detail {

template <typename Parameter, typename Operand>
Parameter operand_as(std::span<const Operand> operands, size_t i) {
  if constexpr (std::is_same_v<Parameter, std::vector<Operand>>) {
    return {operands.begin() + static_cast<ptrdiff_t>(i), operands.end()};
  } else if constexpr (std::is_same_v<Parameter, std::optional<Operand>>) {
    return i < operands.size() ? Parameter(operands[i]) : std::nullopt;
  } else {
    return operands[i];
  }
}

template <typename Operand>
std::vector<Operand> as_results(std::vector<Operand> results) {
  return results;
}
template <typename Operand>
std::vector<Operand> as_results(std::optional<Operand> result) {
  return result ? std::vector{*result} : std::vector<Operand>{};
}
template <typename Operand>
std::vector<Operand> as_results(Operand result) {
  return {std::move(result)};
}

void require_operand_count(size_t count, size_t least, size_t most, bool variadic);

/// Spreads `operands` over a method's parameters. Trailing ones may be optional, or one a vector.
/// The method may be one that the op inherits.
template <typename Operand, typename T, typename Result, typename... Parameters>
std::vector<Operand> spread(const std::type_identity_t<T>& op,
                            Result (T::*method)(Parameters...) const,
                            std::span<const Operand> operands) {
  constexpr size_t least = (0 + ... + std::is_same_v<std::decay_t<Parameters>, Operand>);
  constexpr bool variadic = (... || std::is_same_v<std::decay_t<Parameters>, std::vector<Operand>>);
  require_operand_count(operands.size(), least, sizeof...(Parameters), variadic);
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return as_results<Operand>((op.*method)(operand_as<std::decay_t<Parameters>>(operands, I)...));
  }(std::index_sequence_for<Parameters...>{});
}

}  // namespace detail

/// Registers the op that the struct `T` defines, and adds it to graphs when called. `T` has
///
///     Tensor algorithm(Tensor…) const;          what it computes; or a vector of results
///     Value lower(Value…) const;                or the same in terms of other ops; or both
///     void attributes(Attributes&);             optional: lists its fields
///     void schedule(Kernel&) const;             optional: replaces the family's default
///     void gpu_schedule(Kernel&) const;         optional: the same on a GPU
///     std::optional<Array> draw(int operand, std::span<const TensorType>, Random&) const;
///                                               optional: valid values for made-up inputs
///     Value sharded(const std::vector<Shard>&) const;
///                                               optional: a rank's work under `sharded_rules`
template <typename T>
class Op {
 public:
  /// `prototype` holds the defaults of the attributes, and any fields that are not attributes.
  explicit Op(const OpInfo& info, const T& prototype = {})
      : def_(register_op(erase(info, prototype))), prototype_(prototype) {}

  [[nodiscard]] const OpDef& def() const { return def_; }

  /// The op with the attributes that made `value`, if this op did.
  [[nodiscard]] std::optional<T> match(Value value) const {
    if (value.node().op != &def_) return std::nullopt;
    T op = prototype_;
    list(op, value.node().attrs);
    return op;
  }

  /// Every result of the op, with the attributes that `op` holds.
  [[nodiscard]] std::vector<Value> all(T op, const std::vector<Value>& operands) const {
    require(!operands.empty(), "{} needs an operand; use Graph::apply", def_.name);
    return operands[0].graph().apply(def_, operands, list(op, {}));
  }

  /// The first result.
  template <std::same_as<Value>... Rest>
  Value operator()(T op, Value first, Rest... rest) const {
    return all(std::move(op), {first, rest...})[0];
  }

  /// The first result, with default attributes.
  template <std::same_as<Value>... Rest>
  Value operator()(Value first, Rest... rest) const {
    return first.graph().apply(def_, {first, rest...})[0];
  }

 private:
  static void declare([[maybe_unused]] T& op, [[maybe_unused]] Attributes& attributes) {
    if constexpr (requires { op.attributes(attributes); }) op.attributes(attributes);
  }

  static Attrs list(T& op, const Attrs& given) {
    Attributes attributes(given);
    declare(op, attributes);
    return attributes.complete();
  }

  static OpDef erase(const OpInfo& info, const T& prototype) {
    const auto with = [prototype](const Attrs& attrs) {
      T op = prototype;
      list(op, attrs);
      return op;
    };
    OpDef def{info};
    def.complete = [prototype](const Attrs& attrs) {
      T op = prototype;
      return list(op, attrs);
    };
    def.attributes = [prototype] {
      T op = prototype;
      const Attrs none;
      Attributes attributes(none);
      declare(op, attributes);
      return attributes.listed();
    };
    static_assert(
        requires { &T::algorithm; } || requires { &T::lower; },
        "an op needs a const method `algorithm` or `lower`");
    if constexpr (requires { &T::algorithm; }) {
      def.algorithm = [with](const Attrs& attrs, std::span<const Tensor> operands) {
        return detail::spread(with(attrs), &T::algorithm, operands);
      };
    }
    if constexpr (requires { &T::lower; }) {
      def.lower = [with](const Attrs& attrs, std::span<const Value> operands) {
        return detail::spread(with(attrs), &T::lower, operands);
      };
    }
    if constexpr (requires { &T::schedule; }) {
      def.schedule = [with](const Attrs& attrs, Kernel& kernel) { with(attrs).schedule(kernel); };
    }
    if constexpr (requires { &T::gpu_schedule; }) {
      def.gpu_schedule = [with](const Attrs& attrs, Kernel& kernel) {
        with(attrs).gpu_schedule(kernel);
      };
    }
    if constexpr (requires { &T::draw; }) {
      def.draw = [with](const Attrs& attrs, int operand, std::span<const TensorType> types,
                        Random& random) { return with(attrs).draw(operand, types, random); };
    }
    if constexpr (requires { &T::sharded; }) {
      def.sharded = [with](const Attrs& attrs, const std::vector<Shard>& operands) {
        return with(attrs).sharded(operands);
      };
    }
    return def;
  }

  const OpDef& def_;
  T prototype_;
};

}  // namespace fusewright
