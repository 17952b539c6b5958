// The commands of `fusewright shard` that are about one op.
#include <algorithm>
#include <cctype>
#include <sstream>

#include <fusewright/frontends/cli/json.h>
#include <fusewright/frontends/cli/load.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/generators/support/process.h>
#include <fusewright/sharding/check.h>
#include <fusewright/sharding/planner/builtin_rules.h>
#include <fusewright/sharding/rules/proposal.h>
#include <fusewright/sharding/synthesis/proposer.h>

namespace fusewright::cli {
namespace {

using namespace sharding;

Shape shape_from(const Json& list, int64_t least) {
  require(list.is_array(), "expected a list of whole numbers but found {}", list.dump());
  Shape shape;
  for (const Json& entry : list) {
    require(entry.is_number_integer() && entry >= least && entry <= INT32_MAX,
            "{} in {} is no whole number from {} to {}", entry.dump(), list.dump(), least,
            INT32_MAX);
    shape.emplace_back(entry.get<int64_t>());
  }
  return shape;
}

Attrs kwargs_from(const Json& object) {
  require(object.is_object() || object.is_null(), "`kwargs` must be an object");
  Attrs kwargs;
  for (const auto& [name, value] : object.items()) {
    if (value.is_boolean()) {
      kwargs[name] = int64_t{value.get<bool>()};
    } else if (value.is_number_integer()) {
      kwargs[name] = value.get<int64_t>();
    } else if (value.is_number()) {
      kwargs[name] = value.get<double>();
    } else if (value.is_string()) {
      kwargs[name] = value.get<std::string>();
    } else if (!value.is_null()) {
      kwargs[name] = shape_from(value, INT32_MIN);
    }
  }
  return kwargs;
}

std::string compact(const Strategy& strategy) {
  std::string text = to_string(strategy);
  std::erase(text, ' ');
  return text;
}

Json sweep_line(const Json& line, std::map<std::string, Operator>& operators) {
  require(line.is_object() && line.contains("op") && line["op"].is_string() &&
              line.contains("shapes") && line["shapes"].is_array(),
          "a line must be an object with `op`, `shapes` and any `kwargs`");
  const std::string name = line["op"];
  std::vector<Shape> shapes;
  for (const Json& shape : line["shapes"]) shapes.push_back(shape_from(shape, 0));
  const Json kwargs = line.value("kwargs", Json::object());
  if (!operators.contains(name)) operators.emplace(name, Operator(name));
  const Discovery found = discover_strategies(operators.at(name), shapes, kwargs_from(kwargs));

  Json result{{"op", name}, {"kwargs", kwargs}, {"shapes", line["shapes"]}};
  result["out_shape"] = result["valid"] = Json::array();
  result["even_only"] = result["some_worlds"] = Json::object();
  for (const Dim& extent : found.use.output) result["out_shape"].push_back(extent.value());
  for (const Strategy& strategy : found.valid) result["valid"].push_back(compact(strategy));
  for (const auto& [strategy, worlds] : found.even_only)
    result["even_only"][compact(strategy)] = worlds;
  for (const auto& [strategy, worlds] : found.some_worlds)
    result["some_worlds"][compact(strategy)] = worlds;
  return result;
}

/// With --shape or --attr, synthesis starts from that use and not from the op's examples.
Operator operator_for(const Arguments& arguments) {
  Operator op(arguments.models.at(0));
  if (arguments.shapes.empty() && arguments.attrs.empty()) return op;
  Attrs defaults;
  for (const Attribute& kwarg : op.kwargs) defaults[kwarg.name] = kwarg.value;
  Example use = arguments.shapes.empty() && !op.examples.empty() ? op.examples[0] : Example{};
  for (const std::string& shape : arguments.shapes) use.operands.push_back(parse_type(shape));
  for (const auto& [name, value] : parse_attrs(arguments.attrs, defaults)) use.attrs[name] = value;
  return {*op.def, {use}};
}

RuleSet proposed_rules(const Operator& op, const Arguments& arguments) {
  const auto ask = [&](const std::string& prompt) {
    const auto [status, output] = ask_process({"/bin/sh", "-c", arguments.proposer}, prompt,
                                              arguments.answer_seconds, longest_proposal);
    require(status == 0, "the proposer failed with status {}", status);
    return output;
  };
  const auto report = [](const std::string& line) { fmt::print(stderr, "{}\n", line); };
  RuleSet set = ask_for_rules(op, {ask, arguments.rounds, report});
  require(!set.rules.empty(),
          "the proposer gave no rule that holds; without --proposer, rules are synthesized");
  return set;
}

}  // namespace

int shard_sweep(const Arguments& arguments) {
  std::istringstream text{std::string(map_file(arguments.models[0]).bytes)};
  std::map<std::string, Operator> operators;
  int number = 0;
  int malformed = 0;
  for (std::string line; std::getline(text, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const auto limit_depth = [](int depth, Json::parse_event_t, const Json&) { return depth < 8; };
    const Json request = Json::parse(line, limit_depth, false);
    Json result;
    try {
      require(!request.is_discarded(), "it is not JSON");
      result = sweep_line(request, operators);
    } catch (const Error& error) {
      result["error"] = error.what();
      // An op that is unknown, or refuses the shapes, is an answer. A line that asks nothing is
      // not.
      if (!request.is_object() || !request.contains("op") || !request.contains("shapes")) {
        fmt::print(stderr, "fusewright: line {} of {:?}: {}\n", number, arguments.models[0],
                   error.what());
        ++malformed;
      }
    }
    fmt::print("{}\n", result.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  return malformed == 0 ? 0 : 1;
}

int shard_rules(const Arguments& arguments) {
  const Operator op = operator_for(arguments);
  const RuleSet set =
      arguments.proposer.empty() ? synthesize_rules(op) : proposed_rules(op, arguments);
  const std::string format = arguments.json ? "json" : arguments.format;
  fmt::print("{}", format == "json"   ? to_json(set)
                   : format == "yaml" ? to_yaml(set)
                                      : to_text(set));
  return 0;
}

int shard_prompt(const Arguments& arguments) {
  fmt::print("{}", prompt_for(operator_for(arguments)));
  return 0;
}

int shard_check(const Arguments& arguments) {
  const std::string& path = arguments.models[0];
  const MappedFile file = map_file(path);
  const Proposal proposal = [&] {
    try {
      Proposal read = read_proposal(file.bytes);
      require(!read.rules.empty(), "it has no rule under `conditional_rules`");
      return read;
    } catch (const Error& error) {
      fail("cannot check {:?}: {}", path, error.what());
    }
  }();
  for (const std::string& warning : proposal.warnings) fmt::print(stderr, "warning: {}\n", warning);

  const Operator& op = proposal.op;
  const std::vector<Verdict> verdicts =
      check_rules(op, proposal.readable_rules(), proposal.kwargs_to_sweep);
  auto verdict = verdicts.begin();
  std::vector<Rule> sound;
  int number = 0;
  for (const ProposedRule& proposed : proposal.rules) {
    fmt::print("rule {}, line {}", ++number, proposed.line);
    if (!proposed.rule) {
      fmt::print("\nfails to parse: {}\n\n", proposed.error);
      continue;
    }
    fmt::print(": {}\n{}\n\n", to_string(*proposed.rule), to_string(op, *verdict));
    if (verdict++->holds()) sound.push_back(*proposed.rule);
  }
  const std::vector<StatedRule> missed = missed_by(op, sound);
  if (!missed.empty()) fmt::print("Valid, but missed by the file:\n");
  for (const StatedRule& stated : missed) {
    fmt::print("  {}\n    as on {}\n", to_string(stated.rule), stated.observed_from[0]);
  }
  fmt::print("{}{} of {} rules of {} hold.\n", missed.empty() ? "" : "\n", sound.size(), number,
             op.name);
  return std::ssize(sound) == number ? 0 : 1;
}

int shard_table(const Arguments& arguments) {
  if (!arguments.synthesize) {
    fmt::print("{}", rules_page());
    return 0;
  }
  std::vector<const OpDef*> ops;
  ops.reserve(arguments.models.size());
  for (const std::string& name : arguments.models) ops.push_back(&find_op(name));
  fmt::print("{}", generate_rules(ops.empty() ? registered_ops() : ops));
  return 0;
}

}  // namespace fusewright::cli
