#pragma once

#include <cstdint>
#include <string>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace fusewright::test {

/// Changes, drops or repeats one field at some depth, and keeps the lengths round it right. Changes
/// to bare bytes seldom get past the parser.
std::string mutate_protobuf(std::string message, unsigned seed);

}  // namespace fusewright::test
