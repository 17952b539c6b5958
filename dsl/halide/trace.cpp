#include <fusewright/dsl/halide/trace.h>

#include <algorithm>
#include <cctype>
#include <ranges>
#include <regex>

#include <fusewright/dsl/halide/harden.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/override.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/runtime/dims.h>

namespace fusewright {
namespace {

thread_local Trace* innermost = nullptr;

}  // namespace

Expr Reduction::term(const Index& at, const Index& reduced) const {
  Index index = at;
  for (size_t k = 0; k < axes.size(); ++k) index.insert(index.begin() + axes[k], reduced[k]);
  return terms(index);
}

Expr Scattered::merge(const Expr& old, const Expr& update) const {
  if (!merged.defined()) return update;
  return ir::substitute(
      merged,
      {ir::placeholder(initial.dtype(), old_value), ir::placeholder(updates.dtype(), update_value)},
      {old, update});
}

Trace::Trace(std::optional<std::vector<bool>> outcomes)
    : outer_(std::exchange(innermost, this)), outcomes_(std::move(outcomes)) {}

Trace::~Trace() { innermost = outer_; }

Trace& Trace::current() {
  require(innermost != nullptr, "tensors can be defined only inside an algorithm or a schedule");
  return *innermost;
}

void Trace::note_indexed(const Tensor& tensor) {
  if (innermost != nullptr && innermost->owner_ != nullptr)
    innermost->indexed.try_emplace(tensor.func().name(), tensor);
}

std::vector<Tensor> Trace::run(const Node& node, std::span<const Tensor> operands) {
  owner_ = &node;
  const size_t old_checks = checks.size();
  const size_t old_stages = stages.size();
  std::vector<Tensor> results;
  try {
    results = node.op->algorithm(node.attrs, operands);
    for (const Tensor& result : results) result.require_own_type();
    harden(*this, old_stages, results);
  } catch (const Halide::Error& error) {
    fail("Halide refused the algorithm: {}", cause_of(error));
  }
  owner_ = nullptr;
  indexed.clear();
  require(!results.empty(), "the algorithm has no result");
  for (size_t i = old_checks; i < checks.size(); ++i) {
    checks[i].wording.before.insert(0, node.describe() + ": ");
  }
  for (size_t i = 0; i < node.labels.size(); ++i) {
    results[i] = {results[i].func(), results[i].type(), node.labels[i]};
  }
  return results;
}

Tensor Trace::argument(const TensorType& type, const std::string& label) {
  const Halide::Parameter buffer(halide_type(type.dtype), true, type.rank(),
                                 fmt::format("buffer{}", buffers.size()));
  lay_out_densely(buffer, type.shape);
  return argument(buffer, type, label);
}

Tensor Trace::argument(const Halide::Parameter& buffer, const TensorType& type,
                       const std::string& label) {
  const Tensor loads =
      compute("load", type.shape, [&](const Index& i) { return ir::load(buffer, i); });
  buffers.push_back(buffer);
  return arguments.emplace(buffer.name(), Tensor(loads.func(), type, label)).first->second;
}

void Trace::reshape_argument(const std::string& name, const Shape& shape) {
  lay_out_densely(*std::ranges::find(buffers, name, &Halide::Parameter::name), shape);
  Tensor& tensor = arguments.at(name);
  tensor = Tensor(tensor.func(), {tensor.dtype(), shape}, tensor.label());
}

Expr Trace::symbol(const std::string& name) {
  Expr& value = symbol_values_[name];
  if (!value.defined()) {
    value = Halide::Param<int32_t>(symbol_argument(symbols.size()));
    symbols.push_back(name);
  }
  return value;
}

bool Trace::is_guarded(const Dim& nonnegative) const {
  return owner_ != nullptr && owner_->graph != nullptr && owner_->graph->implies(nonnegative);
}

bool Trace::when(const Dim& nonnegative, Bits bits) {
  if (nonnegative.is_nonnegative()) return true;
  const auto asked = std::ranges::find(predicates, nonnegative, &Predicate::nonnegative);
  if (asked != predicates.end()) {
    if (bits == Bits::may_differ) asked->bits = bits;
    return asked->outcome;
  }
  if (!outcomes_ || nonnegative.is_negative() || predicates.size() >= max_predicates_) return false;
  // A report binds every symbol, and describes the variant for those sizes.
  const bool outcome =
      predicates.size() < outcomes_->size()
          ? (*outcomes_)[predicates.size()]
          : !resolved(nonnegative).is_constant() || resolved(nonnegative).is_nonnegative();
  predicates.push_back({nonnegative, outcome, bits});
  return outcome;
}

bool Trace::always_specialize(const Dim& nonnegative) {
  const Override unlimited(max_predicates_, SIZE_MAX);
  return when(nonnegative);
}

void Trace::allow_predicates(size_t count) {
  const bool is_usual = std::ranges::all_of(predicates, &Predicate::outcome);
  max_predicates_ = predicates.size() + (is_usual ? count : 0);
}

Dim Trace::resolved(const Dim& dim) const {
  Dim::Bindings constants;
  for (const auto& [name, value] : symbol_values_) {
    if (const std::optional<int64_t> size = ir::as_integer(value)) constants[name] = *size;
  }
  return dim.substitute(constants);
}

Stage& Trace::add_stage(const std::string& name) {
  Stage& stage =
      stages.emplace_back(Stage{name, ir::func_named(fresh_name(name)), owner_, stages.size()});
  stages_by_func_[stage.func.name()] = &stage;
  return stage;
}

const Stage* Trace::find_stage(const std::string& func_name) const {
  const auto found = stages_by_func_.find(func_name);
  return found == stages_by_func_.end() ? nullptr : found->second;
}

void Trace::redirect(size_t first, const Halide::Func& original, const Tensor& replacement) {
  const auto mend = [&](Tensor& tensor) {
    if (tensor.func().name() == original.name()) tensor = replacement;
  };
  for (Stage& stage : stages | std::views::drop(first)) {
    if (stage.func.name() != original.name())
      ir::redirect(stage.func, original, replacement.func());
    if (stage.softmax) mend(stage.softmax->logits);
    if (stage.scan) mend(stage.scan->terms);
    if (!stage.scatter) continue;
    mend(stage.scatter->initial);
    mend(stage.scatter->updates);
  }
  for (Check& check : checks) mend(check.values);
}

std::vector<const Stage*> Trace::stages_under(size_t first,
                                              const std::vector<Tensor>& roots) const {
  std::vector<const Stage*> order;
  std::set<std::string> seen;
  const std::function<void(const Halide::Func&)> visit = [&](const Halide::Func& func) {
    const Stage* stage = find_stage(func.name());
    if ((stage != nullptr && stage->position < first) || !seen.insert(func.name()).second) return;
    std::ranges::for_each(ir::callees(func), visit);
    if (stage != nullptr) order.push_back(stage);
  };
  for (const Tensor& root : roots) visit(root.func());
  return order;
}

void Trace::keep_only(size_t first, const std::vector<Tensor>& roots) {
  std::vector<Stage> kept;
  for (const Stage* stage : stages_under(first, roots)) kept.push_back(*stage);
  for (; stages.size() > first; stages.pop_back()) stages_by_func_.erase(stages.back().func.name());
  for (Stage& stage : kept) {
    stage.position = stages.size();
    stages_by_func_[stage.func.name()] = &stages.emplace_back(stage);
  }
}

std::string Trace::fresh_name(const std::string& hint) {
  std::string name = hint;
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return fmt::format("{}_{}", name, names_++);
}

Tensor trace_value(Trace& trace, Value value, const std::function<Tensor(Value)>& source) {
  const std::vector<bool> needed = needed_by(value.graph(), {value});
  std::map<Value, Tensor> tensors;
  for (const Node& node : value.graph().nodes()) {
    if (!needed[node.id]) continue;
    require(!node.control, "{} is control flow, which no single algorithm can hold",
            node.describe());
    std::vector<Tensor> operands;
    operands.reserve(node.operands.size());
    for (const Value& operand : node.operands) operands.push_back(tensors.at(operand));
    const std::vector<Tensor> results =
        node.op == nullptr ? std::vector{source({node, 0})} : trace.run(node, operands);
    for (const Value& result : node.results()) tensors.emplace(result, results[result.index()]);
  }
  return tensors.at(value);
}

Expr dim_as(DType dtype, const Dim& dim) {
  using Operation = Dim::Operation;
  const auto constant = [&](int64_t value) {
    require(dtype == DType::i64 || (value >= -runtime::max_extent && value <= runtime::max_extent),
            "an extent or stride of {} is past the limit of {}", value, runtime::max_extent);
    return Halide::cast(halide_type(dtype), Expr(value));
  };
  const auto symbol = [&](const std::string& name) {
    return Halide::cast(halide_type(dtype), Trace::current().symbol(name));
  };
  return dim.fold<Expr>(constant, symbol, [](Operation operation, const Expr& a, const Expr& b) {
    switch (operation) {
      case Operation::add: return a + b;
      case Operation::multiply: return a * b;
      case Operation::floor_divide: return a / b;
      case Operation::min: return Halide::min(a, b);
      case Operation::max: return Halide::max(a, b);
      default: return Halide::select(b == 1, a, b);  // `a` may be long, so it stands only once
    }
  });
}

Dim::operator Expr() const { return dim_as(DType::i32, *this); }

void lay_out_densely(Halide::Parameter buffer, const Shape& shape) {
  Dim stride = 1;
  for (int d = 0; d < std::ssize(shape); ++d) {
    const Dim& extent = shape[shape.size() - 1 - d];
    buffer.set_min_constraint(d, 0);
    buffer.set_extent_constraint(d, extent);
    // A tensor with a longer stride is refused if it is stored, but the scores of attention never
    // are.
    const bool is_too_long = stride.is_constant() && stride.value() > runtime::max_extent;
    buffer.set_stride_constraint(d, is_too_long ? Dim(0) : stride);
    stride = stride * extent;
  }
}

std::string symbol_argument(size_t position) { return fmt::format("size{}", position); }

std::string cause_of(std::string_view message) {
  constexpr size_t longest = 400;
  static const std::regex noise(R"(^(Unhandled exception: )?(User error[^\n]*\n|Error:)?\s*|\s+$)");
  static const std::regex breaks(R"(\s*\n\s*)");
  // What `fresh_name` adds to the name of a stage.
  static const std::regex serial(R"(\b([A-Za-z]\w*?)_\d+(\$\d+)?\b)");
  const std::string start(message.substr(0, longest));
  const std::string line = std::regex_replace(std::regex_replace(start, noise, ""), breaks, " ");
  return std::regex_replace(line, serial, "$1") + (message.size() > longest ? " …" : "");
}

std::string cause_of(const Halide::Error& error) { return cause_of(error.what()); }

}  // namespace fusewright
