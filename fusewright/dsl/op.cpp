#include <fusewright/dsl/op.h>

namespace fusewright::detail {

void require_operand_count(size_t count, size_t least, size_t most, bool variadic) {
  if (count >= least && (variadic || count <= most)) return;
  if (variadic) fail("takes at least {} operands but was given {}", least, count);
  if (least == most) fail("takes {} operands but was given {}", least, count);
  fail("takes {} to {} operands but was given {}", least, most, count);
}

}  // namespace fusewright::detail
