// Functions that move elements.
#include <fusewright/ops/torch/function.h>

namespace fusewright::torch {
namespace {

Attribute result_shape(const char* name) { return {name, Attribute::result_shape, Shape{}}; }
Attribute result_axis(const char* name) { return {name, Attribute::result_axis, int64_t{0}}; }

Value swap_axes(Value x, int a, int b) {
  Axes order = axis_range(0, x.rank());
  std::swap(order[a], order[b]);
  return transpose(x, {order.begin(), order.end()});
}

Value flatten(const Call& c) {
  const Axes merged = axis_range(c.axis("start_dim"), c.axis("end_dim") + 1);
  require(!merged.empty(), "start_dim comes after end_dim");
  Shape shape = without(c[0].shape(), merged);
  shape.insert(shape.begin() + merged[0], product(only(c[0].shape(), merged)));
  return reshape(c[0], shape);
}

Value squeeze(const Call& c) {
  const std::vector<int64_t> dims = c.integers("dim");
  Axes dropped = dims.empty() ? axis_range(0, c[0].rank()) : normalize_axes(dims, c[0].rank());
  std::erase_if(dropped, [&](int axis) { return c[0].shape()[axis].value() != 1; });
  return reshape(c[0], without(c[0].shape(), dropped));
}

/// A size of -1 keeps the operand's.
Value expand(const Call& c) {
  Shape shape = c.extents("size");
  for (int back = 1; back <= std::min<int>(c[0].rank(), static_cast<int>(shape.size())); ++back) {
    if (shape.end()[-back] == -1) shape.end()[-back] = c[0].shape().end()[-back];
  }
  return broadcast_to(c[0], shape);
}

void define_reshapes() {
  define({.names = {"reshape", "view"},
          .about = "The same elements in row-major order, under another shape.",
          .kwargs = {result_shape("shape")},
          .examples = {{{f32({4, 6})}, {{"shape", Shape{4, 2, 3}}}}}},
         [](const Call& c) { return reshape(c[0], c.extents("shape")); });
  define({.names = {"flatten"},
          .about = "Merges the dims from start_dim to end_dim.",
          .kwargs = {axis("start_dim", 0), axis("end_dim", -1)}},
         flatten);
  define({.names = {"squeeze"},
          .about = "Drops dim if its size is 1.",
          .kwargs = {axes("dim")},
          .examples = {{{f32({4, 1, 6})}, {{"dim", 1}}}}},
         squeeze);
  define(
      {.names = {"unsqueeze"}, .about = "Inserts a dim of size 1.", .kwargs = {result_axis("dim")}},
      [](const Call& c) { return expand_dims(c[0], static_cast<int>(c.integer("dim"))); });
  define({.names = {"expand"},
          .about = "Repeats along the dims whose size is 1.",
          .kwargs = {result_shape("size")},
          .examples = {{{f32({4, 1})}, {{"size", Shape{3, 4, 6}}}}}},
         expand);
  define({.names = {"transpose", "swapaxes"},
          .about = "Swaps dim0 and dim1.",
          .kwargs = {axis("dim0", 0), axis("dim1", 1)}},
         [](const Call& c) { return swap_axes(c[0], c.axis("dim0"), c.axis("dim1")); });
  define({{"t"}, "Transposes a matrix."}, [](const Call& c) {
    require(c[0].rank() <= 2, "takes a matrix, not {}", c[0].shape());
    return transpose(c[0]);
  });
  define({.names = {"permute"},
          .about = "Dim i of the result is dims[i] of the input.",
          .kwargs = {{"dims", Attribute::order, Shape{}}},
          .examples = {{{f32({3, 4, 6})}, {{"dims", Shape{2, 0, 1}}}}}},
         [](const Call& c) { return transpose(c[0], c.integers("dims")); });
}

Value roll(const Call& c) {
  const std::vector<int64_t> shifts = c.integers("shifts");
  const Axes dims = normalize_axes(c.integers("dims"), c[0].rank());
  require(!dims.empty() && shifts.size() == dims.size(), "each of dims needs one shift");
  Value x = c[0];
  for (size_t i = 0; i < dims.size(); ++i) {
    const Dim size = x.shape()[dims[i]];
    const Value positions = arange(x.graph(), size) - scalar(x.graph(), shifts[i]);
    x = gather(x, remainder(positions, scalar(x.graph(), size)), dims[i]);
  }
  return x;
}

/// The amounts come in pairs, for the last dim first.
Value pad_last_dims(const Call& c) {
  const Shape& amounts = c.extents("pad");
  require(amounts.size() % 2 == 0 && std::ssize(amounts) <= 2 * c[0].rank(),
          "{} is no padding for {}", amounts, c[0].shape());
  Padding padding{Shape(c[0].rank(), 0), Shape(c[0].rank(), 0)};
  for (int i = 0; 2 * i < std::ssize(amounts); ++i) {
    padding.before.end()[-1 - i] = amounts[2 * i];
    padding.after.end()[-1 - i] = amounts[2 * i + 1];
  }
  const std::string& mode = c.text("mode");
  if (mode == "constant") return pad(c[0], padding, scalar_like(c[0], c.number("value")));
  return pad(c[0], padding, mode == "replicate" ? "edge" : mode == "circular" ? "wrap" : mode);
}

Value repeat(Value x, Shape repeats) {
  while (std::ssize(repeats) < x.rank()) repeats.insert(repeats.begin(), 1);
  while (std::ssize(repeats) > x.rank()) x = expand_dims(x, 0);
  return tile(x, repeats);
}

void define_rearrangements() {
  define({.names = {"cat", "concat", "concatenate"},
          .about = "Lays the operands end to end along dim.",
          .operands = {"input", "..."},
          .kwargs = {axis("dim", 0)},
          .examples = {{{f32({4, 6}), f32({4, 6})}}}},
         [](const Call& c) { return concat(c.operands, c.axis()); });
  define({.names = {"stack"},
          .about = "Lays the operands along a new dim.",
          .operands = {"input", "..."},
          .kwargs = {result_axis("dim")},
          .examples = {{{f32({4, 6}), f32({4, 6})}}}},
         [](const Call& c) {
           const auto dim = static_cast<int>(c.integer("dim"));
           Values parts = c.operands;
           for (Value& part : parts) part = expand_dims(part, dim);
           return concat(parts, dim);
         });
  const auto from_start = [](const Call& c, const char* name) {
    return c.integer(name) + (c.integer(name) < 0 ? c[0].shape()[c.axis()] : 0);
  };
  define({.names = {"narrow"},
          .about = "Keeps `length` elements along dim, from `start`.",
          .kwargs = {axis("dim", 0), integer("start", 0), integer("length", 2)}},
         [=](const Call& c) {
           return slice(c[0], c.axis(), from_start(c, "start"), c.integer("length"));
         });
  define({.names = {"select"},
          .about = "Keeps one element along dim, and drops dim.",
          .kwargs = {axis("dim", 0), integer("index", 0)}},
         [=](const Call& c) {
           return reshape(slice(c[0], c.axis(), from_start(c, "index"), 1),
                          without(c[0].shape(), {c.axis()}));
         });
  define({.names = {"flip"},
          .about = "Reverses along dims.",
          .kwargs = {axes("dims")},
          .examples = {{{f32({4, 6})}, {{"dims", 1}}}}},
         [](const Call& c) {
           require(!c.extents("dims").empty(), "takes at least one dim");
           Value x = c[0];
           for (const int dim : normalize_axes(c.integers("dims"), x.rank())) x = flip(x, dim);
           return x;
         });
  define({.names = {"roll"},
          .about = "Shifts along dims, wrapping round.",
          .kwargs = {integers("shifts"), axes("dims")},
          .examples = {{{f32({4, 6})}, {{"shifts", 1}, {"dims", 1}}}}},
         roll);
  for (const auto& [name, kwarg] : {std::pair("repeat", "repeats"), std::pair("tile", "dims")}) {
    define({.names = {name},
            .about = "Repeats the whole along each dim.",
            .kwargs = {extents(kwarg)},
            .examples = {{{f32({4, 6})}, {{kwarg, Shape{1, 2}}}}}},
           [kwarg = kwarg](const Call& c) { return repeat(c[0], c.extents(kwarg)); });
  }
  define(
      {.names = {"pad"},
       .about = "Pads the last dims.",
       .kwargs = {extents("pad"), choice("mode", {"constant", "reflect", "replicate", "circular"}),
                  number("value", 0)},
       .examples = {{{f32({4, 6})}, {{"pad", Shape{1, 2}}}}}},
      pad_last_dims);
  for (const auto& [name, keep] : {std::pair("tril", &tril), std::pair("triu", &triu)}) {
    define({.names = {name},
            .about = "Zeros one side of a diagonal.",
            .kwargs = {integer("diagonal", 0)}},
           [keep = keep](const Call& c) {
             return keep(c[0], scalar(c[0].graph(), c.integer("diagonal")));
           });
  }
}

/// `src` may be larger than `index`.
Value scatter(const Call& c, const char* reduction) {
  require(c[2].rank() == c[1].rank(), "src and index differ in rank");
  Value updates = c[2];
  for (int dim = 0; dim < c[1].rank(); ++dim) updates = slice(updates, dim, 0, c[1].shape()[dim]);
  return scatter_elements(c[0], c[1], updates, c.axis(), reduction);
}

void define_indexing() {
  define({.names = {"gather"},
          .about = "Each element of the result is read from the input, with its position on dim "
                   "taken from index, and the others its own. Off dim, index may be smaller than "
                   "the input.",
          .operands = {"input", "index"},
          .kwargs = {axis("dim", 0)},
          .examples = {{{f32({4, 6}), i64({4, 6})}}}},
         [](const Call& c) { return gather_elements(c[0], c[1], c.axis()); });
  define({.names = {"index_select"},
          .about = "Reads the slices along dim that index names. Its dims replace dim.",
          .operands = {"input", "index"},
          .kwargs = {axis("dim", 0)},
          .examples = {{{f32({4, 6}), i64({5})}}}},
         [](const Call& c) { return gather(c[0], c[1], c.axis()); });
  define({.names = {"embedding"},
          .about = "Reads the rows of weight that the input names.",
          .operands = {"input", "weight"},
          .examples = {{{i64({5}), f32({4, 6})}}}},
         [](const Call& c) {
           require(c[1].rank() == 2, "weight is {} but must be a matrix", c[1].shape());
           return gather(c[1], c[0]);
         });
  for (const auto& [name, reduction] :
       {std::pair("scatter", "none"), std::pair("scatter_add", "add")}) {
    define({.names = {name},
            .about = "Merges each element of src into the input, at the position on dim that index "
                     "names.",
            .operands = {"input", "index", "src"},
            .kwargs = {axis("dim", 0)},
            .examples = {{{f32({4, 6}), i64({4, 6}), f32({4, 6})}}}},
           [reduction = reduction](const Call& c) { return scatter(c, reduction); });
  }
  define({.names = {"index_add"},
          .about = "Adds the slices of source along dim to those of the input that index names.",
          .operands = {"input", "index", "source"},
          .kwargs = {axis("dim", 0)},
          .examples = {{{f32({4, 6}), i64({5}), f32({5, 6})}}}},
         [](const Call& c) {
           const Value merged = scatter_nd(moveaxis(c[0], c.axis(), 0), expand_dims(c[1], 1),
                                           moveaxis(c[2], c.axis(), 0), "add");
           return moveaxis(merged, 0, c.axis());
         });
}

const bool torch_layout = (define_reshapes(), define_rearrangements(), define_indexing(), true);

}  // namespace
}  // namespace fusewright::torch
