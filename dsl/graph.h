#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <fusewright/dsl/analysis/access_map.h>
#include <fusewright/dsl/array.h>
#include <fusewright/dsl/registry.h>
#include <fusewright/runtime/distributed/placement.h>

namespace fusewright {

class AnalysisCache;
class Graph;
struct Node;

/// One result of a node. It is a handle, valid for as long as the graph lives.
class Value {
 public:
  Value(const Node& node, int index) : node_(&node), index_(index) {}

  [[nodiscard]] const Node& node() const { return *node_; }
  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] Graph& graph() const;

  [[nodiscard]] const TensorType& type() const;
  [[nodiscard]] DType dtype() const { return type().dtype; }
  [[nodiscard]] const Shape& shape() const { return type().shape; }
  [[nodiscard]] int rank() const { return type().rank(); }
  /// What messages call it.
  [[nodiscard]] const std::string& label() const;

  bool operator==(const Value&) const = default;
  /// The order of definition, among values of one graph.
  std::strong_ordering operator<=>(const Value& other) const;

 private:
  const Node* node_;
  int index_;
};

/// What one rank holds of an operand.
struct Shard {
  Value value;
  Shape whole;  ///< The shape of all of it.
  Shape start;  ///< Where this part begins in that.
};

/// A graph inside a node. Its inputs stand for the node's operands, in order.
struct Region {
  std::shared_ptr<const Graph> body;
  /// Its symbols that come from outside, as dims of the enclosing graph. Any other is the number of
  /// the iteration, an extent of an input, or defined in the body.
  Dim::Bindings sizes;
};

/// A tensor that the ranks of a sharded graph pass from one placement to another.
struct Transfer {
  runtime::Placement from, to;
  Shape shape;  ///< Of the whole tensor.
};

/// What a node has that the executor runs, and not a kernel. control.h makes such nodes, and
/// partitioning makes the exchanges.
struct Control {
  enum Kind : uint8_t { measure, branch, loop, exchange, count_runs };
  Kind kind = measure;
  std::vector<Region> regions;
  std::vector<std::string> defines;  ///< Symbols whose values are known once it has run.

  // A loop's first `carried` operands and results are its condition and its state.
  Dim trips;
  std::string iteration;
  int carried = 0;

  // An exchange has a transfer for each operand, and a number that is the same on all ranks.
  std::vector<Transfer> transfers;
  int number = 0;
};

/// A choice of the user's that some nodes are to be one kernel.
struct Pin {
  int kernel = 0;
  std::string pattern;
};

/// The nodes whose work a rewrite gave to another.
struct Absorbed {
  std::vector<std::string> names;
  Dim bytes;  ///< Of the values that passed between them.
};

/// A node is one of these:
///
///   an input      has no op
///   a constant    has no op, and a `constant`
///   an operation  applies its op to its operands; a fused one has a `body` too
///   control flow  has a `control`, and an op that only names it
struct Node {
  Graph* graph = nullptr;
  int id = 0;        ///< Its position in the graph. Operands come earlier.
  std::string name;  ///< The user's name for it, shared by all the nodes that it lowers to.

  const OpDef* op = nullptr;
  Attrs attrs;
  std::vector<Value> operands;

  // One of each for every result.
  std::vector<TensorType> types;
  std::vector<std::string> labels;

  std::optional<Array> constant;
  /// Its inputs stand for the operands. The node lowers to this, pinned.
  std::shared_ptr<const Graph> body;
  std::optional<Control> control;

  // What the fusion engine needs to know.
  AccessMap access;
  Absorbed absorbed;
  std::optional<Pin> pin;

  /// The nodes that define its symbols, and the collective before it.
  std::vector<const Node*> awaits;
  bool enclosed = false;  ///< It was a draft for a region, and is no part of this graph.

  [[nodiscard]] bool is_operation() const { return op != nullptr && !control; }
  [[nodiscard]] std::vector<Value> results() const;
  /// The nodes that must run before it, which may repeat.
  [[nodiscard]] std::vector<const Node*> prerequisites() const;
  /// Those in its types, its attributes and the sizes of its regions.
  [[nodiscard]] std::set<std::string> symbols() const;
  [[nodiscard]] bool is_view() const { return op != nullptr && op->view; }
  /// It only moves elements, or makes them from their positions.
  [[nodiscard]] bool only_reindexes() const {
    return is_view() || (access.family == Family::reindex && access.cost == 0);
  }
  /// How messages begin: `gather "lookup_3"`.
  [[nodiscard]] std::string describe() const;
};

struct GraphOutput {
  std::string name;
  Value value;
};

/// An output that is the value of an input in the next call, and that the executor keeps. A state
/// that grows has room to spare along one axis, in both the input and the output.
struct State {
  std::string past, present;
  TensorType type;  ///< Of the input as the model declared it, without the spare room.
  /// If it grows: the axis, whose extent in `type` is a symbol; the extent that a call leaves; and
  /// the symbol for the extent with the spare room.
  int axis = -1;
  Dim next_length;
  std::string capacity;
  bool only_appends = false;

