#include <fusewright/ops/ids.h>
#include <fusewright/ops/ops.h>
#include <fusewright/schedules/gpu/families.h>

namespace fusewright {
namespace {

struct UpdateSlice {
  int64_t axis = 0;
  Dim start;
  Dim reserved;  // at the end of the axis, where nothing may be written
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.dim("start", start);
    a.dim("reserved", reserved);
  }

  [[nodiscard]] Dim spare(const Shape& whole, const Shape& part) const {
    const int along = normalize_axis(axis, static_cast<int>(whole.size()));
    return whole[along] - reserved - start - part[along];
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& values,
                                 const std::optional<Tensor>& offsets) const {
    const int along = normalize_axis(axis, x.rank());
    const std::string misfit = fmt::format("{} does not fit into {} at {} of axis {}",
                                           values.type(), x.type(), start, along);
    require(values.dtype() == x.dtype() && values.rank() == x.rank(), "{}", misfit);
    require_shape(values, with(x.shape(), along, values.extent(along)), misfit);
    const Dim most = spare(x.shape(), values.shape());
    for (const Dim& size : {start, reserved, most}) require_at_least(size, 0, misfit);
    if (offsets) {
      require_ids(*offsets);
      require(along > 0, "the offsets run along axis 0, so the slice cannot");
      require_shape(*offsets, {x.extent(0)},
                    fmt::format("the offsets are {} but {} takes one for each entry of axis 0",
                                offsets->shape(), x.shape()));
      const Body fits = [&](const Index& i) {
        const Expr offset = cast(DType::i64, (*offsets)(i));
        return offset >= 0 && offset <= dim_as(DType::i64, most);
      };
      require_each(*offsets, fits,
                   {"offset ", " at position ", fmt::format(" must lie in [0, {}]", most)});
    }
    const auto target = [&](const Index& i) {
      if (!offsets) return with(i, along, i[along] + start);
      // An offset that the check refuses still gives a place in the tensor.
      const Expr position = i[along] + start + cast(DType::i32, (*offsets)({i[0]}));
      return with(i, along, Halide::clamp(position, 0, max(x.extent(along) - 1, 0)));
    };
    return scatter("y", x, values, {target});
  }

  [[nodiscard]] std::optional<Value> lower(Value x, Value values,
                                           std::optional<Value> /*offsets*/) const {
    return product(values.shape()) == 0 ? std::optional(x) : std::nullopt;
  }

  void schedule(Kernel& k) const { schedule_overwrite(k, k.stage("y")); }
  void gpu_schedule(Kernel& k) const { gpu::schedule_overwrite(k, k.stage("y")); }

  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    if (operand != 2) return std::nullopt;
    return draw_ids(types[2], {spare(types[0].shape, types[1].shape) + 1}, random);
  }
};

const Op<UpdateSlice> update_slice_op{
    {.name = "update_slice",
     .in_place = true,
     .operands = {"input", "values", "offsets"},
     .about = "Its input, with a run along one axis replaced.",
     .examples = {{{f32({3, Dim("n") + 5, 20}), f32({3, "n", 20})}, {{"axis", 1}, {"start", 2}}},
                  {{f16({"n", 2, 40}), f16({"n", 2, 19}), i32({"n"})}, {{"axis", -1}}},
                  {{f32({1, 9, 16}), f32({1, 3, 16}), i64({1})}, {{"axis", 1}}}}}};

}  // namespace

Value update_slice(Value x, Value values, int axis, Dim start, std::optional<Value> offsets) {
  return update_slice_op.all({axis, std::move(start)}, with_optional({x, values}, offsets))[0];
}

}  // namespace fusewright
