#include <algorithm>
#include <cctype>
#include <map>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

/// One letter for each axis of each operand, and of the result.
struct Subscripts {
  std::vector<std::string> operands;
  std::string result;
};

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> parts(1);
  for (const char c : text) c == ',' ? void(parts.emplace_back()) : parts.back().push_back(c);
  return parts;
}

/// An ellipsis becomes letters that the equation does not use.
Subscripts parse(std::string equation, const std::vector<int>& ranks) {
  std::erase(equation, ' ');
  std::string spare = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::erase_if(spare, [&](char c) { return equation.find(c) != std::string::npos; });
  const size_t arrow = equation.find("->");
  Subscripts parsed{split_at_commas(equation.substr(0, arrow))};
  require(parsed.operands.size() == ranks.size(), "{:?} is for {} operands but there are {}",
          equation, parsed.operands.size(), ranks.size());

  const auto expand = [&](std::string& letters, size_t count) {
    require(count <= spare.size(), "{:?} has too many letters", equation);
    if (const size_t dots = letters.find("..."); dots != std::string::npos) {
      letters.replace(dots, 3, spare.substr(spare.size() - count));
    }
    require(std::ranges::all_of(letters, [](unsigned char c) { return std::isalpha(c) != 0; }),
            "{:?} is no equation", equation);
  };
  int batch_axes = 0;
  for (size_t i = 0; i < ranks.size(); ++i) {
    std::string& letters = parsed.operands[i];
    const int unnamed = std::max(ranks[i] + 3 - static_cast<int>(letters.size()), 0);
    if (letters.find("...") != std::string::npos) batch_axes = std::max(batch_axes, unnamed);
    expand(letters, letters.find("...") == std::string::npos ? 0 : unnamed);
    require(std::ssize(letters) == ranks[i], "{:?} does not fit operand {}, which has rank {}",
            equation, i, ranks[i]);
  }
  if (arrow == std::string::npos) {
    std::ranges::copy_if(equation, std::back_inserter(parsed.result), [&](unsigned char c) {
      return std::isalpha(c) != 0 && std::ranges::count(equation, c) == 1;
    });
    std::ranges::sort(parsed.result);
  }
  parsed.result = arrow == std::string::npos ? "..." + parsed.result : equation.substr(arrow + 2);
  expand(parsed.result, batch_axes);
  return parsed;
}

struct Einsum {
  std::string equation;
  void attributes(Attributes& a) { a.text("equation", equation); }

  template <typename Operand>
  [[nodiscard]] Subscripts subscripts(const std::vector<Operand>& operands) const {
    std::vector<int> ranks;
    std::ranges::transform(operands, std::back_inserter(ranks), &Operand::rank);
    return parse(equation, ranks);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& first, const std::vector<Tensor>& rest) const {
    const std::vector<Tensor> operands = joined(std::vector{first}, rest);
    require_dtypes(operands, Takes::numbers);
    const auto [inputs, result] = subscripts(operands);
    std::map<char, Dim> extents;
    std::string letters = result;  // then those that are summed
    for (size_t k = 0; k < operands.size(); ++k) {
      for (int axis = 0; axis < operands[k].rank(); ++axis) {
        Dim& extent = extents.try_emplace(inputs[k][axis], 1).first->second;
        extent = broadcast(extent, operands[k].extent(axis));
        if (letters.find(inputs[k][axis]) == std::string::npos) letters += inputs[k][axis];
      }
    }
    require(letters.size() == extents.size() &&
                std::ranges::all_of(letters, [&](char c) { return extents.contains(c); }),
            "the result of {:?} repeats a letter, or has one that no operand has", equation);
    const auto shape_of = [&](const std::string& word) {
      Shape shape;
      for (const char c : word) shape.push_back(extents.at(c));
      return shape;
    };
    const auto term = [&](const Index& i) {
      Expr value;
      for (size_t k = 0; k < operands.size(); ++k) {
        Index at;
        for (const char c : inputs[k]) at.push_back(i[letters.find(c)]);
        const Expr factor = widen(broadcast(operands[k], shape_of(inputs[k]))(at));
        value = k == 0 ? factor : value * factor;
      }
      return value;
    };
    const Axes summed =
        axis_range(static_cast<int>(result.size()), static_cast<int>(letters.size()));
    const Tensor sums = sum("sums", shape_of(letters), summed, term);
    return compute("y", sums.shape(), [&](const Index& i) { return cast(first.dtype(), sums(i)); });
  }

  /// More than two operands are multiplied in pairs, from the left.
  [[nodiscard]] std::optional<Value> lower(Value first, const std::vector<Value>& rest) const {
    if (rest.size() < 2) return std::nullopt;
    const auto [inputs, result] = subscripts(joined(std::vector{first}, rest));
    const std::string later =
        fmt::format("{}->{}", fmt::join(inputs.begin() + 2, inputs.end(), ","), result);
    std::string kept;
    for (const char c : inputs[0] + inputs[1]) {
      if (later.find(c) != std::string::npos && kept.find(c) == std::string::npos) kept += c;
    }
    const Value pair =
        einsum(fmt::format("{},{}->{}", inputs[0], inputs[1], kept), {first, rest[0]});
    return einsum(kept + "," + later, with(rest, 0, pair));
  }
};

const Op<Einsum> einsum_op{
    {.name = "einsum",
     .onnx = "Einsum",
     .examples = {{{f32({2, "m", 5}), f32({1, "n", 5})}, {{"equation", "...ik,...jk->...ij"}}},
                  {{i32({7, 7})}, {{"equation", "ii"}}},
                  {{f32({3, 4}), f32({4, 19}), f32({19})}, {{"equation", "ab,bc,c"}}}}}};

}  // namespace

Value einsum(std::string equation, const std::vector<Value>& operands) {
  return einsum_op.all({std::move(equation)}, operands)[0];
}

}  // namespace fusewright
