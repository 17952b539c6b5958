#pragma once

#include <fusewright/runtime/observer.h>
#include <fusewright/runtime/status.h>

namespace fusewright::runtime {

/// So many steps were run at once. With none, the caller is to run the next by itself.
struct Progress {
  int steps = 0;
  Status status = Status::ok;
};

/// Runs the steps from that of `at` up to `end`, or until one fails. `run_several` may run some at
/// once, and returns its `Progress`. Any other is given to `run_one`, under the `observer`.
Status walk_steps(Observer::Moment at, int end, Observer* observer, const auto& run_several,
                  const auto& run_one) {
  Progress done;
  for (; at.step < end && done.status == Status::ok; at.step += done.steps) {
    done = run_several(at.step);
    if (done.steps > 0) continue;
    if (observer != nullptr) observer->before(at);
    done = {1, run_one(at.step)};
    if (observer != nullptr) observer->after(at);
  }
  return done.status;
}

}  // namespace fusewright::runtime
