// The part of tune.h that writes results for people.
#include <algorithm>
#include <cmath>

#include <fusewright/generators/tune.h>

namespace fusewright {
namespace {

std::string escaped(const std::string& text) {
  std::string html;
  for (const char c : text) {
    const bool special = c == '<' || c == '>' || c == '&' || c == '"';
    html += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return html;
}

/// Each trial's time over the default's, on a scale of logarithms, and a line for the winner so
/// far. Failures are at the top.
std::string plot(const TunedKernel& kernel) {
  constexpr int left = 50;
  constexpr int width = 640;
  constexpr int height = 160;
  constexpr double slowest = 4;
  const double fastest = std::min(0.5, kernel.winner ? kernel.winner->relative * 0.9 : 1);
  const auto y = [&](double relative) {
    const double share =
        std::log(slowest / std::clamp(relative, fastest, slowest)) / std::log(slowest / fastest);
    return 10 + share * height;
  };
  std::string svg =
      fmt::format(R"(<svg viewBox="0 0 {} {}" role="img">)", left + width + 10, height + 40);
  for (const double level : {0.5, 1.0, 2.0, slowest}) {
    svg += fmt::format(
        R"(<path class="rule" d="M{0} {1:.1f}h{2}"/><text x="5" y="{1:.1f}">{3}&#215;</text>)",
        left, y(level), width, level);
  }
  std::string line = fmt::format("M{} {:.1f}", left, y(1));
  int number = 0;
  for (const Record& trial : kernel.trials) {
    const double x = left + width * (++number - 0.5) / static_cast<double>(kernel.trials.size());
    const double level = y(trial.has_time() ? trial.relative : slowest);
    if (trial.result == Record::confirmed) line += fmt::format("H{:.1f}V{:.1f}", x, level);
    if (trial.result == Record::withdrawn) line += fmt::format("H{:.1f}V{:.1f}", x, y(1));
    svg += fmt::format(
        R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="3"><title>{}: {} {}</title></circle>)",
        trial.has_time() ? "timed" : "failed", x, level, escaped(to_string(trial.candidate)),
        name_of(trial.result),
        trial.has_time() ? fmt::format("{:.3f}", trial.relative) : escaped(trial.detail));
  }
  return svg +
         fmt::format(
             R"(<path class="best" d="{}H{}"/><text x="{}" y="{}">time over the default's, for {} trials in order</text></svg>)",
             line, left + width, left, height + 32, number);
}

}  // namespace

std::string to_string(const TuneResult& result) {
  constexpr const char* row = "{:>11.2f} {:>11.2f} {:>6.2f} {:>6} {:>4}  {}\n";
  std::string text = " default us    tuned us   gain trials uses  kernel\n";
  for (const TunedKernel& kernel : result.kernels) {
    if (kernel.default_us > 0) {
      text += fmt::format(row, kernel.default_us, kernel.tuned_us(),
                          kernel.default_us / kernel.tuned_us(), kernel.trials.size(), kernel.uses,
                          kernel.about);
    } else {
      text +=
          fmt::format("{:>30} {:>6} {:>4}  {}\n",
                      kernel.trials.empty() ? "not reached" : name_of(kernel.trials.back().result),
                      kernel.trials.size(), kernel.uses, kernel.about);
    }
    if (kernel.default_us == 0 && !kernel.trials.empty()) {
      text += fmt::format("{:46}{}\n", "", kernel.trials.back().detail);
    }
    if (kernel.winner) text += fmt::format("{:46}{}\n", "", to_string(kernel.winner->candidate));
  }
  for (const auto& [dims, default_us, tuned_us] : result.graph) {
    std::string about = "the whole graph";
    for (const auto& [name, size] : dims) about += fmt::format(" {}={}", name, size);
    text += fmt::format(row, default_us, tuned_us, default_us / tuned_us, "", "", about);
  }
  return text;
}

std::string to_html(const TuneResult& result) {
  std::string html = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Fusewright tuning</title>
<style>
body { font: 15px system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; color-scheme: light dark }
h2 { font-size: 1rem; margin-top: 2.5rem } pre { overflow-x: auto; font-size: 12px }
svg { max-width: 44rem } text { font-size: 11px; fill: currentColor }
.rule { stroke: #8884 } .best { stroke: #1a7f37; stroke-width: 2; fill: none }
.timed { fill: #2f6fdf } .failed { fill: #cf222e }
</style>
<h1>Fusewright tuning</h1>
)";
  html += fmt::format("<pre>{}</pre>\n", escaped(to_string(result)));
  for (const TunedKernel& kernel : result.kernels) {
    html += fmt::format(
        "<h2>{}</h2>\n{}\n<details><summary>Schedule</summary><pre>{}</pre></details>\n",
        escaped(kernel.about), plot(kernel), escaped(kernel.schedule));
  }
  return html + "</html>\n";
}

}  // namespace fusewright
