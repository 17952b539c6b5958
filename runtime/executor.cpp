#include <fusewright/runtime/executor.h>

#include <algorithm>
#include <cinttypes>
#include <ranges>
#include <utility>

#include <fusewright/runtime/cpu/isa.h>
#include <fusewright/runtime/dims.h>
#include <fusewright/runtime/distributed/exchange.h>
#include <fusewright/runtime/gpu/limits.h>
#include <fusewright/runtime/region_runner.h>
#include <fusewright/runtime/run_apart.h>

namespace fusewright::runtime {
namespace {

// A kernel may load, and then discard, the first element of a tensor that is empty. Callers may
// leave its address null, so it is given that of the arena, which has at least this many bytes.
constexpr size_t spare_bytes = 64;

// A core does so much in the time that it takes to hand a kernel to other threads.
constexpr int64_t fork_flops = 1 << 18;

uint8_t* bytes_at(const void* address) {
  return const_cast<uint8_t*>(static_cast<const uint8_t*>(address));
}

bool never_waits(const Step& step) { return step.kind == Step::launch || step.kind == Step::copy; }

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

Executor::Executor(const Executable& executable, Queue& queue, Exchange* exchange)
    : executable_(executable),
      program_(*executable.program),
      queue_(&queue),
      owns_exchange_(program_.world > 1),
      exchange_(owns_exchange_ ? create<Exchange>(executable.communicator, queue) : exchange),
      state_(program_, queue),
      may_stage_(program_.vendor != Vendor::none ||
                 std::ranges::count(program_[program_.storage], Storage::output, &Storage::place) >
                     0),
      blocks_(program_.blocks),
      symbols_(program_.symbols.count),
      dims_(program_.dims.count),
      frame_(executable_, queue, exchange_),
      variants_(program_.steps.count),
      tiles_(executable_, dims_.data(), variants_.data()),
      faults_(program_.fault_bytes),
      key_(program_.symbols.count + program_.storage.count),
      staged_(program_.storage.count),
      by_address_(program_.storage.count) {}

Executor::~Executor() {
  queue_->release(arena_);
  for (const Pages& block : blocks_) queue_->release(block);
  for (const Staged& port : staged_) queue_->release(port.copy);
  if (owns_exchange_) destroy(exchange_);
}

Status Executor::run(const int64_t* symbols, const void* const* inputs, void* const* outputs,
                     bool commits) {
  if (owns_exchange_ && (exchange_ == nullptr || !*exchange_)) return out_of_memory_for_context();
  settled_ = 0;
  Status status = queue_->enter();
  if (status == Status::ok && queue_->is_captured() &&
      !std::ranges::all_of(program_[program_.steps], never_waits)) {
    status =
        fail(Status::bad_argument,
             "the stream is being captured, but the model must wait for the GPU to check its ids "
             "or to follow a branch; with --bad-ids zeros, lookups have no check");
  }
  if (status == Status::ok && queue_->is_captured() && program_.states.count > 0)
    status = fail(Status::bad_argument, "a call that changes state cannot be captured");
  StateStore::Arguments all{symbols, inputs, outputs};
  if (status == Status::ok) status = state_.begin(all);
  if (status == Status::ok) status = start(all.symbols);
  if (status == Status::ok) status = bind(all.inputs, all.outputs);
  if (status == Status::ok && may_stage_) status = find_overlaps();
  if (status == Status::ok && may_stage_) status = stage_ports();
  if (status == Status::ok) status = execute_all();
  if (status == Status::ok) status = copy_back_outputs();
  if (status == Status::ok) status = settle_checks(program_.steps.count);
  if (status == Status::ok && commits) state_.commit();
  runs_ += status == Status::ok ? 1 : 0;
  for (int i = 0; i < program_.outputs.count && status == Status::ok; ++i) {
    const Port& port = program_[program_.outputs][i];
    if (program_.hands_over(port))
      *static_cast<View*>(outputs[i]) = frame_.view_of(port.tensor, dims_.data());
  }
  return owns_exchange_ ? exchange_->ranks().leave(Ranks::call, status) : status;
}

Pages& Executor::memory_of(size_t output) const {
  const int32_t storage = program_[program_.outputs][output].tensor.storage;
  return blocks_[program_[program_.storage][storage].position];
}

Status Executor::start(const int64_t* symbols) {
  const auto given = static_cast<size_t>(program_.given_symbols);
  if (symbols == nullptr && given > 0) return fail(Status::bad_argument, "dims is a null pointer");
  if (planned_ && std::ranges::equal(known(), std::span(symbols, given))) return Status::ok;
  if (!blocks_ || !symbols_ || !dims_ || !frame_ || !variants_ || !faults_ || !key_ || !staged_ ||
      !by_address_) {
    return out_of_memory_for_context();
  }
  known_ = given;
  std::copy_n(symbols, given, symbols_.data());
  return plan();
}

/// The arena depends on the given symbols alone, so it never moves in the middle of a call.
Status Executor::plan() {
  planned_ = false;
  Status status = evaluate_dims(program_, known(), dims_.data());
  if (status != Status::ok) return status;
  for (int i = 0; i < program_.dims.count; ++i) frame_.scalars[i] = static_cast<int32_t>(dims_[i]);
  // Kernels clamp the ids that a check refuses, so they may run ahead of it; but an empty table has
  // no row to clamp to.
  defers_checks_ = program_.vendor != Vendor::none &&
                   std::ranges::none_of(program_[program_.storage], [&](const Storage& storage) {
                     return dims_[storage.bytes] == 0;
                   });
  status = queue_->reserve(arena_, dims_[program_.arena_bytes] + spare_bytes);
  if (status == Status::ok) status = choose_variants();
  planned_ = status == Status::ok;
  return status;
}

Status Executor::choose_variants() {
  const auto isa = static_cast<int32_t>(host_isa());
  for (int i = 0; i < program_.steps.count; ++i) {
    const Step& step = program_[program_.steps][i];
    variants_[i] = nullptr;
    if (step.variants.count == 0 || dims_[step.bytes] == 0) continue;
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
    variants_[i] = &*chosen;
  }
  return Status::ok;
}

Status Executor::bind(const void* const* inputs, void* const* outputs) {
  for (int i = 0; i < program_.storage.count; ++i) {
    const auto [place, position, bytes] = program_[program_.storage][i];
    uint8_t*& address = frame_.buffers[i].host;
    if (place == Storage::weights || place == Storage::arena) {
      const void* base = place == Storage::weights ? executable_.weights : arena_.data;
      address = bytes_at(base) + dims_[position];
    } else if (place == Storage::block || dims_[bytes] == 0) {
      address = bytes_at(arena_.data);
    } else {
      address = bytes_at(place == Storage::input ? inputs[position] : outputs[position]);
    }
  }
  const auto refuse = [&](const char* kind, const Port& port) {
    return fail(Status::bad_argument, "%s \"%s\" is a null pointer", kind,
                program_.text(port.name));
  };
  for (const Port& port : program_[program_.inputs]) {
    if (frame_.buffers[port.tensor.storage].host == nullptr) return refuse("input", port);
  }
  for (const Port& port : program_[program_.outputs]) {
    const void* address =
        program_.hands_over(port) ? *outputs : frame_.buffers[port.tensor.storage].host;
    if (address == nullptr) return refuse("output", port);
    ++outputs;
  }
  return Status::ok;
}

Status Executor::find_overlaps() {
  const std::span<const Storage> all = program_[program_.storage];
  const auto start = [&](int32_t i) { return reinterpret_cast<uintptr_t>(frame_.buffers[i].host); };
  const auto end = [&](int32_t i) { return start(i) + dims_[all[i].bytes]; };
  size_t count = 0;
  for (int32_t i = 0; i < program_.storage.count; ++i) {
    staged_[i].original = nullptr;
    const bool is_input = all[i].place == Storage::input;
    const Table<Port> ports = is_input ? program_.inputs : program_.outputs;
    const bool is_callers = (is_input || all[i].place == Storage::output) &&
                            all[i].position < std::ssize(program_.callers(ports));
    const int32_t updated = is_input ? program_[program_.updated_into][all[i].position] : -1;
    const bool is_in_place = updated >= 0 && start(updated) == start(i);
    if (is_callers && !is_in_place && end(i) > start(i)) by_address_[count++] = i;
  }
  const std::span ports(by_address_.data(), count);
  std::ranges::sort(ports, {}, start);

  // An input can overlap only the nearest output on either side, since those overlap no other.
  int32_t before = -1;
  for (const int32_t i : ports) {
    const bool overlaps = before >= 0 && end(before) > start(i);
    if (all[i].place == Storage::input) {
      if (overlaps) staged_[i].original = frame_.buffers[i].host;
    } else if (overlaps) {
      const auto name = [&](int32_t output) {
        return program_.text(program_[program_.outputs][all[output].position].name);
      };
      return fail(Status::bad_argument, R"(outputs "%s" and "%s" overlap)", name(before), name(i));
    } else {
      before = i;
    }
  }
  uintptr_t next_output = UINTPTR_MAX;
  for (const int32_t i : std::views::reverse(ports)) {
    if (all[i].place == Storage::output) {
      next_output = start(i);
    } else if (end(i) > next_output) {
      staged_[i].original = frame_.buffers[i].host;
    }
  }
  return Status::ok;
}

Status Executor::stage_ports() {
  for (int i = 0; i < program_.storage.count; ++i) {
    const Storage& storage = program_[program_.storage][i];
    auto& [copy, original] = staged_[i];
    uint8_t*& address = frame_.buffers[i].host;
    if (program_.vendor != Vendor::none &&
        reinterpret_cast<uintptr_t>(address) % buffer_alignment != 0) {
      original = address;
    }
    if (original == nullptr) continue;
    Status status = queue_->reserve(copy, dims_[storage.bytes]);
    if (status == Status::ok && storage.place == Storage::input) {
      status = queue_->copy(copy.data, original, dims_[storage.bytes]);
    }
    if (status != Status::ok) return status;
    address = bytes_at(copy.data);
  }
  return Status::ok;
}

Status Executor::copy_back_outputs() {
  Status status = Status::ok;
  for (int i = 0; i < program_.storage.count && program_.vendor != Vendor::none; ++i) {
    const Storage& storage = program_[program_.storage][i];
    if (status == Status::ok && storage.place == Storage::output &&
        staged_[i].original != nullptr) {
      status = queue_->copy(staged_[i].original, staged_[i].copy.data, dims_[storage.bytes]);
    }
  }
  return status;
}

/// From its first overwrite on, a program that never waits before its end is one batch, which a GPU
/// launches as a graph.
Status Executor::execute_all() {
  const KeepWorkersAwake awake;
  Status status = execute_steps(0, program_.first_overwrite);
  if (status == Status::ok) status = settle_checks(program_.first_overwrite);
  if (status != Status::ok) return status;

  const auto submit = [](void* self) {
    auto* executor = static_cast<Executor*>(self);
    return executor->execute_steps(executor->program_.first_overwrite,
                                   executor->program_.steps.count);
  };
  const auto is_queued = [&](const Step& step) {
    return never_waits(step) || (step.kind == Step::check && defers_checks_);
  };
  if (program_.vendor == Vendor::none || observer != nullptr || program_.blocks > 0 ||
      !std::ranges::all_of(program_[program_.steps], is_queued)) {
    return submit(this);
  }
  uint64_t* end = std::ranges::copy(known(), key_.data()).out;
  for (int i = 0; i < program_.storage.count; ++i)
    *end++ = reinterpret_cast<uintptr_t>(frame_.buffers[i].host);
  const auto grows = [](const State& state) { return state.axis >= 0; };
  return queue_->run_batch(
      {{key_.data(), end}, submit, this, std::ranges::any_of(program_[program_.states], grows)});
}

Status Executor::execute_steps(int first, int end) {
  const bool may_tile = observer == nullptr || observer->accepts_tiles();
  const auto run_several = [&](int step) {
    const Progress tiled = may_tile ? tiles_.run_at(step, frame_, observer) : Progress{};
    return tiled.steps > 0 ? tiled : run_side_by_side(step, end);
  };
  return walk_steps({program_, first, dims_.data(), frame_.buffers.data()}, end, observer,
                    run_several, [&](int step) { return execute(step); });
}

Progress Executor::run_side_by_side(int first, int end) {
  const Step& step = program_[program_.steps][first];
  if (step.kind != Step::loop || observer != nullptr) return {};
  const Control& control = program_[step.control][0];
  const int count = 1 + control.beside;
  if (count == 1 || first + count > end) return {};
  // In turn, each trip is shared by all the threads, but must be handed to them.
  const int threads = thread_count();
  const int64_t flops = dims_[control.trip_flops];
  if (threads == 1 || flops / count > flops / threads + fork_flops) return {};
  return {count, run_apart(count, [&](int i) { return run_regions(first + i); })};
}

Status Executor::reserve_blocks(const Step& step) {
  for (const int32_t index : program_[step.blocks]) {
    const Storage& storage = program_[program_.storage][index];
    Pages& block = blocks_[storage.position];
    const Status status = queue_->reserve(block, dims_[storage.bytes]);
    if (status != Status::ok) return status;
    frame_.buffers[index].host = bytes_at(block.data);
  }
  return Status::ok;
}

Status Executor::execute(int position) {
  const Step& step = program_[program_.steps][position];
  if (step.kind == Step::measure || step.control.count > 0) {
    if (const Status status = settle_checks(position); status != Status::ok) return status;
    return step.kind == Step::measure ? measure(step) : run_regions(position);
  }
  if (step.kind == Step::count_runs) {
    symbols_[known_++] = runs_ % max_extent;
    return plan();
  }
  if (step.kind == Step::exchange) {
    if (exchange_ == nullptr)
      return fail(Status::bad_ranks, "the part of one rank cannot run alone");
    Status status = settle_checks(position);
    if (status == Status::ok) status = reserve_blocks(step);
    return status == Status::ok
               ? exchange_->run(program_, step, dims_.data(), frame_.buffers.data())
               : status;
  }
  if (dims_[step.bytes] == 0) return Status::ok;
  if (const Status status = reserve_blocks(step); status != Status::ok) return status;

  if (step.kind == Step::copy) {
    // The state of a loop may be where it belongs already.
    const auto [to, from] =
        std::pair(frame_.buffers[step.target].host, frame_.buffers[step.source].host);
    return to == from ? Status::ok : queue_->copy(to, from, dims_[step.bytes]);
  }
  const Status status = frame_.launch(*variants_[position]);
  return status == Status::ok && !defers_checks_ ? settle_checks(position + 1) : status;
}

Status Executor::measure(const Step& step) {
  int64_t value = 0;
  const Status status = queue_->read(&value, frame_.buffers[step.source].host, sizeof value);
  if (status != Status::ok) return status;
  value = std::clamp(value, -max_extent, max_extent);
  symbols_[known_++] = std::max<int64_t>(value, 0);
  symbols_[known_++] = std::max<int64_t>(-value, 0);
  return plan();
}

Status Executor::run_regions(int position) {
  const Step& step = program_[program_.steps][position];
  RegionRunner* runner = frame_.runner_of(position);
  if (runner == nullptr) return out_of_memory_for_context();
  Status status = runner->has_places() ? reserve_blocks(step) : Status::ok;
  if (status == Status::ok) status = runner->run(dims_.data(), frame_);
  if (status == Status::ok && !runner->has_places()) {
    for (const auto [index, axis] : program_[program_[step.control][0].definitions])
      symbols_[known_++] = runner->result(index).size.shape[axis];
    status = plan();
    if (status == Status::ok) status = reserve_blocks(step);
  }
  return status == Status::ok ? runner->store_results(frame_) : status;
}

Status Executor::settle_checks(int end) {
  Status status = Status::ok;
  for (bool is_read = false; settled_ < end && status == Status::ok; ++settled_) {
    const Step& step = program_[program_.steps][settled_];
    if (step.kind != Step::check) continue;
    if (!std::exchange(is_read, true))
      status = queue_->read(faults_.data(), arena_.data, program_.fault_bytes);
    if (status == Status::ok) status = report_faults(step);
  }
  return status;
}

Status Executor::report_faults(const Step& step) {
  const uint8_t* found = frame_.buffers[step.target].host;
  if (program_.vendor != Vendor::none) found = faults_.data() + (found - bytes_at(arena_.data));
  const auto* fault = reinterpret_cast<const Fault*>(found);
  for (const Complaint& complaint : program_[step.complaints]) {
    if (fault->position >= 0) {
      fail(Status::bad_data, "%s%" PRId64 "%s", program_.text(complaint.before), fault->value,
           program_.text(complaint.between));
      append_position(fault->position, program_[complaint.shape], dims_.data());
      append_error("%s", program_.text(complaint.after));
      append_symbols(program_, known());
      return Status::bad_data;
    }
    ++fault;
  }
  return Status::ok;
}

}  // namespace fusewright::runtime
