#pragma once

#include <cstddef>
#include <cstdlib>
#include <new>
#include <utility>

namespace fusewright::runtime {

/// A zeroed array of trivial values. It stands in for std::vector, which would make C programs link
/// the C++ runtime and would abort when memory is exhausted.
template <typename T>
class HeapArray {
 public:
  explicit HeapArray(size_t count)
      : data_(static_cast<T*>(std::calloc(count + 1, sizeof(T)))), count_(count) {}
  HeapArray(const HeapArray&) = delete;
  HeapArray& operator=(const HeapArray&) = delete;
  ~HeapArray() { std::free(static_cast<void*>(data_)); }

  /// False if there was no memory for it.
  explicit operator bool() const { return data_ != nullptr; }
  [[nodiscard]] T* data() const { return data_; }
  T& operator[](size_t i) const { return data_[i]; }
  [[nodiscard]] T* begin() const { return data_; }
  [[nodiscard]] T* end() const { return data_ == nullptr ? data_ : data_ + count_; }

 private:
  T* data_;
  size_t count_;
};

/// The same for a list that only grows, and seldom.
template <typename T>
class GrowingArray {
 public:
  GrowingArray() = default;
  GrowingArray(const GrowingArray&) = delete;
  GrowingArray& operator=(const GrowingArray&) = delete;
  ~GrowingArray() { std::free(static_cast<void*>(data_)); }

  /// False if there is no memory for it.
  [[nodiscard]] bool append(const T& value) {
    void* larger = std::realloc(static_cast<void*>(data_), (count_ + 1) * sizeof(T));
    if (larger == nullptr) return false;
    data_ = static_cast<T*>(larger);
    data_[count_++] = value;
    return true;
  }
  [[nodiscard]] size_t size() const { return count_; }
  [[nodiscard]] T* begin() const { return data_; }
  [[nodiscard]] T* end() const { return data_ + count_; }

 private:
  T* data_ = nullptr;
  size_t count_ = 0;
};

/// `new` and `delete` without the C++ runtime. Null if memory is exhausted.
template <typename T, typename... Arguments>
T* create(Arguments&&... arguments) {
  void* memory = std::malloc(sizeof(T));
  return memory == nullptr ? nullptr : new (memory) T(std::forward<Arguments>(arguments)...);
}

template <typename T>
void destroy(T* object) {
  if (object != nullptr) object->~T();
  std::free(object);
}

}  // namespace fusewright::runtime
