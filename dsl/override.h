#pragma once

#include <utility>

namespace fusewright {

/// Gives a variable another value for the length of a scope.
template <typename T>
class Override {
 public:
  Override(T& variable, T value)
      : variable_(variable), old_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(old_); }

 private:
  T& variable_;
  T old_;
};

}  // namespace fusewright
