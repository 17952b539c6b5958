// From a kernel's expressions to the bodies of functors: reads become flat loads, which are vectors
// where the lanes are neighbours in memory.
#pragma once

#include <Halide.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <fusewright/schedules/lowering/affine.h>
#include <fusewright/schedules/lowering/template.h>

namespace fusewright::gpu {

/// A functor's scalar parameter.
Expr parameter(const std::string& name);
/// The address of a buffer.
Expr pointer_to(const std::string& buffer);
/// The parameter for what `hoist_loads` takes out.
Functor::Parameter held_parameter();
Functor::Parameter lanes_parameter(const std::string& name, DType dtype, int count);
/// The `count` elements of a parameter that is passed as `FwLanes`.
std::vector<Expr> lanes_of(const std::string& name, DType dtype, int count);

class FunctorLowering {
 public:
  /// A value that is `buffer[offset]` where `valid` holds, and otherwise zero.
  struct Source {
    std::string buffer;
    Affine offset;
    Expr valid;
  };

  /// `extents` and `lanes` are as for `IndexAlgebra`. The functor is called for many values of the
  /// parameter `varying`. The buffers that it uses are added to `instance`.
  FunctorLowering(Trace& trace, Divisibility& divisibility, Template& instance,
                  const Shape& extents, int lanes, std::string varying = {});

  /// The index that a parameter gives along an axis of `extent`. With `clamps`, one past the end
  /// becomes the last. Along the `is_vector` axis each lane has its own.
  Expr coordinate(const std::string& name, const Dim& extent, bool clamps, bool is_vector = false);
  /// The same for an index that is computed, such as a gathered row.
  Expr coordinate(const Expr& index) { return algebra_.coordinate(lower(index)[0]); }
  /// `values[lane]`, for use in a value that is yet to be lowered.
  [[nodiscard]] static Expr by_lane(const std::vector<Expr>& values);

  /// One expression for each lane of an expanded value.
  std::vector<Expr> lower(const Expr& value);
  /// If `value` is a plain or a zero-padded read of one aligned vector, where that vector is.
  std::optional<Source> source_of(const Expr& value);
  /// If a source is an element of a strided matrix, at the parameters `column` and `row`, this
  /// takes those two out of its offset and returns the stride of the rows.
  std::optional<Dim> row_stride(Source& source, const std::string& column, const std::string& row);
  /// The stores of `value` to element `at` of a dense buffer of `shape`.
  std::vector<Halide::Internal::Stmt> store(const std::string& buffer, const Shape& shape,
                                            const Index& at, const Expr& value);

  [[nodiscard]] Expr expression(const Affine& offset) const {
    return algebra_.expression(offset, DType::i64, varying_);
  }

 private:
  class Reads;

  Affine offset_of(const Shape& shape, const Index& at, const IndexAlgebra::LowerOpaque& lower);

  Trace& trace_;
  Divisibility& divisibility_;
  Template& instance_;
  IndexAlgebra algebra_;
  int lanes_;
  std::string varying_;
  std::shared_ptr<Reads> reads_;
};

/// Takes what reads memory but does not depend on the parameter `varying` out of `functors`.
/// Returns it as the values of a record, which they then read from their `held_parameter`.
std::vector<Expr> hoist_loads(const std::vector<Functor*>& functors, const std::string& varying);

}  // namespace fusewright::gpu
