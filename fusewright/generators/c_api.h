#pragma once

#include <string>

#include <fusewright/generators/compile.h>

namespace fusewright {

/// The header that users of a compiled library include, and the source that implements it.
struct CApi {
  std::string header;
  std::string source;
};

/// `name` prefixes every identifier, and must be one itself. Names from the model become distinct,
/// valid identifiers, and stand as they were given only inside comments.
CApi generate_c_api(const CompiledModel& model, const std::string& name);

}  // namespace fusewright
