// Rules for recurrent layers: one product for the inputs of all steps, then a loop.

#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/ops/nn.h>

namespace fusewright::onnx {
namespace {

using Activation = std::function<Value(Value)>;

/// Each takes the next of `activation_alpha` and `activation_beta` only if it has a use for it.
std::vector<Activation> read_activations(NodeView& n, const std::vector<std::string>& names) {
  struct Kind {
    std::string op;
    std::vector<std::string> parameters;
  };
  static const std::map<std::string, Kind> kinds{
      {"Elu", {"elu", {"alpha"}}},
      {"HardSigmoid", {"hard_sigmoid", {"alpha", "beta"}}},
      {"LeakyRelu", {"leaky_relu", {"alpha"}}},
      {"Relu", {"relu"}},
      {"Sigmoid", {"sigmoid"}},
      {"Softplus", {"softplus"}},
      {"Softsign", {"softsign"}},
      {"Tanh", {"tanh"}},
      {"ThresholdedRelu", {"thresholded_relu", {"alpha"}}}};
  std::map<std::string, size_t> taken;
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    require(kinds.contains(name), "the activation {:?} is not supported", name);
    const Kind& kind = kinds.at(name);
    Attrs attrs;
    for (const std::string& parameter : kind.parameters) {
      const auto listed = n.find<std::vector<double>>("activation_" + parameter);
      const size_t next = taken[parameter]++;
      if (listed && next < listed->size()) attrs[parameter] = (*listed)[next];
    }
    activations.emplace_back([op = kind.op, attrs](Value x) { return call(op, {x}, attrs); });
  }
  n.ignore({"activation_alpha", "activation_beta"});
  return activations;
}

/// One direction of a layer, in the loop's terms.
struct Direction {
  NodeView& node;
  int index;
  std::vector<Activation> activations;
  std::optional<double> clip;
  Dim hidden;
  std::optional<int> gated_bias;  ///< The last gate, if another multiplies its bias.

  /// This direction's part of an operand.
  [[nodiscard]] Value part(Value all) const {
    require(all.rank() > 1, "{:?} cannot be {}", all.label(), all.type());
    return reshape(slice(all, 0, index, 1), without(all.shape(), {0}));
  }

  /// `count` runs of the hidden size, along the last axis.
  [[nodiscard]] Value gates(Value x, int first, int count = 1) const {
    return slice(x, -1, hidden * first, hidden * count);
  }

  /// Some `columns` of the matrix for the input or for the hidden state.
  [[nodiscard]] Value weights(size_t operand, const std::function<Value(Value)>& columns) const {
    const Value all = part(node[operand]);
    if (!is_integer(all.dtype())) return columns(transpose(all));
    // Those of `DynamicQuantizeLSTM` have a scale and a zero point, for all columns or for each.
    const auto own = [&](Value x) {
      return x.rank() == 1 ? reshape(slice(x, 0, index, 1), {}) : columns(part(x));
    };
    return dequantize(columns(all), own(node[6 + 2 * operand]), own(node[7 + 2 * operand]));
  }

  /// The share of `count` gates that comes from the hidden state `h`.
  [[nodiscard]] Value recurrence(Value h, int first, int count) const {
    const Value y = matmul(h, weights(2, [&](Value x) { return gates(x, first, count); }));
    return node.has(3) && first == gated_bias ? y + gates(bias(1), first) : y;
  }

  /// The first half of the bias, which goes with the input, or the second.
  [[nodiscard]] Value bias(int half) const {
    const Value both = part(node[3]);
    return slice(both, 0, half * (both.shape()[0] / 2), both.shape()[0] / 2);
  }

  /// All that can be added before the loop.
  [[nodiscard]] Value input_bias() const {
    if (!gated_bias) return bias(0) + bias(1);
    return concat({gates(bias(0) + bias(1), 0, *gated_bias), gates(bias(0), *gated_bias)}, 0);
  }

