#include <fusewright/dsl/op.h>

namespace fusewright::detail {

void require_operand_count(size_t count, size_t least, size_t most, bool variadic) {
  if (count >= least && (variadic || count <= most)) return;
  const char* noun = least == 1 ? "operand" : "operands";
  if (variadic) fail("takes at least {} {} but was given {}", least, noun, count);
  if (least == most) fail("takes {} {} but was given {}", least, noun, count);
  fail("takes {} to {} operands but was given {}", least, most, count);
}

}  // namespace fusewright::detail
