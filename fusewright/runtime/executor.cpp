#include <fusewright/runtime/executor.h>

#include <HalideRuntime.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstring>

#include <fusewright/runtime/dims.h>
#include <fusewright/runtime/isa.h>

namespace fusewright::runtime {
namespace {

// Stands in for the address of an empty tensor, which callers may leave null.
alignas(64) constinit std::array<uint8_t, 64> nothing{};

uint8_t* bytes_at(const void* address) {
  return const_cast<uint8_t*>(static_cast<const uint8_t*>(address));
}

void append_position(int64_t flat, std::span<const DimIndex> shape, const int64_t* dims) {
  int64_t stride = 1;
  for (const DimIndex extent : shape) stride *= dims[extent];
  append_error("[");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    stride /= dims[shape[axis]];
    append_error("%s%" PRId64, axis == 0 ? "" : ", ", flat / stride);
    flat %= stride;
  }
  append_error("]");
}

}  // namespace

Executor::Executor(const Executable& executable)
    : executable_(executable),
      program_(*executable.program),
      symbols_(program_.symbols.count),
      dims_(program_.dims.count),
      scalars_(program_.dims.count),
      buffers_(program_.storage.count),
      launches_(program_.steps.count),
      arguments_(program_.most_arguments) {}

Executor::~Executor() { release_pages(arena_); }

Status Executor::run(const int64_t* symbols, const void* const* inputs, void* const* outputs) {
  if (!planned_ || !std::equal(symbols, symbols + program_.symbols.count, symbols_.data())) {
    if (const Status status = plan(symbols); status != Status::ok) return status;
  }
  if (const Status status = bind(inputs, outputs); status != Status::ok) return status;

  for (int i = 0; i < program_.steps.count; ++i) {
    const Step& step = program_[program_.steps][i];
    if (dims_[step.bytes] == 0) continue;
    if (step.kind == Step::copy) {
      std::memmove(buffers_[step.target].host, buffers_[step.source].host, dims_[step.bytes]);
    } else if (launches_[i].entry(launches_[i].arguments) != 0) {
      return fail(Status::out_of_memory, "out of memory for a kernel's scratch space");
    } else if (step.kind == Step::check) {
      if (const Status status = report_faults(step); status != Status::ok) return status;
    }
  }
  return Status::ok;
}

Status Executor::plan(const int64_t* symbols) {
  planned_ = false;
  if (!symbols_ || !dims_ || !scalars_ || !buffers_ || !launches_ || !arguments_) {
    return fail(Status::out_of_memory, "out of memory for the context");
  }
  if (const Status status = evaluate_dims(program_, symbols, dims_.data()); status != Status::ok) {
    return status;
  }
  std::copy_n(symbols, program_.symbols.count, symbols_.data());
  for (int i = 0; i < program_.dims.count; ++i) scalars_[i] = static_cast<int32_t>(dims_[i]);

  const auto needed = static_cast<size_t>(dims_[program_.arena_bytes]);
  if (arena_.data == nullptr || arena_.bytes < needed) {
    release_pages(arena_);
    arena_ = allocate_pages(needed);
    if (arena_.data == nullptr) {
      return fail(Status::out_of_memory, "out of memory for %zu bytes of intermediates", needed);
    }
  }
  const Status status = choose_variants();
  planned_ = status == Status::ok;
  return status;
}

Status Executor::choose_variants() {
  const auto isa = static_cast<int32_t>(host_isa());
  void** argument = arguments_.data();
  for (int i = 0; i < program_.steps.count; ++i) {
    const Step& step = program_[program_.steps][i];
    if (step.kind == Step::copy || dims_[step.bytes] == 0) continue;
    const std::span<const Variant> variants = program_[step.variants];
    const auto chosen = std::ranges::find_if(variants, [&](const Variant& variant) {
      return variant.isa <= isa && dims_[variant.nonnegative] >= 0;
    });
    if (chosen == variants.end()) {
      return fail(Status::unsupported_cpu,
                  "the model was compiled for %s but this CPU offers %s; compile it with "
                  "--target x86-64",
                  name_of(static_cast<Isa>(variants.back().isa)), name_of(host_isa()));
    }
    launches_[i] = {executable_.kernels[chosen->kernel], argument};
    for (const DimIndex dim : program_[chosen->scalars]) *argument++ = &scalars_[dim];
    for (const int32_t storage : program_[chosen->buffers]) *argument++ = &buffers_[storage];
  }
  return Status::ok;
}

Status Executor::bind(const void* const* inputs, void* const* outputs) {
  for (int i = 0; i < program_.storage.count; ++i) {
    const auto [place, position] = program_[program_.storage][i];
    halide_buffer_t& buffer = buffers_[i];
    if (place == Storage::weights || place == Storage::arena) {
      const void* base = place == Storage::weights ? executable_.weights : arena_.data;
      buffer.host = bytes_at(base) + dims_[position];
      continue;
    }
    const bool input = place == Storage::input;
    const Port& port = program_[input ? program_.inputs : program_.outputs][position];
    const void* address = input ? inputs[position] : outputs[position];
    buffer.host = dims_[port.bytes] == 0 ? nothing.data() : bytes_at(address);
    if (buffer.host == nullptr) {
      return fail(Status::bad_argument, "%s \"%s\" is a null pointer", input ? "input" : "output",
                  program_.text(port.name));
    }
  }
  return Status::ok;
}

Status Executor::report_faults(const Step& step) {
  const auto* fault = reinterpret_cast<const Fault*>(buffers_[step.target].host);
  for (const Complaint& complaint : program_[step.complaints]) {
    if (fault->position >= 0) {
      fail(Status::bad_data, "%s%" PRId64 "%s", program_.text(complaint.before), fault->value,
           program_.text(complaint.between));
      append_position(fault->position, program_[complaint.shape], dims_.data());
      append_error("%s", program_.text(complaint.after));
      append_symbols(program_, symbols_.data());
      return Status::bad_data;
    }
    ++fault;
  }
  return Status::ok;
}

}  // namespace fusewright::runtime
