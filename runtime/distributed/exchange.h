#pragma once

#include <cstdint>
#include <span>

#include <fusewright/runtime/distributed/box.h>
#include <fusewright/runtime/distributed/ranks.h>
#include <fusewright/runtime/queue.h>

struct halide_buffer_t;

namespace fusewright::runtime {

/// Runs the steps that move tensors between ranks. All the transfers of a step share one all-to-all
/// and one all-gather. A reduce-scatter is an all-to-all whose pieces are combined in the order of
/// the ranks, and an all-reduce gathers what that gives: so a result does not depend on the
/// network, and is the same to the bit on every rank.
class Exchange {
 public:
  Exchange(const fusewright_communicator& communicator, Queue& queue);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  /// False if there was no memory for it.
  explicit operator bool() const { return ranks_ && counts_; }
  [[nodiscard]] Ranks& ranks() { return ranks_; }
  /// The bytes of tensors that this rank has sent to others.
  [[nodiscard]] int64_t bytes_sent() const { return bytes_sent_; }

  Status run(const Program& program, const Step& step, const int64_t* dims,
             const halide_buffer_t* buffers);

 private:
  /// A transfer at the sizes of this call, in the host's memory.
  struct Tensor {
    Box whole;
    Placement from, between, to;  ///< The all-to-all gives `between`.
    char* source;
    char* target;
  };

  [[nodiscard]] Box part(const Tensor& tensor, const Placement& placement, int rank) const;
  [[nodiscard]] Box piece(const Tensor& tensor, int sender, int receiver) const;
  [[nodiscard]] std::span<int> counts(int which) const;
  Status lay_out(int which, const auto& bytes_for, Pages& memory);

  Status describe(const Program& program, const Step& step, const int64_t* dims,
                  const halide_buffer_t* buffers);
  Status stage();
  Status all_to_all();
  Status all_gather();

  Ranks ranks_;
  Queue& queue_;
  int rank_, world_;
  int64_t bytes_sent_ = 0;
  std::span<Tensor> tensors_;
  HeapArray<int> counts_;
  Pages descriptions_, staged_, sent_, received_, gathered_;
};

}  // namespace fusewright::runtime
