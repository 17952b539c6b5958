#pragma once

#include <cstdint>

#include <fusewright/runtime/heap_array.h>
#include <fusewright/runtime/queue.h>

namespace fusewright::runtime {

/// The states of one executor, in its queue's memory. At first a state that grows is empty and any
/// other is zeros, in the shape that the next call implies. A request that fails changes nothing.
class StateStore {
 public:
  StateStore(const Program& program, Queue& queue);
  StateStore(const StateStore&) = delete;
  StateStore& operator=(const StateStore&) = delete;
  ~StateStore();

  /// The symbols and the ports of a call.
  struct Arguments {
    const int64_t* symbols;
    const void* const* inputs;
    void* const* outputs;
  };
  /// Adds those of the states to the caller's, and makes room for what the call will write.
  Status begin(Arguments& arguments);
  /// Takes what that call wrote for the states.
  void commit();

  /// As at first. The memory is kept.
  void reset();
  /// That of the longest state that grows.
  [[nodiscard]] int64_t length() const;
  /// Keeps at most so much of each state. One that does not grow can only be cut to 0.
  Status cut(int64_t length);
  /// From the next call on there is room for that length, so no state moves until it is longer.
  Status reserve(int64_t length);

  /// Where a caller's copy of a state lies.
  enum class Side : uint8_t { host, queue };
  /// Until a call or `write` has given it a shape, its symbolic extents are taken as 0.
  Status size(int number, Extents& size) const;
  Status read(int number, void* data, Side side) const;
  /// The next call checks that the states agree with each other and with its dims.
  Status write(int number, const void* data, const Extents& size, Side side);

 private:
  struct Held {
    Pages current, spare;
    Extents size;      ///< Without spare room.
    int64_t capacity;  ///< Of `current`, along the axis that grows.
    bool has_shape;
  };
  /// A state as rows of `length` steps.
  struct Rows {
    int64_t count, length, step_bytes;
  };

  [[nodiscard]] Status check(int number) const;
  [[nodiscard]] const char* name_of(int number) const;
  [[nodiscard]] Rows rows_of(int number, const Extents& size) const;
  [[nodiscard]] int64_t length_of(int number) const;
  [[nodiscard]] Extents size_at(int number, const int64_t* dims) const;

  Status take_lengths();
  Status take_shape(int number);
  Status make_room(int number, int64_t capacity);

  const Program& program_;
  std::span<const State> states_;
  Queue& queue_;
  int64_t reserved_ = 0;
  HeapArray<Held> held_;
  HeapArray<int64_t> symbols_, dims_;
  HeapArray<const void*> inputs_;
  HeapArray<void*> outputs_;
};

}  // namespace fusewright::runtime
