#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fusewright {

inline constexpr size_t digest_length = 32;

/// A 128-bit hash, in hexadecimal. It tells contents apart; it does not resist forgery.
std::string digest(std::string_view bytes);

uint64_t short_digest(std::string_view bytes);

}  // namespace fusewright
