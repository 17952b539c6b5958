#pragma once

#include <cstdint>

#include <fusewright/runtime/distributed/communicator.h>
#include <fusewright/runtime/heap_array.h>
#include <fusewright/runtime/program.h>
#include <fusewright/runtime/status.h>

namespace fusewright::runtime {

inline constexpr const char* different_models = "have different models, or different plans";
inline constexpr const char* out_of_step =
    "are out of step: they were given different sizes or inputs";

/// Keeps the ranks of a job in step, so that a fault on one ends the work of all and none waits for
/// ever. Every collective begins with an all-gather of each rank's status. A rank that fails goes
/// straight to `leave`, whose all-gather then matches the next one of the other ranks.
class Ranks {
 public:
  /// What a rank has come to the end of.
  enum Scope : int32_t { step, call, job };

  explicit Ranks(const fusewright_communicator& communicator);

  /// False if there was no memory for it.
  explicit operator bool() const { return reports_ && sizes_ && offsets_; }
  [[nodiscard]] const fusewright_communicator& communicator() const { return communicator_; }

  /// Fails on all ranks if one has, or with `mismatch` unless all have the same `token`.
  Status all_gather_status(uint64_t token, const char* mismatch);
  /// Refuses a world that `program` was not compiled for, and ranks that have other models.
  Status join(const Program& program);
  /// Waits until all ranks have left `scope`. Each gets the status and the message of the first
  /// that failed.
  Status leave(Scope scope, Status status);

  /// Each rank has filled its own of `pieces`.
  Status all_gather(void* pieces, int bytes_each);
  /// Turns what a function of the communicator returned into a status.
  Status check(const char* error);

 private:
  struct Report {
    uint64_t token;
    Scope scope;
    int32_t status;
  };

  Status compare(const Report& own, const char* mismatch);
  Status share_failure(int culprit, bool is_common);

  fusewright_communicator communicator_;
  bool is_broken_ = false;
  HeapArray<Report> reports_;
  HeapArray<int> sizes_, offsets_;
};

/// Refuses a communicator that is not of `world` ranks.
Status check_world(const fusewright_communicator& communicator, int world);

}  // namespace fusewright::runtime
