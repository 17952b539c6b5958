// PyTorch's functions, under their own names and keyword arguments, in terms of our ops. They have
// no algorithms: they let sharding rules be stated and checked as PyTorch's users know them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <fusewright/dsl/control.h>
#include <fusewright/ops/nn.h>

namespace fusewright::torch {

/// The operands and the keyword arguments of one call.
struct Call {
  Values operands;
  Attrs kwargs;

  [[nodiscard]] Value operator[](size_t operand) const { return operands[operand]; }
  [[nodiscard]] std::optional<Value> optional(size_t operand) const;
  [[nodiscard]] int64_t integer(const char* name) const;
  [[nodiscard]] bool flag(const char* name) const { return integer(name) != 0; }
  [[nodiscard]] double number(const char* name) const;
  [[nodiscard]] const std::string& text(const char* name) const;
  [[nodiscard]] const Shape& extents(const char* name) const;
  [[nodiscard]] std::vector<int64_t> integers(const char* name) const;
  /// An axis of the first operand, counted from the front.
  [[nodiscard]] int axis(const char* name = "dim") const;
};

struct Function {
  std::vector<const char*> names;
  const char* about = "";
  /// In call order. A name that ends in `?` is optional, and `...` stands for any more.
  std::vector<std::string> operands{"input"};
  std::vector<std::string> results;
  std::vector<Attribute> kwargs;
  std::vector<Example> examples{{{f32({4, 6})}}};
};

void define(const Function& function, const std::function<Value(const Call&)>& lower);
void define_several(const Function& function, const std::function<Values(const Call&)>& lower);

inline Attribute axis(const char* name, int64_t value) { return {name, Attribute::axis, value}; }
inline Attribute axes(const char* name) { return {name, Attribute::axes, Shape{}}; }
inline Attribute flag(const char* name, bool value = false) {
  return {name, Attribute::flag, int64_t{value}};
}
inline Attribute integer(const char* name, int64_t value) {
  return {name, Attribute::integer, value};
}
inline Attribute integers(const char* name, const Shape& value = {}) {
  return {name, Attribute::integers, value};
}
inline Attribute extents(const char* name, const Shape& value = {}) {
  return {name, Attribute::extents, value};
}
inline Attribute number(const char* name, double value) { return {name, Attribute::number, value}; }
/// The first choice is the default.
inline Attribute choice(const char* name, const std::vector<std::string>& choices) {
  return {name, Attribute::choice, choices[0], choices};
}

/// Makes a call fail unless the extents are equal.
void require_equal(Graph& graph, const Dim& a, const Dim& b, const std::string& message);

}  // namespace fusewright::torch
