// Builds the `Problem` that a device template is instantiated with.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/kernel.h>
#include <fusewright/schedules/lowering/functors.h>

namespace fusewright::gpu {

/// The shared memory through which one warp's accumulators pass: `fw_staging_bytes`.
inline constexpr int staging_bytes = 16 * 64 * 4;

/// What happens to the accumulators of an output that is seen as [batch, m, n].
struct Epilogue {
  std::vector<const Stage*> anchors;  ///< The stages whose values the template has.
  std::function<Index(const Expr& batch, const Expr& m, const Expr& n)> element;
  Dim m, n;
  int block_m = 1, block_n = 1;  ///< The template calls it up to multiples of these.
  int lanes = 1;
  /// For gathered rows: whether an m stands for a row, and for which.
  std::function<Expr(const Expr& m)> exists, row;
};

class Problem {
 public:
  Problem(Kernel& k, Divisibility& divisibility)
      : k_(k), divisibility_(divisibility), instance_(std::make_shared<Template>()) {}

  [[nodiscard]] Kernel& kernel() const { return k_; }
  [[nodiscard]] Template& instance() const { return *instance_; }
  [[nodiscard]] bool is_multiple(const Dim& size, int of) const;
  /// The most lanes, up to `most` and to 16 bytes of the first result, that divide `extent`.
  [[nodiscard]] int lanes_for(const Dim& extent, int most = 8) const;

  template <typename T>
  void constant(const std::string& name, const T& value) {
    instance_->declarations.push_back(fmt::format("static constexpr auto {} = {};", name, value));
  }
  void alias(const std::string& name, const std::string& type);
  void add(Functor functor) { instance_->functors.push_back(std::move(functor)); }
  /// A functor of these integer parameters that gives one value.
  void add(const std::string& name, const Expr& value,
           const std::vector<std::string>& parameters = {});
  /// Has the host allocate a tensor, which the functor `name` points to. Returns it for reading.
  Tensor add_scratch(const std::string& name, const TensorType& type);
  /// Adds `fetch` and `store`.
  void add_epilogue(const Epilogue& epilogue);

  /// For a functor that runs only if the output and all of `extents` have elements.
  [[nodiscard]] FunctorLowering lowering(int lanes = 1, const Shape& extents = {},
                                         const std::string& varying = {}) const;
  /// The stores of all results at `at`, where each anchor has the value given.
  std::vector<Halide::Internal::Stmt> stores(FunctorLowering& lowering, const Index& at,
                                             const std::map<const Stage*, Expr>& anchors) const;

  /// Gives the instance to the kernel.
  void finish() { k_.add_template(instance_); }

 private:
  Kernel& k_;
  Divisibility& divisibility_;
  std::shared_ptr<Template> instance_;
};

/// Calls `build` twice. The first time finds the sizes that vectors need to be multiples, and its
/// problem is dropped. The second is for the variant at hand, in which they are or may not be.
void instantiate(Kernel& k, const std::function<void(Problem&)>& build);

/// The number of blocks for so many items, in 32 bits. Every template's blocks loop.
Expr blocks_for(const Dim& items, int per_block = 1);

}  // namespace fusewright::gpu