  [[nodiscard]] bool grows() const { return axis >= 0; }
  [[nodiscard]] std::string length() const { return type.shape.at(axis).symbol().value(); }
};

/// A dataflow graph in SSA form. Each node is checked, and its types derived, as it is added.
class Graph {
 public:
  /// A high-level graph holds ops as they are given. A mid-level one lowers each as it arrives, so
  /// it holds no composite op and no implicit broadcast. A flat one is to be traced as a single
  /// pipeline, so there an op that has the choice does without loops.
  enum class Level : uint8_t { high, mid, flat };

  explicit Graph(Level level = Level::high) : level_(level) {}
  Graph(Graph&& other) noexcept { *this = std::move(other); }
  Graph& operator=(Graph&& other) noexcept;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  Value input(const std::string& name, TensorType type);
  Value constant(Array data, const std::string& name = {});
  std::vector<Value> apply(const OpDef& op, const std::vector<Value>& operands,
                           const Attrs& attrs = {});
  void output(const std::string& name, Value value);

  /// Names the nodes that are added from now on. With no name, each is named after its op.
  void name_next(std::string name) { next_name_ = std::move(name); }
  void set_label(Value value, std::string label);
  /// Gives the ops from id `first` on what they have absorbed, and a pin if there is one.
  void annotate(size_t first, const Absorbed& absorbed, const std::optional<Pin>& pin);
  void pin(const Node& node, const Pin& pin) { nodes_[node.id].pin = pin; }
  /// Refuses a guard that cannot hold, and drops one that must.
  void add_guard(Guard guard);
  /// Notes a value that a pass has moved from a constant into the code. It is then in no weights
  /// file, and so decides which files belong to the model.
  void add_literal(std::string text) { literals_.push_back(std::move(text)); }
  /// The states' inputs and outputs must be the last, in the order of these calls.
  void add_state(State state) { states_.push_back(std::move(state)); }

  [[nodiscard]] Level level() const { return level_; }
  [[nodiscard]] const std::deque<Node>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<Value>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<GraphOutput>& outputs() const { return outputs_; }
  [[nodiscard]] const std::vector<Guard>& guards() const { return guards_; }
  /// Whether that is provably not negative in each call that passes the guards.
  [[nodiscard]] bool implies(const Dim& nonnegative) const;
  [[nodiscard]] const std::vector<std::string>& literals() const { return literals_; }
  [[nodiscard]] const std::vector<State>& states() const { return states_; }
  /// The symbols of the inputs, in order of first appearance, and the lengths of the states.
  [[nodiscard]] std::vector<std::string> symbols() const;
  /// Refuses a size for a name that is not among them.
  void require_symbols(const Dim::Bindings& dims) const;
  /// The nodes that define those symbols of `dim` that depend on data.
  [[nodiscard]] std::vector<const Node*> definers(const Dim& dim) const;

  /// The last node that other ranks take part in, if any do. Each such node awaits the one before,
  /// and is never dead, so all ranks run them in one order.
  [[nodiscard]] const Node* last_collective() const { return last_collective_; }

  /// Adds a node of another graph of the same level, on operands of unchanged types. Unlike
  /// `apply`, it does not trace the op again.
  std::vector<Value> copy(const Node& node, std::vector<Value> operands);
  /// An empty graph for a pass to fill, whose new symbols will differ from all of this one's.
  [[nodiscard]] Graph successor(Level level) const;

 private:
  friend class RegionBuilder;

  [[nodiscard]] std::string name_for(const OpDef& op) const;
  void require_own(Value value) const;
  std::vector<Value> add(Node node);
  std::vector<Value> add_op(Node node);
  void note_dropped_constants(const Node& lowered, const std::vector<Value>& results,
                              size_t first_new);

  Level level_ = Level::high;
  std::deque<Node> nodes_;
  std::vector<Value> inputs_;
  std::vector<GraphOutput> outputs_;
  std::vector<Guard> guards_;
  std::vector<std::string> literals_;
  std::vector<State> states_;
  std::map<std::string, const Node*> definers_;
  const Node* last_collective_ = nullptr;
  std::string next_name_;
  int new_symbols_ = 0;
  /// A loop's body is drafted again whenever one around it is. It is known by its place in the
  /// nest, and starts from the axes of its state that grew the last time.
  struct {
    std::vector<int> place{0};
    std::map<std::vector<int>, std::set<std::pair<size_t, int>>> growing_axes;
  } loops_;
  std::shared_ptr<AnalysisCache> analyses_;  // shared with its successors
  int depth_ = 0;                            // of ops being lowered inside one another
};

/// `operands`, followed by `last` if there is one.
inline std::vector<Value> with_optional(std::vector<Value> operands, std::optional<Value> last) {
  if (last) operands.push_back(*last);
  return operands;
}

/// For each node, those that must run after it, in order and without repeats.
std::vector<std::vector<const Node*>> users_in(const Graph& graph);

/// Whether it is a constant that is true.
bool is_true(Value condition);

/// The value whose memory `value` shares: itself, unless it is a view.
Value storage_of(Value value);

/// Stable text, one node a line, with regions indented.
std::string to_string(const Graph& graph);

}  // namespace fusewright
