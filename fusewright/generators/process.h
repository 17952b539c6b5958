#pragma once

#include <string>
#include <vector>

namespace fusewright {

struct Finished {
  int status;          ///< The exit status, or minus the signal that ended it.
  std::string output;  ///< Standard output and standard error together.
};

/// Runs a program, found on PATH, to its end. No shell sees the arguments.
Finished run_process(const std::vector<std::string>& arguments);

}  // namespace fusewright
