#include <fusewright/schedules/gpu/templates/problem.h>

#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/math.h>

namespace fusewright::gpu {

bool Problem::is_multiple(const Dim& size, int of) const {
  return divisibility_.holds({{k_.trace().resolved(size), of}});
}

int Problem::lanes_for(const Dim& extent, int most) const {
  int lanes = std::min(most, 16 / size_of(k_.results()[0].dtype()));
  while (lanes > 1 && !is_multiple(extent, lanes)) lanes /= 2;
  return lanes;
}

void Problem::alias(const std::string& name, const std::string& type) {
  instance_->declarations.push_back(fmt::format("using {} = {};", name, type));
}

void Problem::add(const std::string& name, const Expr& value,
                  const std::vector<std::string>& parameters) {
  Functor functor{.name = name, .values = {value}};
  for (const std::string& each : parameters) functor.parameters.push_back({each});
  add(std::move(functor));
}

Tensor Problem::add_scratch(const std::string& name, const TensorType& type) {
  Tensor scratch = k_.trace().argument(type);
  const std::string buffer = k_.trace().buffers.back().name();
  instance_->buffers[buffer] = {halide_type(type.dtype), true, dim_as(DType::i64, bytes_of(type))};
  add(name, pointer_to(buffer));
  return scratch;
}

FunctorLowering Problem::lowering(int lanes, const Shape& extents,
                                  const std::string& varying) const {
  return {k_.trace(), divisibility_, *instance_, joined(k_.shape(), extents), lanes, varying};
}

std::vector<Halide::Internal::Stmt> Problem::stores(
    FunctorLowering& lowering, const Index& at, const std::map<const Stage*, Expr>& anchors) const {
  const auto known = [&](const ir::Read& read) {
    const auto anchor = anchors.find(k_.trace().find_stage(read.source));
    return anchor == anchors.end() ? Expr() : anchor->second;
  };
  std::vector<Halide::Internal::Stmt> all;
  const std::vector<Tensor>& results = k_.results();
  for (size_t i = 0; i < results.size(); ++i) {
    all = joined(all, lowering.store(result_buffer(i, results.size()), k_.shape(), at,
                                     ir::expand(results[i](at), known)));
  }
  return all;
}

void Problem::add_epilogue(const Epilogue& epilogue) {
  const int lanes = epilogue.lanes;
  const bool ragged_m = !epilogue.row && epilogue.m % epilogue.block_m != 0;
  const bool ragged_n = epilogue.block_n > lanes && epilogue.n % epilogue.block_n != 0;
  FunctorLowering lower = lowering(lanes);
  Expr m = lower.coordinate("m", epilogue.m, ragged_m);
  Expr exists = epilogue.row ? lower.lower(epilogue.exists(m))[0] : literal(DType::boolean, 1);
  if (epilogue.row) m = lower.coordinate(epilogue.row(m));
  if (ragged_m) exists = exists && parameter("m") < epilogue.m;
  if (ragged_n) exists = exists && parameter("n") < epilogue.n;
  const Expr batch = lower.coordinate("batch", 0, false);
  const Index at = epilogue.element(batch, m, lower.coordinate("n", epilogue.n, ragged_n, true));

  const DType dtype = epilogue.anchors[0]->type.dtype;
  const int count = lanes * static_cast<int>(epilogue.anchors.size());
  const std::vector<Expr> values = lanes_of("values", dtype, count);
  std::map<const Stage*, Expr> anchors;
  auto next = values.begin();
  for (const Stage* anchor : epilogue.anchors) {
    anchors[anchor] = FunctorLowering::by_lane({next, next + lanes});
    next += lanes;
  }

  const std::vector<Functor::Parameter> place{{"batch"}, {"m"}, {"n"}};
  Functor store{"store",
                joined(place, {held_parameter(), lanes_parameter("values", dtype, count)}),
                Functor::effect,
                {exists},
                stores(lower, at, anchors)};
  add({"fetch", place, Functor::record, hoist_loads({&store}, "values")});
  add(std::move(store));
  constant("lanes", lanes);
}

void instantiate(Kernel& k, const std::function<void(Problem&)>& build) {
  Divisibility divisibility;
  Problem trial(k, divisibility);
  build(trial);
  k.trace().allow_predicates(1);
  divisibility.settle(k.trace());
  Problem problem(k, divisibility);
  build(problem);
  problem.finish();
}

Expr blocks_for(const Dim& items, int per_block) {
  return cast(DType::i32, dim_as(DType::i64, min(ceil_div(items, per_block), INT32_MAX)));
}

}  // namespace fusewright::gpu
