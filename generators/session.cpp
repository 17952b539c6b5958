#include <fusewright/generators/session.h>

#include <algorithm>
#include <chrono>

#include <fusewright/generators/gpu/device_memory.h>
#include <fusewright/generators/kernel/loaded_kernel.h>
#include <fusewright/generators/support/throw_unless_ok.h>
#include <fusewright/runtime/dims.h>
#include <fusewright/runtime/distributed/exchange.h>
#include <fusewright/runtime/executor.h>

namespace fusewright {
namespace {

std::vector<runtime::KernelEntry> entries_of(const std::vector<LoadedKernel>& kernels) {
  std::vector<runtime::KernelEntry> entries;
  entries.reserve(kernels.size());
  for (const LoadedKernel& kernel : kernels) entries.push_back(kernel.entry());
  return entries;
}

std::vector<int64_t> dims_of(const runtime::Program& program, std::span<const int64_t> symbols) {
  std::vector<int64_t> values(program.dims.count);
  throw_unless_ok(runtime::evaluate_dims(program, symbols, values.data()));
  return values;
}

/// Tells the other ranks, who would otherwise wait for this one.
[[noreturn]] void abandon(runtime::Ranks& ranks, const Error& error) {
  ranks.leave(runtime::Ranks::call, runtime::fail(runtime::Status::bad_data, "%s", error.what()));
  throw Error(runtime::last_error());
}

}  // namespace

struct LoadedModel::Parts {
  explicit Parts(const CompiledModel& model)
      : signature(model.signature),
        image(model.image),
        host_weights(model.weights),
        kernels(model.kernels.begin(), model.kernels.end()),
        entries(entries_of(kernels)),
        device(model.gpu ? std::make_unique<gpu::DeviceMemory>(*model.gpu) : nullptr),
        weights(device ? device->upload(0, host_weights) : host_weights.data()) {}

  Signature signature;
  std::vector<uint64_t> image;
  Array host_weights;
  std::vector<LoadedKernel> kernels;
  std::vector<runtime::KernelEntry> entries;
  std::unique_ptr<gpu::DeviceMemory> device;
  const void* weights;
};

LoadedModel::LoadedModel(const CompiledModel& model) : parts_(std::make_shared<Parts>(model)) {}

/// What follows from the types of a call's inputs, and from the `dims` that were given with them.
struct Session::Sizes {
  Dim::Bindings dims;
  std::vector<int64_t> symbols;
  std::vector<TensorType> inputs, outputs;
};

struct Session::Context {
  Context(const LoadedModel& loaded, const GpuStream& stream,
          const fusewright_communicator& communicator)
      : model(loaded.parts_),
        signature(model->signature),
        device(model->device ? std::make_unique<gpu::DeviceMemory>(*model->device, stream.stream,
                                                                   stream.allocator)
                             : nullptr),
        queue(device ? device->queue() : runtime::Queue::host()),
        executor({&program(), model->entries.data(), model->weights, communicator}, queue),
        inputs(signature.inputs.size()),
        outputs(signature.outputs.size()),
        views(signature.outputs.size()) {}

  [[nodiscard]] const runtime::Program& program() const {
    return *reinterpret_cast<const runtime::Program*>(model->image.data());
  }

  [[nodiscard]] bool hands_over(size_t output) const {
    return program().hands_over(program()[program().outputs][output]);
  }

  /// On a GPU, the buffers are the inputs, then the outputs.
  void bind(Call& call) {
    throw_unless_ok(queue.enter());
    size_t buffer = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = device ? device->upload(buffer++, call.inputs.at(i)) : call.inputs.at(i).data();
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      Array& output = call.outputs.at(i);
      outputs[i] = hands_over(i) ? &views[i]
                   : device      ? device->room(buffer++, output.bytes())
                                 : output.data();
    }
  }

  void execute(const Call& call, runtime::Observer* observer, bool commits) {
    executor.observer = observer;
    throw_unless_ok(executor.run(call.symbols.data(), inputs.data(), outputs.data(), commits));
  }

  [[nodiscard]] int number_of_state(const std::string& name) const {
    const auto found = std::ranges::find(signature.states, name, &State::past);
    require(found != signature.states.end(), "{:?} is no state", name);
    return static_cast<int>(found - signature.states.begin());
  }

  [[nodiscard]] Shape shape_of_state(int number) {
    runtime::Extents size{};
    throw_unless_ok(executor.state().size(number, size));
    return {size.shape.begin(), size.shape.begin() + size.rank};
  }

