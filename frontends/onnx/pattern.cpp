#include <fusewright/frontends/onnx/pattern.h>

#include <algorithm>
#include <cctype>
#include <set>

namespace fusewright::onnx {

struct Matcher::Pattern {
  std::string word;
  std::map<std::string, int64_t> attributes;
  std::vector<Pattern> operands;

  /// Consumes the front of `text`.
  explicit Pattern(std::string_view& text) : word(next_word(text)) {
    if (take(text, '<')) {
      const std::string name = next_word(text);
      take(text, '=');
      attributes[name] = std::stoll(next_word(text));
      take(text, '>');
    }
    if (!take(text, '(')) return;
    while (!take(text, ')')) operands.emplace_back(text);
  }

  [[nodiscard]] bool is_number() const { return word[0] == '-' || std::isdigit(word[0]) != 0; }

  static bool take(std::string_view& text, char c) {
    text.remove_prefix(std::min(text.find_first_not_of(", "), text.size()));
    const bool found = text.starts_with(c);
    text.remove_prefix(found ? 1 : 0);
    return found;
  }

  static std::string next_word(std::string_view& text) {
    take(text, ' ');
    std::string word(text.substr(0, text.find_first_of("<=>(), ")));
    ensure(!word.empty(), "a pattern breaks off at {:?}", text);
    text.remove_prefix(word.size());
    return word;
  }
};

Matcher::Matcher(const ModelProto& model, const GraphProto& graph) : model_(model) { add(graph); }

void Matcher::add(const GraphProto& graph) {
  constants_.insert(graph.initializers.begin(), graph.initializers.end());
  for (const ValueInfo& output : graph.outputs) ++uses_[output.name];
  for (const NodeProto& node : graph.nodes) {
    for (const std::string& input : node.inputs) ++uses_[input];
    for (const std::string& output : node.outputs) producers_.emplace(output, &node);
    for (const GraphProto* inner : node.graphs()) add(*inner);
    if (node.op() != "Constant" || node.outputs.empty() || !node.attributes.contains("value"))
      continue;
    if (const auto* tensor = std::get_if<TensorBytes>(&node.attributes.at("value"))) {
      constants_.emplace(node.outputs[0], *tensor);
    }
  }
}

const NodeProto* Matcher::producer(const std::string& value) const {
  return producers_.count(value) == 1 ? producers_.find(value)->second : nullptr;
}

int Matcher::uses(const std::string& value) const {
  return uses_.contains(value) ? uses_.at(value) : 0;
}

bool Matcher::is_number(std::string value, double number) const {
  const NodeProto* node = producer(value);
  if (node != nullptr && node->op().starts_with("Cast") && !node->inputs.empty()) {
    value = node->inputs[0];
  }
  const auto has_value = [&](const auto& entry) {
    const std::vector<double> elements = model_.decode(entry.second).numbers();
    return !elements.empty() && std::ranges::count(elements, number) == std::ssize(elements);
  };
  const auto [first, last] = constants_.equal_range(value);
  return first != last && std::all_of(first, last, has_value);
}

bool Matcher::match(const std::string& value, std::string_view pattern, Names& names) const {
  Names found = names;
  if (!match(value, Pattern(pattern), found)) return false;
  names = std::move(found);
  return true;
}

bool Matcher::match(std::string value, const Pattern& pattern, Names& names) const {
  const NodeProto* node = producer(value);
  for (int hops = 0; hops < max_nesting && node != nullptr; ++hops) {
    if (node->op() != "Identity" || node->inputs.empty()) break;
    value = node->inputs[0];
    node = producer(value);
  }
  if (pattern.is_number()) return is_number(value, static_cast<double>(std::stoll(pattern.word)));
  if (std::isupper(pattern.word[0]) == 0) {
    return names.emplace(pattern.word, value).first->second == value;
  }
  return node != nullptr && node->op() == pattern.word && match_node(*node, pattern, names);
}

bool Matcher::match_node(const NodeProto& node, const Pattern& pattern, Names& names) const {
  static const std::set<std::string> neutral{"axis", "allowzero", "noop_with_empty_axes", "start"};
  std::vector<std::string> operands = node.inputs;
  size_t expected = pattern.operands.size();
  std::map<std::string, int64_t> attributes;
  for (const auto& [name, attribute] : node.attributes) {
    const auto* integer = std::get_if<int64_t>(&attribute);
    const auto* list = std::get_if<std::vector<int64_t>>(&attribute);
    const auto* graph = std::get_if<std::shared_ptr<const GraphProto>>(&attribute);
    if (graph != nullptr && (*graph)->outputs.size() == 1 && !operands.empty()) {
      operands.insert(operands.begin() + 1, (*graph)->outputs[0].name);  // "else" sorts first
    } else if (list != nullptr && name == "axes" && expected > 0) {
      if (pattern.operands[--expected].word != fmt::to_string(fmt::join(*list, " "))) return false;
    } else if (integer == nullptr) {
      return false;
    } else if (name != "to" && !(neutral.contains(name) && *integer == 0)) {
      attributes[name] = *integer;
    }
  }
  if (attributes != pattern.attributes || operands.size() != expected) return false;
  for (size_t i = 0; i < expected; ++i) {
    if (!match(operands[i], pattern.operands[i], names)) return false;
  }
  return true;
}

}  // namespace fusewright::onnx
