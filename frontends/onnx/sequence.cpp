#include <fusewright/frontends/onnx/sequence.h>

#include <fusewright/ops/ops.h>

namespace fusewright::onnx {
namespace {

/// The width of `Ragged::shapes`.
constexpr int max_item_rank = 8;

Value flattened(Value x) { return reshape(x, {product(x.shape())}); }

Value shape_row(Graph& graph, Shape shape) {
  require(shape.size() <= max_item_rank, "a sequence cannot hold tensors of {}", shape);
  shape.resize(max_item_rank, 1);
  return expand_dims(extents(graph, shape), 0);
}

Ragged with_item(Ragged all, Value item) {
  if (!all.extents) all.extents.emplace(item.shape().begin(), item.shape().end());
  require(std::ssize(*all.extents) == item.rank(), "the tensors of a sequence differ in rank");
  for (int axis = 0; axis < item.rank(); ++axis) {
    if ((*all.extents)[axis] != item.shape()[axis]) (*all.extents)[axis].reset();
  }
  return {concat({all.elements, flattened(item)}, 0),
          concat({all.shapes, shape_row(item.graph(), item.shape())}, 0), all.extents};
}

/// Each extent that is not known is the one in `row`.
Shape measured_shape(const Ragged& all, Value row) {
  require(all.extents.has_value(),
          "the sequence is read before anything shows the rank of its tensors");
  Shape shape;
  for (const std::optional<Dim>& known : *all.extents)
    shape.push_back(known ? *known : measure_extent(slice(row, -1, shape.size(), 1)));
  return shape;
}

/// Tensor k is [outer, lengths[k], inner]. Each row of `inner` is gathered from its place.
Value concat_ragged(const Ragged& all, Shape shape, int axis) {
  Graph& graph = all.elements.graph();
  const Value lengths = flattened(slice(all.shapes, 1, axis, 1));
  const Dim total = shape[axis] = measure_extent(sum(lengths));
  const Dim outer = product(only(shape, axis_range(0, axis)));
  if (outer == 1) return reshape(all.elements, shape);

  const Value ends = cumsum(lengths, 0);
  const Value marks = scatter_elements(broadcast_to(scalar(graph, 0), {total + 1}), ends,
                                       broadcast_to(scalar(graph, 1), ends.shape()), 0, "add");
  const Value owner = slice(cumsum(marks, 0), 0, 0, total);
  const Value start = gather(ends - lengths, owner);
  const Value source = start * scalar(graph, outer - 1) + arange(graph, total) +
                       expand_dims(arange(graph, outer), 1) * gather(lengths, owner);
  const Dim inner = product(without(shape, axis_range(0, axis + 1)));
  return reshape(gather(reshape(all.elements, {outer * total, inner}), source), shape);
}

}  // namespace

Dim Sequence::length() const {
  if (const auto* list = std::get_if<Values>(&form_)) return list->size();
  if (const auto* chunks = std::get_if<Chunks>(&form_))
    return ceil_div(chunks->whole.shape()[chunks->axis], chunks->size);
  return std::get<Ragged>(form_).shapes.shape()[0];
}

Value Sequence::at(const Dim& position) const {
  const Dim k = position + min(max(-position, 0), 1) * length();
  graph_->add_guard({min(k, length() - 1 - k),
                     fmt::format("a sequence of {} has no position {}", length(), position)});
  if (const auto* list = std::get_if<Values>(&form_); list != nullptr && k.is_constant())
    return (*list)[k.value()];
  if (const auto* chunks = std::get_if<Chunks>(&form_)) {
    const auto& [whole, axis, size, keeps_axis] = *chunks;
    const Dim& extent = whole.shape()[axis];
    const Value part =
        slice(whole, axis, k * size, extent % size == 0 ? size : min(size, extent - k * size));
    return keeps_axis ? part : reshape(part, without(part.shape(), {axis}));
  }
  const Ragged all = ragged();
  const Shape shape = measured_shape(all, slice(all.shapes, 0, k, 1));
  const bool are_alike = std::ranges::count(*all.extents, std::optional<Dim>()) == 0;
  const Dim start =
      are_alike ? k * product(shape) : measure_extent(sum(prod(slice(all.shapes, 0, 0, k), {1})));
  return reshape(slice(all.elements, 0, start, product(shape)), shape);
}

Values Sequence::items() const {
  constexpr int64_t longest = 1 << 16;
  require(length().is_constant() && length().value() <= longest,
          "the length of the sequence is {}, but must be a constant of at most {}", length(),
          longest);
  Values all;
  for (int64_t k = 0; k < length().value(); ++k) all.push_back(at(k));
  return all;
}

Ragged Sequence::ragged() const {
  if (const auto* all = std::get_if<Ragged>(&form_)) return *all;
  if (const auto* chunks = std::get_if<Chunks>(&form_); chunks != nullptr && chunks->size == 1) {
    const auto& [whole, axis, size, keeps_axis] = *chunks;
    const Shape shape = keeps_axis ? with(whole.shape(), axis, 1) : without(whole.shape(), {axis});
    return {flattened(moveaxis(whole, axis, 0)),
            broadcast_to(shape_row(*graph_, shape), {length(), max_item_rank}),
            std::vector<std::optional<Dim>>(shape.begin(), shape.end())};
  }
  Ragged all{graph_->constant(Array({dtype_, {0}})),
             graph_->constant(Array(i64({0, max_item_rank})))};
  for (const Value& item : items()) all = with_item(all, item);
  return all;
}

Sequence Sequence::appended(Value item) const {
  require(item.dtype() == dtype_, "a sequence of {} cannot hold {}", dtype_, item.type());
  if (length().is_constant()) return {*graph_, dtype_, joined(items(), {item})};
  return {*graph_, dtype_, with_item(ragged(), item)};
}

Value Sequence::concatenated(int64_t axis, bool new_axis) const {
  if (length().is_constant()) {
    Values parts = items();
    require(!parts.empty(), "the sequence is empty");
    const int along = normalize_axis(axis, parts[0].rank() + (new_axis ? 1 : 0));
    for (Value& part : parts) part = new_axis ? expand_dims(part, along) : part;
    return concat(parts, along);
  }
  const Ragged all = ragged();
  graph_->add_guard({length() - 1, "the sequence is empty"});
  const Shape shape = measured_shape(all, slice(all.shapes, 0, 0, 1));
  const int along = normalize_axis(axis, static_cast<int>(shape.size()) + (new_axis ? 1 : 0));
  if (!new_axis && !(*all.extents)[along]) return concat_ragged(all, shape, along);
  const Value stack = moveaxis(reshape(all.elements, joined(Shape{length()}, shape)), 0, along);
  return new_axis ? stack : reshape(stack, with(shape, along, length() * shape[along]));
}

Value NonTensors::add(std::optional<Sequence> sequence) {
  return entries_.emplace(graph_.constant(Array(f32({0}))), std::move(sequence)).first->first;
}

bool NonTensors::is_empty_optional(Value value) const {
  return contains(value) && !entries_.at(value);
}

const Sequence& NonTensors::sequence(Value value) const {
  require(contains(value) && entries_.at(value), "{:?} is no sequence", value.label());
  return entries_.at(value).value();
}

}  // namespace fusewright::onnx
