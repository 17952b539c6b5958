#include <fusewright/dsl/recognise.h>

#include <algorithm>
#include <map>
#include <mutex>

#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/rewrite.h>

namespace fusewright {
namespace {

// One rewrite may make the piece that another looks for.
constexpr int max_passes = 8;

struct RewriteRegistry {
  std::mutex mutex;
  std::multimap<std::string, Rewrite> rewrites;  // by name, so that the order of linking is moot
};

RewriteRegistry& rewrite_registry() {
  static auto* const instance = new RewriteRegistry;  // never destroyed, like that of the ops
  return *instance;
}

std::vector<const Rewrite*> rewrites_of(const std::set<Rewrite::Kind>& kinds) {
  const std::scoped_lock lock(rewrite_registry().mutex);
  std::vector<const Rewrite*> chosen;
  for (const auto& [name, rewrite] : rewrite_registry().rewrites) {
    if (kinds.contains(rewrite.kind)) chosen.push_back(&rewrite);
  }
  return chosen;
}

/// The ops that a match replaces, in the graph's order.
std::vector<const Node*> pieces_of(const Match& match) {
  std::map<int, const Node*> pieces;
  for (std::vector<Value> open{match.root}; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    const Node& node = value.node();
    if (node.op == nullptr || match.kept.contains(value) ||
        !pieces.emplace(node.id, &node).second) {
      continue;
    }
    open.insert(open.end(), node.operands.begin(), node.operands.end());
  }
  std::vector<const Node*> nodes;
  nodes.reserve(pieces.size());
  for (const auto& [id, node] : pieces) nodes.push_back(node);
  return nodes;
}

Absorbed absorb(const std::vector<const Node*>& pieces) {
  Absorbed absorbed{names_of(pieces)};
  std::map<std::string_view, const Node*> last_pieces;  // of each of the model's ops
  for (const Node* piece : pieces) {
    if (!piece->only_reindexes()) last_pieces[piece->name] = piece;
  }
  for (const auto& [name, piece] : last_pieces) {
    absorbed.bytes = absorbed.bytes + piece->absorbed.bytes;
    if (piece != pieces.back()) absorbed.bytes = absorbed.bytes + bytes_of(piece->types[0]);
  }
  return absorbed;
}

/// A number among the attributes of the new nodes that no piece had came from a constant.
void note_literals(Graph& target, size_t first_new, const std::vector<const Node*>& pieces) {
  for (size_t id = first_new; id < target.nodes().size(); ++id) {
    for (const auto& entry : target.nodes()[id].attrs) {
      const auto has_it = [&](const Node* piece) {
        return std::ranges::count(piece->attrs, entry);
      };
      if (std::holds_alternative<double>(entry.second) && std::ranges::none_of(pieces, has_it))
        target.add_literal(to_string(entry.second));
    }
  }
}

class Pass {
 public:
  Pass(const Graph& graph, const std::vector<const Rewrite*>& rewrites)
      : graph_(graph), rewrites_(rewrites), users_(users_in(graph)) {
    for (const GraphOutput& output : graph.outputs()) outputs_.insert(&output.value.node());
  }

  Graph run() {
    const auto rule = [&](Graph& target, const Node& node, const std::vector<Value>& operands) {
      for (size_t i = 0; i < operands.size(); ++i)
        successors_.emplace(node.operands[i], operands[i]);
      if (!node.is_operation() || node.types.size() != 1) return std::vector<Value>{};
      for (const Rewrite* rewrite : rewrites_) {
        if (const std::optional<Value> result = attempt(*rewrite, target, node)) {
          return std::vector{*result};
        }
      }
      return std::vector<Value>{};
    };
    return rewrite(graph_, {.level = Graph::Level::mid, .rule = rule});
  }

  bool changed = false;
  std::vector<Rejection> rejected;

 private:
  std::optional<Value> attempt(const Rewrite& rewrite, Graph& target, const Node& root) {
    const size_t first_new = target.nodes().size();
    Match match({root, 0}, [&](Value value) { return successors_.at(value); });
    const std::optional<Value> result = rewrite.apply(match);
    if (!result) return std::nullopt;
    const std::vector<const Node*> pieces = pieces_of(match);
    if (std::ranges::any_of(pieces, [](const Node* n) { return n->pin.has_value(); })) {
      return std::nullopt;
    }
    if (const Node* needed = needed_elsewhere(pieces)) {
      rejected.push_back(
          {names_of(pieces), fmt::format("these are a {}, but {:?} is needed elsewhere too",
                                         rewrite.name, needed->labels[0])});
      return std::nullopt;
    }
    target.annotate(first_new, absorb(pieces), std::nullopt);
    note_literals(target, first_new, pieces);
    changed = true;
    return result;
  }

  /// A piece that only reindexes what is kept can simply stay.
  [[nodiscard]] const Node* needed_elsewhere(const std::vector<const Node*>& pieces) const {
    std::set<const Node*> computed;
    const auto inside = [&](const Node* node) { return std::ranges::count(pieces, node) > 0; };
    for (const Node* piece : pieces) {
      const auto is_computed = [&](Value operand) { return computed.contains(&operand.node()); };
      if (piece->only_reindexes() && std::ranges::none_of(piece->operands, is_computed)) continue;
      computed.insert(piece);
      if (piece != pieces.back() &&
          (outputs_.contains(piece) || !std::ranges::all_of(users_[piece->id], inside))) {
        return piece;
      }
    }
    return nullptr;
  }

  const Graph& graph_;
  const std::vector<const Rewrite*>& rewrites_;
  std::vector<std::vector<const Node*>> users_;
  std::set<const Node*> outputs_;
  std::map<Value, Value> successors_;
};

}  // namespace

bool register_rewrite(Rewrite rewrite) {
  const std::scoped_lock lock(rewrite_registry().mutex);
  std::string name = rewrite.name;
  rewrite_registry().rewrites.emplace(std::move(name), std::move(rewrite));
  return true;
}

Graph recognise(const Graph& graph, const std::set<Rewrite::Kind>& kinds,
                std::vector<Rejection>& rejected) {
  const auto regions = [&](const Graph& body) { return recognise(body, kinds, rejected); };
  Graph current = rewrite(graph, {.level = Graph::Level::mid, .regions = regions});
  const auto repeat = [&](const std::set<Rewrite::Kind>& chosen, int passes) {
    const std::vector<const Rewrite*> rewrites = rewrites_of(chosen);
    for (int i = 1; i <= passes; ++i) {
      Pass pass(current, rewrites);
      const Graph next = pass.run();
      if (!pass.changed) {
        rejected = joined(rejected, pass.rejected);
        return;
      }
      current = lower(next);
    }
  };
  std::set<Rewrite::Kind> early = kinds;
  early.erase(Rewrite::layout);
  repeat(early, max_passes);
  if (kinds.contains(Rewrite::layout)) repeat({Rewrite::layout}, 1);
  return current;
}

std::vector<std::string> names_of(const std::vector<const Node*>& nodes) {
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  for (const Node* node : nodes) {
    for (const std::string& name : node->absorbed.names) {
      if (seen.insert(name).second) names.push_back(name);
    }
    if (seen.insert(node->name).second) names.push_back(node->name);
  }
  return names;
}

}  // namespace fusewright
