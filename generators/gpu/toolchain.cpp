#include <fusewright/generators/gpu/toolchain.h>

#include <unistd.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <sstream>

#include <fusewright/dsl/type.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/generators/support/process.h>
#include <fusewright/runtime/environment.h>

namespace fusewright::gpu {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// The first of `candidates` that exists, or "". One without a slash is looked for on PATH.
std::string find_program(const Words& candidates) {
  for (const std::string& candidate : candidates) {
    std::istringstream folders(
        candidate.find('/') == std::string::npos ? runtime::read_environment().path : ".");
    for (std::string folder; std::getline(folders, folder, ':');) {
      const fs::path path = fs::path(folder) / candidate;
      if (access(path.c_str(), X_OK) == 0) return path;
    }
  }
  return "";
}

std::string answer_of(const std::string& program, const std::string& flag) {
  static std::mutex mutex;
  static std::map<Words, std::string> answers;
  const std::scoped_lock lock(mutex);
  const Words command{program, flag};
  if (!answers.contains(command)) answers.emplace(command, run_process(command).output);
  return answers.at(command);
}

std::string version_of(const std::string& program) { return answer_of(program, "--version"); }

/// Each release of nvcc drops the oldest architectures, and lacks those that came after it.
bool knows(const std::string& nvcc, const Gpu& gpu) {
  const std::string line = fmt::format("sm_{}\n", std::stoi(gpu.architecture.substr(3)));
  return (answer_of(nvcc, "--list-gpu-code") + '\n').find(line) != std::string::npos;
}

std::string find_device_compiler(const Gpu& gpu, bool ptx) {
  const runtime::Environment environment = runtime::read_environment();
  if (environment.gpu_compiler != nullptr) {
    std::string chosen = find_program({environment.gpu_compiler});
    require(!chosen.empty(), "FUSEWRIGHT_GPU_COMPILER is {:?}, and there is no such program",
            environment.gpu_compiler);
    return chosen;
  }
  const bool cuda = gpu.vendor() == runtime::Vendor::cuda;
  const Words vendors = cuda
                            ? Words{fs::path(environment.cuda_path) / "bin/nvcc", "nvcc"}
                            : Words{fs::path(environment.rocm_path) / "llvm/bin/clang", "amdclang"};
  Words clangs;
  for (int version = 24; version >= 17; --version)
    clangs.push_back(fmt::format("clang-{}", version));
  // PTX is what serves an older driver, and nvcc writes only the version of its own release.
  const std::string nvcc = cuda ? find_program(vendors) : "";
  const bool prefers_clang = ptx || (!nvcc.empty() && !knows(nvcc, gpu));
  clangs.emplace_back("clang");
  std::string found =
      find_program(prefers_clang ? joined(clangs, vendors) : joined(vendors, clangs));
  require(!found.empty(), "there is no compiler for {}: install {}, or LLVM's clang ({})",
          to_string(gpu), cuda ? "the CUDA Toolkit" : "ROCm",
          cuda ? "apt-get install clang-19" : "apt-get install clang-19 lld-19");
  return found;
}

/// What device/dialect.h would find out from a real compiler for this GPU.
Words features_of(const Gpu& gpu) {
  Words flags{fmt::format("-DFW_WARP={}", gpu.warp())};
  if (gpu.mma() == Gpu::Mma::mma_sync) flags.emplace_back("-DFW_MMA");
  if (gpu.mma() == Gpu::Mma::mfma) flags.emplace_back("-DFW_MFMA");
  if (gpu.features().has(Feature::mfma_cdna2)) flags.emplace_back("-DFW_CDNA2");
  if (gpu.mma() == Gpu::Mma::wmma) flags.emplace_back("-DFW_WMMA");
  if (gpu.has_wgmma()) flags.emplace_back("-DFW_WGMMA");
  return flags;
}

DeviceCompiler emulator_compiler(const Gpu& gpu) {
  // The kernels share a process with the emulator, and so must have its AddressSanitizer.
  const std::string compiler = find_program({FUSEWRIGHT_HOST_COMPILER});
  require(!compiler.empty(), "the GPU emulator needs {}, the compiler that built it",
          FUSEWRIGHT_HOST_COMPILER);
  Words command{compiler,
                "-x",
                "c++",
                "-std=c++17",
                "-O1",
                "-w",
                "-shared",
                "-fPIC",
                "-nostdlib",
                "-fsanitize=address",
                "-fno-sanitize-address-use-after-scope",
                "-fno-exceptions",
                "-fno-strict-aliasing",
                "-fno-math-errno",
                "-ffp-contract=off"};
  command = joined(command, features_of(gpu));
  if (host_isa() >= Isa::avx2) command = joined(command, {"-mavx2", "-mfma", "-mf16c"});
  return {command, version_of(compiler)};
}

std::string read_all(const char* folder, const Words& headers) {
  std::string all;
  for (const std::string& name : headers) {
    all += map_file(support_file(fmt::format("{}/{}.h", folder, name))).bytes;
    all += '\n';
  }
  return all;
}

}  // namespace

