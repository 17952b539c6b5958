#pragma once

#include <filesystem>

#include <fusewright/dsl/array.h>

namespace fusewright::cli {

bool is_npz(const std::filesystem::path& path);

/// The arrays that `numpy.savez` or `numpy.savez_compressed` wrote, by their names.
Feed read_npz(const std::filesystem::path& path);

}  // namespace fusewright::cli
