#pragma once

#include <fusewright/dsl/error.h>
#include <fusewright/runtime/status.h>

namespace fusewright {

inline void throw_unless_ok(runtime::Status status) {
  if (status != runtime::Status::ok) throw Error(runtime::last_error());
}

}  // namespace fusewright
