#pragma once

#include <fusewright/runtime/cpu/isa.h>

namespace fusewright::runtime {

/// Every environment variable that Fusewright reads. One that is unset or empty gives the default.
struct Environment {
  int threads = 0;                   ///< FUSEWRIGHT_NUM_THREADS; 0 leaves the choice to us.
  int cache_megabytes = 1024;        ///< FUSEWRIGHT_CACHE_MB
  bool map_weights = false;          ///< FUSEWRIGHT_MAP_WEIGHTS
  const char* cache_dir = nullptr;   ///< FUSEWRIGHT_CACHE_DIR
  const char* cache_home = nullptr;  ///< XDG_CACHE_HOME
  const char* home = nullptr;        ///< HOME
  const char* cc = "cc";             ///< CC
  const char* path = "";             ///< PATH

  Features max_features = isa_limits.back().features;  ///< FUSEWRIGHT_MAX_ISA

  const char* gpu_driver = nullptr;           ///< FUSEWRIGHT_GPU_DRIVER
  const char* gpu_compiler = nullptr;         ///< FUSEWRIGHT_GPU_COMPILER
  const char* cuda_path = "/usr/local/cuda";  ///< CUDA_PATH
  const char* rocm_path = "/opt/rocm";        ///< ROCM_PATH
  bool no_gpu_graphs = false;                 ///< FUSEWRIGHT_DISABLE_GPU_GRAPHS
  bool sparseflow_wgmma = false;              ///< FUSEWRIGHT_SPARSEFLOW_WGMMA

  const char* mpicc = "mpicc";  ///< MPICC
  bool has_launcher = false;    ///< One of the next is set.
  int launched_ranks = 0;       ///< OMPI_COMM_WORLD_SIZE or PMI_SIZE
  int launched_rank = -1;       ///< PMIX_RANK

  bool no_gather_concat = false;     ///< FUSEWRIGHT_DISABLE_GATHER_CONCAT_FUSION
  bool trace_gather_concat = false;  ///< FUSEWRIGHT_TRACE_GATHER_CONCAT_FUSION

  /// What is wrong with a variable that had to be ignored, or null. A library cannot report it;
  /// the command does.
  const char* complaint = nullptr;
};

Environment read_environment();

}  // namespace fusewright::runtime
