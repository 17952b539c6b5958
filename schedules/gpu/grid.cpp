#include <fusewright/schedules/gpu/grid.h>

#include <algorithm>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/loops.h>

namespace fusewright::gpu {

Items::Items(Shape shape, int per_group)
    : shape_(std::move(shape)), count_(product(shape_)), per_group_(per_group) {
  const bool one_axis = std::ranges::count(shape_, Dim(1)) + 1 >= std::ssize(shape_);
  counter_ = one_axis || (INT32_MAX - count_).is_nonnegative() ? DType::i32 : DType::i64;
}

Expr Items::loop_extent() const { return cast(DType::i32, dim_as(DType::i64, groups())); }

Expr Items::in_last_slot(const Expr& group) const {
  return dim_as(counter_, count_) - 1 - cast(counter_, group) * per_group_;
}

Expr Items::exists(const Expr& group, const Expr& slot) const {
  return count_ % per_group_ == 0 ? literal(DType::boolean, 1) : slot <= in_last_slot(group);
}

Index Items::at(const Expr& group, const Expr& slot) const {
  return locate(cast(counter_, group) * per_group_ + slot, shape_);
}

Index Items::nearest(const Expr& group, const Expr& slot) const {
  return at(group, count_ % per_group_ == 0 ? slot : Halide::min(slot, in_last_slot(group)));
}

Expr within(const Expr& position, const Dim& extent) {
  return ir::promise_within(position, max(extent - 1, 0));
}

Index locate(const Expr& flat, const Shape& shape) {
  const std::optional<int> last = innermost_axis(shape);
  if (flat.type().bits() == 64 && last) {
    // The rows of a tensor can be counted in 32 bits. Unsigned division is the cheaper.
    const Expr whole = cast(DType::u64, flat);
    const Expr length = cast(DType::u64, Expr(max(shape[*last], 1)));
    const Expr row = whole / length;
    return with(locate(cast(DType::i32, row), with(shape, *last, 1)), *last,
                within(cast(DType::i32, whole - row * length), shape[*last]));
  }
  Index at = unravel(flat, shape);
  const auto first = std::ranges::find_if(shape, [](const Dim& extent) { return extent != 1; });
  if (first != shape.end()) at[first - shape.begin()] = within(at[first - shape.begin()], *first);
  return at;
}

void place_by_thread(const Tensor& tensor, int thread_axis, const Halide::LoopLevel& level,
                     bool shared) {
  Halide::Func func = tensor.func();
  func.compute_at(level)
      .store_in(shared ? Halide::MemoryType::GPUShared : Halide::MemoryType::Register)
      .gpu_threads(axis_var(thread_axis));
  for (int axis = 0; axis < thread_axis; ++axis) func.bound_extent(axis_var(axis), 1);
  for (int axis = thread_axis; axis < tensor.rank(); ++axis) {
    func.bound(axis_var(axis), 0, tensor.extent(axis));
  }
}

int knob_from(Kernel& k, const std::string& name, int usual, std::vector<int> values) {
  std::erase(values, usual);
  return k.knob(name, joined(std::vector{usual}, values));
}

}  // namespace fusewright::gpu
