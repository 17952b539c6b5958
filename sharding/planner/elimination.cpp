#include <fusewright/sharding/planner/elimination.h>

#include <algorithm>
#include <limits>
#include <ranges>
#include <set>
#include <utility>

namespace fusewright::sharding {
namespace {

constexpr double largest_table = 1 << 18;

class Eliminator {
 public:
  Eliminator(const std::vector<int>& labels, std::vector<Factor> factors)
      : labels_(labels),
        factors_(std::move(factors)),
        chosen_(labels.size()),
        variables_(labels.size()) {
    for (size_t f = 0; f < factors_.size(); ++f) attach(f);
    for (int v = 0; v < std::ssize(labels); ++v) requeue(v);
  }

  std::vector<int> run() {
    while (!queue_.empty()) {
      const auto [table, v] = *queue_.begin();
      const std::set<int> neighbours = variables_[v].neighbours;
      if (neighbours.empty() || table * labels_[v] <= largest_table) {
        eliminate(v);
      } else {
        remove(std::ranges::max(neighbours, {},
                                [&](int n) { return variables_[n].neighbours.size(); }));
      }
    }
    for (const auto& [v, best] : std::views::reverse(decisions_))
      chosen_[v] = static_cast<int>(at(best));
    return chosen_;
  }

 private:
  struct Variable {
    std::set<size_t> factors;
    std::set<int> neighbours;  // those that are still free
    double table = 0;
    bool is_gone = false;
  };

  [[nodiscard]] bool is_free(int v) const { return labels_[v] > 1 && !variables_[v].is_gone; }

  [[nodiscard]] double at(const Factor& factor) const {
    size_t index = 0;
    for (const int v : factor.variables) index = index * labels_[v] + chosen_[v];
    return factor.costs[index];
  }

  void attach(size_t f) {
    for (const int v : factors_[f].variables) {
      variables_[v].factors.insert(f);
      for (const int other : factors_[f].variables) {
        if (other != v && is_free(other) && is_free(v)) variables_[v].neighbours.insert(other);
      }
    }
  }

  void requeue(int v) {
    Variable& variable = variables_[v];
    queue_.erase({variable.table, v});
    variable.table = 1;
    for (const int n : variable.neighbours) {
      variable.table *= labels_[n];
      if (variable.table > largest_table) break;
    }
    if (is_free(v)) queue_.emplace(variable.table, v);
  }

  /// Its label stays 0, unless it has a decision.
  void remove(int v) {
    variables_[v].is_gone = true;
    requeue(v);
    for (const int n : variables_[v].neighbours) {
      variables_[n].neighbours.erase(v);
      requeue(n);
    }
  }

  /// Replaces the factors of `v` by one that has its best cost for each labelling of its
  /// neighbours.
  void eliminate(int v) {
    const std::set<size_t> own = variables_[v].factors;
    Factor least{{variables_[v].neighbours.begin(), variables_[v].neighbours.end()}};
    Factor best = least;
    for (bool more = true; more;) {
      std::pair<double, int> winner{std::numeric_limits<double>::infinity(), 0};
      for (chosen_[v] = 0; chosen_[v] < labels_[v]; ++chosen_[v]) {
        double cost = 0;
        for (const size_t f : own) cost += at(factors_[f]);
        winner = std::min(winner, {cost, chosen_[v]});
      }
      least.costs.push_back(winner.first);
      best.costs.push_back(winner.second);
      more = std::ranges::any_of(std::views::reverse(least.variables), [&](int n) {
        chosen_[n] = (chosen_[n] + 1) % labels_[n];
        return chosen_[n] != 0;
      });
    }
    for (const size_t f : own) {
      for (const int n : std::exchange(factors_[f], {}).variables) variables_[n].factors.erase(f);
    }
    decisions_.emplace_back(v, std::move(best));
    factors_.push_back(std::move(least));
    attach(factors_.size() - 1);
    remove(v);
  }

  const std::vector<int>& labels_;
  std::vector<Factor> factors_;
  std::vector<int> chosen_;
  std::vector<Variable> variables_;
  std::set<std::pair<double, int>> queue_;
  std::vector<std::pair<int, Factor>> decisions_;  // each holds labels, in place of costs
};

}  // namespace

std::vector<int> minimise(const std::vector<int>& labels, std::vector<Factor> factors) {
  return Eliminator(labels, std::move(factors)).run();
}

}  // namespace fusewright::sharding