DeviceCompiler find_compiler(const Gpu& gpu, bool ptx) {
  if (gpu.emulated) return emulator_compiler(gpu);
  const std::string compiler = find_device_compiler(gpu, ptx);
  const std::string version = version_of(compiler);
  if (version.starts_with("nvcc")) {
    require(gpu.vendor() == runtime::Vendor::cuda, "nvcc cannot compile for {}", to_string(gpu));
    const std::string level = gpu.has_wgmma() ? "90a" : gpu.architecture.substr(3);
    const auto command = [&](bool to_ptx) {
      return Words{
          compiler,
          "-x",
          "cu",
          "-std=c++17",
          "-w",
          "--fmad=false",
          to_ptx ? "-ptx" : "-cubin",
          fmt::format("-gencode=arch=compute_{0},code={1}_{0}", level, to_ptx ? "compute" : "sm")};
    };
    return {command(ptx), version, ptx, ptx ? Words{} : command(true)};
  }
  const Words common{compiler,
                     "-std=c++17",
                     "-O3",
                     "-w",
                     "-ffp-contract=off",
                     "-fno-strict-aliasing",
                     "-fno-math-errno",
                     "--cuda-device-only",
                     "-nogpuinc",
                     "-nogpulib"};
  if (gpu.vendor() == runtime::Vendor::rocm) {
    // Version 4 is the one that every HIP runtime from 4.1 on loads.
    return {
        joined(common, {"-x", "hip", "--offload-arch=" + gpu.architecture, "--no-gpu-bundle-output",
                        "-mcode-object-version=4", "-fuse-cuid=none"}),
        version};
  }
  // The driver compiles PTX for any later architecture, which this clang may not know.
  const int level = std::stoi(gpu.architecture.substr(3));
  const int known = level >= 90 ? 90 : level >= 80 ? 80 : 70;
  return {joined(common,
                 {"-x", "cuda",
                  fmt::format("--cuda-gpu-arch=sm_{}{}", known, gpu.has_wgmma() ? "a" : ""),
                  "--cuda-path=/nonexistent", "--cuda-feature=+ptx80", "-fuse-cuid=none", "-S"}),
          version, true};
}

const std::string& prelude() {
  static const std::string text = read_all("device", {"dialect", "operations", "math"});
  return text;
}

const std::string& template_library() {
  static const std::string text = read_all(
      "templates", {"emulated", "tile", "async_copy", "mma", "wgmma", "loader", "pipeline",
                    "epilogue", "gemm", "gemm_multistage", "gemm_wgmma", "flash",
                    "flash_multistage", "flash_wgmma", "fold", "scatter", "scan", "reduce"});
  return text;
}

std::string driver_for(const Gpu& gpu) {
  return gpu.emulated ? support_file("libemulator-driver.so").string() : "";
}

}  // namespace fusewright::gpu
