#include <fusewright/generators/check.h>

int main() try {
  for (const std::string& target : fusewright::check_op("rms_rope")) fmt::print("{}: ok\n", target);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
