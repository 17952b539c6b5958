#pragma once

#include <cstdint>
#include <optional>
#include <tuple>

#include <fusewright/runtime/cpu/thread_pool.h>

namespace fusewright::python {

/// The addresses of `GOMP_parallel` and `omp_get_thread_num` in an OpenMP runtime that is loaded.
using OpenMp = std::tuple<uintptr_t, uintptr_t>;

/// While one lives, the loops of this thread have so many `threads`, unless that is 0. With
/// `openmp` those are its team. A team spins for milliseconds after each parallel region, so it
/// would keep any other workers off the cores.
class CallersTeam {
 public:
  CallersTeam(int threads, const std::optional<OpenMp>& openmp);
  CallersTeam(const CallersTeam&) = delete;
  CallersTeam& operator=(const CallersTeam&) = delete;
  ~CallersTeam();

 private:
  OpenMp openmp_;
  int outer_threads_;
  runtime::CallersPool outer_pool_;
};

}  // namespace fusewright::python
