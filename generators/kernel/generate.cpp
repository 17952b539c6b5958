#include <fusewright/generators/kernel/generate.h>

#include <algorithm>
#include <ranges>

#include <fusewright/dsl/halide/faults.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/legalize.h>
#include <fusewright/fusion/merge.h>
#include <fusewright/fusion/report/report.h>
#include <fusewright/fusion/schedule.h>
#include <fusewright/generators/gpu/host.h>
#include <fusewright/generators/gpu/print_template.h>
#include <fusewright/generators/kernel/workload_key.h>
#include <fusewright/generators/support/in_parallel.h>
#include <fusewright/runtime/gpu/launch.h>
#include <fusewright/runtime/gpu/limits.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/unscheduled.h>

namespace fusewright {

/// A prepack as an expression. The sources of equal ones differ in the names of stages.
struct PrepackDefinition {
  [[nodiscard]] bool computes_same(const PrepackDefinition& other) const {
    if (types != other.types) return false;
    std::map<std::string, std::string> renamed;
    for (size_t i = 0; i < buffers.size(); ++i) renamed[buffers[i]] = other.buffers[i];
    return ir::same_value(value, other.value, renamed);
  }

  Expr value;
  std::vector<std::string> buffers;
  std::vector<TensorType> types;  ///< Of those buffers, then of the result.
  std::shared_ptr<GeneratedKernel> kernel;
};

/// The kernels of a group, with what must be done about them in the order of the groups.
struct KernelGenerator::Draft {
  GeneratedGroup generated;
  std::vector<PrepackDefinition> prepacks;
  std::vector<std::string> warnings;
};

namespace {

/// A trace of a group, whose inputs are the pipeline's arguments.
class GroupTrace {
 public:
  using Templates = std::vector<std::shared_ptr<const gpu::Template>>;

  GroupTrace(const Group& group, const std::vector<Value>& outputs, const Processor& processor,
             std::optional<std::vector<bool>> outcomes, const Dim::Bindings& sizes = {})
      : trace(std::move(outcomes)), origin_(group.anchor->describe()) {
    for (const auto& [symbol, size] : sizes) trace.bind(symbol, size);
    const GroupInputs inputs(group, processor);
    arguments_.insert(inputs.positions.begin(), inputs.positions.end());
    constants = inputs.constant_buffers;
    results = merge(group, inputs.tensors, outputs);
  }

  /// Makes a precomputed tensor an argument. Its kernel is for the baseline instruction set, so
  /// that weights do not depend on the machine that compiles them.
  void add_prepack(const Kernel::Precomputed& precomputed,
                   std::vector<PrepackDefinition>& prepacks) {
    const Tensor& tensor = precomputed.tensor;
    const Expr value = ir::expand(tensor(axis_vars(tensor.rank())));
    const std::vector<std::string> buffers = ir::buffers_read(tensor.func());
    std::vector<TensorType> types;
    types.reserve(buffers.size());
    for (const std::string& name : buffers) types.push_back(trace.arguments.at(name).type());

    Kernel kernel(trace, {.results = {tensor}});
    schedule_elementwise(kernel);
    const auto made = std::make_shared<GeneratedKernel>(
        finish_on_cpu(kernel.output(), kernel.shape(), Isa::baseline, false));
    prepacks.push_back({value, buffers, joined(types, {tensor.type()}), made});
    arguments_.emplace(precomputed.buffer, Prepack{tensor.type(), made});
  }

  GeneratedKernel finish(Kernel& kernel) {
    const std::optional<Gpu>& gpu = kernel.processor().gpu;
    if (!gpu) {
      const std::set<int> overwritable = positions_of(kernel.overwritable());
      GeneratedKernel made = finish_on_cpu(kernel.output(), kernel.shape(), kernel.isa());
      made.overwritable = overwritable;
      if (const std::optional<Kernel::RowTiling>& tiling = kernel.row_tiling()) {
        made.rows = tiling->count;
        made.sliced = positions_of(tiling->sliced);
      }
      return made;
    }
    return finish_on_gpu(kernel.has_output() ? std::optional(kernel.output()) : std::nullopt,
                         kernel.shape(), kernel.results().size(), *gpu, kernel.templates());
  }

