#include <fusewright/dsl/registry.h>

#include <map>
#include <mutex>
#include <regex>

namespace fusewright {
namespace {

// Ops register while a library loads, when an exception would end the process. So a name may be
// taken twice, and the clash is reported when it is looked up.
struct Registry {
  std::mutex mutex;
  std::multimap<std::string, OpDef, std::less<>> ops;
};

Registry& registry() {
  // Never destroyed: a plug-in's functions may be unmapped before static destructors run.
  static auto* const instance = new Registry;
  return *instance;
}

std::vector<const OpDef*> ops_where(bool is_torch) {
  const std::scoped_lock lock(registry().mutex);
  std::vector<const OpDef*> ops;
  for (const auto& [name, op] : registry().ops) {
    if (name.starts_with(torch_prefix) == is_torch) ops.push_back(&op);
  }
  return ops;
}

}  // namespace

const OpDef& register_op(OpDef op) {
  const std::scoped_lock lock(registry().mutex);
  std::string name = op.name;
  return registry().ops.emplace(std::move(name), std::move(op))->second;
}

const OpDef& find_op(std::string_view name) {
  // What PyTorch's users and its dispatcher write round the name of a function.
  static const std::regex qualifiers(
      R"(^(torch\.)?(ops\.)?(aten(\.|::)|(nn\.)?functional\.|F\.|linalg\.|Tensor\.)?|\.default$)");
  const std::string bare = std::regex_replace(std::string(name.substr(0, 200)), qualifiers, "");
  const std::scoped_lock lock(registry().mutex);
  const auto& ops = registry().ops;
  for (const std::string& spelling : {std::string(name), std::string(torch_prefix) + bare, bare}) {
    require(ops.count(spelling) < 2, "two ops are named {:?}; rename one", spelling);
    if (const auto found = ops.find(spelling); found != ops.end()) return found->second;
  }
  std::vector<std::string_view> names;
  for (const auto& [known, op] : ops) names.emplace_back(known);
  fail("there is no op {:?}; the ops are {}", name, fmt::join(names, ", "));
}

std::vector<const OpDef*> registered_ops() { return ops_where(false); }
std::vector<const OpDef*> torch_ops() { return ops_where(true); }

}  // namespace fusewright
