#pragma once

#include <cstddef>
#include <cstdlib>

namespace fusewright::runtime {

/// A zeroed array of trivial values. It stands in for std::vector, which would make C programs link
/// the C++ runtime and would abort when memory is exhausted.
template <typename T>
class HeapArray {
 public:
  explicit HeapArray(size_t count) : data_(static_cast<T*>(std::calloc(count + 1, sizeof(T)))) {}
  HeapArray(const HeapArray&) = delete;
  HeapArray& operator=(const HeapArray&) = delete;
  ~HeapArray() { std::free(static_cast<void*>(data_)); }

  /// False if there was no memory for it.
  explicit operator bool() const { return data_ != nullptr; }
  [[nodiscard]] T* data() const { return data_; }
  T& operator[](size_t i) const { return data_[i]; }

 private:
  T* data_;
};

}  // namespace fusewright::runtime
