// The search, replayed on exhaustive runs that bench/tuning.py recorded.
#include <algorithm>
#include <filesystem>

#include <fusewright/generators/kernel/records.h>
#include <fusewright/schedules/search.h>

#include "support.h"

namespace fusewright::test {
namespace {

struct Recording {
  explicit Recording(const std::string& name) {
    for (const Record& record : read_records(std::filesystem::path(RECORDED_TRIALS) / name)) {
      times[record.candidate.knobs] = record.relative;
      for (const auto& [knob, value] : record.candidate.knobs) {
        if (std::ranges::count(knobs[knob], value) == 0) knobs[knob].push_back(value);
      }
      best = std::min(best, record.relative);
    }
  }

  /// The best of a fifth of the settings over the best of all. Our default is close to the best, so
  /// this is the mean over searches that each take another setting for the default.
  template <typename Search>
  [[nodiscard]] double regret(const Search& next) const {
    double total = 0;
    int seed = 0;
    for (const auto& [start, start_time] : times) {
      Knobs space = knobs;
      for (auto& [name, values] : space)
        std::iter_swap(values.begin(), std::ranges::find(values, start.at(name)));
      std::vector<Observation> seen{{start, 1}};
      for (++seed; seen.size() < times.size() / 5;) {
        const Config config = next(space, seen, seed);
        seen.push_back({config, times.at(config) / start_time});
      }
      total += std::ranges::min(seen, {}, &Observation::relative).relative * start_time / best;
    }
    return total / static_cast<double>(times.size());
  }

  std::map<Config, double> times;
  Knobs knobs;
  double best = 1;
};

Config guided(const Knobs& space, const std::vector<Observation>& seen, int seed) {
  return propose(space, seen, seed).value();
}

Config at_random(const Knobs& space, const std::vector<Observation>& seen, int seed) {
  std::vector<Config> order = settings_of(space, SIZE_MAX, seed);
  std::erase(order, defaults_of(space));
  return order[seen.size() - 1];
}

TEST_SUITE("schedules") {
  TEST_CASE("a fifth of the trials come within 5% of all, and beat as many random ones") {
    for (const char* name : {"matmul.jsonl", "skinny_matmul.jsonl"}) {
      const Recording run(name);
      const double ours = run.regret(guided);
      const double random = run.regret(at_random);
      MESSAGE(
          fmt::format("{}: {:.3f} times the best, and random search {:.3f}", name, ours, random));
      CHECK(ours < 1.05);
      CHECK(ours < random);
    }
  }

  TEST_CASE("the search tries each setting once, and copes with a vast space") {
    const Knobs small{{"a", {4, 1}}, {"b", {0, -3, 9}}};
    std::vector<Observation> seen;
    while (const std::optional<Config> next = propose(small, seen)) {
      CHECK(std::ranges::count(seen, *next, &Observation::config) == 0);
      seen.push_back({*next, seen.size() == 2 ? std::numeric_limits<double>::infinity() : 1});
    }
    CHECK(seen.size() == 6);
    CHECK(seen[0].config == Config{{"a", 4}, {"b", 0}});

    Knobs vast;
    for (int i = 0; i < 30; ++i) vast[std::to_string(i)] = {1, 2, 3, 4};
    CHECK(propose(vast, {{defaults_of(vast), 1}}).value().size() == 30);
  }
}

}  // namespace
}  // namespace fusewright::test
