#include <fusewright/generators/gpu/host.h>

#include <fmt/format.h>

#include <ranges>
#include <span>

#include <fusewright/generators/gpu/print.h>
#include <fusewright/generators/gpu/print_template.h>
#include <fusewright/runtime/gpu/launch.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;
using Halide::Expr;

// The encoded steps are calls of these names. A string among their arguments names a buffer.
constexpr const char* buffers_step = "buffers";
constexpr const char* scratch_step = "scratch";  // the name, and the bytes
constexpr const char* launch_step = "launch";    // the kernel, a `LaunchShape`, and the arguments
constexpr size_t shape_fields = sizeof(runtime::LaunchShape) / sizeof(int32_t);

std::string kernel_name(int which) { return fmt::format("launch_{}", which); }

Expr pointer(const std::string& name) { return Variable::make(Halide::Handle(), name); }

Expr step(const char* kind, const std::vector<Expr>& arguments) {
  return Call::make(Halide::Int(32), kind, arguments, Call::Extern);
}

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

/// The fields of a `TensorMapShape`.
std::vector<Expr> words_of(const TensorMap& map, const Template& instance) {
  using Shape = runtime::TensorMapShape;
  const bool is_wide = instance.buffers.at(map.buffer).type.bytes() == 4;
  const auto type = static_cast<int>(map.rounds_to_tf32 ? Shape::tf32
                                     : is_wide          ? Shape::f32
                                                        : Shape::u16);
  return {map.buffer, type, map.columns, map.rows, map.row_bytes, map.box_columns, map.box_rows};
}

class HostWriter {
 public:
  explicit HostWriter(const HostCode& code) : code_(code), image_(code.image) {}

  Stmt write() {
    Stmt rest = write(code_.launches.steps);
    for (const Expr& encoded : code_.encoded | std::views::drop(1) | std::views::reverse) {
      // Halide has put the common parts of each step into lets around it.
      const Expr whole = substitute_in_all_lets(encoded);
      const Call& call = *whole.as<Call>();
      const std::string& name = call.args[0].as<StringImm>()->value;
      const std::span<const Expr> operands = std::span(call.args).subspan(1);
      rest = call.name == scratch_step ? allocate(name, operands[0], Expr(int64_t{0}), rest)
                                       : Block::make(launch(name, operands.first(shape_fields),
                                                            operands.subspan(shape_fields)),
                                                     rest);
    }
    return rest;
  }

 private:
  Stmt write(const std::vector<HostStep>& steps) {
    Stmt rest = Evaluate::make(0);
    for (const HostStep& step : std::views::reverse(steps)) {
      if (step.kind == HostStep::allocate) {
        rest = allocate(step.name, step.extent, step.counted, rest);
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

  Stmt allocate(const std::string& name, const Expr& bytes, const Expr& counted, const Stmt& rest) {
    const std::string cell = name + ".address";
    const Expr address = Load::make(Halide::UInt(64), cell, 0, {}, {}, const_true(), {});
    return LetStmt::make(
        cell, list_of({make_zero(Halide::UInt(64))}),
        Block::make(
            call_runtime("fusewright_gpu_scratch", {slots_++, bytes, counted, pointer(cell)}),
            LetStmt::make(name, reinterpret(Halide::Handle(), address), rest)));
  }

  [[nodiscard]] Stmt launch(int which) const {
    const Launch& launch = code_.launches.all[which];
    std::vector<Expr> arguments;
    arguments.reserve(launch.parameters.size());
    for (const Parameter& parameter : launch.parameters) {
      arguments.push_back(parameter.is_buffer() ? Expr(parameter.name)
                                                : Variable::make(parameter.type, parameter.name));
    }
    const std::vector<Expr> shape{min(launch.blocks, launch.max_resident), launch.threads, 0, 0, 0,
                                  code_.gpu.has_dependent_launch() ? 1 : 0};
    return this->launch(kernel_name(which), shape, arguments);
  }

  [[nodiscard]] Stmt launch(const std::string& kernel, std::span<const Expr> shape,
                            std::span<const Expr> arguments) const {
    std::vector<Expr> words;
    for (const Expr& argument : arguments) {
      const auto* buffer = argument.as<StringImm>();
      const Expr value = buffer != nullptr ? pointer(buffer->value) : argument;
      words.push_back(
          Halide::cast<uint64_t>(reinterpret(Halide::UInt(value.type().bits()), value)));
    }
    return call_runtime("fusewright_gpu_launch",
                        {image_, kernel, list_of({shape.begin(), shape.end()}), list_of(words),
                         static_cast<int>(words.size())});
  }

  const HostCode& code_;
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

std::vector<Expr> encode_host_steps(const std::vector<std::string>& buffers,
                                    const std::vector<std::shared_ptr<const Template>>& templates,
                                    const Gpu& gpu) {
  std::vector<Expr> steps{step(buffers_step, {buffers.begin(), buffers.end()})};
  for (size_t which = 0; which < templates.size(); ++which) {
    const Template& instance = *templates[which];
    std::vector<Expr> arguments;
    for (const TensorMap& map : instance.tensor_maps) {
      std::ranges::copy(words_of(map, instance), std::back_inserter(arguments));
    }
    for (const Field& field : fields_of(instance)) {
      arguments.push_back(field.size.defined() ? field.size : Expr(field.name));
    }
    for (const auto& [name, buffer] : instance.buffers) {
      if (buffer.scratch_bytes.defined())
        steps.push_back(step(scratch_step, {name, buffer.scratch_bytes}));
    }
    for (const Template::Launch& launch : instance.launches) {
      std::vector<Expr> all{entry_name(which, launch.routine),
                            launch.blocks,
                            launch.threads,
                            dynamic_shared_bytes(launch, gpu),
                            launch.persistent ? launch.blocks_per_sm : 0,
                            static_cast<int>(instance.tensor_maps.size()),
                            gpu.has_dependent_launch() ? 1 : 0};
      all.insert(all.end(), arguments.begin(), arguments.end());
      all.emplace_back(launch.step);
      steps.push_back(step(launch_step, all));
    }
  }
  return steps;
}

LoweredFunc host_function(const HostCode& code, const std::string& name) {
  Stmt body = HostWriter(code).write();
  std::vector<LoweredArgument> arguments{
      LoweredArgument("queue", Halide::Argument::InputScalar, Halide::Handle(), 0, {})};
  for (int i = 0; i < code.scalars; ++i) {
    arguments.emplace_back(fmt::format("size{}", i), Halide::Argument::InputScalar, Halide::Int(32),
                           0, Halide::ArgumentEstimates());
  }
  for (const Expr& each : code.encoded.at(0).as<Call>()->args) {
    // Only the address is read, so the type and the shape do not matter.
    const std::string& buffer = each.as<StringImm>()->value;
    arguments.emplace_back(buffer, Halide::Argument::InputBuffer, Halide::UInt(8), 0,
                           Halide::ArgumentEstimates());
    const Expr descriptor = Variable::make(Halide::type_of<halide_buffer_t*>(), buffer + ".buffer");
    body = LetStmt::make(
        buffer, Call::make(Halide::Handle(), Call::buffer_get_host, {descriptor}, Call::Extern),
        body);
  }
  return {name, arguments, body, Halide::LinkageType::ExternalPlusArgv};
}

}  // namespace fusewright::gpu
