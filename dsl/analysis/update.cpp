#include <fusewright/dsl/analysis/update.h>

#include <algorithm>

#include <fusewright/dsl/halide/ir.h>

namespace fusewright {
namespace {

using namespace Halide::Internal;

const Definition& update_of(const Halide::Func& func) { return func.function().update(0); }
const std::vector<ReductionVariable>& loops_of(const Halide::Func& func) {
  return update_of(func).schedule().rvars();
}

Index pure_variables(const Halide::Func& func) {
  const std::vector<Halide::Var> variables = func.args();
  return halide_order({variables.begin(), variables.end()});
}

std::optional<int64_t> difference(const Expr& a, const Expr& b) {
  return ir::as_integer(ir::simplified(a - b));
}

/// Gives each read of one Func another value.
class ReplaceReads : public IRGraphMutator {
 public:
  ReplaceReads(std::string name, ir::Resolver resolver)
      : name_(std::move(name)), resolver_(std::move(resolver)) {}

 private:
  using IRGraphMutator::visit;

  Expr visit(const Call* call) override {
    if (call->call_type != Call::Halide || call->name != name_) return IRGraphMutator::visit(call);
    return resolver_(ir::as_read(call).value());
  }

  std::string name_;
  ir::Resolver resolver_;
};

Exprs with_own_reads(const Halide::Func& func, const ir::Resolver& resolver) {
  ReplaceReads replace(func.name(), resolver);
  Exprs values;
  for (const Expr& value : update_of(func).values())
    values.push_back(replace.mutate(substitute_in_all_lets(value)));
  return values;
}

}  // namespace

std::variant<Update, std::string> Update::of(const Stage& stage) {
  const Halide::Func& func = stage.func;
  if (func.num_update_definitions() != 1) return "it has more than one update";
  const std::vector<ReductionVariable>& loops = loops_of(func);
  if (loops.empty()) return "its update has no domain";
  if (!is_const_one(simplify(update_of(func).predicate()))) return "its domain has a condition";

  Update update(func);
  const Index written = halide_order(update_of(func).args());
  for (int axis = 0; axis < std::ssize(written); ++axis) {
    if (ir::same_index({written[axis]}, {pure_variables(func)[axis]})) continue;
    const auto in_step = [&](const Expr& counter) {
      return Halide::Internal::substitute(loops[0].var, counter, written[axis]);
    };
    const Expr counter = ir::placeholder(DType::i32, "counter");
    const int64_t stride = difference(in_step(counter + 1), in_step(counter)).value_or(0);
    if (update.time_ || loops.size() > 1 || std::abs(stride) != 1)
      return "its update does not move along one axis, a step at a time";
    update.time_ = axis;
    update.direction_ = static_cast<int>(stride);
    update.start_ = ir::simplified(in_step(loops[0].min - 1));
  }

  bool is_local = true;
  with_own_reads(func, [&](const ir::Read& read) {
    for (int axis = 0; axis < std::ssize(written); ++axis) {
      const std::optional<int64_t> behind = difference(written[axis], read.index[axis]);
      is_local &= behind == 0 || (axis == update.time_ && behind == update.direction_);
    }
    return Halide::undef(func.types()[read.field]);
  });
  if (!is_local) return "its update reads other elements of it than the last step's";
  return update;
}

Index Update::extents() const {
  Index extents;
  for (const ReductionVariable& loop : loops_of(func_))
    extents.push_back(time_ ? loop.extent + 1 : loop.extent);
  return extents;
}

Expr Update::time_of(const Expr& number) const { return start_ + direction_ * number; }

Exprs Update::first(const Index& at) const {
  Exprs values = func_.values().as_vector();
  for (Expr& value : values) value = ir::substitute(value, pure_variables(func_), at);
  return values;
}

Exprs Update::next(const Exprs& state, const Index& at, const Index& step) const {
  Index variables = pure_variables(func_);
  Index values = at;
  for (size_t i = 0; i < step.size(); ++i) {
    const ReductionVariable& loop = loops_of(func_)[i];
    variables.push_back(ir::placeholder(DType::i32, loop.var));
    values.push_back(loop.min + step[i] - (time_ ? 1 : 0));
  }
  const size_t first_field = variables.size();
  for (const Expr& field : state) {
    variables.push_back(ir::placeholder(field.type(), fmt::format("state{}", variables.size())));
    values.push_back(field);
  }
  const Index written = halide_order(update_of(func_).args());
  Exprs fields = with_own_reads(func_, [&](const ir::Read& read) {
    const bool is_unwritten = time_ && difference(written[*time_], read.index[*time_]) == 0;
    return is_unwritten ? first(written)[read.field] : variables[first_field + read.field];
  });
  for (Expr& field : fields) field = ir::substitute(field, variables, values);
  return fields;
}

Exprs Update::after(const Exprs& state, const Index& at, const Index& step) const {
  Exprs fields = next(state, at, step);
  if (!time_) return fields;
  const Exprs start = first(with(at, *time_, start_));
  for (size_t i = 0; i < fields.size(); ++i)
    fields[i] = ir::branch(step[0] == 0, start[i], fields[i]);
  return fields;
}

}  // namespace fusewright
