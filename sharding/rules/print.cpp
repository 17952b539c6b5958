#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include <fusewright/sharding/rules/proposal.h>

namespace fusewright::sharding {
namespace {

using Json = nlohmann::ordered_json;

Json document_of(const RuleSet& set) {
  Json rules = Json::array();
  for (const auto& [rule, justification, observed_from] : set.rules) {
    Json inputs = Json::array();
    for (const Pattern& input : rule.inputs) inputs.push_back(to_string(input));
    if (rule.repeats) inputs.push_back("...");
    Json& entry = rules.emplace_back();
    entry["inputs"] = inputs;
    entry["output"] = to_string(rule.output);
    entry["condition"] = rule.condition ? Json(to_string(*rule.condition)) : Json();
    entry["justification"] = justification;
    entry["observed_from"] = observed_from;
  }
  return {{"version", rule_file_version},
          {"operator", set.op},
          {"category", set.category},
          {"conditional_rules", rules}};
}

void emit(YAML::Emitter& out, const Json& value) {
  if (value.is_object()) {
    out << YAML::BeginMap;
    for (const auto& [key, entry] : value.items()) {
      out << YAML::Key << key << YAML::Value
          << (key == "inputs" || entry.empty() ? YAML::Flow : YAML::Block);
      emit(out, entry);
    }
    out << YAML::EndMap;
  } else if (value.is_array()) {
    out << YAML::BeginSeq;
    for (const Json& entry : value) emit(out, entry);
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    out << YAML::DoubleQuoted << value.get<std::string>();
  } else if (value.is_null()) {
    out << YAML::LowerNull << YAML::Null;
  } else {
    out << value.get<int>();
  }
}

}  // namespace

std::string to_text(const RuleSet& set) {
  std::string text =
      fmt::format("{}{}{}\n", set.op, set.category.empty() ? "" : ": ", set.category);
  for (const auto& [rule, justification, observed_from] : set.rules) {
    text += fmt::format("\n{}\n", to_string(rule));
    if (!justification.empty()) text += fmt::format("  {}\n", justification);
    for (const std::string& instance : observed_from)
      text += fmt::format("  observed from {}\n", instance);
  }
  return set.rules.empty() ? text + "\nIt runs only replicated.\n" : text;
}

std::string to_yaml(const RuleSet& set) {
  YAML::Emitter out;
  emit(out, document_of(set));
  return fmt::format("{}\n", out.c_str());
}

std::string to_json(const RuleSet& set) {
  return document_of(set).dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace fusewright::sharding
