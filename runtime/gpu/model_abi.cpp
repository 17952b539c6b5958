#include <fusewright/runtime/gpu/queue.h>
#include <fusewright/runtime/model.h>
#include <fusewright/runtime/model_abi.h>

using namespace fusewright::runtime;

namespace {

struct GpuModel : Model {
  GpuDevice device;
};

/// The queue is a base, so that it is made before the executor and outlasts it.
struct QueueFirst {
  GpuQueue queue;
};

struct Context : QueueFirst, Executor {
  Context(const GpuModel& model, void* stream)
      : QueueFirst{{model.device, stream}}, Executor(model.executable, queue) {}
};

Status move_to_gpu(GpuModel& model) {
  const Program& program = *model.executable.program;
  const Pages file = std::exchange(model.weights, {});
  Status status = open_gpu(program.vendor, nullptr, program.text(program.target), model.device);
  if (status == Status::ok) {
    status = GpuQueue(model.device, nullptr)
                 .place(model.executable.weights, program.weights_bytes, model.weights);
  }
  model.executable.weights = model.weights.data;
  release_pages(file);
  return status;
}

}  // namespace

int fusewright_v2_gpu_open(const void* image, const KernelEntry* kernels, const char* weights_path,
                           void** model) {
  if (model == nullptr) return code(null_argument("model"));
  auto* opened = create<GpuModel>();
  Status status = opened ? open_model(image, kernels, weights_path, *opened) : out_of_memory();
  if (status == Status::ok) status = move_to_gpu(*opened);
  if (status != Status::ok) fusewright_v2_gpu_close(std::exchange(opened, nullptr));
  *model = opened;
  return code(status);
}

void fusewright_v2_gpu_close(void* model) {
  auto* opened = static_cast<GpuModel*>(model);
  if (opened != nullptr && opened->weights.data != nullptr) {
    const InGpuContext own(opened->device.driver, opened->device.context);
    opened->device.driver.free(opened->weights.data);
  }
  destroy(opened);
}

int fusewright_v2_gpu_create_context(const void* model, void* stream, void** context) {
  if (context == nullptr) return code(null_argument("context"));
  *context = nullptr;
  if (model == nullptr) return code(null_argument("model"));
  Executor* executor = create<Context>(*static_cast<const GpuModel*>(model), stream);
  *context = executor;
  return executor == nullptr ? code(out_of_memory()) : 0;
}

void fusewright_v2_gpu_destroy_context(void* context) {
  destroy(static_cast<Context*>(static_cast<Executor*>(context)));
}
