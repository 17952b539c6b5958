#include <fusewright/runtime/model_abi.h>

#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/dims.h>
#include <fusewright/runtime/model.h>
#include <fusewright/runtime/weights_file.h>

using namespace fusewright::runtime;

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

int fusewright_v1_open(const void* image, const KernelEntry* kernels, const char* weights_path,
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

void fusewright_v1_close(void* model) {
  if (model != nullptr) release_pages(static_cast<Model*>(model)->weights);
  destroy(static_cast<Model*>(model));
}

int fusewright_v1_create_context(const void* model, void** context) {
  if (context == nullptr) return code(null_argument("context"));
  *context = nullptr;
  if (model == nullptr) return code(null_argument("model"));
  *context = create<Executor>(static_cast<const Model*>(model)->executable, Queue::host());
  return *context == nullptr ? code(out_of_memory()) : 0;
}

void fusewright_v1_destroy_context(void* context) { destroy(static_cast<Executor*>(context)); }

int fusewright_v1_sizes(const void* image, const int64_t* symbols, void* sizes) {
  if (image == nullptr) return code(null_argument("model"));
  const Program& program = *static_cast<const Program*>(image);
  if (symbols == nullptr && program.given_symbols > 0) return code(null_argument("dims"));
  if (sizes == nullptr) return code(null_argument("sizes"));
  const HeapArray<int64_t> dims(program.dims.count);
  if (!dims) return code(out_of_memory());
  const Status status =
      evaluate_dims(program, {symbols, symbols + program.given_symbols}, dims.data());
  if (status != Status::ok) return code(status);

  auto* size = static_cast<Extents*>(sizes);
  for (const Table<Port> ports : {program.inputs, program.outputs}) {
    for (const Port& port : program[ports]) {
      if (!program.hands_over(port)) *size++ = extents_of(program, port.tensor, dims.data());
    }
  }
  return 0;
}

int fusewright_v1_run(void* context, const int64_t* symbols, const void* const* inputs,
                      void* const* outputs) {
  if (context == nullptr) return code(null_argument("context"));
  Executor& executor = *static_cast<Executor*>(context);
  const CallersPool outer = use_pool(executor.pool);
  const Status status = executor.run(symbols, inputs, outputs);
  use_pool(outer);
  return code(status);
}

void fusewright_v1_set_pool(void* context, void (*run)(void*, int, void (*)(void*, int), void*),
                            void* pool) {
  if (context != nullptr) static_cast<Executor*>(context)->pool = {run, pool};
}

const char* fusewright_v1_error() { return last_error(); }

void fusewright_v1_set_threads(int count) { set_thread_count(count); }
