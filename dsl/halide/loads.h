// For passes over lowered code. It is a header alone, since the kernel worker has them too.
#pragma once

#include <Halide.h>

namespace fusewright {

/// Whether a lowered value has a load in it.
inline bool reads_memory(const Halide::Expr& value) {
  struct Loads : Halide::Internal::IRGraphVisitor {
    using IRGraphVisitor::visit;
    void visit(const Halide::Internal::Load* /*load*/) override { found = true; }
    bool found = false;
  } loads;
  value.accept(&loads);
  return loads.found;
}

}  // namespace fusewright