  GeneratedKernel finish_on_cpu(const Halide::Func& output, const Shape& shape, Isa isa,
                                bool symbolic = true, const Autoscheduler& autoscheduler = {}) {
    legalize(output, isa, autoscheduler.name.empty());
    const std::vector<std::string> buffers = ir::buffers_read(output);
    const std::string pipeline = serialized({output, list_extents(buffers, shape)});
    const std::vector<std::string> symbols = symbolic ? trace.symbols : std::vector<std::string>{};
    return {{pipeline, isa, static_cast<int>(symbols.size()), origin_, autoscheduler},
            symbols,
            inputs_for(buffers)};
  }

  GeneratedKernel finish_on_gpu(const std::optional<Halide::Func>& output, const Shape& shape,
                                size_t results, const Gpu& gpu, const Templates& templates = {}) {
    std::vector<Halide::Func> funcs;
    std::set<std::string> used;
    if (output) {
      legalize(*output, gpu);
      const std::vector<std::string> buffers = ir::buffers_read(*output);
      funcs = {*output, list_extents(buffers, shape)};
      used.insert(buffers.begin(), buffers.end());
    }
    std::string source;
    for (size_t i = 0; i < templates.size(); ++i) {
      source += gpu::print_template(*templates[i], i, gpu);
      for (const auto& [name, buffer] : templates[i]->buffers) used.insert(name);
    }
    // The others are scratch memory and results.
    std::erase_if(used, [&](const std::string& name) { return !arguments_.contains(name); });
    const std::vector<std::string> inputs(used.begin(), used.end());
    std::vector<std::string> buffers = inputs;
    for (size_t i = 0; i < results; ++i) buffers.push_back(gpu::result_buffer(i, results));
    constexpr size_t max_arguments =
        runtime::max_kernel_arguments - 16 * (runtime::max_tensor_maps + 1);
    require(templates.empty() || buffers.size() + trace.symbols.size() <= max_arguments,
            "{}: a GPU kernel cannot take {} tensors", origin_, buffers.size());
    funcs.push_back(list_of("host", gpu::encode_host_steps(buffers, templates, gpu)));
    return {{serialized(funcs), gpu, static_cast<int>(trace.symbols.size()), origin_, {}, source},
            trace.symbols,
            inputs_for(inputs)};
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
    return list_of("extents", extents);
  }

  static Halide::Func list_of(const char* name, const std::vector<Expr>& values) {
    Halide::Func list = ir::func_named(name);
    list() = Halide::Tuple(values);
    legalize(list, Isa::baseline);
    return list;
  }

  static std::string serialized(const std::vector<Halide::Func>& funcs) {
    std::vector<uint8_t> bytes;
    Halide::serialize_pipeline(Halide::Pipeline(funcs), bytes);
    return {bytes.begin(), bytes.end()};
  }

  [[nodiscard]] std::vector<std::variant<int, Prepack>> inputs_for(
      const std::vector<std::string>& buffers) const {
    std::vector<std::variant<int, Prepack>> inputs;
    inputs.reserve(buffers.size());
    for (const std::string& name : buffers) inputs.push_back(arguments_.at(name));
    return inputs;
  }

  /// Which of the group's inputs those buffers are. A prepack is none.
  [[nodiscard]] std::set<int> positions_of(const std::set<std::string>& buffers) const {
    std::set<int> positions;
    for (const std::string& name : buffers) {
      if (const int* input = std::get_if<int>(&arguments_.at(name))) positions.insert(*input);
    }
    return positions;
  }

