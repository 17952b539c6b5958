#include <fusewright/runtime/gpu/graph_cache.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace fusewright::runtime {
namespace {

// Both vendors have these values.
constexpr unsigned non_blocking_stream = 1;
constexpr int relaxed_capture = 2;

}  // namespace

GraphCache::Entry* GraphCache::find(std::span<const uint64_t> key) {
  auto* entry = std::ranges::find_if(entries_, [&](const Entry& each) {
    return std::ranges::equal(std::span(each.key, each.key_words), key);
  });
  if (entry == entries_.end()) {
    entry = std::ranges::min_element(entries_, {}, &Entry::last_use);
    forget(*entry);
    entry->key = static_cast<uint64_t*>(std::malloc(key.size_bytes()));
    if (entry->key == nullptr) return nullptr;
    entry->key_words = key.size();
    std::ranges::copy(key, entry->key);
  }
  entry->last_use = ++clock_;
  return entry;
}

void* GraphCache::begin_capture() {
  if (stream_ == nullptr && driver_.create_stream(&stream_, non_blocking_stream) != 0)
    return nullptr;
  return driver_.begin_capture(stream_, relaxed_capture) == 0 ? stream_ : nullptr;
}

void GraphCache::end_capture(Entry& entry) {
  void* captured = nullptr;
  if (driver_.end_capture(stream_, &captured) != 0) return destroy_graph(entry);
  void* bad_node = nullptr;
  int result = 0;
  if (entry.graph != nullptr &&
      driver_.update_graph(entry.graph, captured, &bad_node, &result) != 0) {
    if (driver_.clear_error != nullptr) driver_.clear_error();
    destroy_graph(entry);
  }
  if (entry.graph == nullptr && driver_.instantiate_graph(&entry.graph, captured, 0) != 0)
    entry.graph = nullptr;
  driver_.destroy_graph(captured);
}

// CUDA frees a graph that is still running once it has ended. HIP has not always done so.
void GraphCache::destroy_graph(Entry& entry) const {
  if (entry.graph == nullptr) return;
  if (driver_.synchronize_device != nullptr) driver_.synchronize_device();
  driver_.destroy_instantiated_graph(std::exchange(entry.graph, nullptr));
}

void GraphCache::forget(Entry& entry) const {
  destroy_graph(entry);
  std::free(std::exchange(entry, {}).key);
}

void GraphCache::clear() {
  for (Entry& entry : entries_) forget(entry);
}

void GraphCache::close() {
  clear();
  if (stream_ != nullptr) driver_.destroy_stream(std::exchange(stream_, nullptr));
}

}  // namespace fusewright::runtime
