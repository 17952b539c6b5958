#include <fusewright/runtime/environment.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include <fusewright/runtime/thread_pool.h>

namespace fusewright::runtime {
namespace {

const char* variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : nullptr;
}

bool is_set(const char* name) {
  const char* value = variable(name);
  return value != nullptr && std::strcmp(value, "0") != 0;
}

}  // namespace

Environment read_environment() {
  Environment environment;
  if (const char* text = variable("FUSEWRIGHT_NUM_THREADS")) {
    char* end = nullptr;
    const long count = std::strtol(text, &end, 10);
    if (*end == '\0' && count >= 0) {
      environment.threads = static_cast<int>(std::min<long>(count, max_threads));
    } else {
      environment.complaint = "FUSEWRIGHT_NUM_THREADS must be a whole number";
    }
  }
  if (const char* text = variable("FUSEWRIGHT_MAX_ISA")) {
    const auto* named = std::ranges::find_if(
        all_isas, [&](Isa isa) { return std::strcmp(text, name_of(isa)) == 0; });
    if (named != all_isas.end()) {
      environment.max_isa = *named;
    } else {
      environment.complaint = "FUSEWRIGHT_MAX_ISA must be baseline, avx2 or avx512";
    }
  }
  if (const char* text = variable("FUSEWRIGHT_CACHE_MB")) {
    char* end = nullptr;
    const long size = std::strtol(text, &end, 10);
    if (*end == '\0' && size >= 0) {
      environment.cache_megabytes = static_cast<int>(std::min<long>(size, INT32_MAX));
    } else {
      environment.complaint = "FUSEWRIGHT_CACHE_MB must be a whole number";
    }
  }
  environment.cache_dir = variable("FUSEWRIGHT_CACHE_DIR");
  environment.cache_home = variable("XDG_CACHE_HOME");
  environment.home = variable("HOME");
  if (const char* cc = variable("CC")) environment.cc = cc;
  if (const char* path = variable("PATH")) environment.path = path;
  environment.gpu_driver = variable("FUSEWRIGHT_GPU_DRIVER");
  environment.gpu_compiler = variable("FUSEWRIGHT_GPU_COMPILER");
  if (const char* path = variable("CUDA_PATH")) environment.cuda_path = path;
  if (const char* path = variable("ROCM_PATH")) environment.rocm_path = path;
  if (const char* mpicc = variable("MPICC")) environment.mpicc = mpicc;
  for (const char* name : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}) {
    if (const char* text = variable(name))
      environment.launched_ranks = static_cast<int>(std::strtol(text, nullptr, 10));
  }
  environment.has_launcher = environment.launched_ranks > 0 || variable("PMIX_RANK") != nullptr;
  environment.no_gather_concat = is_set("FUSEWRIGHT_DISABLE_GATHER_CONCAT_FUSION");
  environment.trace_gather_concat = is_set("FUSEWRIGHT_TRACE_GATHER_CONCAT_FUSION");
  return environment;
}

}  // namespace fusewright::runtime
