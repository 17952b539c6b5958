// Every example of every registered op, compiled and checked against its reference.
#include <fusewright/generators/check.h>

#include "support.h"

namespace fusewright::test {
namespace {

TEST_SUITE("ops") {
  TEST_CASE(
      "every op's examples match the reference on every instruction set and the GPU emulator") {
    std::vector<CompileOptions> settings{{.gpu = parse_gpu("gpu-emulator")}};
    for (const Isa isa : runnable_isas()) settings.push_back({.isas = {isa}});
    for (const OpDef* op : registered_ops()) {
      if (op->name.starts_with("test_")) continue;
      SUBCASE(op->name.c_str()) { CHECK_NOTHROW(check_op(*op, settings)); }
    }
  }
}

}  // namespace
}  // namespace fusewright::test
