#include <fusewright/schedules/lowering/footprint.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <memory>

#include <fusewright/dsl/halide/target.h>
#include <fusewright/schedules/lowering/launches.h>

// libHalide exports this, but Halide.h has only the form that prints to standard error.
namespace Halide::Internal {
std::string print_loop_nest(const std::vector<Function>& outputs);
}

namespace fusewright::ir {
namespace {

using namespace Halide::Internal;

/// Halide lowers the checks that our kernels go without, and warns that they will fail wherever its
/// estimate of a tile's bounds is too wide.
auto mute_warnings() {
  const auto restore = [](std::streambuf* buffer) { std::cerr.rdbuf(buffer); };
  return std::unique_ptr<std::streambuf, decltype(restore)>(std::cerr.rdbuf(nullptr));
}

class FootprintReader : public IRMutator {
 public:
  explicit FootprintReader(Footprint& footprint) : footprint_(footprint) {}

  void note_peaks() {
    for (const auto& live : moments_) {
      int64_t scratch = 0;
      int64_t registers = 0;
      for (const auto& [name, bytes] : live) (moves_[name] ? scratch : registers) += bytes;
      footprint_.scratch_bytes = std::max(footprint_.scratch_bytes, scratch);
      footprint_.register_bytes = std::max(footprint_.register_bytes, registers);
    }
  }

 private:
  using IRMutator::visit;

  Stmt visit(const For* loop) override {
    if (loop->is_parallel()) {
      footprint_.tasks = std::max(footprint_.tasks, as_const_int(loop->extent).value_or(1));
    }
    return IRMutator::visit(loop);
  }

  Stmt visit(const Atomic* atomic) override {
    footprint_.atomics = true;
    return IRMutator::visit(atomic);
  }

  Halide::Expr visit(const Load* load) override {
    moves_[load->name] |= !is_const(load->index);
    return IRMutator::visit(load);
  }

  Stmt visit(const Store* store) override {
    moves_[store->name] |= !is_const(store->index);
    return IRMutator::visit(store);
  }

  Stmt visit(const Allocate* allocation) override {
    const int64_t bytes =
        int64_t{allocation->constant_allocation_size()} * allocation->type.bytes();
    live_[allocation->name] = bytes;
    moments_.push_back(live_);
    Stmt same = IRMutator::visit(allocation);
    live_.erase(allocation->name);
    return same;
  }

  Stmt visit(const Free* release) override {
    live_.erase(release->name);
    return release;
  }

  Footprint& footprint_;
  std::map<std::string, bool> moves_;
  std::map<std::string, int64_t> live_;
  std::vector<std::map<std::string, int64_t>> moments_;  // what was live after each allocation
};

Footprint footprint_on(const Gpu& device, const Halide::Func& output) {
  const gpu::Launches launches = gpu::lower_launches(output, output.infer_arguments(), device);
  Footprint footprint{.launches = static_cast<int>(launches.all.size())};
  for (const gpu::Launch& launch : launches.all) {
    footprint.tasks = std::max(footprint.tasks, as_const_int(launch.blocks).value_or(1));
    footprint.threads = std::max<int64_t>(footprint.threads, launch.threads);
    footprint.shared_bytes = std::max(footprint.shared_bytes, launch.shared_bytes);
    footprint.register_bytes = std::max(footprint.register_bytes, launch.register_bytes);
  }
  return footprint;
}

}  // namespace

Footprint footprint_of(const Halide::Func& output, const Processor& processor) {
  const auto muted = mute_warnings();
  if (processor.gpu) return footprint_on(*processor.gpu, output);
  const Halide::Target target = kernel_target();
  Footprint footprint;
  FootprintReader reader(footprint);
  Halide::Pipeline pipeline(output);
  pipeline.add_custom_lowering_pass(&reader, [] {});
  pipeline.compile_to_module(pipeline.infer_arguments(), "kernel", target);
  reader.note_peaks();
  return footprint;
}

std::string loop_nest_of(const Halide::Func& output) {
  const auto muted = mute_warnings();
  return print_loop_nest({output.function()});
}

Footprint footprint_of(const gpu::Template& instance) {
  Footprint footprint{.launches = 0, .register_bytes = instance.accumulator_bytes};
  for (const gpu::Template::Launch& launch : instance.launches) {
    const int64_t blocks = as_const_int(simplify(launch.blocks)).value_or(1);
    if (blocks == 0) continue;
    // The figures are those of the main launch, which has the most shared memory.
    if (footprint.launches++ > 0 && launch.shared_bytes < footprint.shared_bytes) continue;
    footprint.tasks = blocks;
    footprint.threads = launch.threads;
    footprint.shared_bytes = launch.shared_bytes;
  }
  return footprint;
}

std::string loop_nest_of(const gpu::Template& instance) {
  std::string text;
  for (const gpu::Template::Launch& launch : instance.launches)
    text += "template " + launch.routine + '\n';
  for (const std::string& declaration : instance.declarations) text += "  " + declaration + '\n';
  return text;
}

}  // namespace fusewright::ir
