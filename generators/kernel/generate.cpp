#include <fusewright/generators/kernel/generate.h>

#include <algorithm>
#include <ranges>

#include <fusewright/dsl/halide/faults.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/legalize.h>
#include <fusewright/fusion/merge.h>
#include <fusewright/fusion/schedule.h>
#include <fusewright/generators/kernel/workload_key.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/unscheduled.h>

namespace fusewright {

/// Kernels that pack one weight in the same way must share a recipe, or it would be held twice.
/// Their sources differ in the names of stages, so recipes are compared as expressions.
class RecipeBook {
 public:
  struct Entry {
    Expr value;
    std::vector<std::string> buffers;
    std::vector<TensorType> types;  ///< Of those buffers, then of the result.
    KernelSource source;
  };

  /// The source of the first entry that computes the same.
  KernelSource share(Entry entry) {
    for (const Entry& known : entries_) {
      if (known.types != entry.types) continue;
      std::map<std::string, std::string> renamed;
      for (size_t i = 0; i < entry.buffers.size(); ++i)
        renamed[entry.buffers[i]] = known.buffers[i];
      if (ir::same_value(entry.value, known.value, renamed)) return known.source;
    }
    return entries_.emplace_back(std::move(entry)).source;
  }

 private:
  std::vector<Entry> entries_;
};

namespace {

/// A trace of a group, whose inputs are the pipeline's arguments.
class GroupTrace {
 public:
  GroupTrace(const Group& group, const std::vector<Value>& outputs,
             std::optional<std::vector<bool>> answers, const Dim::Bindings& sizes = {})
      : trace(std::move(answers)), origin_(group.anchor->describe()) {
    for (const auto& [symbol, size] : sizes) trace.bind(symbol, size);
    std::vector<Tensor> inputs;
    for (const Value& value : group.inputs) {
      inputs.push_back(trace.argument(value.type(), value.label()));
      arguments_.emplace(trace.buffers.back().name(), static_cast<int>(inputs.size()) - 1);
      if (storage_of(value).node().constant) constants.insert(trace.buffers.back().name());
    }
    results = merge(group, inputs, outputs);
  }

  /// Makes a precomputed tensor an argument. Its kernel is for the baseline instruction set, so
  /// that weights do not depend on the machine that compiles them.
  void add_recipe(const Kernel::Precomputed& precomputed, RecipeBook& book) {
    const Tensor& tensor = precomputed.tensor;
    const Expr value = ir::expand(tensor(axis_vars(tensor.rank())));
    const std::vector<std::string> buffers = ir::buffers_read(tensor.func());
    std::vector<TensorType> types;
    types.reserve(buffers.size());
    for (const std::string& name : buffers) types.push_back(trace.arguments.at(name).type());

    Kernel kernel(trace, {.results = {tensor}});
    schedule_elementwise(kernel);
    GeneratedKernel made = finish(kernel.output(), kernel.shape(), Isa::baseline, false);
    made.source = book.share({value, buffers, joined(types, {tensor.type()}), made.source});
    arguments_.emplace(
        precomputed.buffer,
        Recipe{precomputed.tensor.type(), std::make_shared<GeneratedKernel>(std::move(made))});
  }

  GeneratedKernel finish(const Halide::Func& output, const Shape& shape, const Processor& processor,
                         bool symbolic = true, const Autoscheduler& autoscheduler = {}) {
    legalize(output, processor, autoscheduler.name.empty());
    const std::vector<std::string> buffers = ir::buffers_read(output);
    std::vector<uint8_t> bytes;
    Halide::serialize_pipeline(Halide::Pipeline({output, list_extents(buffers, shape)}), bytes);
    const std::vector<std::string> symbols = symbolic ? trace.symbols : std::vector<std::string>{};
    GeneratedKernel kernel{{{bytes.begin(), bytes.end()},
                            processor,
                            static_cast<int>(symbols.size()),
                            origin_,
                            autoscheduler},
                           symbols};
    for (const std::string& name : buffers) kernel.inputs.push_back(arguments_.at(name));
    return kernel;
  }

  Trace trace;
  std::vector<Tensor> results;
  std::set<std::string> constants;

 private:
  /// Serializing drops what is known of an argument's shape, so the shapes travel as a second
  /// output.
  [[nodiscard]] Halide::Func list_extents(const std::vector<std::string>& buffers,
                                          const Shape& result) const {
    std::vector<Expr> extents;
    const auto append = [&](const Shape& shape) {
      extents.insert(extents.end(), shape.rbegin(), shape.rend());
    };
    for (const std::string& name : buffers) append(trace.arguments.at(name).shape());
    append(result);
    extents.emplace_back(0);  // a Tuple may not be empty
    Halide::Func list = ir::func_named("extents");
    list() = Halide::Tuple(extents);
    legalize(list, Isa::baseline);
    return list;
  }

