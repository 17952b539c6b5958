#include <fusewright/sharding/rules/simulation.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace fusewright::sharding {
namespace {

constexpr int64_t max_elements = int64_t{1} << 22U;
constexpr int64_t max_combinations = 1'000'000;
const Placements partials{{Placement::sum}, {Placement::avg}, {Placement::max}, {Placement::min}};

/// In [0, 1), by a formula that does not depend on the standard library.
double unit(Random& random) { return static_cast<double>(random() >> 11U) * 0x1p-53; }

/// Never zero, which would be a pole of too many ops that give floats.
double magnitude(bool integral, Random& random) {
  return integral ? 1 + static_cast<double>(random() % 4) : 0.05 + 2 * unit(random);
}

double random_sign(Random& random) { return random() % 2 == 0 ? 1 : -1; }

Array draw_values(const TensorType& type, size_t number, bool with_zeros, Random& random) {
  constexpr std::array scales{1.0, 1.0, 1.0, 1.0, 6.0, 0.2};
  const size_t style = number % scales.size();
  // In later rounds, operands of one sign meet those of the other.
  const double sign = number < scales.size() ? (style == 2 ? -1 : 1) : random_sign(random);
  const bool has_sign = is_float(type.dtype) || kind_of(type.dtype) == DTypeKind::signed_integer;
  Array array(type);
  for (int64_t i = 0; i < array.size(); ++i) {
    double value = is_float(type.dtype) ? magnitude(style == 0, random) * scales.at(style)
                                        : static_cast<double>(random() % 10);
    if (type.dtype == DType::boolean) value = static_cast<double>(random() % 2);
    if (with_zeros && style == 0 && random() % 3 == 0) value = 0;
    if (has_sign) value *= style == 2 || style == 3 ? sign : random_sign(random);
    array.set_number(i, value);
  }
  return array;
}

std::vector<Array> partial_parts(const Array& whole, Placement::Kind kind, int world, bool integral,
                                 Random& random) {
  std::vector<Array> parts;
  parts.reserve(world);
  for (int rank = 0; rank < world; ++rank) parts.emplace_back(whole.type());
  const double scale = integral || random() % 2 == 0 ? 1 : 4;
  for (int64_t i = 0; i < whole.size(); ++i) {
    const double value = whole.number(i);
    const auto owner = static_cast<int>(random() % world);
    double rest = kind == Placement::avg ? value * world : value;
    for (int rank = 0; rank < world; ++rank) {
      if (rank == owner) continue;
      const double step = scale * magnitude(integral, random);
      if (kind == Placement::max || kind == Placement::min) {
        parts[rank].set_number(i, kind == Placement::max ? value - step : value + step);
      } else {
        parts[rank].set_number(i, step * random_sign(random));
        rest -= parts[rank].number(i);
      }
    }
    parts[owner].set_number(i, rest);
  }
  return parts;
}

/// Infinity if any is NaN.
double largest_in(const Array& result) {
  double largest = 0;
  for (int64_t i = 0; i < result.size(); ++i) {
    if (std::isnan(result.number(i))) return HUGE_VAL;
    largest = std::max(largest, std::abs(result.number(i)));
  }
  return largest;
}

/// In a huge result, as after a run of exponentials, rounding or overflow hides what a strategy
/// does, and in a tiny one the tolerance does. This shrinks the floats among `inputs`, if that
/// gives neither.
void tame(const Binding& op, std::vector<Array>& inputs, Array& result) {
  constexpr double huge = 1e4;
  constexpr double tiny = 1e-2;
  if (!is_float(result.dtype()) || largest_in(result) <= huge) return;
  for (const double factor : {0x1p-1, 0x1p-2, 0x1p-4, 0x1p-6}) {
    std::vector<Array> smaller = inputs;
    for (Array& array : smaller) {
      if (!is_float(array.dtype())) continue;
      std::vector<double> values = array.numbers();
      for (double& value : values) value *= factor;
      array = Array(array.type(), values);
    }
    Array tamed(result.type());
    if (!op.run(smaller, tamed) || largest_in(tamed) > huge || largest_in(tamed) < tiny) continue;
    inputs = std::move(smaller);
    result = std::move(tamed);
    return;
  }
}

double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return 1e-5;
    case DType::f16: return 4e-3;
    case DType::bf16: return 3e-2;
    default: return 1e-9;
  }
}

