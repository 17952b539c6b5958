#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace fusewright::cli {

using Json = nlohmann::ordered_json;

inline void print(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace fusewright::cli
