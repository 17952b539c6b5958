#include <fusewright/dsl/analysis/sparsity.h>

#include <algorithm>
#include <functional>
#include <map>

#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/trace.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

/// The constant that every element of `value` is, or null.
const Array* scalar_behind(Value value) {
  const Node& node = value.node();
  if (node.constant) return node.constant->size() == 1 ? &*node.constant : nullptr;
  return node.only_reindexes() && node.operands.size() == 1 ? scalar_behind(node.operands[0])
                                                            : nullptr;
}

/// Whether an elementwise op is sure to give zero if each operand that is no scalar is `probe` of
/// it. A condition holds if that is positive.
bool gives_zero(Value result, const std::function<double(Value)>& probe) {
  Trace trace;
  std::vector<Tensor> operands;
  for (const Value& operand : result.node().operands) {
    const Array* scalar = scalar_behind(operand);
    const double number = is_float(operand.dtype()) ? probe(operand) : probe(operand) > 0 ? 1 : 0;
    operands.push_back(compute("probe", operand.shape(), [&](const Index&) {
      return scalar != nullptr ? ir::literal_of(*scalar) : literal(operand.dtype(), number);
    }));
  }
  const Tensor tensor = trace.run(result.node(), operands)[result.index()];
  return ir::is_never(ir::simplified(ir::expand(tensor(axis_vars(tensor.rank())) != 0)));
}

class Search {
 public:
  bool is_sparse(Value value) {
    constexpr size_t max_visits = 128;
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    if (known_.size() == max_visits) return false;
    bool& answer = known_[value];
    answer = decide(value);
    return answer;
  }

 private:
  bool decide(Value value) {
    const Node& node = value.node();
    if (!node.is_operation() || !is_float(value.dtype())) return false;
    const Family family = node.access.family;
    if (node.is_view() || family == Family::reindex || family == Family::join) {
      return !node.operands.empty() && is_sparse(node.operands[0]) &&
             std::ranges::all_of(node.operands, [&](Value operand) {
               return scalar_behind(operand) != nullptr || is_sparse(operand);
             });
    }
    if (family != Family::elementwise) return false;

    const auto is_zero_at = [&](double x) { return gives_zero(value, [=](Value) { return x; }); };
    const bool rectifies = is_zero_at(-0.75) && is_zero_at(-2.5) && !is_zero_at(2.5);
    return rectifies || std::ranges::any_of(node.operands, [&](Value operand) {
             return scalar_behind(operand) == nullptr &&
                    gives_zero(value, [&](Value each) { return each == operand ? 0 : 1; }) &&
                    is_sparse(operand);
           });
  }

  std::map<Value, bool> known_;
};

}  // namespace

bool has_many_zeros(Value value) { return Search().is_sparse(value); }

}  // namespace fusewright
