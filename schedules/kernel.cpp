#include <fusewright/schedules/kernel.h>

#include <algorithm>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {

int Kernel::lanes(DType dtype) const { return vector_bytes(isa()) / size_of(dtype); }

Dim Kernel::threads() const {
  if (setup_.threads) return *setup_.threads;
  const std::string symbol("\0threads", 8);  // No model can have this name.
  trace_.bind(symbol, ir::thread_count());
  return symbol;
}

Dim Kernel::symbol_for(const Expr& size) const {
  const std::string symbol = '\0' + trace_.fresh_name("size");
  trace_.bind(symbol, size);
  return symbol;
}

Dim Kernel::take_rows_in_tiles(RowTiling tiling) {
  // A report fixes the threads and every size.
  if (setup_.threads) return tiling.count;
  row_tiling_ = std::move(tiling);
  return std::string(rows_symbol);
}

int Kernel::knob(const std::string& name, const std::vector<int>& values) {
  require(!values.empty(), "knob {:?} has no values", name);
  knobs_[name] = values;
  const auto chosen = setup_.config.find(name);
  if (chosen == setup_.config.end()) return values[0];
  require(std::ranges::count(values, chosen->second) > 0, "knob {:?} is {} but must be one of {}",
          name, chosen->second, values);
  return chosen->second;
}

void Kernel::define_output(const std::vector<Expr>& values) {
  output_ = ir::func_named("result");
  (*output_)(halide_order(axis_vars(rank()))) = Halide::Tuple(values);
}

Halide::Func Kernel::output() {
  if (!output_) {
    std::vector<Expr> values;
    for (const Tensor& result : results()) values.push_back(result(axis_vars(rank())));
    define_output(values);
  }
  return output_.value();
}

const Stage& Kernel::stage(const std::string& name) const {
  std::vector<std::string> names;
  for (const Stage& stage : trace_.stages) {
    if (stage.owner != setup_.anchor) continue;
    if (stage.name == name) return stage;
    names.push_back(stage.name);
  }
  fail("there is no stage {:?}; the stages are {}", name, names);
}

std::vector<const Stage*> Kernel::stages_in_use() const {
  std::set<std::string> used;
  const auto use = [&](const Halide::Func& root) {
    for (const Halide::Func& func : ir::reachable(root)) used.insert(func.name());
  };
  if (output_) {
    use(*output_);
  } else {
    for (const Tensor& result : results()) use(result.func());
  }
  std::vector<const Stage*> stages;
  for (const Stage& stage : trace_.stages) {
    if (used.contains(stage.func.name())) stages.push_back(&stage);
  }
  return stages;
}

void Kernel::reshape(const Shape& shape) {
  for (Tensor& result : setup_.results) result = Tensor(result.func(), {result.dtype(), shape});
}

void Kernel::replace(const Stage& stage, const Tensor& replacement) {
  ir::redirect(output(), stage.func, replacement.func());
  for (const Stage& other : trace_.stages) {
    if (&other != &stage) ir::redirect(other.func, stage.func, replacement.func());
  }
}

Halide::Stage Kernel::write(const Index& at, const std::map<const Stage*, Expr>& anchors) {
  const auto known = [&](const ir::Read& read) {
    const auto anchor = anchors.find(trace_.find_stage(read.source));
    return anchor == anchors.end() ? Expr() : anchor->second;
  };
  std::vector<Expr> values;
  for (const Tensor& result : results()) values.push_back(ir::expand(result(at), known));
  return write_values(at, values);
}

Halide::Stage Kernel::write_values(const Index& at, const std::vector<Expr>& values) {
  std::vector<Expr> untouched;
  untouched.reserve(values.size());
  for (const Expr& value : values) untouched.push_back(Halide::undef(value.type()));
  if (!output_) define_output(untouched);
  Halide::Func out = output();
  // Halide warns of an update of a scalar that runs over no domain.
  std::vector<Expr> stored = values;
  if (at.empty() && ir::variables_in(values[0]).empty())
    stored[0] = ir::depending_on(domain({1}).x, values[0]);
  out(halide_order(at)) = Halide::Tuple(stored);
  // Halide cannot see that the iterations of a scatter touch different elements.
  return last_update(out).allow_race_conditions();
}

Expr Kernel::written(const Index& at) {
  if (!output_) define_output({Halide::undef(halide_type(results()[0].dtype()))});
  return output()(halide_order(at));
}

std::set<std::string> Kernel::overwritable() const {
  if (!allows_in_place_ || !output_ || results().size() != 1 || pieces_ != 1 ||
      output_->num_update_definitions() != 1) {
    return {};
  }
  std::set<std::string> names = ir::buffers_read_in_place(*output_);
  std::erase_if(names, [&](const std::string& name) {
    return trace_.arguments.at(name).type() != results()[0].type();
  });
  return names;
}

bool Kernel::is_constant(const Tensor& tensor) const {
  const auto fixed = [&](const Halide::Argument& argument) {
    return setup_.constant_buffers.contains(argument.name);
  };
  return fusewright::is_constant(tensor.shape()) &&
         std::ranges::all_of(tensor.func().infer_arguments(), fixed);
}

Tensor Kernel::precompute(const Tensor& tensor) {
  ensure(is_constant(tensor), "only a constant can be precomputed");
  Tensor loaded = trace_.argument(tensor.type());
  precomputed_.push_back({tensor, trace_.buffers.back().name()});
  return loaded;
}

}  // namespace fusewright
