#pragma once

#include <array>
#include <cstdint>
#include <span>

#include <fusewright/runtime/gpu/driver.h>

namespace fusewright::runtime {

/// The CUDA or HIP graphs of a queue's most recent calls. A call is known by a key of its sizes and
/// addresses, and is captured when it comes a second time, so one that never repeats costs nothing.
class GraphCache {
 public:
  struct Entry {
    uint64_t* key = nullptr;
    size_t key_words = 0;
    uint64_t last_use = 0;
    int launches = 0;       ///< Of the first call, which was made plainly.
    void* graph = nullptr;  ///< Instantiated.
  };

  explicit GraphCache(const GpuDriver& driver) : driver_(driver) {}
  GraphCache(const GraphCache&) = delete;
  GraphCache& operator=(const GraphCache&) = delete;
  ~GraphCache() = default;

  /// The entry for `key`. A new one replaces the least recently used. Null if memory is exhausted.
  Entry* find(std::span<const uint64_t> key);

  /// A stream of its own that is now capturing, or null if the driver cannot do that. The caller's
  /// stream may be the default one, which cannot be captured.
  void* begin_capture();
  /// Sets the entry's graph, or leaves it without one if the driver refuses. A graph that it has
  /// already is updated if only sizes and arguments differ, which costs far less than a new one.
  void end_capture(Entry& entry);

  /// Forgets all graphs. The thread must be in their context.
  void clear();
  /// The same, and frees the stream.
  void close();

 private:
  void destroy_graph(Entry& entry) const;
  void forget(Entry& entry) const;

  const GpuDriver& driver_;
  std::array<Entry, 16> entries_{};
  uint64_t clock_ = 0;
  void* stream_ = nullptr;
};

}  // namespace fusewright::runtime
