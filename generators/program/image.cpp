#include <fusewright/generators/program/image.h>

#include <fusewright/generators/program/in_place.h>
#include <fusewright/schedules/kernel.h>
#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>

namespace fusewright {
namespace {

using runtime::DimIndex;
using runtime::DimStep;
using runtime::Table;

class ImageWriter {
 public:
  ImageWriter(const Plan& plan, const Weights& weights, const std::vector<KernelObject>& kernels)
      : plan_(plan),
        weights_(weights),
        kernels_(kernels),
        symbols_(joined(plan.signature.symbols, plan.defined_symbols)),
        words_(words_for(sizeof(runtime::Program))) {}

  std::vector<uint64_t> write() {
    runtime::Program program{weights_.layout, weights_.bytes.size(), 0, 0, 1};
    program.symbols = table(symbols_, [&](const std::string& name) { return text(name); });
    program.guards = table(plan_.guards, [&](const Guard& each) { return guard(each); });
    int buffer = 0;
    const auto port = [&](const Signature::Port& port) {
      return runtime::Port{text(port.name), placed(buffer++, port.type)};
    };
    program.inputs = table(plan_.signature.inputs, port);
    program.outputs = table(plan_.signature.outputs, port);
    program.storage = table(plan_.buffers, [&](const Plan::Buffer& each) {
      return runtime::Storage{each.place, each.position >= 0 ? each.position : dim(each.offset),
                              dim(bytes_of(each.type))};
    });
    program.steps = table(plan_.steps, [&](const Plan::Step& each) { return step(each); });
    program.tile_loops =
        table(plan_.tile_loops, [&](const Plan::TileLoop& each) { return tile_loop(each); });
    program.given_symbols = static_cast<int32_t>(plan_.signature.symbols.size());
    program.callers_symbols = static_cast<int32_t>(callers_part(plan_.signature).symbols.size());
    program.states = table(axis_range(0, static_cast<int>(plan_.states_in_place.size())),
                           [&](int number) { return state(number); });
    program.updated_into = table(axis_range(0, program.inputs.count),
                                 [&](int input) { return updated_into(plan_, input); });
    program.blocks = plan_.blocks;
    program.arena_bytes = dim(plan_.arena_bytes);
    program.max_arguments = arguments_;
    program.fault_bytes = plan_.fault_bytes;
    program.first_overwrite = plan_.first_overwrite;
    if (plan_.gpu) {
      program.vendor = plan_.gpu->driver();
      program.target = text(to_string(*plan_.gpu));
    }
    program.dims = table(dim_steps_, std::identity());
    std::memcpy(words_.data(), &program, sizeof program);
    return words_;
  }

 private:
  static size_t words_for(size_t bytes) { return (bytes + 7) / 8; }

  template <
      typename Range, typename Convert,
      typename T = std::decay_t<std::invoke_result_t<Convert, const typename Range::value_type&>>>
  Table<T> table(const Range& items, const Convert& convert) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would make builds differ");
    std::vector<T> entries;
    entries.reserve(items.size());
    for (const auto& item : items) entries.push_back(convert(item));
    const size_t start = words_.size();
    words_.resize(start + words_for(entries.size() * sizeof(T)));
    require(words_.size() * 8 <= INT32_MAX, "the program is larger than 2 GB");
    if (!entries.empty()) std::memcpy(&words_[start], entries.data(), entries.size() * sizeof(T));
    return {static_cast<int32_t>(start * 8), static_cast<int32_t>(entries.size())};
  }

  runtime::Text text(const std::string& value) { return table(value + '\0', std::identity()); }

  [[nodiscard]] int32_t number_of(const std::string& symbol) const {
    const auto found = std::ranges::find(symbols_, symbol);
    ensure(found != symbols_.end(), "nothing defines the symbol {:?}", symbol);
    return static_cast<int32_t>(found - symbols_.begin());
  }

  DimIndex emit(DimStep::Operation operation, int64_t a, int64_t b) {
    const auto [entry, is_new] = dim_indices_.try_emplace({operation, a, b}, dim_steps_.size());
    if (is_new) dim_steps_.push_back({operation, a, b});
    return entry->second;
  }

  DimIndex dim(const Dim& value) {
    return value.fold<DimIndex>(
        [&](int64_t c) { return emit(DimStep::constant, c, 0); },
        [&](const std::string& name) { return emit(DimStep::symbol, number_of(name), 0); },
        std::bind_front(&ImageWriter::emit, this));
  }

  Table<DimIndex> dims(const Shape& shape) {
    return table(shape, [&](const Dim& extent) { return dim(extent); });
  }

  runtime::Guard guard(const Guard& guard) {
    int32_t needed = 0;
    for (const std::string& symbol : guard.nonnegative.symbols()) {
      needed = std::max(needed, number_of(symbol) + 1);
    }
    return {dim(guard.nonnegative), needed, text(guard.message)};
  }

  runtime::State state(int number) {
    const State& state = plan_.signature.states[number];
    return {dims(state.type.shape),
            size_of(state.type.dtype),
            plan_.states_in_place[number] ? 1 : 0,
            state.axis,
            state.grows() ? number_of(state.length()) : -1,
            state.grows() ? number_of(state.capacity) : -1,
            dim(state.next_length)};
  }

  /// A scalar for so many rows. It is not that of an equal size, which a tile must leave alone.
  DimIndex rows(const Dim& count) { return emit(DimStep::max, dim(count), dim(count)); }

