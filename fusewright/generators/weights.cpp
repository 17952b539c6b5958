#include <fusewright/generators/weights.h>

#include <HalideRuntime.h>

#include <algorithm>
#include <cstring>
#include <set>

#include <fusewright/generators/arena.h>
#include <fusewright/generators/digest.h>
#include <fusewright/generators/loaded_kernel.h>

namespace fusewright {
namespace {

void run_recipe(const Plan& plan, const Plan::Call& recipe, const KernelObject& object,
                void* target) {
  std::vector<halide_buffer_t> buffers;
  const auto pass = [&](const void* data) {
    buffers.push_back({.host = static_cast<uint8_t*>(const_cast<void*>(data))});
  };
  for (const int input : recipe.buffers) pass(plan.buffers[input].constant.value().data());
  pass(target);
  std::vector<void*> arguments;
  arguments.reserve(buffers.size());
  for (halide_buffer_t& buffer : buffers) arguments.push_back(&buffer);
  require(LoadedKernel(object).entry()(arguments.data()) == 0,
          "out of memory while packing weights");
}

}  // namespace

Weights build_weights(Plan& plan, const std::vector<KernelObject>& objects) {
  std::set<int> used;
  std::string layout;
  for (const Plan::Step& step : plan.steps) {
    for (const int buffer : step.buffers()) {
      if (plan.buffers[buffer].place == runtime::Storage::weights) used.insert(buffer);
    }
  }
  Dim size = 0;
  for (const int index : used) {
    Plan::Buffer& buffer = plan.buffers[index];
    buffer.offset = size;
    size = size + aligned_bytes(buffer.type);
    layout += fmt::format("{} {};", buffer.offset, buffer.type);
  }

  Array bytes(u8({size}));
  for (const int index : used) {
    const Plan::Buffer& buffer = plan.buffers[index];
    void* target = static_cast<char*>(bytes.data()) + buffer.offset.value();
    if (bytes_of(buffer.type) == 0) continue;
    if (buffer.constant) std::memcpy(target, buffer.constant->data(), buffer.constant->bytes());
    if (const std::optional<Plan::Call>& recipe = buffer.recipe) {
      run_recipe(plan, *recipe,
                 *std::ranges::find(objects, recipe->source.name, &KernelObject::name), target);
    }
  }
  return {bytes, short_digest(layout)};
}

}  // namespace fusewright
