#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace fusewright {

struct ChildLimits {
  double seconds;
  int64_t bytes;  ///< Beyond what this process has now. With 0 there is no limit.
};

struct ChildResult {
  enum End : uint8_t { returned, threw, died, timed_out };
  End end;
  std::string text;  ///< What it returned, or the message.
};

/// Runs `work` in a copy of this process, which therefore has the caller's own ops. The copy, and
/// whatever it starts, is ended when its time is up. Other threads must not be compiling.
/// A `SystemError` is no fault of the work, and is thrown again here.
ChildResult run_in_child(const std::function<std::string()>& work, const ChildLimits& limits);

}  // namespace fusewright
