#pragma once

#include <map>
#include <string>
#include <vector>

#include <fusewright/generators/compile.h>

namespace fusewright {

/// The header that users of a compiled library include, and the source that implements it.
struct CApi {
  std::string header;
  std::string source;  ///< It includes the header as NAME.h, and model_abi.h as model-abi.h.
};

struct CApiOptions {
  std::string name;
  Signature signature;
  std::map<std::string, std::string> notes;  ///< What to add to the comment of a port.
  bool is_sharded = false;
  bool has_weights = false;
};

/// Refuses a name that cannot begin a C identifier.
void require_identifier(const std::string& name);

/// For one model, or for the parts of a sharded one. Names from the model become identifiers that
/// clash with nothing, or else text in comments.
CApi generate_c_api(const std::vector<CompiledModel>& parts, const CApiOptions& options);

}  // namespace fusewright
