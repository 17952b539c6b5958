// Stages are visited from the results back. Each stays in the piece that reads it for as long as
// that remains a nest which the families know: reductions along the same rows, sibling products
// under an epilogue, or a sweep.
#include <fusewright/dsl/stages/pieces.h>

#include <algorithm>
#include <map>
#include <ranges>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/analysis/sweep.h>
#include <fusewright/dsl/halide/ir.h>

namespace fusewright {
namespace {

bool has_loops(const Stage* stage) {
  return stage->join || (stage->func.has_update_definition() && !stage->spans);
}

Rows rows_of(const Stage& stage) {
  return {stage.reduction.value().terms.shape(), stage.reduction.value().axes};
}

bool is_row_reduction(const Stage* stage) { return stage->reduction && !as_contraction(*stage); }

class Cutter {
 public:
  Cutter(const Trace& trace, size_t first, const std::vector<Tensor>& results,
         const std::set<std::string>& stored)
      : trace_(trace), order_(trace.stages_under(first, results)), stored_(stored) {
    for (const Stage* stage : order_) {
      if (has_loops(stage)) follows_loops_.insert(stage);
      for (const Halide::Func& func : ir::callees(stage->func)) {
        const Stage* callee = trace.find_stage(func.name());
        readers_[callee].push_back(stage);
        if (follows_loops_.contains(callee)) follows_loops_.insert(stage);
      }
      if (stage->reduction) terms_.insert(trace.find_stage(stage->reduction->terms.func().name()));
    }
    for (const Tensor& result : results) {
      const Stage* stage = trace.find_stage(result.func().name());
      if (stage != nullptr && stage->position >= first) results_.emplace(stage, result);
    }
  }

  std::vector<Piece> run() {
    for (const Stage* stage : std::views::reverse(order_)) place(stage);
    std::vector<Piece> pieces;
    std::set<size_t> listed;
    for (const Stage* stage : order_) {
      if (roots_.contains(stage) && listed.insert(*homes_[stage].begin()).second)
        pieces.push_back(nests_[*homes_[stage].begin()].roots);
    }
    return pieces;
  }

 private:
  struct Nest {
    Piece roots;
    std::vector<const Stage*> anchors;
  };

  /// The bare stage of which `stage` is only a field, if it is that.
  [[nodiscard]] const Stage* state_of(const Stage* stage) const {
    if (has_loops(stage) || stage->func.outputs() != 1) return nullptr;
    const std::optional<ir::Read> read = ir::as_read(stage->func.value());
    const Stage* source = read ? trace_.find_stage(read->source) : nullptr;
    return source != nullptr && source->is_bare() && !stage->scan &&
                   std::ssize(read->index) == stage->type.rank() &&
                   is_identity(read->index, stage->type.shape)
               ? source
               : nullptr;
  }

  [[nodiscard]] std::set<size_t> nests_reading(const Stage* stage) {
    std::set<size_t> nests;
    for (const Stage* reader : readers_[stage])
      nests.insert(homes_[reader].begin(), homes_[reader].end());
    return nests;
  }

  void place(const Stage* stage) {
    std::set<size_t> nests = nests_reading(stage);
    // A bare stage has no shape, so it cannot be stored. Each piece that reads it runs it.
    if (results_.contains(stage)) {
      nests = {start(stage, results_.at(stage))};
    } else if (!stage->is_bare() && must_be_stored(stage, nests)) {
      nests = {start(stage, stage->tensor())};
    }
    for (const size_t nest : nests) {
      if (has_loops(stage)) nests_[nest].anchors.push_back(stage);
    }
    homes_[stage] = std::move(nests);
  }

  /// The fields of one state share a piece.
  size_t start(const Stage* stage, const Tensor& root) {
    const Stage* state = state_of(stage);
    if (state != nullptr && by_state_.contains(state)) {
      nests_[by_state_[state]].roots.push_back(root);
    } else {
      by_state_[state] = nests_.size();
      nests_.push_back({{root}});
    }
    roots_.insert(stage);
    return by_state_[state];
  }

  bool must_be_stored(const Stage* stage, const std::set<size_t>& nests) {
    if (stored_.contains(stage->func.name()) || stage->scan) return true;
    if (const Stage* state = state_of(stage)) return !runs_in_its_reader(*state);
    if (has_loops(stage)) return nests.size() != 1 || !fits(nests_[*nests.begin()], stage);
    if (!follows_loops_.contains(stage) || terms_.contains(stage)) return false;
    // It is all that can be stored of a bare stage, or it would be computed more than once.
    const auto is_bare = [&](const Halide::Func& func) {
      const Stage* callee = trace_.find_stage(func.name());
      return callee != nullptr && callee->is_bare() && !stage->func.has_update_definition() &&
             !(nests.size() == 1 && can_sweep(nests_[*nests.begin()], *callee));
    };
    if (std::ranges::any_of(ir::callees(stage->func), is_bare)) return true;
    if (ir::as_read(stage->func.value())) return false;
    return nests.size() != 1 || std::ranges::any_of(readers_[stage], [&](const Stage* reader) {
             return repeats(*reader, *stage, nests_[*nests.begin()]);
           });
  }