  void collect(Call& call) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      Array& output = call.outputs[i];
      const std::span<const int64_t> shape(views[i].size.shape.data(), views[i].size.rank);
      if (hands_over(i) && !std::ranges::equal(output.shape(), shape, {}, &Dim::value)) {
        output = Array::uninitialized({output.dtype(), {shape.begin(), shape.end()}});
      }
      const void* source = hands_over(i) ? views[i].data : outputs[i];
      if (source != output.data())
        throw_unless_ok(queue.read(output.data(), source, output.bytes()));
    }
  }

  std::shared_ptr<const LoadedModel::Parts> model;
  const Signature& signature;
  std::unique_ptr<gpu::DeviceMemory> device;
  runtime::Queue& queue;
  runtime::Executor executor;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  std::vector<runtime::View> views;
  std::optional<Sizes> last_sizes;  // Finding them takes longer than a small model does.
};

Session::Session(const LoadedModel& model, const GpuStream& stream)
    : context_(std::make_unique<Context>(model, stream, fusewright_communicator{})) {
  require(context_->program().world == 1,
          "the model is sharded for {} ranks, and needs a communicator", context_->program().world);
}

Session::Session(const CompiledModel& model, const fusewright_communicator& communicator) {
  runtime::Ranks ranks(communicator);
  try {
    context_ = std::make_unique<Context>(LoadedModel(model), GpuStream{}, communicator);
  } catch (const Error& error) {
    abandon(ranks, error);
  }
  throw_unless_ok(ranks.leave(runtime::Ranks::call, ranks.join(context_->program())));
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

std::pair<Session::Call, std::vector<TensorType>> Session::check(const Feed& feed,
                                                                 const Dim::Bindings& dims) const {
  const Signature& signature = context_->signature;
  const auto is_as_before = [&](const Signature::Port& port, const TensorType& type) {
    const auto given = feed.find(port.name);
    return given != feed.end() && given->second.type() == type;
  };
  std::optional<Sizes>& sizes = context_->last_sizes;
  if (!sizes || !signature.states.empty() || dims != sizes->dims ||
      feed.size() != signature.inputs.size() ||
      !std::ranges::equal(signature.inputs, sizes->inputs, is_as_before)) {
    sizes = find_sizes(feed, dims);
  }
  Call call;
  call.symbols = sizes->symbols;
  call.inputs.reserve(signature.inputs.size());
  for (const auto& [name, type] : signature.inputs) call.inputs.push_back(feed.at(name));
  return {std::move(call), sizes->outputs};
}

Session::Sizes Session::find_sizes(const Feed& feed, const Dim::Bindings& dims) const {
  const Signature& signature = context_->signature;
  Dim::Bindings bound = dims;
  for (int i = 0; i < std::ssize(signature.states); ++i) {
    const State& state = signature.states[i];
    require(!feed.contains(state.past), "{:?} is state, so a call does not take it", state.past);
    if (state.grows()) bound[state.length()] = context_->shape_of_state(i)[state.axis];
  }
  bound = bind_symbols(signature, feed, std::move(bound));
  // The states give the symbols that no input of the call has.
  for (int i = 0; i < std::ssize(signature.states); ++i) {
    const Shape held = context_->shape_of_state(i);
    for (size_t axis = 0; axis < held.size(); ++axis) {
      const std::optional<std::string> symbol = signature.states[i].type.shape[axis].symbol();
      if (symbol && held[axis] != 0) bound.emplace(*symbol, held[axis]);
    }
  }
  bound = bind_call(signature, feed, std::move(bound));
  Sizes sizes{dims};
  for (const std::string& symbol : signature.symbols)
    sizes.symbols.push_back(bound.at(symbol).value());
  // The guards come first: past one that fails, the shapes of the outputs mean nothing.
  dims_of(context_->program(), sizes.symbols);
  for (const auto& [name, type] : signature.inputs) sizes.inputs.push_back(feed.at(name).type());
  for (const auto& [name, type] : signature.outputs) {
    sizes.outputs.push_back(
        {type.dtype, signature.depends_on_data(type) ? Shape{0} : substitute(type.shape, bound)});
  }
  return sizes;
}

Session::Call Session::prepare(const Feed& feed, const Dim::Bindings& dims) const {
  auto [call, types] = check(feed, dims);
  for (TensorType& type : types) call.outputs.push_back(Array::uninitialized(std::move(type)));
  return std::move(call);
}

void Session::run_on_device(const Feed& feed, const Allocate& allocate) {
  const auto [call, types] = check(feed, {});
  Context& context = *context_;
  for (size_t i = 0; const Array& input : call.inputs) context.inputs[i++] = input.data();
  for (size_t i = 0; i < types.size(); ++i)
    context.outputs[i] = context.hands_over(i) ? &context.views[i] : allocate(i, types[i]);
  throw_unless_ok(context.queue.enter());
  context.execute(call, nullptr, true);
  for (size_t i = 0; i < types.size(); ++i) {
    if (!context.hands_over(i)) continue;
    const auto& [data, size] = context.views[i];
    const Shape shape(size.shape.begin(), size.shape.begin() + size.rank);
    throw_unless_ok(context.queue.copy(allocate(i, {types[i].dtype, shape}), data, size.bytes));
  }
}

void Session::launch(std::span<const int64_t> symbols, std::span<const void* const> inputs,
                     std::span<void* const> outputs) {
  const Signature& signature = context_->signature;
  require(symbols.size() == signature.symbols.size() && inputs.size() == signature.inputs.size() &&
              outputs.size() == signature.outputs.size(),
          "the model takes {} symbols, {} inputs and {} outputs", signature.symbols.size(),
          signature.inputs.size(), signature.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    require(!context_->hands_over(i), "the shape of output {:?} is not known before the call",
            signature.outputs[i].name);
  }
  throw_unless_ok(context_->queue.enter());
  context_->executor.observer = nullptr;
  throw_unless_ok(context_->executor.run(symbols.data(), inputs.data(), outputs.data()));
}

int64_t Session::intermediate_bytes(const Call& call) const {
  const runtime::Program& program = context_->program();
  // The sizes of the state are known only once the call has been made.
  const bool has_state = program.states.count > 0;
  return dims_of(program,
                 has_state ? context_->executor.known() : call.symbols)[program.arena_bytes];
}

void Session::run_prepared(Call& call, runtime::Observer* observer) {
  context_->bind(call);
  context_->execute(call, observer, observer == nullptr);
  context_->collect(call);
}

Session::Call Session::prepare_with_state(Feed feed, const Dim::Bindings& dims) {
  Dim::Bindings known = dims;
  for (const State& state : context_->signature.states) {
    const auto given = feed.extract(state.past);
    if (!given) continue;
    known =
        bind_symbols({.inputs = {{state.past, state.type}}}, {{state.past, given.mapped()}}, known);
    write_state(state.past, given.mapped());
  }
  return prepare(feed, known);
}

double Session::time(Call& call, int repeats) {
  using Clock = std::chrono::steady_clock;
  context_->bind(call);
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < repeats; ++i) context_->execute(call, nullptr, false);
  if (context_->device) throw_unless_ok(context_->device->queue().finish());
  return std::chrono::duration<double>(Clock::now() - start).count() / repeats;
}