  std::string origin_;
  std::map<std::string, std::variant<int, Prepack>> arguments_;
};

/// The outcomes for the next variant, in depth-first order with true before false. So each variant
/// need only state what it assumed true: those before it took the other cases.
std::optional<std::vector<bool>> next_outcomes(const std::vector<Trace::Predicate>& predicates) {
  std::vector<bool> outcomes;
  std::ranges::transform(predicates, std::back_inserter(outcomes), &Trace::Predicate::outcome);
  while (!outcomes.empty() && !outcomes.back()) outcomes.pop_back();
  if (outcomes.empty()) return std::nullopt;
  outcomes.back() = false;
  return outcomes;
}

std::vector<GeneratedKernel> generate_kernel(const Group& group, const std::vector<Value>& outputs,
                                             const Processor& processor, const Config& config,
                                             Precision precision,
                                             std::vector<PrepackDefinition>& prepacks) {
  std::vector<GeneratedKernel> variants;
  for (std::optional outcomes = std::vector<bool>{}; outcomes;) {
    GroupTrace traced(group, outputs, processor, outcomes);
    int pieces = 1;
    bool is_batch_invariant = true;
    const auto generate_piece = [&](int piece) {
      Kernel kernel(traced.trace, {.results = traced.results,
                                   .anchor = group.anchor,
                                   .processor = processor,
                                   .config = config,
                                   .constant_buffers = traced.constants,
                                   .precision = precision,
                                   .piece = piece});
      schedule(kernel, group);
      for (const auto& precomputed : kernel.precomputed())
        traced.add_prepack(precomputed, prepacks);
      pieces = kernel.pieces();
      is_batch_invariant &= kernel.is_batch_invariant();
      GeneratedKernel made = traced.finish(kernel);
      made.knobs = kernel.knobs();
      return made;
    };
    GeneratedKernel& variant = variants.emplace_back(generate_piece(0));
    for (int piece = 1; piece < pieces; ++piece)
      variant.later_pieces.push_back(generate_piece(piece));
    Shape assumed;
    for (const auto& [nonnegative, outcome, bits] : traced.trace.predicates) {
      if (bits == Trace::Bits::may_differ) variant.decisive.push_back(nonnegative);
      if (outcome) assumed.push_back(nonnegative);
    }
    for (const Dim& each : assumed) variant.nonnegative = min(variant.nonnegative, each);
    if (is_batch_invariant) variant.assumed = assumed;
    outcomes = next_outcomes(traced.trace.predicates);
  }
  return variants;
}

/// An autoscheduler needs sizes, and may count on them.
GeneratedKernel autoschedule(const Group& group, const std::vector<Value>& outputs,
                             const Processor& processor, const Tuned& tuned) {
  const Record& record = tuned.record;
  const std::string& name = record.candidate.autoscheduler;
  require(!processor.gpu, "{} is not for a GPU", name);
  GroupTrace traced(group, outputs, processor, std::nullopt, tuned.sizes);
  Kernel kernel(traced.trace, {traced.results, group.anchor, processor});
  leave_unscheduled(kernel);
  GeneratedKernel made = traced.finish_on_cpu(kernel.output(), kernel.shape(), processor.isa, true,
                                              {name, record.threads});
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
      variant.decisive.push_back(nonnegative);
      all.kernels[i].push_back(std::move(variant));
    }
  }
}

