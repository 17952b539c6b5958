#include <fusewright/fusion/nest.h>

#include <algorithm>

#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

using WhyNot = std::optional<std::string>;
using Nodes = std::vector<const Node*>;

// Attention packs its keys and values whole, so they must be as narrow as a head.
constexpr int widest_head = 256;

/// The shape of one number for each row.
Shape statistics_of(const Rows& rows) {
  Shape shape = rows.shape;
  for (const int axis : rows.axes) shape[axis] = 1;
  return shape;
}

/// Whether each element of the result reads only its own row of the operand.
bool stays_in_row(const Access& access, const Rows& rows, int result_rank) {
  const int rank = static_cast<int>(rows.shape.size());
  const Axes kept = without(axis_range(0, rank), rows.axes);
  if (std::ssize(access.axes) != rank) return false;
  return std::ranges::all_of(axis_range(0, static_cast<int>(kept.size())), [&](int k) {
    const AxisAccess& axis = access.axes[kept[k]];
    return rows.shape[kept[k]] == 1 ||
           (axis.kind == AxisAccess::output && axis.axes[0] == (result_rank == rank ? kept[k] : k));
  });
}

bool has_default_schedule(const Node& node, Family family) {
  return node.access.family == family && !node.op->has_own_schedule();
}

/// Whether the node only moves or mixes elements along rows that are short enough to unroll.
bool rearranges_row(const Node& node, const Rows& rows) {
  const Shape& shape = node.types[0].shape;
  const int last = static_cast<int>(rows.shape.size()) - 1;
  const auto is_short = [](const Dim& row) {
    return (longest_unrolled_row - row).is_nonnegative();
  };
  return (has_default_schedule(node, Family::reindex) ||
          has_default_schedule(node, Family::join)) &&
         !node.is_view() && node.types.size() == 1 && rows.axes == Axes{last} &&
         std::ssize(shape) == last + 1 && without(shape, {last}) == without(rows.shape, {last}) &&
         is_short(shape.back()) && is_short(rows.shape.back());
}

/// Whether a node that follows a reduction along `rows` can run within one row.
bool works_by_row(const Node& node, const Rows& rows, const NodeSet& by_row) {
  if (is_pointwise(node)) return true;
  const Shape statistics = statistics_of(rows);
  if (node.is_view()) {
    return node.types[0].shape == statistics &&
           node.operands[0].shape() == without(rows.shape, rows.axes);
  }
  const bool spreads =
      is_free(node) && node.types[0].shape == rows.shape && node.operands[0].shape() == statistics;
  return (spreads || is_anchor(node) || rearranges_row(node, rows)) &&
         std::ranges::all_of(node.access.accesses, [&](const Access& access) {
           return !by_row.contains(&node.operands[access.operand].node()) ||
                  stays_in_row(access, rows, node.types[access.result].rank());
         });
}

WhyNot two_nests(const Node& a, const Node& b) {
  return fmt::format("{} and {} each need a loop nest of their own", a.describe(), b.describe());
}

WhyNot not_one_to_one(const Node& node, const Node& anchor) {
  return fmt::format("{} has a loop nest of its own, and {} does not read it one to one",
                     anchor.describe(), node.describe());
}

/// `by_row` holds `reductions` and all else that is computed a row at a time.
WhyNot check_rows(const Nodes& reductions, const NodeSet& by_row, const Group& group) {
  const Node& first = *reductions[0];
  for (const Node* node : reductions) {
    if (!has_default_schedule(*node, Family::reduction) || !node->access.rows) {
      return two_nests(first, *reductions.back());
    }
    if (node->access.rows != first.access.rows) {
      return fmt::format("{} and {} reduce along different rows", first.describe(),
                         node->describe());
    }
  }
  for (const Node* node : group.nodes) {
    const auto follows = [&](Value operand) { return by_row.contains(&operand.node()); };
    if (!by_row.contains(node) || std::ranges::none_of(node->operands, follows)) continue;
    if (!works_by_row(*node, first.access.rows.value(), by_row))
      return not_one_to_one(*node, first);
  }
  return std::nullopt;
}

