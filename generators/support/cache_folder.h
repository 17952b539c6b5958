// The cache of kernels on disk. Any number of processes may use it at once, and nothing that goes
// wrong with it is an error.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fusewright {

/// The names of entries start with this. Other files in the folder are left alone.
inline constexpr std::string_view cache_prefix = "fusewright_kernel_";

/// Nothing, unless the entry is whole.
std::optional<std::string> load_cached(const std::string& name);

/// Past the limit on the cache's size, the entries that were used longest ago go.
void store_cached(const std::string& name, const std::string& bytes);

}  // namespace fusewright
