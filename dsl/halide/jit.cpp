#include <fusewright/dsl/halide/jit.h>

#include <array>
#include <ranges>

#include <fusewright/dsl/tensor.h>

namespace fusewright {
namespace {

using namespace Halide::Internal;

class ReadBoundBuffers : public IRMutator {
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    const auto* handle = call->args.empty() ? nullptr : call->args[0].as<Variable>();
    if (handle == nullptr || !handle->param.defined() || !handle->param.is_buffer())
      return IRMutator::visit(call);
    const Halide::Buffer<> buffer = handle->param.buffer();
    if (!buffer.defined()) return call;
    const auto dim = [&] {
      return buffer.dim(static_cast<int>(as_const_int(call->args[1]).value()));
    };
    if (call->name == Call::buffer_get_min) return dim().min();
    if (call->name == Call::buffer_get_extent) return dim().extent();
    if (call->name == Call::buffer_get_stride) return dim().stride();
    if (call->name == Call::buffer_get_dimensions) return buffer.dimensions();
    if (call->name == Call::buffer_get_type) return Expr(buffer.raw_buffer()->type.as_u32());
    if (call->name == Call::buffer_get_device_dirty) return make_bool(buffer.device_dirty());
    return call;
  }
};

}  // namespace

Halide::Runtime::Buffer<> buffer_over(const Array& array) {
  std::array<halide_dimension_t, runtime::max_rank> dims;
  int rank = 0;
  int64_t stride = 1;
  for (const Dim& extent : std::views::reverse(array.shape())) {
    dims.at(rank++) = {0, static_cast<int32_t>(extent.value()), static_cast<int32_t>(stride)};
    stride *= extent.value();
  }
  // Halide takes a null address for a query, and an empty view may have one.
  static int64_t nothing = 0;
  void* data = array.size() == 0 ? &nothing : const_cast<void*>(array.data());
  return Halide::Runtime::Buffer<>(halide_type(array.dtype()), data, rank, dims.data());
}

void specialize_to_bound_buffers(Halide::Func& output) {
  output.add_custom_lowering_pass(new ReadBoundBuffers);
}

std::mutex& jit_mutex() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace fusewright
