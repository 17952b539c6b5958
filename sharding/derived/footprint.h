// What one element of a result reads, through all the stages of an algorithm.
#pragma once

#include <map>
#include <optional>
#include <string>

#include <fusewright/dsl/halide/trace.h>

namespace fusewright::sharding {

/// The reads of one axis of an operand, for the element at position p: `stride * p + least` to
/// `stride * p + most`.
struct Window {
  int axis = 0;
  int64_t stride = 1, least = 0, most = 0;
};

class Footprint {
 public:
  /// `position` is the element's coordinate along the axis that is to be split. Reads of `leaf` are
  /// left as they are.
  Footprint(const Trace& trace, Expr position, const Stage* leaf = nullptr)
      : trace_(trace), position_(std::move(position)), leaf_(leaf) {}

  /// `value` with each reduction replaced by one of its terms, at variables that are in `ranges`.
  /// The keys of a softmax that is masked outside a band run over that band only.
  Expr expand(const Expr& value);

  /// Notes the window of each buffer whose reads in the expanded `value` move with the position,
  /// which must be a variable. False if some are no window along a single axis.
  bool find_windows(const Expr& value, std::map<std::string, Window>& windows) const;

  std::map<std::string, Span> ranges;
  bool is_opaque = false;  ///< It met a stage whose updates it cannot see through.

 private:
  Expr fresh(const Span& range);
  [[nodiscard]] std::optional<Span> band_of(const Stage& softmax, const Index& at) const;
  [[nodiscard]] std::optional<Span> band_of_terms(const Reduction& reduction,
                                                  const Index& at) const;
  Expr over_band(const Span& band, const Dim& keys, const std::function<Expr(const Expr&)>& term);
  Expr resolve(const Stage& stage, const Index& at);

  const Trace& trace_;
  Expr position_;
  const Stage* leaf_;
};

/// A tensor of the shape `whole`, of which `part` is the run from `start` along `axis`. Reads
/// outside that run are out of bounds.
Tensor as_whole(const Tensor& part, const Shape& whole, int axis, const Dim& start);

}  // namespace fusewright::sharding