  std::string origin_;
  std::map<std::string, std::variant<int, Recipe>> arguments_;
};

/// The answers for the next variant, in depth-first order with true before false. So each variant
/// need only state what it assumed true: those before it took the other cases.
std::optional<std::vector<bool>> next_answers(const std::vector<Trace::Question>& questions) {
  std::vector<bool> answers;
  std::ranges::transform(questions, std::back_inserter(answers), &Trace::Question::answer);
  while (!answers.empty() && !answers.back()) answers.pop_back();
  if (answers.empty()) return std::nullopt;
  answers.back() = false;
  return answers;
}

std::vector<GeneratedKernel> generate_kernel(const Group& group, const std::vector<Value>& outputs,
                                             const Processor& processor, const Config& config,
                                             RecipeBook& recipes) {
  std::vector<GeneratedKernel> variants;
  for (std::optional answers = std::vector<bool>{}; answers;) {
    GroupTrace traced(group, outputs, answers);
    Kernel kernel(traced.trace,
                  {traced.results, group.anchor, processor, config, traced.constants});
    schedule(kernel, group);
    for (const auto& precomputed : kernel.precomputed()) traced.add_recipe(precomputed, recipes);

    GeneratedKernel& variant =
        variants.emplace_back(traced.finish(kernel.output(), kernel.shape(), processor));
    variant.knobs = kernel.knobs();
    for (const auto& [nonnegative, answer] : traced.trace.questions) {
      if (answer) variant.nonnegative = min(variant.nonnegative, nonnegative);
    }
    answers = next_answers(traced.trace.questions);
  }
  return variants;
}

/// An autoscheduler needs sizes, and may count on them.
GeneratedKernel autoschedule(const Group& group, const std::vector<Value>& outputs,
                             const Processor& processor, const Tuned& tuned) {
  const Record& record = tuned.record;
  const std::string& name = record.candidate.autoscheduler;
  require(!processor.gpu, "{} is not for a GPU", name);
  GroupTrace traced(group, outputs, std::nullopt, tuned.sizes);
  Kernel kernel(traced.trace, {traced.results, group.anchor, processor});
  leave_unscheduled(kernel);
  GeneratedKernel made =
      traced.finish(kernel.output(), kernel.shape(), processor, true, {name, record.threads});
  require(made.symbols.empty(), "an autoscheduler cannot be told the sizes {}", made.symbols);
  made.source.origin += fmt::format(", as {} says", record.origin);
  return made;
}

/// The variants of each kernel of a group, from `make(outputs)`.
template <typename Make>
GeneratedGroup for_each_kernel(const Group& group, const Make& make) {
  GeneratedGroup generated;
  for (const std::vector<Value>& outputs : group.outputs_by_shape()) {
    generated.kernels.push_back(product(outputs[0].shape()) == 0 ? std::vector<GeneratedKernel>{}
                                                                 : make(outputs));
  }
  return generated;
}

void append_variants(GeneratedGroup& all, const GeneratedGroup& more, const Dim& nonnegative = 0) {
  all.kernels.resize(more.kernels.size());
  for (size_t i = 0; i < more.kernels.size(); ++i) {
    for (GeneratedKernel variant : more.kernels[i]) {
      variant.nonnegative = min(variant.nonnegative, nonnegative);
      all.kernels[i].push_back(std::move(variant));
    }
  }
}

std::optional<GeneratedCheck> generate_check(const Group& group,
                                             const std::vector<Processor>& processors) {
  GroupTrace traced(group, {}, std::nullopt);
  const std::vector<Check>& checks = traced.trace.checks;
  if (checks.empty()) return std::nullopt;
  // On a CPU checks are scalar loops, which gain nothing from a wider instruction set.
  const Processor& processor = processors.front();
  const Halide::Func faults = processor.gpu ? gpu::schedule_checks(traced.trace, *processor.gpu)
                                            : find_faults(checks).func();
  GeneratedCheck check{traced.finish(faults, {checks.size(), 2}, processor)};
  for (const auto& [values, valid, positions, shape, wording] : checks) {
    check.complaints.push_back({wording.before, wording.between, wording.after, shape});
  }
  return check;
}

}  // namespace

Knobs GeneratedGroup::knobs() const {
  Knobs all;
  for (const std::vector<GeneratedKernel>& variants : kernels) {
    for (const GeneratedKernel& variant : variants)
      all.insert(variant.knobs.begin(), variant.knobs.end());
  }
  return all;
}

KernelGenerator::KernelGenerator(std::vector<Processor> processors, Config config,
                                 std::vector<Record> records, Warn warn)
    : recipes_(std::make_unique<RecipeBook>()),
      processors_(std::move(processors)),
      config_(std::move(config)),
      records_(std::move(records)),
      warn_(std::move(warn)) {}

KernelGenerator::~KernelGenerator() = default;

GeneratedGroup KernelGenerator::generate(const Group& group) {
  const auto [entry, is_new] = by_structure_.try_emplace(structure_of(group));
  GeneratedGroup& generated = entry->second;
  // A check's complaints name the nodes.
  if (is_new || generated.check) generated.check = generate_check(group, processors_);
  if (is_new) {
    for (const Processor& processor : std::views::reverse(processors_)) {
      append_variants(generated, generate_for(group, processor));
    }
  }
  return generated;
}

GeneratedGroup KernelGenerator::generate_for(const Group& group, const Processor& processor) {
  const auto with = [&](const Config& config) {
    return for_each_kernel(group, [&](const std::vector<Value>& outputs) {
      return generate_kernel(group, outputs, processor, config, *recipes_);
    });
  };
  const GeneratedGroup general = with(config_);
  GeneratedGroup all;
  for (const Tuned& tuned : tuned_for(group, processor, general.knobs(), records_, warn_)) {
    const Candidate& candidate = tuned.record.candidate;
    const auto left_to_halide = [&](const std::vector<Value>& outputs) {
      return std::vector{autoschedule(group, outputs, processor, tuned)};
    };
    try {
      Config config = config_;
      config.insert(candidate.knobs.begin(), candidate.knobs.end());
      append_variants(
          all,
          candidate.autoscheduler.empty() ? with(config) : for_each_kernel(group, left_to_halide),
          tuned.nonnegative);
      if (tuned.nonnegative.is_nonnegative()) return all;
    } catch (const Error& error) {
      warn_(fmt::format("{}: the record is not used: {}", tuned.record.origin, error.what()));
    }
  }
  append_variants(all, general);
  return all;
}

}  // namespace fusewright
