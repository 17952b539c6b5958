#include <fusewright/generators/gpu/host.h>

#include <fmt/format.h>

#include <ranges>

#include <fusewright/generators/gpu/print.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;
using Halide::Expr;

std::string kernel_name(int which) { return fmt::format("launch_{}", which); }

Expr pointer(const std::string& name) { return Variable::make(Halide::Handle(), name); }

/// The address of `values`, on the stack.
Expr list_of(const std::vector<Expr>& values) {
  return Call::make(Halide::Handle(), Call::make_struct, values, Call::Intrinsic);
}

/// Calls the runtime, and returns its status unless that is 0.
Stmt call_runtime(const char* function, std::vector<Expr> arguments) {
  arguments.insert(arguments.begin(), pointer("queue"));
  const std::string name = unique_name("status");
  const Expr status = Variable::make(Halide::Int(32), name);
  return LetStmt::make(name, Call::make(Halide::Int(32), function, arguments, Call::Extern),
                       AssertStmt::make(status == 0, status));
}

class HostWriter {
 public:
  HostWriter(const Launches& launches, const std::string& image)
      : launches_(launches), image_(image) {}

  Stmt write(const std::vector<HostStep>& steps) {
    Stmt rest = Evaluate::make(0);
    for (const HostStep& step : std::views::reverse(steps)) {
      if (step.kind == HostStep::allocate) {
        rest = allocate(step, rest);
      } else if (step.kind == HostStep::launch) {
        rest = Block::make(launch(step.which), rest);
      } else {
        rest = Block::make(
            For::make(step.name, step.first, step.extent, ForType::Serial, Halide::Partition::Never,
                      Halide::DeviceAPI::None, write(step.body)),
            rest);
      }
    }
    return rest;
  }

 private:
  Stmt allocate(const HostStep& step, const Stmt& rest) {
    const std::string cell = step.name + ".address";
    const Expr address = Load::make(Halide::UInt(64), cell, 0, {}, {}, const_true(), {});
    return LetStmt::make(
        cell, list_of({make_zero(Halide::UInt(64))}),
        Block::make(call_runtime("fusewright_gpu_scratch",
                                 {slots_++, step.extent, step.counted, pointer(cell)}),
                    LetStmt::make(step.name, reinterpret(Halide::Handle(), address), rest)));
  }

  [[nodiscard]] Stmt launch(int which) const {
    const Launch& launch = launches_.all[which];
    std::vector<Expr> words;
    for (const Parameter& parameter : launch.parameters) {
      const Expr value = parameter.is_buffer() ? pointer(parameter.name)
                                               : Variable::make(parameter.type, parameter.name);
      words.push_back(
          Halide::cast<uint64_t>(reinterpret(Halide::UInt(value.type().bits()), value)));
    }
    return call_runtime("fusewright_gpu_launch",
                        {image_, kernel_name(which), min(launch.blocks, launch.max_resident),
                         launch.threads, list_of(words), static_cast<int>(words.size())});
  }

  const Launches& launches_;
  Expr image_;
  int slots_ = 0;
};

}  // namespace

std::string print_kernels(const Launches& launches) {
  std::string source;
  for (int i = 0; i < std::ssize(launches.all); ++i) {
    source += '\n' + print_kernel(launches.all[i], kernel_name(i));
  }
  return source;
}

LoweredFunc host_function(const Launches& launches, const std::string& image,
                          const std::string& name) {
  Stmt body = HostWriter(launches, image).write(launches.steps);
  std::vector<LoweredArgument> arguments{
      LoweredArgument("queue", Halide::Argument::InputScalar, Halide::Handle(), 0, {})};
  for (const LoweredArgument& argument : launches.arguments) {
    arguments.push_back(argument);
    if (!argument.is_buffer()) continue;
    const Expr buffer =
        Variable::make(Halide::type_of<halide_buffer_t*>(), argument.name + ".buffer");
    body = LetStmt::make(
        argument.name, Call::make(Halide::Handle(), Call::buffer_get_host, {buffer}, Call::Extern),
        body);
  }
  return {name, arguments, body, Halide::LinkageType::ExternalPlusArgv};
}

}  // namespace fusewright::gpu
