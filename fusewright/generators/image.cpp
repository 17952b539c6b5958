#include <fusewright/generators/image.h>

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
  ImageWriter(const Signature& signature, const std::vector<KernelObject>& kernels)
      : signature_(signature), kernels_(kernels), words_(words_for(sizeof(runtime::Program))) {}

  std::vector<uint64_t> write(const Plan& plan, const Weights& weights) {
    runtime::Program program{weights.layout, weights.bytes.size()};
    program.symbols =
        table(signature_.symbols, [&](const std::string& name) { return text(name); });
    program.guards = table(plan.guards, [&](const Guard& guard) {
      return runtime::Guard{dim(guard.nonnegative), text(guard.message)};
    });
    const auto port = [&](const Signature::Port& port) {
      return runtime::Port{text(port.name), dims(port.type.shape), dim(bytes_of(port.type))};
    };
    program.inputs = table(signature_.inputs, port);
    program.outputs = table(signature_.outputs, port);
    program.storage = table(plan.buffers, [&](const Plan::Buffer& buffer) {
      const bool is_port =
          buffer.place == runtime::Storage::input || buffer.place == runtime::Storage::output;
      return runtime::Storage{buffer.place, is_port ? buffer.port : dim(buffer.offset)};
    });
    program.steps = table(plan.steps, [&](const Plan::Step& each) { return step(each); });
    program.arena_bytes = dim(plan.arena_bytes);
    program.most_arguments = arguments_;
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

  DimIndex dim(const Dim& value) {
    const auto emit = [&](DimStep::Operation operation, int64_t a, int64_t b) {
      const auto [entry, is_new] = dim_indices_.try_emplace({operation, a, b}, dim_steps_.size());
      if (is_new) dim_steps_.push_back({operation, a, b});
      return entry->second;
    };
    const auto symbol = [&](const std::string& name) {
      const auto found = std::ranges::find(signature_.symbols, name);
      require(found != signature_.symbols.end(), "{:?} is no extent of any input", name);
      return emit(DimStep::symbol, found - signature_.symbols.begin(), 0);
    };
    return value.fold<DimIndex>([&](int64_t c) { return emit(DimStep::constant, c, 0); }, symbol,
                                emit);
  }

  Table<DimIndex> dims(const Shape& shape) {
    return table(shape, [&](const Dim& extent) { return dim(extent); });
  }

  runtime::Variant variant(const Plan::Call& call) {
    arguments_ += static_cast<int32_t>(call.symbols.size() + call.buffers.size());
    const auto kernel =
        std::ranges::lower_bound(kernels_, call.source.name, {}, &KernelObject::name);
    return {static_cast<int32_t>(call.source.isa), dim(call.nonnegative),
            static_cast<int32_t>(kernel - kernels_.begin()),
            dims({call.symbols.begin(), call.symbols.end()}), table(call.buffers, std::identity())};
  }

  runtime::Step step(const Plan::Step& step) {
    const auto complaint = [&](const GeneratedCheck::Complaint& c) {
      return runtime::Complaint{text(c.before), text(c.between), text(c.after), dims(c.shape)};
    };
    return {step.kind,
            dim(step.bytes),
            table(step.variants, [&](const Plan::Call& call) { return variant(call); }),
            table(step.complaints, complaint),
            step.source,
            step.target};
  }

  const Signature& signature_;
  const std::vector<KernelObject>& kernels_;
  std::vector<uint64_t> words_;
  std::vector<DimStep> dim_steps_;
  std::map<std::tuple<DimStep::Operation, int64_t, int64_t>, DimIndex> dim_indices_;
  int32_t arguments_ = 0;
};

}  // namespace

std::vector<uint64_t> write_image(const Plan& plan, const Signature& signature,
                                  const Weights& weights,
                                  const std::vector<KernelObject>& kernels) {
  return ImageWriter(signature, kernels).write(plan, weights);
}

}  // namespace fusewright
