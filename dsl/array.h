#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fusewright/dsl/type.h>

namespace fusewright {

/// A dense, row-major tensor in host memory. Copies share the elements.
class Array {
 public:
  /// Zeros. The shape must be constant.
  explicit Array(TensorType type);
  /// From row-major values, each converted to the element type.
  Array(TensorType type, const std::vector<double>& values);
  /// For elements that are all about to be written.
  static Array uninitialized(TensorType type);
  /// Over memory that is someone else's, and need not be aligned. The pointer may own it.
  static Array view(TensorType type, std::shared_ptr<const void> data);
  /// The same over a file that is mapped read-only, whose pages can be dropped and read again. Any
  /// byte but 0 is true there, as in NumPy; kernels need it to be 1.
  static Array mapped(TensorType type, std::shared_ptr<const void> data);

  [[nodiscard]] const TensorType& type() const { return type_; }
  [[nodiscard]] DType dtype() const { return type_.dtype; }
  [[nodiscard]] const Shape& shape() const { return type_.shape; }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] size_t bytes() const { return size_ * size_of(type_.dtype); }
  [[nodiscard]] const void* data() const { return runs_ ? gathered() : data_.get(); }
  [[nodiscard]] void* data() { return const_cast<void*>(std::as_const(*this).data()); }
  /// Equal for arrays that are sure to hold the same bytes. It reads none.
  [[nodiscard]] std::string identity() const;

  /// The same elements under another shape.
  [[nodiscard]] Array reshaped(Shape shape) const;
  /// `count` positions of `axis`, from `start`. Nothing is read or copied until `data` is called.
  [[nodiscard]] Array sliced(int axis, int64_t start, int64_t count) const;

  /// Unlike copying from `data`, this keeps nothing of a mapped file or of a slice in memory.
  void copy_to(void* target) const;
  /// Shows all the bytes in order. Of a mapped file, only a few megabytes are in memory at a time.
  void for_each_piece(const std::function<void(std::string_view)>& use) const;
  /// Drops the pages of a mapped file from this process.
  void unload() const;

  /// Element `i` in row-major order, converted. These suit small tensors and tests. An integer type
  /// wraps what 64 bits can hold, gives its own limit for what they cannot, and 0 for NaN.
  [[nodiscard]] double number(int64_t i) const;
  [[nodiscard]] int64_t integer(int64_t i) const;
  [[nodiscard]] std::vector<double> numbers() const;
  void set_number(int64_t i, double value);
  void set_integer(int64_t i, int64_t value);

 private:
  struct Runs;

  Array(TensorType type, std::shared_ptr<const void> data, int64_t size);
  [[nodiscard]] const void* gathered() const;

  TensorType type_;
  std::shared_ptr<const void> data_;
  int64_t size_;
  bool is_mapped_ = false;
  std::shared_ptr<Runs> runs_;  // if the elements do not lie together at `data_`
};

/// Tensors by the names of a graph's inputs.
using Feed = std::map<std::string, Array>;

/// The coordinates of element `flat` of a constant shape, in row-major order.
std::vector<int64_t> position_in(const Shape& shape, int64_t flat);

/// A floating-point value passes if |got - expected| <= absolute + relative |expected|.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// Says how the arrays differ, if they do. Types, shapes, integers and infinities must be equal,
/// and NaN equals NaN.
std::optional<std::string> difference(const Array& got, const Array& expected, Tolerance tolerance);

}  // namespace fusewright
