#pragma once

#include <fusewright/runtime/program.h>

struct halide_buffer_t;

namespace fusewright::runtime {

/// Is called round each step of a run. A branch or a loop is one step.
class Observer {
 public:
  struct Moment {
    const Program& program;
    int step;
    const int64_t* dims;
    halide_buffer_t* buffers;  ///< By storage. It may move them until the step is over.
  };

  virtual void before(const Moment& moment) = 0;
  virtual void after(const Moment& moment) = 0;
  /// Whether a step may come once for each tile of a batch. Otherwise the batch runs whole.
  [[nodiscard]] virtual bool accepts_tiles() const { return false; }

 protected:
  ~Observer() = default;
};

}  // namespace fusewright::runtime
