// Functions that work along a dim.
#include <fusewright/ops/torch/function.h>

namespace fusewright::torch {
namespace {

using Reduction = Value (*)(Value, std::vector<int64_t>, bool);

void torch_reduction(const std::vector<const char*>& names, const char* about, Reduction function) {
  define({.names = names, .about = about, .kwargs = {axes("dim"), flag("keepdim")}},
         [=](const Call& c) { return function(c[0], c.integers("dim"), c.flag("keepdim")); });
}

Value variance(const Call& c) {
  const std::vector<int64_t> dims = c.integers("dim");
  const Shape reduced =
      dims.empty() ? c[0].shape() : only(c[0].shape(), normalize_axes(dims, c[0].rank()));
  const int64_t correction = c.flag("unbiased") ? c.integer("correction") : 0;
  return sum_squares(c[0] - mean(c[0], dims, true), dims, c.flag("keepdim")) /
         scalar(c[0].graph(), max(product(reduced) - correction, 0), c[0].dtype());
}

/// Without a dim it is the position in the flattened operand.
Value position(const Call& c, Value (*find)(Value, int, bool)) {
  const std::vector<int64_t> dims = c.integers("dim");
  require(dims.size() <= 1, "takes one dim, not {}", dims);
  if (!dims.empty()) return find(c[0], static_cast<int>(dims[0]), c.flag("keepdim"));
  return reshape(find(reshape(c[0], {product(c[0].shape())}), 0, false),
                 Shape(c.flag("keepdim") ? c[0].rank() : 0, 1));
}

void extreme(const char* name, const char* position_name, const char* about, Reduction function,
             Value (*find)(Value, int, bool)) {
  define({.names = {position_name},
          .about = "The position of the first extreme along dim.",
          .kwargs = {axes("dim"), flag("keepdim")}},
         [=](const Call& c) { return position(c, find); });
  define_several({.names = {name},
                  .about = about,
                  .results = {"values", "indices"},
                  .kwargs = {axes("dim"), flag("keepdim")}},
                 [=](const Call& c) {
                   return Values{function(c[0], c.integers("dim"), c.flag("keepdim")),
                                 position(c, find)};
                 });
}

void define_reductions() {
  torch_reduction({"sum"}, "Sums along dim.", sum);
  torch_reduction({"mean"}, "Averages along dim.", mean);
  torch_reduction({"prod"}, "Multiplies along dim.", prod);
  torch_reduction({"amax"}, "Keeps the largest element along dim.", amax);
  torch_reduction({"amin"}, "Keeps the smallest element along dim.", amin);
  torch_reduction({"logsumexp"}, "The logarithm of the sum of exponentials along dim.", logsumexp);
  torch_reduction({"norm", "vector_norm"}, "The Euclidean length along dim.", l2_norm);
  extreme("max", "argmax", "The largest element along dim, and its position.", amax, argmax);
  extreme("min", "argmin", "The smallest element along dim, and its position.", amin, argmin);
  const std::vector kwargs{axes("dim"), flag("keepdim"), integer("correction", 1),
                           flag("unbiased", true)};
  define({.names = {"var"}, .about = "The variance along dim.", .kwargs = kwargs}, variance);
  define({.names = {"std"}, .about = "The standard deviation along dim.", .kwargs = kwargs},
         [](const Call& c) { return sqrt(variance(c)); });
}

void along_dim(const char* name, const char* about, Value (*function)(Value, int)) {
  define({.names = {name}, .about = about, .kwargs = {axis("dim", -1)}},
         [=](const Call& c) { return function(c[0], c.axis()); });
}

void define_rows() {
  along_dim("cumsum", "Running sums along dim.", cumsum);
  along_dim("cumprod", "Running products along dim.", cumprod);
  along_dim("logcumsumexp", "The logarithm of running sums of exponentials along dim.",
            [](Value x, int dim) { return call("logcumsumexp", {x}, {{"axis", dim}}); });
  along_dim("softmax", "Exponentials, scaled to sum to 1 along dim.", softmax);
  along_dim("log_softmax", "The logarithm of softmax along dim.", log_softmax);
  define({.names = {"normalize"},
          .about = "Divides by the Euclidean length along dim.",
          .kwargs = {axis("dim", 1), number("eps", 1e-12)}},
         [](const Call& c) {
           return c[0] /
                  maximum(l2_norm(c[0], {c.axis()}, true), scalar_like(c[0], c.number("eps")));
         });

  const std::vector order{axis("dim", -1), flag("descending"), flag("stable")};
  const auto sorted = [](const Call& c) {
    const auto [values, positions] = sort(c[0], c.axis(), c.flag("descending"));
    return Values{values, positions};
  };
  define_several({.names = {"sort"},
                  .about = "Sorts along dim, and gives the positions that the values had.",
                  .results = {"values", "indices"},
                  .kwargs = order},
                 sorted);
  define({.names = {"argsort"}, .about = "The positions that sort along dim.", .kwargs = order},
         [=](const Call& c) { return sorted(c)[1]; });
  define_several(
      {.names = {"topk"},
       .about = "The k largest elements along dim, in order, and their positions.",
       .results = {"values", "indices"},
       .kwargs = {{"k", Attribute::extent, Shape{2}}, axis("dim", -1), flag("largest", true)}},
      [](const Call& c) {
        require(c.extents("k").size() == 1, "k must be one number");
        const auto [values, positions] =
            top_k(c[0], c.extents("k")[0], c.axis(), c.flag("largest"));
        return Values{values, positions};
      });
}

const bool torch_reductions = (define_reductions(), define_rows(), true);

}  // namespace
}  // namespace fusewright::torch