  [[nodiscard]] Value activate(size_t which, Value x, bool clipped = true) const {
    if (clip && clipped) x = minimum(maximum(x, scalar_like(x, -*clip)), scalar_like(x, *clip));
    return activations[which](x);
  }
};

/// The next state, from the input's share of the gates and the last state.
using Cell = Values (*)(const Direction&, Value input, const Values& state);

Values plain_cell(const Direction& d, Value input, const Values& state) {
  return {d.activate(0, input + d.recurrence(state[0], 0, 1))};
}

Values gru_cell(const Direction& d, Value input, const Values& state) {
  const Value h = state[0];
  const Value both = d.activate(0, d.gates(input, 0, 2) + d.recurrence(h, 0, 2));
  const Value update = d.gates(both, 0);
  const Value reset = d.gates(both, 1);
  const Value recalled =
      d.gated_bias ? reset * d.recurrence(h, 2, 1) : d.recurrence(reset * h, 2, 1);
  return {(1 - update) * d.activate(1, d.gates(input, 2) + recalled) + update * h};
}

/// With a product for each gate, the whole cell is their epilogue.
Values lstm_cell(const Direction& d, Value input, const Values& state) {
  const auto logits = [&](int which) {
    return d.gates(input, which) + d.recurrence(state[0], which, 1);
  };
  const auto gate = [&](int which, Value cell) {
    const Value x = logits(which);
    return d.activate(0, d.node.has(7) ? x + d.gates(d.part(d.node[7]), which) * cell : x);
  };
  const Value admit = gate(0, state[1]);
  const Value keep = d.node.flag("input_forget") ? 1 - admit : gate(2, state[1]);
  const Value cell = keep * state[1] + admit * d.activate(1, logits(3));
  return {gate(1, cell) * d.activate(2, cell, false), cell};
}

/// The hidden state at every step, then the last state. A finished sequence keeps its state, and
/// gives zeros.
Values run_direction(const Direction& d, Cell cell, Value inputs, const Values& initial,
                     bool reverse) {
  NodeView& n = d.node;
  const Dim length = inputs.shape()[0];
  const auto body = [&](const Dim& step, const Values& state) -> LoopValues {
    const Dim time = reverse ? length - 1 - step : step;
    Values next = cell(d, reshape(slice(inputs, 0, time, 1), without(inputs.shape(), {0})), state);
    if (!n.has(4)) return {next, {next[0]}};
    const Value live = less(scalar(n.graph(), time, n[4].dtype()), expand_dims(n[4], 1));
    for (size_t i = 0; i < next.size(); ++i) next[i] = where(live, next[i], state[i]);
    return {next, {where(live, next[0], scalar_like(inputs, 0))}};
  };
  const LoopValues results = loop(n.graph(), {length}, initial, body);
  return joined(Values{reverse ? flip(results.collected[0], 0) : results.collected[0]},
                results.state);
}

Values layer(NodeView& n, Cell cell, size_t states, const std::vector<std::string>& usual) {
  require(n[0].rank() == 3 && n[2].rank() == 3, "the input and the weights must have rank 3");
  const std::string direction = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const auto names = n.find<std::vector<std::string>>("activations").value_or(joined(usual, usual));
  require(names.size() >= directions * usual.size(), "there are too few activations");
  const std::vector<Activation> activations = read_activations(n, names);
  const bool batch_first = n.flag("layout");
  const auto time_first = [&](Value x) { return batch_first ? moveaxis(x, 0, 1) : x; };
  const Value x = time_first(n[0]);
  const Shape shape{x.shape()[1], n[2].shape()[is_integer(n[2].dtype()) ? 1 : 2]};
  n.ignore({"hidden_size"});

  // The loops come after all that they need, so that they can run side by side.
  std::vector<std::function<Values()>> loops;
  for (int i = 0; i < directions; ++i) {
    const auto first = activations.begin() + i * std::ssize(usual);
    const Direction d{
        n,
        i,
        {first, first + std::ssize(usual)},
        n.find<double>("clip"),
        shape[1],
        cell == gru_cell && n.flag("linear_before_reset") ? std::optional(2) : std::nullopt};
    Values initial;
    for (size_t k = 5; k < 5 + states; ++k) {
      initial.push_back(
          broadcast_to(n.has(k) ? d.part(time_first(n[k])) : scalar_like(x, 0), shape));
    }
    Value inputs = matmul(x, d.weights(1, std::identity()));
    if (n.has(3)) inputs = inputs + d.input_bias();
    const bool reverse = i == 1 || direction == "reverse";
    loops.emplace_back([=] { return run_direction(d, cell, inputs, initial, reverse); });
  }
  std::vector<Values> parts(1 + states);
  for (const auto& run : loops) {
    const Values results = run();
    for (size_t k = 0; k <= states; ++k) parts[k].push_back(expand_dims(results[k], -2));
  }
  // Exporters put the directions beside the features, and their transpose cancels this one.
  Values outputs;
  for (const Values& each : parts) {
    const Value all = concat(each, -2);
    outputs.push_back(moveaxis(all, -3, batch_first ? 0 : -2));
  }
  return outputs;
}

}  // namespace

Rules recurrent_rules() {
  const Rule lstm = [](NodeView& n) { return layer(n, lstm_cell, 2, {"Sigmoid", "Tanh", "Tanh"}); };
  return {
      {"GRU", [](NodeView& n) { return layer(n, gru_cell, 1, {"Sigmoid", "Tanh"}); }},
      {"LSTM", lstm},
      {"RNN", [](NodeView& n) { return layer(n, plain_cell, 1, {"Tanh"}); }},
      {"com.microsoft::DynamicQuantizeLSTM", lstm},
  };
}

}  // namespace fusewright::onnx