/// Whether a node that reads other operands as it likes reads anchors and `epilogue` one to one.
bool follows_in_place(const Node& node, const NodeSet& epilogue, const Group& group) {
  return node.access.family == Family::reindex && !node.only_reindexes() &&
         std::ranges::all_of(node.access.accesses, [&](const Access& access) {
           const Node& source = node.operands[access.operand].node();
           const bool is_inside = std::ranges::count(group.nodes, &source) > 0;
           return access.one_to_one ||
                  !(epilogue.contains(&source) || (is_inside && is_anchor(source)));
         });
}

WhyNot check_epilogue(const NodeSet& epilogue, const Node& anchor, const Group& group) {
  for (const Node* node : group.nodes) {
    if (!epilogue.contains(node)) continue;
    if (is_anchor(*node)) return two_nests(anchor, *node);
    if (!is_pointwise(*node) && !follows_in_place(*node, epilogue, group))
      return not_one_to_one(*node, anchor);
    // A schedule tiles the shape of the op's first result.
    if (node->types[0].shape != anchor.types[0].shape) {
      return fmt::format("only the first result of {} takes an epilogue", anchor.describe());
    }
  }
  return std::nullopt;
}

/// It starts from what is in memory, and the elements that it leaves would miss an epilogue.
WhyNot check_in_place(const Node& anchor, const NodeSet& epilogue, const Group& group) {
  const Node& updated = storage_of(anchor.operands[0]).node();
  if (epilogue.empty() && std::ranges::count(group.nodes, &updated) == 0) return std::nullopt;
  return fmt::format("{} updates its operand in place", anchor.describe());
}

bool are_siblings(const Nodes& anchors) {
  const Node& first = *anchors[0];
  return std::ranges::all_of(anchors, [&](const Node* node) {
    return has_default_schedule(*node, Family::contraction) && node->op == first.op &&
           node->attrs == first.attrs && node->types == first.types &&
           node->operands[0] == first.operands[0];
  });
}

bool is_weight(Value value) {
  while (is_free(value.node()) && !value.node().operands.empty()) value = value.node().operands[0];
  return value.node().constant.has_value();
}

/// A batch of products [..., m, k] · [..., k, n], whose rhs is no weight.
bool multiplies_matrices(const Node& node) {
  const auto is_weight_of_rhs = [&](const Access& access) {
    const auto has = [&](const auto& is) { return std::ranges::any_of(access.axes, is); };
    return is_weight(node.operands[access.operand]) &&
           has([](const AxisAccess& axis) { return axis.kind == AxisAccess::reduced; }) &&
           has([&](const AxisAccess& axis) { return axis.axes == Axes{node.types[0].rank() - 1}; });
  };
  return has_default_schedule(node, Family::contraction) && node.access.multiplies_matrices &&
         std::ranges::none_of(node.access.accesses, is_weight_of_rhs);
}

Dim depth_of(const Node& product) {
  const Rows& terms = product.access.rows.value();
  return terms.shape[terms.axes[0]];
}

bool is_attention(const Nodes& anchors, const Group& group) {
  const Node& first = *anchors.front();
  const Node& last = *anchors.back();
  if (anchors.size() < 3 || !multiplies_matrices(first) || !multiplies_matrices(last) ||
      typical_value(depth_of(first)) > widest_head ||
      typical_value(last.types[0].shape.back()) > widest_head) {
    return false;
  }
  const NodeSet epilogue = downstream(group, {&last});
  NodeSet middle = downstream(group, {anchors.begin(), anchors.end() - 1});
  std::erase_if(middle, [&](const Node* node) { return node == &last || epilogue.contains(node); });
  middle.insert(&first);
  const auto in_middle = [&](Value value) { return middle.contains(&value.node()); };
  const Nodes reductions(anchors.begin() + 1, anchors.end() - 1);
  const Rows rows{first.types[0].shape, {first.types[0].rank() - 1}};
  const auto moves_scores = [&](const Node* node) {
    return rearranges_row(*node, rows) && std::ranges::any_of(node->operands, [&](Value operand) {
             return in_middle(operand) && operand.shape().back() != 1;
           });
  };
  const auto reads_middle = [&](const Access& access) {
    return in_middle(last.operands[access.operand]);
  };
  const auto reads_row_as_lhs = [&](const Access& access) {
    return !reads_middle(access) ||
           (last.operands[access.operand].shape() == rows.shape &&
            stays_in_row(access, rows, last.types[0].rank()) && access.axes.back().axes.empty());
  };
  return reductions[0]->access.rows == rows && std::ranges::none_of(middle, moves_scores) &&
         !check_rows(reductions, middle, group) && !check_epilogue(epilogue, last, group) &&
         std::ranges::any_of(last.access.accesses, reads_middle) &&
         std::ranges::all_of(last.access.accesses, reads_row_as_lhs) &&
         std::ranges::none_of(group.outputs, in_middle) &&
         std::ranges::none_of(epilogue, [&](const Node* node) {
           return std::ranges::any_of(node->operands, in_middle);
         });
}

