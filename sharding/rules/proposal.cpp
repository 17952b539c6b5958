#include <fusewright/sharding/rules/proposal.h>

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <regex>
#include <sstream>

namespace fusewright::sharding {
namespace {

constexpr size_t max_rules = 200;
// The standard library's regular expressions recurse once for each character.
constexpr size_t longest_line = 8000;

using Lines = std::vector<std::string>;

/// JSON writes a character past U+FFFF as two escapes, which YAML does not take.
std::string without_surrogates(const std::string& line) {
  static const std::regex pair(R"(\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2})");
  std::string text;
  auto rest = line.begin();
  for (std::smatch match; std::regex_search(rest, line.end(), match, pair);
       rest = match[0].second) {
    text += match.prefix();
    text += nlohmann::json::parse('"' + match.str() + '"').get<std::string>();
  }
  return text.append(rest, line.end());
}

Lines lines_of(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  Lines lines;
  std::istringstream stream{std::string(text)};
  for (std::string line; std::getline(stream, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    lines.push_back(without_surrogates(line));
  }
  return lines;
}

bool is_match(const std::string& line, std::smatch& match, const std::regex& pattern) {
  return line.size() <= longest_line && std::regex_match(line, match, pattern);
}

/// Keeps the numbers of the lines.
YAML::Node load(const Lines& lines, size_t first, size_t last) {
  return YAML::Load(fmt::format("{}{}", std::string(first, '\n'),
                                fmt::join(std::span(lines).subspan(first, last - first), "\n")));
}

/// Prose that is not quoted, or only in part, is often not YAML: it may hold a colon, say.
Lines with_prose_quoted(Lines lines) {
  static const std::regex prose(
      R"((\s*(?:- )?(?:justification|reason|output|condition):\s+)([^|>\s].*))");
  for (std::string& line : lines) {
    std::smatch match;
    if (!is_match(line, match, prose)) continue;
    try {
      if (YAML::Load("key: " + match.str(2))["key"].Type() <= YAML::NodeType::Sequence) continue;
    } catch (const YAML::Exception&) {  // NOLINT(bugprone-empty-catch): so it needs the quotes
    }
    line = fmt::format("{}'{}'", match.str(1),
                       std::regex_replace(match.str(2), std::regex("'"), "''"));
  }
  return lines;
}

/// A section runs from its key for as long as lines are indented further, or are entries of its
/// list.
size_t end_of_section(const Lines& lines, size_t first, size_t indent) {
  size_t last = first + 1;
  for (; last < lines.size(); ++last) {
    const size_t start = lines[last].find_first_not_of(" \t");
    if (start == std::string::npos) continue;
    const std::string_view rest = std::string_view(lines[last]).substr(start);
    if (rest.starts_with("```") && start <= indent) break;
    if (start <= indent && !rest.starts_with("- ") && rest != "-" && rest[0] != '#' &&
        rest[0] != ']')
      break;
  }
  return last;
}

/// The sections that matter, wherever they stand. Of two with one key the later counts, since an
/// answer may repeat the format before it fills it in.
std::map<std::string, YAML::Node> sections_of(std::string_view text) {
  static const std::regex key(
      R"(([ \t]*)(version|operator|kwargs_to_sweep|conditional_rules)\s*:.*)");
  std::map<std::string, YAML::Node> sections;
  const auto take_all = [&](const YAML::Node& document) {
    for (const auto& entry : document.IsMap() ? document : YAML::Node()) {
      sections[entry.first.as<std::string>("")].reset(entry.second);
    }
  };
  // UTF-16 has no lines to look at until the YAML library has decoded it.
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    take_all(YAML::Load(std::string(text)));
  const Lines lines = lines_of(text);
  std::map<std::string, std::pair<size_t, size_t>> spans;
  for (size_t i = 0; i < lines.size(); ++i) {
    std::smatch match;
    if (!is_match(lines[i], match, key)) continue;
    spans[match.str(2)] = {i, end_of_section(lines, i, match.length(1))};
    i = spans[match.str(2)].second - 1;
  }
  for (const auto& [name, span] : spans) {
    try {
      take_all(load(lines, span.first, span.second));
    } catch (const YAML::Exception&) {
      take_all(load(with_prose_quoted(lines), span.first, span.second));
    }
  }
  const auto opens =
      std::ranges::find_if(lines, [](const std::string& line) { return line.starts_with('{'); });
  if (!sections.contains("conditional_rules") && opens != lines.end()) {
    const auto closes = std::find_if(opens, lines.end(), [](const std::string& line) {
      return line.ends_with('}') && line[0] != ' ' && line[0] != '\t';
    });
    take_all(load(lines, opens - lines.begin(),
                  std::min<size_t>(closes - lines.begin() + 1, lines.size())));
  }
  return sections;
}

std::string words_of(const YAML::Node& node) {
  std::string text = node && node.IsScalar() ? node.Scalar() : "";
  std::ranges::replace(text, '\n', ' ');
  text.erase(text.find_last_not_of(' ') + 1);
  return text;
}

std::optional<Attr> value_for(const Attribute& kwarg, const YAML::Node& node) try {
  if (std::holds_alternative<std::string>(kwarg.value)) return node.as<std::string>();
  if (std::holds_alternative<double>(kwarg.value)) {
    std::istringstream text(node.as<std::string>());
    text.imbue(std::locale::classic());  // The library would use that of the process.
    double number = 0;
    return text >> number && text.eof() ? number : node.as<double>();
  }
  if (std::holds_alternative<Shape>(kwarg.value)) {
    const auto list =
        node.IsSequence() ? node.as<std::vector<int16_t>>() : std::vector{node.as<int16_t>()};
    return Shape(list.begin(), list.end());
  }
  bool truth = false;
  return int64_t{YAML::convert<bool>::decode(node, truth) ? truth : node.as<int16_t>()};
} catch (const YAML::Exception&) {
  return std::nullopt;
}

void read_sweep(const std::string& name, const YAML::Node& values, Proposal& proposal) {
  const Attribute* kwarg = proposal.op.find_kwarg(name);
  if (kwarg == nullptr) {
    proposal.warnings.push_back(
        fmt::format("{} has no keyword argument {:?} to sweep", proposal.op.name, name));
    return;
  }
  std::vector<Attr>& list = proposal.kwargs_to_sweep[name];
  bool goes_on = false;
  for (const YAML::Node& entry : values&& values.IsSequence() ? values : YAML::Node()) {
    const std::optional<Attr> value =
        words_of(entry) == "..." ? std::nullopt : value_for(*kwarg, entry);
    if (value) list.push_back(*value);
    goes_on |= !value && !entry.IsNull();
  }
  if (goes_on && !all_values(*kwarg, 1).empty()) list.clear();
}

void read_sweeps(const YAML::Node& section, Proposal& proposal) {
  for (const auto& entry : section) {
    if (section.IsMap()) {
      read_sweep(words_of(entry.first), entry.second, proposal);
    } else if (entry.IsMap()) {
      read_sweep(words_of(entry["name"]), entry["values"], proposal);
    } else {
      read_sweep(words_of(entry), {}, proposal);
    }
  }
}

template <typename Read>
auto field(const char* name, const Read& read) try {
  return read();
} catch (const Error& error) {
  fail("{}, {}", name, error.what());
}

Rule read_placements(const YAML::Node& node, const Names& names) {
  if (node.IsScalar()) return field("the rule", [&] { return parse_rule(words_of(node), names); });
  require(node.IsMap(), "a rule must have `inputs` and `output`");
  const YAML::Node inputs = node["inputs"] ? node["inputs"] : node["input"];
  const YAML::Node outputs = node["output"] ? node["output"] : node["outputs"];
  require(inputs && outputs, "a rule must have `inputs` and `output`");
  require(!outputs.IsSequence() || outputs.size() == 1,
          "a rule has one output; say which with `result`");
  std::vector<std::string> patterns;
  for (const YAML::Node& input : inputs.IsSequence() ? inputs : YAML::Node())
    patterns.push_back(words_of(input));
  if (!inputs.IsSequence()) patterns.push_back(words_of(inputs));
  Rule rule = field("inputs", [&] {
    return parse_rule(fmt::format("{} -> R", fmt::join(patterns, ", ")), names);
  });
  const std::string output = words_of(outputs.IsSequence() ? outputs[0] : outputs);
  rule.output = field("output", [&] { return parse_pattern(output, names); });
  return rule;
}

Rule read_rule(const YAML::Node& node, const Names& names) {
  if (!node.IsMap()) return read_placements(node, names);
  Rule rule = read_placements(node["placements"] ? node["placements"]
                              : node["rule"]     ? node["rule"]
                                                 : node,
                              names);
  const YAML::Node condition = node["condition"] ? node["condition"] : node["when"];
  require(!condition || condition.IsNull() || condition.IsScalar(), "the condition must be text");
  static const std::regex nothing(R"(|none|null|always|n/a|unconditional)", std::regex::icase);
  const std::string text = words_of(condition);
  if (text.size() < 20 && std::regex_match(text, nothing)) return rule;
  require(!rule.condition, "the rule has two conditions");
  rule.condition = field("condition", [&] { return parse_condition(text, names); });
  return rule;
}

}  // namespace

std::vector<Rule> Proposal::readable_rules() const {
  std::vector<Rule> readable;
  for (const ProposedRule& proposed : rules) {
    if (proposed.rule) readable.push_back(*proposed.rule);
  }
  return readable;
}

Proposal read_proposal(std::string_view text, const Operator* op) try {
  require(text.size() <= longest_proposal, "it has over {} bytes", longest_proposal);
  std::map<std::string, YAML::Node> sections = sections_of(text);
  const std::string version = words_of(sections["version"]);
  require(version.empty() || version == fmt::to_string(rule_file_version),
          "it is of version {}, but this release reads version {}", version, rule_file_version);
  const YAML::Node rules = sections["conditional_rules"];
  const YAML::Node sweeps = sections["kwargs_to_sweep"];
  require(rules.IsSequence() || sweeps.IsSequence() || sweeps.IsMap(),
          "it has no list under `conditional_rules` or `kwargs_to_sweep`");
  require(rules.size() <= max_rules, "it has over {} rules", max_rules);
  const std::string name = words_of(sections["operator"]);
  require(op != nullptr || !name.empty(), "it names no `operator`");

  Proposal proposal{op != nullptr ? *op : Operator(name)};
  read_sweeps(sweeps, proposal);
  for (const YAML::Node& node : rules.IsSequence() ? rules : YAML::Node()) {
    ProposedRule& proposed = proposal.rules.emplace_back(node.Mark().line + 1);
    if (node.IsMap()) proposed.justification = words_of(node["justification"]);
    try {
      proposed.rule = read_rule(node, proposal.op);
    } catch (const Error& error) {
      proposed.error = error.what();
    }
  }
  return proposal;
} catch (const YAML::Exception& error) {
  if (error.mark.is_null()) fail("it is not YAML: {}", error.msg);
  fail("line {}, column {} is not YAML: {}", error.mark.line + 1, error.mark.column + 1, error.msg);
}

}  // namespace fusewright::sharding