  /// Whether the loops of `reader` would compute each element of `stage` many times.
  [[nodiscard]] bool repeats(const Stage& reader, const Stage& stage, const Nest& nest) const {
    if (reader.is_bare()) return true;
    if (!terms_.contains(&reader) || product(reader.type.shape) == product(stage.type.shape))
      return false;
    // What a row has one of is computed once for that row.
    return !std::ranges::all_of(nest.anchors, [&](const Stage* anchor) {
      return is_row_reduction(anchor) && anchor->type.shape == stage.type.shape;
    });
  }

  [[nodiscard]] bool can_sweep(const Nest& nest, const Stage& state) const {
    const std::variant<Sweep, std::string> found = as_sweep(trace_, nest.roots, state);
    const Sweep* sweep = std::get_if<Sweep>(&found);
    return sweep != nullptr && std::ranges::all_of(nest.anchors, [&](const Stage* anchor) {
             return std::ranges::count(sweep->reductions, anchor) > 0;
           });
  }

  /// Whether one piece reads all the fields of a state, and can run it. The answer is kept, since
  /// the first field decides for the others.
  bool runs_in_its_reader(const Stage& state) {
    if (inlined_.contains(&state)) return inlined_[&state];
    std::set<size_t> nests;
    for (const Stage* field : readers_[&state]) {
      if (results_.contains(field)) return inlined_[&state] = false;
      for (const Stage* reader : readers_[field]) {
        if (!homes_.contains(reader)) return inlined_[&state] = false;
      }
      nests.merge(nests_reading(field));
    }
    const bool fits = nests.size() == 1 && !sweeps_.contains(*nests.begin()) &&
                      can_sweep(nests_[*nests.begin()], state);
    if (fits) sweeps_.insert(*nests.begin());
    return inlined_[&state] = fits;
  }

  [[nodiscard]] bool fits(const Nest& nest, const Stage* stage) const {
    if (sweeps_.contains(&nest - nests_.data())) return false;
    const Shape& shape = nest.roots[0].shape();
    if (is_row_reduction(stage)) {
      const auto is_alike = [&](const Stage* anchor) {
        return is_row_reduction(anchor) && rows_of(*anchor) == rows_of(*stage);
      };
      return std::ranges::all_of(nest.anchors, is_alike) &&
             (shape == stage->type.shape || shape == rows_of(*stage).shape);
    }
    const std::vector<const Stage*> all = joined(nest.anchors, {stage});
    return shape == stage->type.shape && (all.size() == 1 || are_sibling_products(all)) &&
           is_only_read_in_place(nest, stage);
  }

  /// Whether all of the piece that reads `stage` is its epilogue.
  [[nodiscard]] bool is_only_read_in_place(const Nest& nest, const Stage* stage) const {
    bool in_place = true;
    const auto inspect = [&](const Expr& value, bool may_read) {
      ir::expand(value, [&](const ir::Read& read) {
        const Stage* source = trace_.find_stage(read.source);
        if (source == stage) in_place &= may_read && is_identity(read.index, stage->type.shape);
        const bool is_elsewhere = roots_.contains(source) && homes_.contains(source) &&
                                  &nests_[*homes_.at(source).begin()] != &nest;
        return is_elsewhere ? source->func(halide_order(read.index)) : Expr();
      });
    };
    for (const Tensor& root : nest.roots) inspect(root(axis_vars(root.rank())), true);
    for (const Stage* anchor : nest.anchors)
      inspect(anchor->reduction.value().term(axis_vars(anchor->type.rank())), false);
    return in_place;
  }

  const Trace& trace_;
  std::vector<const Stage*> order_;
  const std::set<std::string>& stored_;
  std::map<const Stage*, std::vector<const Stage*>> readers_;
  std::set<const Stage*> follows_loops_, terms_, roots_;
  std::map<const Stage*, Tensor> results_;
  std::vector<Nest> nests_;
  std::map<const Stage*, std::set<size_t>> homes_;
  std::map<const Stage*, size_t> by_state_;
  std::map<const Stage*, bool> inlined_;
  std::set<size_t> sweeps_;  // the nests that run a state
};

}  // namespace

std::vector<Piece> cut_into_pieces(const Trace& trace, size_t first,
                                   const std::vector<Tensor>& results,
                                   const std::set<std::string>& stored) {
  return Cutter(trace, first, results, stored).run();
}

bool needs_several_nests(const Trace& trace, const std::vector<Tensor>& results) {
  std::vector<const Stage*> anchors = trace.stages_under(0, results);
  std::erase_if(anchors, [](const Stage* stage) { return !has_loops(stage); });
  const auto has_same_rows = [&](const Stage* stage) {
    return is_row_reduction(stage) && rows_of(*stage) == rows_of(*anchors[0]);
  };
  if (std::ranges::all_of(anchors, has_same_rows)) return false;
  if (std::ranges::any_of(anchors, &Stage::is_bare)) {
    return !std::ranges::all_of(results, [&](const Tensor& result) {
      return std::holds_alternative<Sweep>(find_sweep(trace, {result}));
    });
  }
  if (anchors.size() == 1 && !anchors[0]->reduction) return false;
  return !are_sibling_products(find_anchors(trace, results));
}

}  // namespace fusewright
