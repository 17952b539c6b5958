#include <fusewright/runtime/state_store.h>

#include <algorithm>
#include <cinttypes>
#include <utility>

#include <fusewright/runtime/dims.h>

namespace fusewright::runtime {
namespace {

constexpr int64_t least_spare_room = 64;

std::span<const int64_t> shape_of(const Extents& size) {
  return {size.shape.data(), static_cast<size_t>(size.rank)};
}

void append_shape(const Extents& size) {
  append_error("[");
  for (int axis = 0; axis < size.rank; ++axis)
    append_error("%s%" PRId64, axis == 0 ? "" : ", ", size.shape[axis]);
  append_error("]");
}

uint8_t* at(const void* base, int64_t offset) {
  return const_cast<uint8_t*>(static_cast<const uint8_t*>(base)) + offset;
}

/// False if it overflows.
bool count_bytes(std::span<const int64_t> shape, int64_t element_bytes, size_t& bytes) {
  int64_t total = element_bytes;
  for (const int64_t extent : shape) {
    if (extent < 0 || extent > max_extent || __builtin_mul_overflow(total, extent, &total))
      return false;
  }
  bytes = total;
  return true;
}

Status check_length(int64_t length) {
  if (length >= 0 && length <= max_extent) return Status::ok;
  return fail(Status::bad_dims, "the length is %" PRId64 " but must lie in [0, %" PRId64 "]",
              length, max_extent);
}

Status fill_with_zeros(Queue& queue, void* data, size_t bytes) {
  if (bytes == 0) return Status::ok;
  const HeapArray<uint8_t> zeros(bytes);
  if (!zeros) return fail(Status::out_of_memory, "out of memory for a state of %zu bytes", bytes);
  return queue.write(data, zeros.data(), bytes);
}

size_t if_stateful(const Program& program, int32_t count) {
  return program.states.count > 0 ? count : 0;
}

}  // namespace

StateStore::StateStore(const Program& program, Queue& queue)
    : program_(program),
      states_(program[program.states]),
      queue_(queue),
      held_(states_.size()),
      symbols_(if_stateful(program, program.given_symbols)),
      dims_(if_stateful(program, program.dims.count)),
      inputs_(if_stateful(program, program.inputs.count)),
      outputs_(if_stateful(program, program.outputs.count)) {}

StateStore::~StateStore() {
  for (const Held& held : held_) {
    queue_.release(held.current);
    queue_.release(held.spare);
  }
}

Status StateStore::check(int number) const {
  if (!held_ || !symbols_ || !dims_ || !inputs_ || !outputs_) return out_of_memory_for_context();
  if (number >= 0 && number < std::ssize(states_)) return Status::ok;
  return fail(Status::bad_argument, "there is no state %d; there are %zu", number, states_.size());
}

const char* StateStore::name_of(int number) const {
  return program_.text(program_[program_.inputs].last(states_.size())[number].name);
}

StateStore::Rows StateStore::rows_of(int number, const Extents& size) const {
  const State& state = states_[number];
  Rows rows{1, 1, state.element_bytes};
  for (int axis = 0; axis < state.axis; ++axis) rows.count *= size.shape[axis];
  if (state.axis >= 0) rows.length = size.shape[state.axis];
  for (int axis = state.axis + 1; axis < size.rank; ++axis) rows.step_bytes *= size.shape[axis];
  return rows;
}

int64_t StateStore::length_of(int number) const {
  const int axis = states_[number].axis;
  return axis >= 0 && held_[number].has_shape ? held_[number].size.shape[axis] : 0;
}

Extents StateStore::size_at(int number, const int64_t* dims) const {
  Extents size{};
  for (const DimIndex extent : program_[states_[number].shape])
    size.shape[size.rank++] = dims[extent];
  count_bytes(shape_of(size), states_[number].element_bytes, size.bytes);
  return size;
}

Status StateStore::begin(Arguments& arguments) {
  if (states_.empty()) return Status::ok;
  Status status = check(0);
  if (status != Status::ok) return status;
  if (arguments.symbols == nullptr && program_.callers_symbols > 0)
    return fail(Status::bad_argument, "dims is a null pointer");
  std::fill(std::copy_n(arguments.symbols, program_.callers_symbols, symbols_.data()),
            symbols_.end(), 0);
  status = take_lengths();
  const auto count = static_cast<int>(states_.size());
  for (int i = 0; i < count && status == Status::ok; ++i) status = take_shape(i);

  const auto** input = std::copy_n(arguments.inputs, program_.inputs.count - count, inputs_.data());
  void** output = std::copy_n(arguments.outputs, program_.outputs.count - count, outputs_.data());
  for (int i = 0; i < count && status == Status::ok; ++i) {
    status = make_room(i, states_[i].axis >= 0 ? symbols_[states_[i].capacity] : 1);
    if (status == Status::ok && !held_[i].has_shape)
      status = fill_with_zeros(queue_, held_[i].current.data, held_[i].size.bytes);
    input[i] = held_[i].current.data;
    output[i] = (states_[i].is_in_place != 0 ? held_[i].current : held_[i].spare).data;
  }
  arguments = {symbols_.data(), inputs_.data(), outputs_.data()};
  return status;
}

/// Evaluates all the dims that do not depend on a capacity.
Status StateStore::take_lengths() {
  int32_t known = program_.given_symbols;
  for (int i = 0; i < std::ssize(states_); ++i) {
    const State& state = states_[i];
    if (state.axis < 0) continue;
    known = std::min(known, state.capacity);
    int64_t& length = symbols_[state.length];
    if (state.length >= program_.callers_symbols) {
      length = length_of(i);
    } else if (length != length_of(i)) {
      return fail(Status::bad_dims, "%s is %" PRId64 ", but state \"%s\" has a length of %" PRId64,
                  program_.text(program_[program_.symbols][state.length]), length, name_of(i),
                  length_of(i));
    }
  }
  return evaluate_dims(program_, {symbols_.data(), static_cast<size_t>(known)}, dims_.data());
}

/// Also raises the capacity to what this state needs. It grows by half, so that moving the state
/// costs each of its steps a constant on average.
Status StateStore::take_shape(int number) {
  const State& state = states_[number];
  Held& held = held_[number];
  const Extents needed = size_at(number, dims_.data());
  if (held.has_shape && !std::ranges::equal(shape_of(held.size), shape_of(needed))) {
    fail(Status::bad_dims, "state \"%s\" is ", name_of(number));
    append_shape(held.size);
    append_error(" but this call needs ");
    append_shape(needed);
    append_error("; reset the state to change its shape");
    return Status::bad_dims;
  }
  held.size = needed;
  if (state.axis < 0) return Status::ok;
  const int64_t length = std::max(dims_[state.next_length], length_of(number));
  int64_t capacity = std::max(held.capacity, reserved_);
  if (capacity < length) capacity = std::min(length + length / 2 + least_spare_room, max_extent);
  symbols_[state.capacity] = std::max(symbols_[state.capacity], capacity);
  return check_length(length);
}

Status StateStore::make_room(int number, int64_t capacity) {
  Held& held = held_[number];
  const auto [count, length, step] = rows_of(number, held.size);
  int64_t bytes = 0;
  if (__builtin_mul_overflow(count, capacity, &bytes) ||
      __builtin_mul_overflow(bytes, step, &bytes))
    return fail(Status::bad_dims, "the size of state \"%s\" overflows 64 bits", name_of(number));
  Status status = Status::ok;
  if (!held.has_shape) {
    status = queue_.reserve(held.current, std::max<int64_t>(bytes, 1));
  } else if (capacity != held.capacity) {
    Pages larger;
    status = queue_.reserve(larger, std::max<int64_t>(bytes, 1));
    for (int64_t row = 0; row < count && status == Status::ok; ++row) {
      status = queue_.copy(at(larger.data, row * capacity * step),
                           at(held.current.data, row * held.capacity * step), length * step);
    }
    if (status == Status::ok) std::swap(held.current, larger);
    queue_.release(larger);
  }
  if (status != Status::ok) return status;
  held.capacity = capacity;
  return states_[number].is_in_place != 0 ? status
                                          : queue_.reserve(held.spare, std::max<int64_t>(bytes, 1));
}

void StateStore::commit() {
  for (size_t i = 0; i < states_.size(); ++i) {
    const State& state = states_[i];
    Held& held = held_[i];
    if (state.is_in_place == 0) std::swap(held.current, held.spare);
    if (state.axis >= 0) held.size.shape[state.axis] = dims_[state.next_length];
    held.has_shape = true;
  }
}

void StateStore::reset() {
  for (Held& held : held_) held.has_shape = false;
}

int64_t StateStore::length() const {
  int64_t longest = 0;
  for (int i = 0; held_ && i < std::ssize(states_); ++i) longest = std::max(longest, length_of(i));
  return longest;
}

Status StateStore::cut(int64_t length) {
  if (length == 0) {
    reset();
    return Status::ok;
  }
  const auto fixed = std::ranges::find(states_, -1, &State::axis);
  if (fixed != states_.end()) {
    return fail(Status::bad_argument, "state \"%s\" does not grow, so it cannot be cut back",
                name_of(static_cast<int>(fixed - states_.begin())));
  }
  const Status status = check_length(length);
  for (int i = 0; held_ && i < std::ssize(states_) && status == Status::ok; ++i)
    held_[i].size.shape[states_[i].axis] = std::min(length_of(i), length);
  return status;
}

Status StateStore::reserve(int64_t length) {
  const Status status = check_length(length);
  if (status == Status::ok) reserved_ = length;
  return status;
}

Status StateStore::size(int number, Extents& size) const {
  Status status = check(number);
  if (status != Status::ok) return status;
  if (!held_[number].has_shape) status = evaluate_dims(program_, {}, dims_.data());
  size = held_[number].has_shape ? held_[number].size : size_at(number, dims_.data());
  count_bytes(shape_of(size), states_[number].element_bytes, size.bytes);
  return status;
}

Status StateStore::read(int number, void* data, Side side) const {
  Extents extents{};
  Status status = size(number, extents);
  if (status != Status::ok || extents.bytes == 0) return status;
  if (data == nullptr) return fail(Status::bad_argument, "data is a null pointer");
  status = queue_.enter();
  const Held& held = held_[number];
  if (status == Status::ok && !held.has_shape)
    return fill_with_zeros(side == Side::host ? Queue::host() : queue_, data, extents.bytes);
  const auto move = side == Side::host ? &Queue::read : &Queue::copy;
  const auto [count, length, step] = rows_of(number, extents);
  for (int64_t row = 0; row < count && status == Status::ok; ++row) {
    status = (queue_.*move)(at(data, row * length * step),
                            at(held.current.data, row * held.capacity * step), length * step);
  }
  return status;
}

Status StateStore::write(int number, const void* data, const Extents& size, Side side) {
  Status status = check(number);
  if (status != Status::ok) return status;
  Extents checked = size;
  if (size.rank != states_[number].shape.count ||
      !count_bytes(shape_of(size), states_[number].element_bytes, checked.bytes)) {
    return fail(Status::bad_dims, "state \"%s\" takes %d extents from 0 to %" PRId64,
                name_of(number), states_[number].shape.count, max_extent);
  }
  if (data == nullptr && checked.bytes > 0)
    return fail(Status::bad_argument, "data is a null pointer");
  Pages pages;
  status = queue_.enter();
  if (status == Status::ok) status = queue_.reserve(pages, std::max<size_t>(checked.bytes, 1));
  const auto move = side == Side::host ? &Queue::write : &Queue::copy;
  if (status == Status::ok) status = (queue_.*move)(pages.data, data, checked.bytes);
  if (status == Status::ok) {
    Held& held = held_[number];
    std::swap(held.current, pages);
    held = {held.current, held.spare, checked, rows_of(number, checked).length, true};
  }
  queue_.release(pages);
  return status;
}

}  // namespace fusewright::runtime