/// Whether the first is a pointwise convolution and the second a depthwise one, both with their
/// channels last, and the image between them is too large for the L2 cache while the weights are
/// small.
bool suit_tiles(const Node& first, const Node& second) {
  constexpr int least_image = 1 << 16;
  constexpr int max_weights = 1 << 14;
  constexpr int max_depth = 63;  // A deeper product hides its stores, and may skip zeros.
  if (first.op != second.op || !first.op->chains_by_tiles || first.types[0].dtype != DType::f32 ||
      first.types[0].rank() != 4 || second.types[0].rank() != 4) {
    return false;
  }
  const Shape& image = first.types[0].shape;
  const Shape& matrix = first.operands[1].shape();
  const Shape& taps = second.operands[1].shape();
  return is_constant(joined(matrix, taps)) && is_weight(first.operands[1]) &&
         matrix == Shape{1, 1, first.operands[0].shape()[3], image[3]} &&
         product(matrix).value() <= max_weights && matrix[2].value() <= max_depth && taps[2] == 1 &&
         taps[3] == image[3] && second.operands[0].shape()[3] == image[3] && image[3] != 1 &&
         taps[0].value() > 1 && taps[1].value() > 1 && taps[1].value() <= max_depthwise_taps &&
         typical_value(product(without(image, {0}))) > least_image;
}

/// Whether each element comes from one place in the same channel, as in a pad. A product is
/// computed anew for each element, so there must not be many more of them than before.
bool moves_pixels(const Node& node) {
  std::vector<Access> reads = node.access.accesses;
  std::erase_if(reads, [](const Access& access) { return access.axes.empty(); });
  const auto elements = [](const TensorType& type) { return typical_value(product(type.shape)); };
  return node.access.family == Family::reindex && reads.size() == 1 && reads[0].axes.size() == 4 &&
         reads[0].axes[1].axes == Axes{1} && reads[0].axes[2].axes == Axes{2} &&
         reads[0].axes[3] == AxisAccess{AxisAccess::output, {3}} &&
         elements(node.types[0]) < 2 * elements(node.operands[reads[0].operand].type());
}

/// Between the anchors may lie elementwise ops and then a pad, which nothing else may read.
bool is_chain_of_tiles(const Nodes& anchors, const Group& group) {
  if (anchors.size() != 2 || !suit_tiles(*anchors[0], *anchors[1])) return false;
  const Node& second = *anchors[1];
  const NodeSet epilogue = downstream(group, {&second});
  NodeSet middle = downstream(group, {anchors[0]});
  std::erase_if(middle,
                [&](const Node* node) { return node == &second || epilogue.contains(node); });
  const auto is_local = [&](const Node* node) {
    return is_pointwise(*node) || (node == &second.operands[0].node() && moves_pixels(*node));
  };
  const bool is_by_pixel = std::ranges::all_of(middle, is_local);
  middle.insert(anchors[0]);
  const auto in_middle = [&](Value value) { return middle.contains(&value.node()); };
  return is_by_pixel && in_middle(second.operands[0]) &&
         std::ranges::count_if(second.operands, in_middle) == 1 &&
         !check_epilogue(epilogue, second, group) &&
         std::ranges::none_of(group.outputs, in_middle) &&
         std::ranges::none_of(epilogue, [&](const Node* node) {
           return std::ranges::any_of(node->operands, in_middle);
         });
}