bool is_near(double actual, double expected, double tolerance, double scale = 0) {
  if (!std::isfinite(actual) || !std::isfinite(expected)) {
    return actual == expected || (std::isnan(actual) && std::isnan(expected));
  }
  return std::abs(actual - expected) <= tolerance * (1 + std::abs(expected) + scale);
}

double reduce(Placement::Kind kind, double total, double part) {
  if (kind == Placement::sum || kind == Placement::avg || std::isnan(part)) return total + part;
  return kind == Placement::max ? std::max(total, part) : std::min(total, part);
}

}  // namespace

Simulation::Simulation(const Operator& op, Case use, int world, Program program)
    : op_(op),
      case_(std::move(use)),
      world_(world),
      program_(std::move(program)),
      unsplit_(op.bind(case_)),
      results_(world, Array(f64({0}))) {
  require(unsplit_.refusal.empty(), "{}", unsplit_.refusal);
  for (const TensorType& type : joined(case_.operands, {unsplit_.result})) {
    require(product(type.shape).value() <= max_elements,
            "{} is too large to simulate: the limit is {} elements", type.shape, max_elements);
    tolerance_ = std::max(tolerance_, tolerance_of(type.dtype));
  }
  const auto shape = std::ranges::find(op.kwargs, Attribute::result_shape, &Attribute::kind);
  if (shape != op.kwargs.end()) shape_kwarg_ = &*shape;
}

/// A small tensor gives a wrong strategy few chances to fail.
size_t Simulation::draws_needed() const {
  int64_t fewest = product(case_.output).value();
  for (const TensorType& type : case_.operands)
    fewest = std::min(fewest, product(type.shape).value());
  return fewest < 4 ? 36 : fewest < 16 ? 12 : 6;
}

Simulation::Draw& Simulation::draw(size_t number) {
  if (number < draws_.size()) return draws_[number];
  Random random(number);
  Draw draw{{}, Array(unsplit_.result), number % 6 == 0};
  // Where integers reach a check by way of arithmetic, what it allows is unknown.
  for (const int limit : {0, 2, 1}) {
    draw.inputs.clear();
    for (const TensorType& type : case_.operands) {
      const std::optional<Array> valid =
          unsplit_.draw(static_cast<int>(draw.inputs.size()), random);
      Array& array = draw.inputs.emplace_back(
          valid ? *valid : draw_values(type, number, !is_float(unsplit_.result.dtype), random));
      for (int64_t i = 0; !valid && limit > 0 && is_integer(type.dtype) && i < array.size(); ++i) {
        array.set_integer(i, static_cast<int64_t>(random() % limit));
      }
    }
    if (!unsplit_.run(draw.inputs, draw.expected)) continue;
    tame(unsplit_, draw.inputs, draw.expected);
    return draws_.emplace_back(std::move(draw));
  }
  fail("{} refuses the values that were made up for {}; give it a `draw` method", op_.name,
       describe(op_, case_));
}

const std::vector<Array>& Simulation::parts_of(Draw& draw, size_t operand,
                                               const Placement& placement) {
  std::vector<Array>& parts = draw.parts[{operand, placement}];
  if (!parts.empty()) return parts;
  const Array& whole = operand < draw.inputs.size() ? draw.inputs[operand] : draw.expected;
  if (placement.is_partial()) {
    const size_t number =
        std::ranges::find(draws_, &draw, [](Draw& d) { return &d; }) - draws_.begin();
    Random random((number * 64 + operand) * 8 + placement.kind);
    return parts = partial_parts(whole, placement.kind, world_, draw.integral, random);
  }
  for (int rank = 0; rank < world_; ++rank) {
    parts.push_back(placement.kind == Placement::sharded
                        ? shard_of(whole, placement.index, world_, rank)
                        : whole);
  }
  return parts;
}

