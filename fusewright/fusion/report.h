#pragma once

#include <string>
#include <vector>

#include <fusewright/fusion/group.h>

namespace fusewright {

/// What was fused and what was not, under the model's own node names.
struct FusionReport {
  struct Entry {
    std::string pattern;  ///< The loop structure, such as `gather-concat` or `contraction`.
    std::vector<std::string> nodes;
    std::vector<TensorType> outputs;
  };
  struct Refused {
    std::vector<std::string> nodes;
    std::string reason;
  };
  int kernels = 0;  ///< Those in regions count. Views, copies and checks of data do not.
  std::vector<Entry> groups;
  std::vector<Refused> refused;
};

FusionReport report(const Grouping& grouping);

std::string to_string(const FusionReport& report);

}  // namespace fusewright
