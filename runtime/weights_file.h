#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <fusewright/runtime/pages.h>
#include <fusewright/runtime/program.h>
#include <fusewright/runtime/status.h>

namespace fusewright::runtime {

/// The start of a weights file, little-endian. The weights follow at `weights_file_offset`.
struct WeightsHeader {
  std::array<char, 8> magic{'F', 'W', 'W', 'E', 'I', 'G', 'H', 'T'};
  uint64_t version = 2;
  uint64_t layout = 0;  ///< `Program::weights_layout` of the model that it belongs to.
  int64_t bytes = 0;    ///< Of the weights alone.
  uint64_t checksum = 0;
};

inline constexpr size_t weights_file_offset = 4096;

uint64_t checksum_of_weights(const void* weights, int64_t bytes);

/// Copies the weights at `path` into memory, if they are `program`'s, so that what later happens to
/// the file cannot change them. With FUSEWRIGHT_MAP_WEIGHTS it maps them instead.
Status load_weights_file(const char* path, const Program& program, Pages& weights);

}  // namespace fusewright::runtime