const Binding& Simulation::binding_of(const Strategy& strategy, int rank) {
  std::vector<int64_t> key{program_ ? rank : 0};
  const auto note = [&](const Shape& shape, const Placement& placement) {
    const bool cut = placement.kind == Placement::sharded;
    key.push_back(cut ? placement.index : -1);
    if (cut) key.push_back(runtime::shard_extent(shape[placement.index].value(), world_, rank));
  };
  for (size_t i = 0; i < case_.operands.size(); ++i)
    note(case_.operands[i].shape, strategy.inputs[i]);
  if (shape_kwarg_ != nullptr) note(case_.output, strategy.output);
  if (const auto known = bindings_.find(key); known != bindings_.end()) return known->second;

  Example local = case_;
  for (size_t i = 0; i < local.operands.size(); ++i) {
    local.operands[i].shape =
        local_shape(local.operands[i].shape, strategy.inputs[i], world_, rank);
  }
  if (shape_kwarg_ != nullptr) {
    local.attrs[shape_kwarg_->name] = local_shape(case_.output, strategy.output, world_, rank);
  }
  return bindings_[key] = program_ ? program_(local, rank) : op_.bind(local);
}

std::optional<std::vector<Simulation::Rank>> Simulation::prepare(const Strategy& strategy,
                                                                 Failure* failure) {
  std::vector<Rank> ranks(world_);
  for (int rank = 0; rank < world_; ++rank) {
    const Shape expected = local_shape(case_.output, strategy.output, world_, rank);
    // Cutting an axis of one element leaves all to the first rank, so it excuses nothing.
    bool is_idle = false;
    bool is_trivial = false;
    for (size_t i = 0; i < case_.operands.size(); ++i) {
      if (strategy.inputs[i].kind != Placement::sharded) continue;
      const int64_t extent = case_.operands[i].shape[strategy.inputs[i].index].value();
      is_idle |= runtime::shard_extent(extent, world_, rank) == 0;
      is_trivial |= extent == 1;
    }
    ranks[rank].excusable = is_idle && !is_trivial && !program_ &&
                            (strategy.output.is_partial() || product(expected) == 0);

    const Binding& binding = binding_of(strategy, rank);
    if (binding.refusal.empty() && binding.result.shape == expected) {
      ranks[rank].binding = &binding;
    } else if (!ranks[rank].excusable) {
      if (failure == nullptr) return std::nullopt;
      failure->where = binding.refusal.empty()
                           ? fmt::format("rank {} gives shape {}, but must give {}", rank,
                                         binding.result.shape, expected)
                           : fmt::format("on rank {} the shapes of the operands do not fit", rank);
      return std::nullopt;
    }
  }
  return ranks;
}

bool Simulation::run(const Strategy& strategy, std::vector<Rank>& ranks, Draw& draw,
                     Failure* failure) {
  std::vector<Array> operands;
  for (int rank = 0; rank < world_; ++rank) {
    const Binding* binding = ranks[rank].binding;
    if (binding == nullptr) continue;
    operands.clear();
    for (size_t i = 0; i < strategy.inputs.size(); ++i) {
      operands.push_back(parts_of(draw, i, strategy.inputs[i])[rank]);
    }
    if (results_[rank].type() != binding->result) results_[rank] = Array(binding->result);
    if (binding->run(operands, results_[rank])) continue;
    ranks[rank].binding = nullptr;
    if (ranks[rank].excusable) continue;
    if (failure != nullptr)
      failure->where = fmt::format("rank {} refuses the values that it holds", rank);
    return false;
  }
  return true;
}

bool Simulation::agrees(const Placement& output, const std::vector<Rank>& ranks, Draw& draw,
                        Failure* failure) {
  if (!output.is_partial()) {
    for (int rank = 0; rank < world_; ++rank) {
      const Array& expected = parts_of(draw, draw.inputs.size(), output)[rank];
      for (int64_t i = 0; ranks[rank].binding != nullptr && i < expected.size(); ++i) {
        if (is_near(results_[rank].number(i), expected.number(i), tolerance_)) continue;
        if (failure != nullptr)
          *failure = {{}, {}, fmt::format("on rank {}", rank), expected, results_[rank]};
        return false;
      }
    }
    return true;
  }
  std::vector<double> totals;
  bool agree = true;
  for (int64_t i = 0; i < draw.expected.size() && (agree || failure != nullptr); ++i) {
    double total = results_[0].number(i);
    double scale = std::abs(total);
    for (int rank = 1; rank < world_; ++rank) {
      if (ranks[rank].binding == nullptr) continue;
      total = reduce(output.kind, total, results_[rank].number(i));
      if (output.kind <= Placement::avg) scale += std::abs(results_[rank].number(i));
    }
    if (output.kind == Placement::avg) total /= world_;
    agree &= is_near(total, draw.expected.number(i), tolerance_, scale);
    if (failure != nullptr) totals.push_back(total);
  }
  if (!agree && failure != nullptr) {
    *failure = {{},
                {},
                "with the ranks' results combined",
                draw.expected,
                Array(f64(case_.output), totals)};
  }
  return agree;
}

