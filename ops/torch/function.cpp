#include <fusewright/ops/torch/function.h>

#include <algorithm>

#include <fusewright/dsl/op.h>

namespace fusewright::torch {
namespace {

struct Composite {
  std::vector<Attribute> kwargs;
  std::vector<std::string> operands;
  std::function<Values(const Call&)> function;

  void attributes(Attributes& a) {
    for (Attribute& kwarg : kwargs) a.any(kwarg);
  }

  [[nodiscard]] Values lower(const Values& given) const {
    const size_t least = std::ranges::count_if(
        operands, [](const std::string& name) { return !name.ends_with('?') && name != "..."; });
    detail::require_operand_count(given.size(), least, operands.size(), operands.back() == "...");
    Call call{given};
    for (const Attribute& kwarg : kwargs) call.kwargs[kwarg.name] = kwarg.value;
    return function(call);
  }
};

}  // namespace

std::optional<Value> Call::optional(size_t operand) const {
  return operand < operands.size() ? std::optional(operands[operand]) : std::nullopt;
}

int64_t Call::integer(const char* name) const { return std::get<int64_t>(kwargs.at(name)); }
double Call::number(const char* name) const { return std::get<double>(kwargs.at(name)); }
const Shape& Call::extents(const char* name) const { return std::get<Shape>(kwargs.at(name)); }
int Call::axis(const char* name) const { return normalize_axis(integer(name), operands[0].rank()); }

const std::string& Call::text(const char* name) const {
  return std::get<std::string>(kwargs.at(name));
}

std::vector<int64_t> Call::integers(const char* name) const {
  std::vector<int64_t> values;
  for (const Dim& entry : extents(name)) values.push_back(entry.value());
  return values;
}

void define_several(const Function& function, const std::function<Values(const Call&)>& lower) {
  OpInfo info{.results = function.results, .about = function.about, .examples = function.examples};
  for (const std::string& operand : function.operands) {
    if (operand != "...") info.operands.push_back(operand.substr(0, operand.find('?')));
  }
  for (const char* name : function.names) {
    info.name = std::string(torch_prefix) + name;
    const Op<Composite> registered(info, {function.kwargs, function.operands, lower});
  }
}

void define(const Function& function, const std::function<Value(const Call&)>& lower) {
  define_several(function, [lower](const Call& call) { return Values{lower(call)}; });
}

void require_equal(Graph& graph, const Dim& a, const Dim& b, const std::string& message) {
  graph.add_guard({a - b, message});
  graph.add_guard({b - a, message});
}

}  // namespace fusewright::torch
