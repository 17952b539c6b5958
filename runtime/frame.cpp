#include <fusewright/runtime/frame.h>

#include <algorithm>
#include <utility>

#include <fusewright/runtime/dims.h>
#include <fusewright/runtime/region_runner.h>

namespace fusewright::runtime {

Frame::Frame(const Executable& executable, Queue& queue, Exchange* exchange)
    : scalars(executable.program->dims.count),
      buffers(executable.program->storage.count),
      executable_(executable),
      program_(*executable.program),
      queue_(queue),
      exchange_(exchange),
      arguments_(program_.max_arguments),
      runners_(program_.steps.count) {}

Frame::~Frame() {
  for (RegionRunner* runner : runners_) destroy(runner);
}

void Frame::copy_from(const Frame& other) const {
  std::ranges::copy(other.scalars, scalars.data());
  for (int i = 0; i < program_.storage.count; ++i) buffers[i].host = other.buffers[i].host;
}

View Frame::view_of(const Placed& tensor, const int64_t* dims) const {
  return {buffers[tensor.storage].host, extents_of(program_, tensor, dims)};
}

Status Frame::launch(const Variant& variant) const {
  void** next = arguments_.data();
  Queue* queue = &queue_;
  if (program_.vendor != Vendor::none) *next++ = static_cast<void*>(&queue);
  for (const DimIndex dim : program_[variant.scalars]) *next++ = &scalars[dim];
  for (const int32_t storage : program_[variant.buffers]) *next++ = &buffers[storage];
  return queue_.run(executable_.kernels[variant.kernel], arguments_.data());
}

RegionRunner* Frame::runner_of(int step) const {
  RegionRunner*& runner = runners_[step];
  if (runner == nullptr)
    runner = create<RegionRunner>(executable_, program_[program_.steps][step], queue_, exchange_);
  if (runner != nullptr && !*runner) destroy(std::exchange(runner, nullptr));
  return runner;
}

}  // namespace fusewright::runtime
