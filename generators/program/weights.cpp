#include <fusewright/generators/program/weights.h>

#include <HalideRuntime.h>

#include <algorithm>
#include <map>

#include <fusewright/generators/kernel/loaded_kernel.h>
#include <fusewright/generators/program/arena.h>
#include <fusewright/generators/support/digest.h>

namespace fusewright {
namespace {

void run_prepack(const Plan& plan, const Plan::Call& prepack, const KernelObject& object,
                 void* target) {
  std::vector<halide_buffer_t> buffers;
  const auto pass = [&](const void* data) {
    buffers.push_back({.host = static_cast<uint8_t*>(const_cast<void*>(data))});
  };
  for (const int input : prepack.buffers) pass(plan.buffers[input].constant.value().data());
  pass(target);
  std::vector<void*> arguments;
  arguments.reserve(buffers.size());
  for (halide_buffer_t& buffer : buffers) arguments.push_back(&buffer);
  require(LoadedKernel(object).entry()(arguments.data()) == 0,
          "out of memory while packing weights");
  for (const int input : prepack.buffers) plan.buffers[input].constant.value().unload();
}

/// Equal for buffers that are sure to hold the same bytes.
std::string content_key(const Plan& plan, const Plan::Buffer& buffer) {
  if (buffer.constant) return buffer.constant->identity();
  std::string identity = buffer.prepack.value().source.name;
  for (const int input : buffer.prepack->buffers)
    identity += content_key(plan, plan.buffers[input]);
  return identity;
}

std::string literals_in(const Graph& graph) {
  std::string text;
  for (const std::string& literal : graph.literals()) text += digest(literal);
  for (const Node& node : graph.nodes()) {
    if (!node.control) continue;
    for (const Region& region : node.control->regions) text += literals_in(*region.body);
  }
  return text;
}

}  // namespace

uint64_t fingerprint_of(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes()) {
    text +=
        fmt::format("\n{}", node.op == nullptr ? to_string(node.types[0].dtype) : node.op->name);
    for (const Value& operand : node.operands)
      text += fmt::format(" {}.{}", operand.node().id, operand.index());
    for (const auto& [name, attr] : node.attrs) {
      const Shape* list = std::get_if<Shape>(&attr);
      if (list == nullptr || is_constant(*list)) text += " " + to_string(attr);
    }
    if (!node.control) continue;
    for (const Region& region : node.control->regions)
      text += fmt::format(" {:x}", fingerprint_of(*region.body));
  }
  return short_digest(text);
}

WeightsLayout lay_out_weights(Plan& plan, const Prepared& prepared) {
  std::map<std::string, Dim> offsets;
  std::vector<std::pair<const Plan*, const Plan::Buffer*>> distinct;
  std::string layout = fmt::format("{:x};{}", prepared.model, literals_in(prepared.graph));
  Dim size = 0;
  for (Plan* each : with_regions(plan)) {
    layout += each->literals;
    for (const Plan::Step& step : each->steps) {
      for (const int index : step.buffers()) {
        Plan::Buffer& buffer = each->buffers[index];
        if (buffer.place != runtime::Storage::weights) continue;
        const auto [entry, is_new] = offsets.try_emplace(content_key(*each, buffer), size);
        buffer.offset = entry->second;
        if (!is_new || bytes_of(buffer.type) == 0) continue;
        distinct.emplace_back(each, &buffer);
        size = size + aligned_bytes(buffer.type);
        layout += fmt::format("{} {};", buffer.offset, buffer.type);
      }
    }
  }
  return {std::move(distinct), size.value(), short_digest(layout)};
}

Weights build_weights(const WeightsLayout& layout, const std::vector<KernelObject>& objects) {
  Array bytes(u8({layout.bytes}));
  for (const auto& [owner, buffer] : layout.buffers) {
    void* target = static_cast<char*>(bytes.data()) + buffer->offset.value();
    if (buffer->constant) buffer->constant->copy_to(target);
    if (const std::optional<Plan::Call>& prepack = buffer->prepack) {
      run_prepack(*owner, *prepack,
                  *std::ranges::find(objects, prepack->source.name, &KernelObject::name), target);
    }
  }
  return {bytes, layout.hash};
}

}  // namespace fusewright
