#include <fusewright/dsl/processor.h>

#include <regex>

#include <fusewright/dsl/error.h>

namespace fusewright {

runtime::Vendor Gpu::vendor() const {
  return architecture.starts_with("sm_") ? runtime::Vendor::cuda : runtime::Vendor::rocm;
}

int Gpu::warp() const { return architecture.starts_with("gfx9") ? 64 : 32; }

Gpu parse_gpu(const std::string& target) {
  if (target == "gpu-emulator") return {"sm_90", true};
  static const std::regex form(
      "(cuda|gpu-emulator):sm_([7-9][0-9]|1[0-9]{2})|(rocm|gpu-emulator):gfx(9|1[0-9])[0-9a-f]{2}");
  require(target.size() < 32 && std::regex_match(target, form),
          "{:?} is no GPU target; name one as in cuda:sm_90 (sm_70 or later), rocm:gfx942 (gfx900 "
          "or later) or gpu-emulator",
          target);
  return {target.substr(target.find(':') + 1), target.starts_with("gpu-emulator")};
}

std::string to_string(const Gpu& gpu) {
  const char* driver = gpu.vendor() == runtime::Vendor::cuda ? "cuda" : "rocm";
  return fmt::format("{}:{}", gpu.emulated ? "gpu-emulator" : driver, gpu.architecture);
}

Processor parse_processor(const std::string& name) {
  for (const Isa isa : all_isas) {
    if (name == name_of(isa)) return isa;
  }
  return parse_gpu(name);
}

std::string to_string(const Processor& processor) {
  return processor.gpu ? to_string(*processor.gpu) : name_of(processor.isa);
}

}  // namespace fusewright
