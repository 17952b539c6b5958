#include <fusewright/runtime/model_abi.h>

#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/dims.h>
#include <fusewright/runtime/model.h>
#include <fusewright/runtime/weights_file.h>

using namespace fusewright::runtime;

namespace {

StateStore& state_of(void* context) { return static_cast<Executor*>(context)->state(); }

}  // namespace

Status fusewright::runtime::open_model(const void* image, const KernelEntry* kernels,
                                       const char* weights_path, Model& model) {
  const auto* program = static_cast<const Program*>(image);
  model = {{program, kernels, image}, {}};
  if (program->weights_bytes == 0) return Status::ok;
  if (weights_path == nullptr) return null_argument("weights_path");
  const Status status = load_weights_file(weights_path, *program, model.weights);
  if (status != Status::ok) return status;
  model.executable.weights = model.weights.data;
  return Status::ok;
}

int fusewright_v2_open(const void* image, const KernelEntry* kernels, const char* weights_path,
                       void** model) {
  if (model == nullptr) return code(null_argument("model"));
  *model = nullptr;
  Model opened;
  const Status status = open_model(image, kernels, weights_path, opened);
  if (status != Status::ok) return code(status);
  *model = create<Model>(opened);
  if (*model != nullptr) return 0;
  release_pages(opened.weights);
  return code(out_of_memory());
}

void fusewright_v2_close(void* model) {
  if (model != nullptr) release_pages(static_cast<Model*>(model)->weights);
  destroy(static_cast<Model*>(model));
}

int fusewright_v2_create_context(const void* model, void** context) {
  if (context == nullptr) return code(null_argument("context"));
  *context = nullptr;
  if (model == nullptr) return code(null_argument("model"));
  *context = create<Executor>(static_cast<const Model*>(model)->executable, Queue::host());
  return *context == nullptr ? code(out_of_memory()) : 0;
}

void fusewright_v2_destroy_context(void* context) { destroy(static_cast<Executor*>(context)); }

int fusewright_v2_sizes(const void* image, const int64_t* symbols, void* sizes) {
  if (image == nullptr) return code(null_argument("model"));
  const Program& program = *static_cast<const Program*>(image);
  if (symbols == nullptr && program.callers_symbols > 0) return code(null_argument("dims"));
  if (sizes == nullptr) return code(null_argument("sizes"));
  const HeapArray<int64_t> dims(program.dims.count);
  if (!dims) return code(out_of_memory());
  const Status status =
      evaluate_dims(program, {symbols, symbols + program.callers_symbols}, dims.data());
  if (status != Status::ok) return code(status);

  auto* size = static_cast<Extents*>(sizes);
  for (const Table<Port> ports : {program.inputs, program.outputs}) {
    for (const Port& port : program.callers(ports)) {
      if (!program.hands_over(port)) *size++ = extents_of(program, port.tensor, dims.data());
    }
  }
  return 0;
}

int fusewright_v2_run(void* context, const int64_t* symbols, const void* const* inputs,
                      void* const* outputs) {
  if (context == nullptr) return code(null_argument("context"));
  if (inputs == nullptr) return code(null_argument("inputs"));
  if (outputs == nullptr) return code(null_argument("outputs"));
  Executor& executor = *static_cast<Executor*>(context);
  const CallersPool outer = use_pool(executor.pool);
  const Status status = executor.run(symbols, inputs, outputs);
  use_pool(outer);
  return code(status);
}

void fusewright_v2_set_pool(void* context, void (*run)(void*, int, void (*)(void*, int), void*),
                            void* pool) {
  if (context != nullptr) static_cast<Executor*>(context)->pool = {run, pool};
}

int64_t fusewright_v2_state_length(void* context) {
  return context == nullptr ? 0 : state_of(context).length();
}

int fusewright_v2_cut_state(void* context, int64_t length) {
  return code(context == nullptr ? null_argument("context") : state_of(context).cut(length));
}

int fusewright_v2_reserve_state(void* context, int64_t length) {
  return code(context == nullptr ? null_argument("context") : state_of(context).reserve(length));
}

int fusewright_v2_state_size(void* context, int number, void* size) {
  if (context == nullptr) return code(null_argument("context"));
  if (size == nullptr) return code(null_argument("size"));
  return code(state_of(context).size(number, *static_cast<Extents*>(size)));
}

int fusewright_v2_read_state(void* context, int number, void* data) {
  if (context == nullptr) return code(null_argument("context"));
  return code(state_of(context).read(number, data, StateStore::Side::queue));
}

int fusewright_v2_write_state(void* context, int number, const void* data, const void* size) {
  if (context == nullptr) return code(null_argument("context"));
  if (size == nullptr) return code(null_argument("size"));
  return code(state_of(context).write(number, data, *static_cast<const Extents*>(size),
                                      StateStore::Side::queue));
}

const char* fusewright_v2_error() { return last_error(); }

void fusewright_v2_set_threads(int count) { set_thread_count(count); }
