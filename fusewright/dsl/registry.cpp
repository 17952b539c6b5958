#include <fusewright/dsl/registry.h>

#include <map>
#include <mutex>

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

}  // namespace

const OpDef& register_op(OpDef op) {
  const std::scoped_lock lock(registry().mutex);
  std::string name = op.name;
  return registry().ops.emplace(std::move(name), std::move(op))->second;
}

const OpDef& find_op(std::string_view name) {
  const std::scoped_lock lock(registry().mutex);
  const auto& ops = registry().ops;
  require(ops.count(name) < 2, "two ops are named {:?}; rename one", name);
  if (const auto found = ops.find(name); found != ops.end()) return found->second;
  std::vector<std::string_view> names;
  for (const auto& [known, op] : ops) names.emplace_back(known);
  fail("there is no op {:?}; the ops are {}", name, fmt::join(names, ", "));
}

std::vector<const OpDef*> registered_ops() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<const OpDef*> ops;
  for (const auto& [name, op] : registry().ops) ops.push_back(&op);
  return ops;
}

}  // namespace fusewright
