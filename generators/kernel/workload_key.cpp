#include <fusewright/generators/kernel/workload_key.h>

#include <algorithm>
#include <map>
#include <set>

#include <fusewright/dsl/registry.h>
#include <fusewright/generators/support/digest.h>

namespace fusewright {
namespace {

/// A workload whose sizes may be symbolic. What goes into `kernel` is part of the format of
/// records.
struct Outline {
  explicit Outline(const Group& group) {
    std::map<Value, size_t> numbers;
    std::string text;
    const auto define = [&](const Value& value) {
      numbers.emplace(value, numbers.size());
      text += fmt::format(" {}/{}", value.dtype(), value.rank());
    };
    const auto use = [&](const Value& value) { text += fmt::format(" %{}", numbers.at(value)); };
    for (const Value& input : group.inputs) {
      define(input);
      if (storage_of(input).node().constant) text += " constant";
    }
    for (const Node* node : group.nodes) {
      text += '\n' + node->op->name;
      std::ranges::for_each(node->operands, use);
      for (const auto& [name, attr] : node->attrs) {
        const Shape* list = std::get_if<Shape>(&attr);
        text += fmt::format(" {}={}", name, list ? std::to_string(list->size()) : to_string(attr));
        if (list != nullptr) attributes = joined(attributes, *list);
      }
      std::ranges::for_each(node->results(), define);
    }
    std::ranges::for_each(group.outputs, use);
    kernel = digest(text);
    for (const Value& value : joined(group.inputs, group.outputs)) shapes.push_back(value.shape());
  }

