#include <fusewright/runtime/environment.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include <fusewright/runtime/cpu/thread_pool.h>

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

/// False if the variable is set, and to something else. `count` then stays as it is.
bool read_count(const char* name, int& count, int most = INT32_MAX - 1) {
  const char* text = variable(name);
  if (text == nullptr) return true;
  char* end = nullptr;
  const long value = std::strtol(text, &end, 10);
  if (*end != '\0' || value < 0) return false;
  count = static_cast<int>(std::min<long>(value, most));
  return true;
}

}  // namespace

Environment read_environment() {
  Environment environment;
  if (!read_count("FUSEWRIGHT_NUM_THREADS", environment.threads, max_threads)) {
    environment.complaint = "FUSEWRIGHT_NUM_THREADS must be a whole number";
  }
  if (const char* text = variable("FUSEWRIGHT_MAX_ISA")) {
    const auto* named = std::ranges::find_if(
        isa_limits, [&](const IsaLimit& limit) { return std::strcmp(text, limit.name) == 0; });
    if (named != isa_limits.end()) {
      environment.max_features = named->features;
    } else {
      environment.complaint =
          "FUSEWRIGHT_MAX_ISA must be baseline, avx2, avx_vnni, avx512, avx512_vnni, avx512_bf16 "
          "or amx";
    }
  }
  if (!read_count("FUSEWRIGHT_CACHE_MB", environment.cache_megabytes)) {
    environment.complaint = "FUSEWRIGHT_CACHE_MB must be a whole number";
  }
  environment.map_weights = is_set("FUSEWRIGHT_MAP_WEIGHTS");
  environment.cache_dir = variable("FUSEWRIGHT_CACHE_DIR");
  environment.cache_home = variable("XDG_CACHE_HOME");
  environment.home = variable("HOME");
  if (const char* cc = variable("CC")) environment.cc = cc;
  if (const char* path = variable("PATH")) environment.path = path;
  environment.gpu_driver = variable("FUSEWRIGHT_GPU_DRIVER");
  environment.no_gpu_graphs = is_set("FUSEWRIGHT_DISABLE_GPU_GRAPHS");
  environment.sparseflow_wgmma = is_set("FUSEWRIGHT_SPARSEFLOW_WGMMA");
  environment.gpu_compiler = variable("FUSEWRIGHT_GPU_COMPILER");
  if (const char* path = variable("CUDA_PATH")) environment.cuda_path = path;
  if (const char* path = variable("ROCM_PATH")) environment.rocm_path = path;
  if (const char* mpicc = variable("MPICC")) environment.mpicc = mpicc;
  read_count("PMI_SIZE", environment.launched_ranks);
  read_count("OMPI_COMM_WORLD_SIZE", environment.launched_ranks);
  read_count("PMIX_RANK", environment.launched_rank);
  environment.has_launcher = environment.launched_ranks > 0 || environment.launched_rank >= 0;
  environment.no_gather_concat = is_set("FUSEWRIGHT_DISABLE_GATHER_CONCAT_FUSION");
  environment.trace_gather_concat = is_set("FUSEWRIGHT_TRACE_GATHER_CONCAT_FUSION");
  return environment;
}

}  // namespace fusewright::runtime
