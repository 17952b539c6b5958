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
  std::vector<std::string_view> names;
  const OpDef* found = nullptr;
  for (const OpDef* op : registered_ops()) {
    names.emplace_back(op->name);
    if (op->name != name) continue;
    require(found == nullptr, "two ops are named {:?}; rename one", name);
    found = op;
  }
  if (found == nullptr) fail("there is no op {:?}; the ops are {}", name, fmt::join(names, ", "));
  return *found;
}

std::vector<const OpDef*> registered_ops() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<const OpDef*> ops;
  for (const auto& [name, op] : registry().ops) ops.push_back(&op);
  return ops;
}

}  // namespace fusewright
