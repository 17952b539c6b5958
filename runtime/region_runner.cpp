#include <fusewright/runtime/region_runner.h>

#include <algorithm>
#include <cinttypes>
#include <ranges>
#include <utility>

#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/dims.h>

namespace fusewright::runtime {
namespace {

size_t max_symbols(std::span<const Region> regions) {
  return std::max(regions.front().sizes.count, regions.back().sizes.count);
}

}  // namespace

RegionRunner::RegionRunner(const Executable& outer, const Step& step, Queue& queue,
                           Exchange* exchange)
    : outer_(*outer.program),
      control_(outer_[step.control][0]),
      is_loop_(step.kind == Step::loop),
      queue_(queue),
      tile_dims_(outer_.dims.count),
      operands_(control_.operands.count),
      outputs_(control_.results.count),
      results_(control_.results.count),
      memory_(control_.results.count),
      symbols_(max_symbols(outer_[control_.regions])),
      input_addresses_(control_.operands.count),
      output_addresses_(control_.results.count) {
  for (int i = 0; i < control_.regions.count; ++i) {
    const auto* program =
        reinterpret_cast<const Program*>(outer_[outer_[control_.regions][i].program].data());
    executors_[i] =
        create<Executor>(Executable{program, outer.kernels, outer.weights}, queue, exchange);
  }
}

RegionRunner::~RegionRunner() {
  for (Executor* executor : executors_) destroy(executor);
  for (const Pages& pages : memory_) queue_.release(pages);
}

RegionRunner::operator bool() const {
  return executors_[0] != nullptr && executors_[control_.regions.count - 1] != nullptr &&
         tile_dims_ && operands_ && outputs_ && results_ && memory_ && symbols_ &&
         input_addresses_ && output_addresses_;
}

Status RegionRunner::run(const int64_t* dims, const Frame& frame) {
  const auto view = [&](const Placed& tensor) { return frame.view_of(tensor, dims); };
  std::ranges::transform(outer_[control_.operands], operands_.data(), view);
  if (has_places()) std::ranges::transform(outer_[control_.results], results_.data(), view);
  return is_loop_ ? loop(dims) : branch(dims);
}

Status RegionRunner::store_results(const Frame& frame) {
  Status status = Status::ok;
  for (int i = 0; i < control_.results.count && status == Status::ok; ++i) {
    if (void* to = frame.buffers[outer_[control_.results][i].storage].host; to != results_[i].data)
      status = queue_.copy(to, results_[i].data, results_[i].size.bytes);
  }
  return status;
}

Status RegionRunner::run_tile(const Frame& frame) {
  derive_dims(outer_, frame.scalars.data(), tile_dims_.data());
  const Status status = run(tile_dims_.data(), frame);
  return status == Status::ok ? store_results(frame) : status;
}

Status RegionRunner::read_condition(bool& holds) {
  uint8_t byte = 0;
  const Status status = queue_.read(&byte, operands_[0].data, 1);
  holds = byte != 0;
  return status;
}

Status RegionRunner::call(int region, const int64_t* dims, int64_t iteration) {
  std::ranges::transform(outer_[outer_[control_.regions][region].sizes], symbols_.data(),
                         [&](const Size& size) {
                           if (size.kind == Size::extent)
                             return operands_[size.index].size.shape[size.axis];
                           return size.kind == Size::outer ? dims[size.index] : iteration;
                         });
  std::ranges::transform(operands_, input_addresses_.data(), &View::data);
  std::ranges::transform(outputs_, output_addresses_.data(), [](View& view) { return &view; });
  return executors_[region]->run(symbols_.data(), input_addresses_.data(),
                                 output_addresses_.data());
}

Status RegionRunner::branch(const int64_t* dims) {
  bool holds = false;
  Status status = read_condition(holds);
  if (status == Status::ok) status = call(holds ? 0 : 1, dims, 0);
  std::ranges::copy(outputs_, results_.data());
  return status;
}

Status RegionRunner::loop(const int64_t* dims) {
  // With no trips, an extent that only an iteration could tell is 0.
  for (int i = control_.carried; i < control_.results.count && !has_places(); ++i) {
    results_[i] = {nullptr, extents_of(outer_, outer_[control_.results][i], dims)};
    results_[i].size.bytes = 0;
    results_[i].size.shape[0] = 0;
  }
  for (int64_t iteration = 0; iteration < dims[control_.trips]; ++iteration) {
    bool holds = false;
    Status status = read_condition(holds);
    if (status != Status::ok) return status;
    if (!holds) break;
    if (iteration == max_extent - 1) {
      return fail(Status::bad_data, "%s has not ended after %" PRId64 " iterations",
                  outer_.text(control_.name), iteration);
    }
    status = iterate(dims, iteration);
    if (status != Status::ok) return status;
    // The state is not copied. Unless the body updates it in place, the body gets the memory of the
    // old state to write the next in.
    for (int i = 0; i < control_.carried; ++i) {
      if (!is_in_place(i)) std::swap(memory_[i], executors_[0]->memory_of(i));
      operands_[i] = outputs_[i];
    }
  }
  std::copy_n(operands_.data(), control_.carried, results_.data());
  return Status::ok;
}

Status RegionRunner::iterate(const int64_t* dims, int64_t iteration) {
  const auto collected = std::views::iota(control_.carried, control_.results.count);
  // The body is lent those places as the memory of its outputs. On a GPU they may not be aligned.
  const auto is_lent = [&](int i) {
    return has_places() && outer_.vendor == Vendor::none && results_[i].size.bytes > 0 &&
           !is_in_place(source_of(i));
  };
  for (const int i : collected | std::views::filter(is_lent))
    memory_[i] = std::exchange(executors_[0]->memory_of(source_of(i)), part_of(i, dims, iteration));
  // The weights of a recurrent cell may be a little larger than the cache, which would then miss
  // on all of them if they were always read in one order.
  const bool outer_order = run_backwards(iteration % 2 == 1);
  Status status = call(0, dims, iteration);
  run_backwards(outer_order);
  for (const int i : collected | std::views::reverse | std::views::filter(is_lent))
    executors_[0]->memory_of(source_of(i)) = std::exchange(memory_[i], {});

  for (const int i : collected) {
    if (status != Status::ok) break;
    if (!has_places()) {
      status = append(i, iteration);
    } else if (const Pages part = part_of(i, dims, iteration);
               part.data != outputs_[source_of(i)].data) {
      status = queue_.copy(part.data, outputs_[source_of(i)].data, part.bytes);
    }
  }
  return status;
}

bool RegionRunner::is_in_place(int carried) const {
  return std::ranges::binary_search(outer_[control_.in_place], carried);
}

int RegionRunner::source_of(int collected) const {
  return outer_[control_.collected][collected - control_.carried];
}

Pages RegionRunner::part_of(int result, const int64_t* dims, int64_t iteration) const {
  const size_t bytes = results_[result].size.bytes / dims[control_.trips];
  return {static_cast<char*>(const_cast<void*>(results_[result].data)) + iteration * bytes, bytes};
}

Status RegionRunner::append(int result, int64_t iteration) {
  const void* data = outputs_[source_of(result)].data;
  const Extents& part = outputs_[result].size;
  Extents& stack = results_[result].size;
  if (iteration == 0) std::copy_n(part.shape.begin(), part.rank, stack.shape.begin() + 1);
  if (!std::equal(part.shape.begin(), part.shape.begin() + part.rank, stack.shape.begin() + 1)) {
    return fail(Status::bad_data, "%s: collected value %d changes its shape in iteration %" PRId64,
                outer_.text(control_.name), result - control_.carried, iteration);
  }
  Pages& memory = memory_[result];
  Status status = queue_.reserve(memory, stack.bytes + part.bytes, stack.bytes);
  if (status != Status::ok) return status;
  status = queue_.copy(static_cast<char*>(memory.data) + stack.bytes, data, part.bytes);
  stack.bytes += part.bytes;
  ++stack.shape[0];
  results_[result].data = memory.data;
  return status;
}

}  // namespace fusewright::runtime