std::vector<GeneratedCheck> generate_checks(const Group& group,
                                            const std::vector<Processor>& processors) {
  constexpr size_t max_in_a_kernel = 32;
  // On a CPU checks are scalar loops, which gain nothing from a wider instruction set.
  const Processor& processor = processors.front();
  GroupTrace traced(group, {}, processor, std::nullopt);
  const std::vector<Check> all = traced.trace.checks;
  std::vector<GeneratedCheck> kernels;
  for (size_t first = 0; first < all.size(); first += max_in_a_kernel) {
    const std::vector checks(all.begin() + first,
                             all.begin() + std::min(first + max_in_a_kernel, all.size()));
    const Shape shape{checks.size(), 2};
    GeneratedCheck& check = kernels.emplace_back(
        processor.gpu
            ? traced.finish_on_gpu(gpu::schedule_checks(traced.trace, checks, *processor.gpu),
                                   shape, 1, *processor.gpu)
            : traced.finish_on_cpu(find_faults(checks).func(), shape, processor.isa));
    for (const auto& [values, valid, positions, home, wording] : checks) {
      check.complaints.push_back({wording.before, wording.between, wording.after, home});
    }
  }
  return kernels;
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
                                 std::vector<Record> records, Warn warn, Precision precision)
    : processors_(std::move(processors)),
      config_(std::move(config)),
      records_(std::move(records)),
      warn_(std::move(warn)),
      precision_(precision) {}

KernelGenerator::~KernelGenerator() = default;

std::string KernelGenerator::literals(const Group& group) const {
  return literals_of(group, processors_.front());
}

void KernelGenerator::generate_ahead(const Grouping& grouping) {
  std::vector<std::pair<const Group*, std::unique_ptr<Draft>*>> distinct;
  const std::vector<const Group*> groups = kernel_groups(grouping);
  for (const Processor& processor : processors_)
    report_changed_kernels(groups, processor, records_, warn_);
  for (const Group* group : groups) {
    if (const auto [entry, is_new] = drafts_.try_emplace(key_of(*group)); is_new)
      distinct.emplace_back(group, &entry->second);
  }
  in_parallel(distinct.size(), [&](size_t i) {
    try {
      *distinct[i].second = draft(*distinct[i].first);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `generate` meets it again
    }
  });
}

GeneratedGroup KernelGenerator::generate(const Group& group) {
  const auto [entry, is_new] = by_structure_.try_emplace(key_of(group));
  GeneratedGroup& generated = entry->second;
  // A check's complaints name the nodes.
  if (is_new || !generated.checks.empty()) generated.checks = generate_checks(group, processors_);
  if (!is_new) return generated;
  std::unique_ptr<Draft> made = std::move(drafts_[entry->first]);
  if (made == nullptr) made = draft(group);
  std::ranges::for_each(made->warnings, warn_);
  // Kernels that pack one weight in the same way must share a prepack, or it would be held twice.
  for (const PrepackDefinition& prepack : made->prepacks) {
    const auto same = std::ranges::find_if(
        prepacks_, [&](const auto& each) { return prepack.computes_same(each); });
    if (same == prepacks_.end()) {
      prepacks_.push_back(prepack);
    } else {
      prepack.kernel->source = same->kernel->source;
    }
  }
  generated.kernels = std::move(made->generated.kernels);
  return generated;
}

std::string KernelGenerator::key_of(const Group& group) const {
  return structure_of(group) + literals(group);
}

std::unique_ptr<KernelGenerator::Draft> KernelGenerator::draft(const Group& group) const {
  auto made = std::make_unique<Draft>();
  for (const Processor& processor : std::views::reverse(processors_))
    append_variants(made->generated, generate_for(group, processor, *made));
  return made;
}

GeneratedGroup KernelGenerator::generate_for(const Group& group, const Processor& processor,
                                             Draft& draft) const {
  const Warn warn = [&](const std::string& message) { draft.warnings.push_back(message); };
  const auto with = [&](const Config& config) {
    return for_each_kernel(group, [&](const std::vector<Value>& outputs) {
      return generate_kernel(group, outputs, processor, config, precision_, draft.prepacks);
    });
  };
  const GeneratedGroup general = with(config_);
  GeneratedGroup all;
  for (const Tuned& tuned : tuned_for(group, processor, general.knobs(), records_, warn)) {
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
      warn(fmt::format("{}: the record is not used: {}", tuned.record.origin, error.what()));
    }
  }
  append_variants(all, general);
  return all;
}

}  // namespace fusewright
