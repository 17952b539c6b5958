#include <fusewright/fusion/report/validate.h>

#include <algorithm>
#include <map>

#include <fusewright/runtime/gpu/limits.h>

namespace fusewright {
namespace {

using IrVariable = FusionIr::Variable;
using Users = std::vector<std::vector<const Node*>>;

class Validator {
 public:
  Validator(const FusedOperation& fused, const Graph& graph, const Users& users)
      : ir_(fused.ir), kernel_(fused.kernel), graph_(graph), users_(users) {}

  Validation run() {
    if (!refers_to_what_exists()) return result_;
    for (const FusionIr::Operation& operation : ir_.operations)
      members_[operation.node] = &operation;
    check_types();
    check_order();
    check_inner_cycle();
    check_outside_uses();
    check_outer_cycle();
    warn();
    return result_;
  }

 private:
  template <typename... Args>
  void error(fmt::format_string<Args...> format, Args&&... args) {
    result_.errors.push_back(fmt::format(format, std::forward<Args>(args)...));
  }

  [[nodiscard]] const Node& node(int id) const { return graph_.nodes()[id]; }

  bool refers_to_what_exists() {
    const auto exists = [&](int id) { return id >= 0 && id < std::ssize(graph_.nodes()); };
    for (const IrVariable& variable : ir_.variables) {
      if (!exists(variable.node) || variable.result < 0 ||
          variable.result >= std::ssize(node(variable.node).types)) {
        error("variable {:?} is no value of the graph", variable.name);
      }
    }
    for (const FusionIr::Operation& operation : ir_.operations) {
      const auto is_variable = [&](int i) { return i >= 0 && i < std::ssize(ir_.variables); };
      if (!std::ranges::all_of(joined(operation.operands, operation.results), is_variable)) {
        error("{} uses a variable that is not defined", operation.op);
      }
      if (!exists(operation.node) || node(operation.node).op == nullptr ||
          node(operation.node).operands.size() != operation.operands.size() ||
          node(operation.node).types.size() != operation.results.size()) {
        error("{} does not match node {} of the graph", operation.op, operation.node);
      }
    }
    return result_.errors.empty();
  }

  void check_types() {
    std::set<int> reported;
    const auto check = [&](const std::vector<int>& variables, const std::vector<Value>& values) {
      for (size_t i = 0; i < values.size(); ++i) {
        const IrVariable& variable = ir_.variables[variables[i]];
        if (variable.type != values[i].type() && reported.insert(variables[i]).second) {
          error("{:?} is {} in the graph but {} in the fusion", values[i].label(), values[i].type(),
                variable.type);
        }
      }
    };
    for (const FusionIr::Operation& operation : ir_.operations) {
      check(operation.operands, node(operation.node).operands);
      check(operation.results, node(operation.node).results());
    }
  }

  void check_order() {
    std::set<int> defined;
    for (const FusionIr::Operation& operation : ir_.operations) {
      for (const int operand : operation.operands) {
        const IrVariable& variable = ir_.variables[operand];
        if (variable.location != IrVariable::input && !defined.contains(operand)) {
          error("{} uses {:?} before it is defined", node(operation.node).describe(),
                variable.name);
        }
      }
      defined.insert(operation.results.begin(), operation.results.end());
    }
  }

  void check_inner_cycle() {
    std::multimap<int, int> readers;
    std::vector<int> awaited(ir_.operations.size());
    for (const auto& [from, to] : ir_.dataflow()) {
      readers.emplace(from, to);
      ++awaited[to];
    }
    std::vector<int> ready;
    for (int i = 0; i < std::ssize(awaited); ++i) {
      if (awaited[i] == 0) ready.push_back(i);
    }
    for (size_t i = 0; i < ready.size(); ++i) {
      for (auto [edge, end] = readers.equal_range(ready[i]); edge != end; ++edge) {
        if (--awaited[edge->second] == 0) ready.push_back(edge->second);
      }
    }
    const auto stuck = std::ranges::find_if(awaited, [](int count) { return count > 0; });
    if (stuck == awaited.end()) return;
    error("a cycle inside the group leads to {}",
          node(ir_.operations[stuck - awaited.begin()].node).describe());
  }

  [[nodiscard]] const Node* outside_user(Value value) const {
    for (const Node* user : users_[value.node().id]) {
      if (!members_.contains(user->id) && std::ranges::count(user->operands, value) > 0)
        return user;
    }
    return nullptr;
  }

  void check_outside_uses() {
    std::set<Value> stored;
    for (const IrVariable& variable : ir_.variables) {
      if (variable.location == IrVariable::output)
        stored.emplace(node(variable.node), variable.result);
    }
    for (const FusionIr::Operation& operation : ir_.operations) {
      for (const Value& value : node(operation.node).results()) {
        if (operation.shared || stored.contains(storage_of(value))) continue;
        if (std::ranges::count(graph_.outputs(), value, &GraphOutput::value) > 0) {
          error("{:?} is an output of the graph, but the fusion does not store it", value.label());
        } else if (const Node* user = outside_user(value)) {
          error("{} needs {:?}, but the fusion does not store it", user->describe(), value.label());
        }
      }
    }
  }

  /// Walks back from the inputs. Nodes before the first member cannot lead to one.
  void check_outer_cycle() {
    if (members_.empty()) return;
    std::set<int> seen;
    std::vector<const Node*> open;
    for (const IrVariable& variable : ir_.variables) {
      if (variable.location == IrVariable::input) open.push_back(&node(variable.node));
    }
    while (!open.empty()) {
      const Node& outside = *open.back();
      open.pop_back();
      if (outside.id < members_.begin()->first || !seen.insert(outside.id).second) continue;
      for (const Node* earlier : outside.prerequisites()) {
        const auto member = members_.find(earlier->id);
        if (member != members_.end() && !member->second->shared) {
          return error("a cycle runs from {} through {} back into the group", earlier->describe(),
                       outside.describe());
        }
        open.push_back(earlier);
      }
    }
  }

  void warn() {
    const int64_t shared = std::max(ir_.memory.shared_bytes, ir_.compute.shared_bytes);
    // A tensor-core template sizes its ring for the target.
    if (shared > runtime::portable_shared_bytes && kernel_.instruction.empty()) {
      result_.warnings.push_back(fmt::format(
          "it needs {} bytes of shared memory, and not every GPU has more than 48 KB", shared));
    }
    for (const FusionIr::Operation& operation : ir_.operations) {
      if (!node(operation.node).op->unstable) continue;
      result_.warnings.push_back(node(operation.node).describe() + " may be numerically unstable");
    }
  }

  const FusionIr& ir_;
  const KernelSpec& kernel_;
  const Graph& graph_;
  const Users& users_;
  std::map<int, const FusionIr::Operation*> members_;
  Validation result_;
};

}  // namespace

Validation validate_fusion(const FusedOperation& fused, const Graph& original, const Users& users) {
  return Validator(fused, original, users).run();
}

Validation validate_fusion(const FusedOperation& fused, const Graph& original) {
  return validate_fusion(fused, original, users_in(original));
}

}  // namespace fusewright