WhyNot choose_among_anchors(const Nodes& anchors, Group& group) {
  const Node& first = *anchors[0];
  NodeSet after = downstream(group, {anchors.begin(), anchors.end()});
  group.anchor = &first;
  if (anchors.size() == 1 && first.op != nullptr && first.op->in_place) {
    group.nest = Nest::single;
    return check_in_place(first, after, group);
  }
  if (anchors.size() == 1 || are_siblings(anchors)) {
    group.nest = anchors.size() == 1 ? Nest::single : Nest::siblings;
    WhyNot reason = check_epilogue(after, first, group);
    if (!reason || !has_default_schedule(first, Family::reduction) || !first.access.rows) {
      return reason;
    }
  }
  if (is_attention(anchors, group)) {
    group.nest = Nest::attention;
    group.anchor = anchors.back();
    return std::nullopt;
  }
  if (is_chain_of_tiles(anchors, group)) {
    group.nest = Nest::tiles;
    group.anchor = anchors.back();
    return std::nullopt;
  }
  group.nest = Nest::rows;
  Nodes reductions = anchors;
  const NodeSet after_first = downstream(group, {&first});
  std::erase_if(reductions, [&](const Node* node) {
    return first.access.rows && after_first.contains(node) &&
           rearranges_row(*node, *first.access.rows);
  });
  after.insert(anchors.begin(), anchors.end());
  return check_rows(reductions, after, group);
}

/// A kernel has one shape. Only an op's own results may differ from it, and each then gets a
/// kernel.
WhyNot check_outputs(const Group& group) {
  if (group.outputs.empty()) return std::nullopt;
  const bool tiled = group.nest != Nest::plain && group.nest != Nest::rows;
  const Shape& shape = tiled ? group.anchor->types[0].shape : group.outputs.back().shape();
  for (const Value& output : group.outputs) {
    if (output.shape() == shape || (group.nest == Nest::single && &output.node() == group.anchor)) {
      continue;
    }
    return fmt::format("{:?} is needed outside the kernel too, so it is computed once and stored",
                       output.label());
  }
  return std::nullopt;
}

}  // namespace

bool is_anchor(const Node& node) {
  const Family family = node.access.family;
  const auto same_shape = [&](const TensorType& type) { return type.shape == node.types[0].shape; };
  return node.op->has_own_schedule() || !std::ranges::all_of(node.types, same_shape) ||
         (family != Family::elementwise && family != Family::reindex && family != Family::gather);
}

bool is_pointwise(const Node& node) {
  return node.access.family == Family::elementwise && !is_anchor(node) && !node.is_view();
}

bool is_free(const Node& node) { return node.only_reindexes() && !is_anchor(node); }

bool is_gather_concat(const Group& group) {
  return group.has(Family::join) && group.has(Family::gather);
}

bool is_convolution(const Node& node) {
  return node.operands.size() > 1 && node.access.has(AxisAccess::window);
}

NodeSet downstream(const Group& group, const NodeSet& sources) {
  NodeSet reached;
  const auto follows = [&](Value operand) {
    return sources.contains(&operand.node()) || reached.contains(&operand.node());
  };
  for (const Node* node : group.nodes) {
    if (std::ranges::any_of(node->operands, follows)) reached.insert(node);
  }
  return reached;
}

std::optional<std::string> choose_nest(Group& group) {
  Nodes anchors;
  for (const Node* node : group.nodes) {
    if (node->control && group.nodes.size() > 1) {
      return fmt::format("nothing fuses across the border of {}", node->describe());
    }
    if (is_anchor(*node)) anchors.push_back(node);
  }
  group.nest = Nest::plain;
  group.anchor = group.nodes.empty() ? nullptr : group.nodes.back();
  if (anchors.empty()) return check_outputs(group);
  const WhyNot reason = choose_among_anchors(anchors, group);
  return reason ? reason : check_outputs(group);
}

}  // namespace fusewright