  runtime::TileLoop tile_loop(const Plan::TileLoop& loop) {
    std::vector sizes{loop.kind == Plan::TileLoop::rows ? rows(loop.extent) : dim(loop.extent)};
    for (int step = loop.first; step < loop.end; ++step) {
      for (const Plan::Call& call : plan_.steps[step].variants) {
        if (call.rows && std::ranges::count(sizes, rows(*call.rows)) == 0)
          sizes.push_back(rows(*call.rows));
      }
    }
    return {loop.first,
            loop.end,
            table(sizes, std::identity()),
            dim(loop.least_items),
            table(loop.sliced, std::identity()),
            loop.workspace,
            table(loop.inner, std::identity()),
            table(loop.interleaved, [&](const Plan::Interleaved& each) {
              return runtime::Interleaved{each.buffer, each.copy, dim(each.runs),
                                          each.is_read ? 1 : 0, each.is_written ? 1 : 0};
            })};
  }

  runtime::Placed placed(int buffer, const TensorType& type) {
    return {buffer, dims(type.shape), dim(bytes_of(type))};
  }

  Table<runtime::Placed> placed(const std::vector<int>& buffers, const std::vector<Value>& values) {
    auto value = values.begin();
    return table(buffers, [&](int buffer) { return placed(buffer, value++->type()); });
  }

  /// The first of `values` that has `symbol` as an extent, and the axis.
  static runtime::Definition find_extent(const std::vector<Value>& values,
                                         const std::string& symbol) {
    for (int i = 0; i < std::ssize(values); ++i) {
      for (int axis = 0; axis < values[i].rank(); ++axis) {
        if (values[i].shape()[axis] == symbol) return {i, axis};
      }
    }
    throw InternalError(fmt::format("the symbol {:?} is no extent", symbol));
  }

  runtime::Region region(const Control& control, const Region& region, const Plan& plan) {
    const auto size = [&](const std::string& symbol) -> runtime::Size {
      if (region.sizes.contains(symbol))
        return {runtime::Size::outer, dim(region.sizes.at(symbol))};
      if (symbol == control.iteration) return {runtime::Size::iteration};
      const auto [operand, axis] = find_extent(region.body->inputs(), symbol);
      return {runtime::Size::extent, operand, axis};
    };
    return {table(write_image(plan, weights_, kernels_), std::identity()),
            table(plan.signature.symbols, size)};
  }

  runtime::Control control(const Plan::Step& step) {
    const Node& node = *step.control;
    const Control& control = node.control.value();
    auto plan = step.regions.begin();
    return {text(node.describe()),
            table(control.regions, [&](const Region& r) { return region(control, r, *plan++); }),
            placed(step.operands, node.operands),
            placed(step.results, node.results()),
            table(control.defines, [&](const auto& s) { return find_extent(node.results(), s); }),
            dim(control.trips),
            control.carried,
            table(step.in_place, std::identity()),
            table(step.collected, std::identity()),
            step.beside,
            dim(step.beside > 0 ? step.work.flops / max(control.trips, 1) : 0)};
  }

  Table<runtime::Transfer> transfers(const Plan::Step& step) {
    if (step.kind != runtime::Step::exchange) return {};
    const Node& node = *step.control;
    return table(axis_range(0, static_cast<int>(node.operands.size())), [&](int i) {
      const auto& [from, to, shape] = node.control.value().transfers[i];
      return runtime::Transfer{
          from, to, dims(shape), size_of(node.types[i].dtype), step.operands[i], step.results[i]};
    });
  }

  runtime::Variant variant(const Plan::Call& call) {
    arguments_ =
        std::max(arguments_, static_cast<int32_t>(call.symbols.size() + call.buffers.size() + 1));
    const auto kernel =
        std::ranges::lower_bound(kernels_, call.source.name, {}, &KernelObject::name);
    const auto scalar = [&](const std::string& symbol) {
      return symbol == Kernel::rows_symbol ? rows(call.rows.value()) : dim(symbol);
    };
    return {static_cast<int32_t>(call.source.processor.isa), dim(call.nonnegative),
            static_cast<int32_t>(kernel - kernels_.begin()), table(call.symbols, scalar),
            table(call.buffers, std::identity())};
  }

  runtime::Step step(const Plan::Step& step) {
    const auto complaint = [&](const GeneratedCheck::Complaint& c) {
      return runtime::Complaint{text(c.before), text(c.between), text(c.after), dims(c.shape)};
    };
    std::vector<runtime::Control> controls;
    if (!step.regions.empty()) controls.push_back(control(step));
    return {step.kind,
            dim(step.bytes),
            table(step.variants, [&](const Plan::Call& call) { return variant(call); }),
            table(step.complaints, complaint),
            table(controls, std::identity()),
            table(step.blocks, std::identity()),
            step.source,
            step.target,
            transfers(step),
            step.control != nullptr ? step.control->control.value().number : 0};
  }

  const Plan& plan_;
  const Weights& weights_;
  const std::vector<KernelObject>& kernels_;
  std::vector<std::string> symbols_;
  std::vector<uint64_t> words_;
  std::vector<DimStep> dim_steps_;
  std::map<std::tuple<DimStep::Operation, int64_t, int64_t>, DimIndex> dim_indices_;
  int32_t arguments_ = 0;
};

}  // namespace

std::vector<uint64_t> write_image(const Plan& plan, const Weights& weights,
                                  const std::vector<KernelObject>& kernels) {
  return ImageWriter(plan, weights, kernels).write();
}

}  // namespace fusewright