/// `outputs` must all give the ranks the same shapes.
Placements Simulation::surviving(const Placements& inputs, Placements outputs, Failure* failure) {
  const Strategy strategy{inputs, outputs.back()};
  std::optional<std::vector<Rank>> ranks = prepare(strategy, failure);
  if (!ranks) return {};
  for (size_t number = 0; !outputs.empty() && (number == 0 || number < draws_needed()); ++number) {
    Draw& data = draw(number);
    if (!run(strategy, *ranks, data, failure)) outputs.clear();
    const bool all_ran = std::ranges::count(*ranks, nullptr, &Rank::binding) == 0;
    std::erase_if(outputs, [&](const Placement& output) {
      return (output == Placement{} && !all_ran) || !agrees(output, *ranks, data, failure);
    });
    if (failure == nullptr || !outputs.empty()) continue;
    failure->inputs = data.inputs;
    for (size_t i = 0; i < inputs.size(); ++i)
      failure->parts.push_back(parts_of(data, i, inputs[i]));
  }
  return outputs;
}

Placements Simulation::outputs_of(const Placements& inputs) {
  Placements outputs = surviving(inputs, joined(Placements{{}}, partials), nullptr);
  if (!outputs.empty() && outputs[0] == Placement{}) {
    std::erase_if(outputs, [](const Placement& output) { return output.kind > Placement::sum; });
  }
  for (int axis = 0; axis < std::ssize(case_.output); ++axis) {
    outputs = joined(outputs, surviving(inputs, {shard(axis)}, nullptr));
  }
  std::ranges::sort(outputs);
  return outputs;
}

bool Simulation::fits(const Strategy& strategy) {
  const int axis = strategy.output.index;
  return (strategy.output.kind != Placement::sharded ||
          (axis >= 0 && axis < std::ssize(case_.output))) &&
         prepare(strategy, nullptr);
}

std::optional<Failure> Simulation::test(const Strategy& strategy) {
  Failure failure;
  const int axis = strategy.output.index;
  if (strategy.output.kind == Placement::sharded &&
      (axis < 0 || axis >= std::ssize(case_.output))) {
    failure.where = fmt::format("the result is {}, and has no dim {}", case_.output, axis);
  } else if (!surviving(strategy.inputs, {strategy.output}, &failure).empty()) {
    return std::nullopt;
  }
  return failure;
}

std::vector<Strategy> Simulation::strategies() {
  std::vector<Placements> combinations{{}};
  for (const TensorType& type : case_.operands) {
    const Placements choices = placements_for(type);
    require(std::ssize(combinations) * std::ssize(choices) <= max_combinations,
            "{} operands have over {} combinations of placements", case_.operands.size(),
            max_combinations);
    std::vector<Placements> longer;
    for (const Placements& start : combinations) {
      for (const Placement& next : choices) longer.push_back(joined(start, {next}));
    }
    combinations = std::move(longer);
  }
  std::vector<Strategy> valid;
  for (const Placements& inputs : combinations) {
    for (const Placement& output : outputs_of(inputs)) valid.push_back({inputs, output});
  }
  return valid;
}

Placements placements_for(const TensorType& type) {
  Placements all{{}};
  for (int axis = 0; axis < type.rank(); ++axis) all.push_back(shard(axis));
  return is_float(type.dtype) ? joined(all, partials) : all;
}

bool follows(const std::vector<Strategy>& valid, const Strategy& strategy) {
  return std::ranges::binary_search(valid, strategy) ||
         (strategy.output.kind > Placement::sum &&
          std::ranges::binary_search(valid, Strategy{strategy.inputs, {}}));
}

}  // namespace fusewright::sharding
