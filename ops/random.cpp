// Counter-based random numbers. Element i is output i of a SplitMix64 generator that the key seeds,
// so a draw fuses like any map, and is the same on every target and with any number of threads.
#include <numbers>

#include <fusewright/dsl/control.h>
#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

Expr split_mix(const Expr& seed, const Expr& position) {
  Expr z = seed + (position + 1) * Expr(uint64_t{0x9e3779b97f4a7c15});
  z = (z ^ (z >> 30)) * Expr(uint64_t{0xbf58476d1ce4e5b9});
  z = (z ^ (z >> 27)) * Expr(uint64_t{0x94d049bb133111eb});
  return z ^ (z >> 31);
}

struct Draw {
  bool is_normal = false;
  Shape shape;
  DType dtype = DType::f32;
  void attributes(Attributes& a) {
    a.dims("shape", shape);
    a.dtype("dtype", dtype);
  }

  /// As many of the high bits as the type holds, as a fraction in [0, 1).
  [[nodiscard]] Expr fraction(const Expr& bits) const {
    if (dtype == DType::f64) return cast(dtype, cast(DType::i64, bits >> 11)) * Expr(0x1p-53);
    return cast(dtype, cast(DType::i32, bits >> 40)) * 0x1p-24F;
  }

  [[nodiscard]] Tensor algorithm(const Tensor& key) const {
    require(key.type() == i64({2}), "the key is {} but must be i64[2]", key.type());
    require(dtype == DType::f32 || dtype == DType::f64, "gives f32 or f64, not {}", dtype);
    const Tensor seed = compute("seed", {}, [&](const Index&) {
      const auto word = [&](int which) { return cast(DType::u64, key({which})); };
      return split_mix(split_mix(word(0), Expr(uint64_t{0})), word(1));
    });
    const auto uniform = [&](int stream) {
      return compute("uniform", shape, [&](const Index& i) {
        Expr position = Expr(uint64_t{0});
        for (size_t axis = 0; axis < shape.size(); ++axis)
          position = position * cast(DType::u64, shape[axis]) + cast(DType::u64, i[axis]);
        return fraction(split_mix(seed({}), position * 2 + stream));
      });
    };
    Tensor u = uniform(0);
    if (!is_normal) return u;
    const Tensor v = uniform(1);
    // This is the transform of Box and Muller.
    return compute("y", shape, [&](const Index& i) {
      return Halide::sqrt(-2 * math::log(1 - u(i))) *
             math::library("cos", {v(i) * literal(dtype, 2 * std::numbers::pi)});
    });
  }
};

const Op<Draw> random_uniform_op{{.name = "random_uniform",
                                  .operands = {"key"},
                                  .examples = {{{i64({2})}, {{"shape", Shape{3, 37}}}}}}};
const Op<Draw> random_normal_op{{.name = "random_normal",
                                 .operands = {"key"},
                                 .examples = {{{i64({2})}, {{"shape", Shape{3, 37}}}}}},
                                {.is_normal = true}};

}  // namespace

Value random_key(Graph& graph, int64_t seed) {
  return concat({expand_dims(scalar(graph, seed), 0), extents(graph, {count_runs(graph)})}, 0);
}

Value random_uniform(Value key, Shape shape, DType dtype) {
  return random_uniform_op({false, std::move(shape), dtype}, key);
}

Value random_normal(Value key, Shape shape, DType dtype) {
  return random_normal_op({true, std::move(shape), dtype}, key);
}

}  // namespace fusewright
