#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

namespace fusewright {

/// A fault in the user's model, op, data or files.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A fault of the machine, such as a full disk. The same job may succeed another time.
class SystemError : public Error {
 public:
  using Error::Error;
};

/// A bug in Fusewright.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fail_on_system(fmt::format_string<Args...> format, Args&&... args) {
  throw SystemError(fmt::format(format, std::forward<Args>(args)...));
}

/// Refuses what the user gave, unless `holds`.
template <typename... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) fail(format, std::forward<Args>(args)...);
}

/// States an invariant of our own.
template <typename... Args>
void ensure(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw InternalError(fmt::format(format, std::forward<Args>(args)...));
}

/// A base for the `fmt::formatter` of a type that has a `to_string`.
struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <typename T>
  auto format(const T& value, fmt::format_context& context) const {
    return write(to_string(value), context);
  }

 protected:
  /// With `fmt::format_to`, every file that formats such a value would compile all of fmt.
  static fmt::appender write(const std::string& text, fmt::format_context& context) {
    return std::copy(text.begin(), text.end(), context.out());
  }
};

}  // namespace fusewright