  std::string kernel;
  std::vector<Shape> shapes;
  Shape attributes;
};

/// All the sizes of a workload or of an outline, in one list.
template <typename Either>
auto sizes_of(const Either& either) {
  auto all = either.attributes;
  for (const auto& shape : either.shapes) all.insert(all.end(), shape.begin(), shape.end());
  return all;
}

std::vector<int64_t> values_of(const Shape& shape, const Dim::Bindings& dims) {
  std::vector<int64_t> values;
  for (const Dim& extent : shape) values.push_back(extent.substitute(dims).value());
  return values;
}

bool can_be(const Shape& free, const std::vector<int64_t>& sizes) {
  if (free.size() != sizes.size()) return false;
  for (size_t i = 0; i < free.size(); ++i) {
    const int64_t expected = free[i].is_constant()
                                 ? free[i].value()
                                 : sizes[std::ranges::find(free, free[i]) - free.begin()];
    if (sizes[i] != expected ||
        (!free[i].is_constant() && (sizes[i] < -INT32_MAX || sizes[i] > INT32_MAX)))
      return false;
  }
  return true;
}

/// Those that are of this kernel, at sizes that it can have, and are not stale.
std::vector<Record> records_of(const Group& group, const Processor& processor, const Knobs& knobs,
                               const std::vector<Record>& records, const Warn& warn) {
  const Outline outline(group);
  const Shape free = sizes_of(outline);
  const std::string target = to_string(processor);
  std::vector<Record> own;
  for (const Record& record : records) {
    const WorkloadKey& workload = record.workload;
    if (workload.kernel != outline.kernel || workload.target != target ||
        !can_be(free, sizes_of(workload)))
      continue;
    if (!is_stale(record, knobs, warn)) own.push_back(record);
  }
  return own;
}

Tuned neighbourhood(const Record& winner, const Shape& free,
                    const std::set<WorkloadKey>& workloads) {
  const std::vector<int64_t> sizes = sizes_of(winner.workload);
  const bool exact = !winner.candidate.autoscheduler.empty();
  Tuned tuned{winner};
  const auto keep = [&](const Dim& condition) {
    tuned.nonnegative = min(tuned.nonnegative, condition);
  };
  for (size_t i = 0; i < free.size(); ++i) {
    if (const std::optional<std::string> symbol = free[i].symbol()) tuned.sizes[*symbol] = sizes[i];
    if (free[i].is_constant() || std::count(free.data(), &free[i], free[i]) > 0) continue;
    const int64_t reach = exact ? 0 : std::abs(sizes[i]);
    keep(free[i] - (sizes[i] - reach / 3));
    keep(sizes[i] + reach / 2 - free[i]);
  }
  for (const WorkloadKey& other : workloads) {
    const std::vector<int64_t> theirs = sizes_of(other);
    const size_t i = std::ranges::mismatch(sizes, theirs).in1 - sizes.begin();
    if (i == sizes.size()) continue;
    const int64_t middle = std::min(sizes[i], theirs[i]) + std::abs(sizes[i] - theirs[i]) / 2;
    keep(sizes[i] < theirs[i] ? middle - free[i] : free[i] - middle - 1);
  }
  return tuned;
}

std::string shortened(std::vector<std::string> list) {
  constexpr size_t most = 4;
  if (list.size() > most) list.erase(list.begin() + most, list.end() - 1)->assign("...");
  return fmt::to_string(fmt::join(list, ", "));
}

/// `shapes` start with those of the group's inputs.
std::string describe(const Group& group, const std::vector<Shape>& shapes) {
  std::vector<std::string> ops;
  for (const Node* node : group.nodes) {
    const bool matters = node == group.anchor || !node->only_reindexes();
    if (matters && std::ranges::count(ops, node->op->name) == 0) ops.push_back(node->op->name);
  }
  std::vector<std::string> types;
  types.reserve(group.inputs.size());
  for (const Value& input : group.inputs)
    types.push_back(to_string(TensorType{input.dtype(), shapes.at(types.size())}));
  return fmt::format("{} of {}", shortened(std::move(ops)), shortened(std::move(types)));
}

}  // namespace

WorkloadKey workload_key_of(const Group& group, const Processor& processor,
                            const Dim::Bindings& dims) {
  const Outline outline(group);
  WorkloadKey workload{
      outline.kernel, {}, values_of(outline.attributes, dims), to_string(processor)};
  for (const Shape& shape : outline.shapes) workload.shapes.push_back(values_of(shape, dims));
  return workload;
}

std::string describe_workload(const Group& group, const Dim::Bindings& dims) {
  std::vector<Shape> shapes;
  shapes.reserve(group.inputs.size());
  for (const Value& input : group.inputs) shapes.push_back(substitute(input.shape(), dims));
  return describe(group, shapes);
}

void report_changed_kernels(const std::vector<const Group*>& groups, const Processor& processor,
                            const std::vector<Record>& records, const Warn& warn) {
  if (records.empty()) return;
  std::set<std::string> kernels;
  std::vector<std::pair<const Group*, Shape>> sizes;
  for (const Group* group : groups) {
    const Outline outline(*group);
    kernels.insert(outline.kernel);
    sizes.emplace_back(group, sizes_of(outline));
  }
  for (const Record& record : records) {
    const WorkloadKey& workload = record.workload;
    if (record.result != Record::confirmed || workload.target != to_string(processor) ||
        kernels.contains(workload.kernel)) {
      continue;
    }
    std::vector<Shape> shapes;
    shapes.reserve(workload.shapes.size());
    for (const auto& shape : workload.shapes) shapes.emplace_back(shape.begin(), shape.end());
    const auto is_alike = [&](const std::pair<const Group*, Shape>& each) {
      return shapes.size() > each.first->inputs.size() && can_be(each.second, sizes_of(workload)) &&
             record.about == describe(*each.first, shapes);
    };
    if (std::ranges::any_of(sizes, is_alike))
      warn(fmt::format("{}: the record is not used: its kernel has changed", record.origin));
  }
}

std::vector<Tuned> tuned_for(const Group& group, const Processor& processor, const Knobs& knobs,
                             const std::vector<Record>& records, const Warn& warn) {
  if (records.empty()) return {};
  const std::vector<Record> own = records_of(group, processor, knobs, records, warn);
  const Shape free = sizes_of(Outline(group));
  std::set<WorkloadKey> workloads;
  for (const Record& record : own) workloads.insert(record.workload);
  std::vector<Tuned> all;
  for (const WorkloadKey& workload : workloads) {
    if (const Record* winner = winner_at(workload, own))
      all.push_back(neighbourhood(*winner, free, workloads));
  }
  return all;
}

Config tuned_for_all_sizes(const Group& group, const Processor& processor, const Knobs& knobs,
                           const std::vector<Record>& records, const Warn& warn) {
  const std::vector<Record> own = records_of(group, processor, knobs, records, warn);
  std::pair<double, Config> best;
  for (const Record& record : own) {
    const auto objects = [&](const Record& other) {
      return other.candidate == record.candidate &&
             (!other.has_time() || other.relative > 1 + noise_margin);
    };
    if (record.result == Record::confirmed && record.candidate.autoscheduler.empty() &&
        std::ranges::none_of(own, objects)) {
      best =
          std::max(best, {record.microseconds * (1 / record.relative - 1), record.candidate.knobs});
    }
  }
  return best.second;
}

}  // namespace fusewright
