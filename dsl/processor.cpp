#include <fusewright/dsl/processor.h>

#include <regex>

#include <fusewright/dsl/error.h>

namespace fusewright {
namespace {

/// 90 for sm_90, and 0 for a GPU of AMD's.
int compute_capability(const Gpu& gpu) {
  return gpu.vendor() == runtime::Vendor::cuda ? std::stoi(gpu.architecture.substr(3)) : 0;
}

}  // namespace

runtime::Vendor Gpu::vendor() const {
  return architecture.starts_with("sm_") ? runtime::Vendor::cuda : runtime::Vendor::rocm;
}

int Gpu::warp() const { return architecture.starts_with("gfx9") ? 64 : 32; }

Gpu::Mma Gpu::mma() const {
  if (vendor() == runtime::Vendor::cuda) {
    return compute_capability(*this) >= 80 ? Mma::mma_sync : Mma::none;
  }
  if (architecture == "gfx90a" || architecture == "gfx942" || architecture == "gfx950") {
    return Mma::mfma;
  }
  return architecture.starts_with("gfx11") ? Mma::wmma : Mma::none;
}

bool Gpu::has_wgmma() const { return architecture == "sm_90a"; }

bool Gpu::has_dependent_launch() const { return !emulated && compute_capability(*this) >= 90; }

int Gpu::multiprocessors() const {
  if (architecture == "gfx942" || architecture == "gfx950") return 304;
  return compute_capability(*this) >= 90 ? 132 : 108;
}

int Gpu::max_shared_bytes() const {
  const int level = compute_capability(*this);
  return (level == 90 ? 227 : level >= 80 ? 99 : level > 0 ? 48 : 64) << 10;
}

Gpu parse_gpu(const std::string& target) {
  if (target == "gpu-emulator") return {"sm_90", true};
  static const std::regex form(
      "(cuda|gpu-emulator):sm_([7-9][0-9]|90a|1[0-9]{2})|"
      "(rocm|gpu-emulator):gfx(9|1[0-9])[0-9a-f]{2}");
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

Features Gpu::features() const {
  using enum Feature;
  switch (mma()) {
    case Mma::mma_sync: return has_wgmma() ? Features{mma_sync, wgmma} : Features{mma_sync};
    case Mma::mfma: return {mfma, architecture == "gfx90a" ? mfma_cdna2 : mfma_cdna3};
    case Mma::wmma: return {wmma};
    default: return {};
  }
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
