#include <fusewright/generators/session.h>

#include <algorithm>
#include <cstring>

#include <fusewright/generators/loaded_kernel.h>
#include <fusewright/runtime/dims.h>
#include <fusewright/runtime/executor.h>

namespace fusewright {
namespace {

void throw_unless_ok(runtime::Status status) {
  if (status != runtime::Status::ok) throw Error(runtime::last_error());
}

std::vector<runtime::KernelEntry> entries_of(const std::vector<LoadedKernel>& kernels) {
  std::vector<runtime::KernelEntry> entries;
  entries.reserve(kernels.size());
  for (const LoadedKernel& kernel : kernels) entries.push_back(kernel.entry());
  return entries;
}

std::vector<int64_t> dims_of(const runtime::Program& program, const Session::Call& call) {
  std::vector<int64_t> values(program.dims.count);
  throw_unless_ok(runtime::evaluate_dims(program, call.symbols, values.data()));
  return values;
}

void assign(Array& array, const runtime::View& view) {
  const std::span<const int64_t> shape(view.size.shape.data(), view.size.rank);
  if (!std::ranges::equal(array.shape(), shape, {}, &Dim::value)) {
    array = Array({array.dtype(), {shape.begin(), shape.end()}});
  }
  std::memcpy(array.data(), view.data, view.size.bytes);
}

}  // namespace

struct Session::State {
  explicit State(const CompiledModel& model)
      : signature(model.signature),
        image(model.image),
        weights(model.weights),
        kernels(model.kernels.begin(), model.kernels.end()),
        entries(entries_of(kernels)),
        executor({&program(), entries.data(), weights.data()}),
        inputs(signature.inputs.size()),
        outputs(signature.outputs.size()),
        views(signature.outputs.size()) {}

  [[nodiscard]] const runtime::Program& program() const {
    return *reinterpret_cast<const runtime::Program*>(image.data());
  }

  Signature signature;
  std::vector<uint64_t> image;
  Array weights;
  std::vector<LoadedKernel> kernels;
  std::vector<runtime::KernelEntry> entries;
  runtime::Executor executor;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  std::vector<runtime::View> views;
};

Session::Session(const CompiledModel& model) : state_(std::make_unique<State>(model)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Session::Call Session::prepare(const Feed& feed, const Dim::Bindings& dims) const {
  const Signature& signature = state_->signature;
  const Dim::Bindings bound = bind_call(signature, feed, dims);
  Call call;
  for (const std::string& symbol : signature.symbols) {
    call.symbols.push_back(bound.at(symbol).value());
  }
  // The guards come first: past one that fails, the shapes of the outputs mean nothing.
  dims_of(state_->program(), call);
  for (const auto& [name, type] : signature.inputs) call.inputs.push_back(feed.at(name));
  for (const auto& [name, type] : signature.outputs) {
    const Shape shape = signature.depends_on_data(type) ? Shape{0} : substitute(type.shape, bound);
    call.outputs.emplace_back(TensorType{type.dtype, shape});
  }
  return call;
}

int64_t Session::intermediate_bytes(const Call& call) const {
  return dims_of(state_->program(), call)[state_->program().arena_bytes];
}

void Session::run_prepared(Call& call) {
  State& state = *state_;
  for (size_t i = 0; i < state.inputs.size(); ++i) state.inputs[i] = call.inputs.at(i).data();
  const runtime::Program& program = state.program();
  const auto handed_over = [&](size_t i) {
    return program.hands_over(program[program.outputs][i]);
  };
  for (size_t i = 0; i < state.outputs.size(); ++i) {
    state.outputs[i] = handed_over(i) ? &state.views[i] : call.outputs.at(i).data();
  }
  throw_unless_ok(
      state.executor.run(call.symbols.data(), state.inputs.data(), state.outputs.data()));
  for (size_t i = 0; i < state.outputs.size(); ++i) {
    if (handed_over(i)) assign(call.outputs.at(i), state.views[i]);
  }
}

std::vector<Array> Session::run(const Feed& feed) {
  Call call = prepare(feed);
  run_prepared(call);
  return call.outputs;
}

}  // namespace fusewright