std::vector<Array> Session::run(const Feed& feed) {
  Call call;
  try {
    call = prepare(feed);
  } catch (const Error& error) {
    if (runtime::Exchange* exchange = context_->executor.exchange())
      abandon(exchange->ranks(), error);
    throw;
  }
  run_prepared(call);
  return std::move(call.outputs);
}

int64_t Session::bytes_sent() const {
  const runtime::Exchange* exchange = context_->executor.exchange();
  return exchange == nullptr ? 0 : exchange->bytes_sent();
}

int64_t Session::state_length() const { return context_->executor.state().length(); }

void Session::cut_state(int64_t length) { throw_unless_ok(context_->executor.state().cut(length)); }

void Session::reserve_state(int64_t length) {
  throw_unless_ok(context_->executor.state().reserve(length));
}

Array Session::read_state(const std::string& name) const {
  const int number = context_->number_of_state(name);
  Array value({context_->signature.states[number].type.dtype, context_->shape_of_state(number)});
  throw_unless_ok(
      context_->executor.state().read(number, value.data(), runtime::StateStore::Side::host));
  return value;
}

void Session::write_state(const std::string& name, const Array& value) {
  const int number = context_->number_of_state(name);
  bind_symbols({.inputs = {{name, context_->signature.states[number].type}}}, {{name, value}});
  runtime::Extents size{.rank = value.type().rank()};
  std::ranges::transform(value.shape(), size.shape.begin(), &Dim::value);
  throw_unless_ok(context_->executor.state().write(number, value.data(), size,
                                                   runtime::StateStore::Side::host));
}

Dim::Bindings Session::last_dims() const {
  const runtime::Program& program = context_->program();
  Dim::Bindings dims;
  const runtime::Text* name = program[program.symbols].data();
  for (const int64_t value : context_->executor.known()) dims[program.text(*name++)] = value;
  return dims;
}

}  // namespace fusewright
