#include <fusewright/frontends/cli/load.h>

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <ranges>
#include <regex>
#include <sstream>

#include <fusewright/dsl/named_graph.h>
#include <fusewright/frontends/cli/npz.h>
#include <fusewright/frontends/onnx/import.h>
#include <fusewright/frontends/tensor_file.h>
#include <fusewright/generators/sparseflow/graphs.h>
#include <fusewright/generators/support/files.h>

namespace fusewright::cli {
namespace {

template <typename... Args>
[[noreturn]] void misuse(fmt::format_string<Args...> format, Args&&... args) {
  throw UsageError(fmt::format(format, std::forward<Args>(args)...));
}

/// A name may hold a `=` too. Each pair is cut at the first that a value follows, by `is_value`, or
/// else at the first of all.
std::map<std::string, std::string> split_pairs(const std::vector<std::string>& pairs,
                                               bool (*is_value)(const std::string&) = nullptr) {
  std::map<std::string, std::string> map;
  for (const std::string& pair : pairs) {
    size_t sign = pair.find('=');
    while (is_value != nullptr && sign != std::string::npos && !is_value(pair.substr(sign + 1)))
      sign = pair.find('=', sign + 1);
    if (sign == std::string::npos) sign = pair.find('=');
    if (sign == std::string::npos) misuse("expected NAME=VALUE but got {:?}", pair);
    if (!map.emplace(pair.substr(0, sign), pair.substr(sign + 1)).second) {
      misuse("{:?} is given twice", pair.substr(0, sign));
    }
  }
  return map;
}

bool is_size(const std::string& text) { return text.find('=') == std::string::npos; }

template <typename T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

/// Numbers and symbols between commas, with or without brackets.
Shape parse_list(const std::string& text) {
  const std::regex word(R"([^\s,\[\]()]+)");
  Shape list;
  for (std::sregex_iterator next(text.begin(), text.end(), word), end; next != end; ++next) {
    const std::string entry = next->str();
    const std::optional<int64_t> number = parse_number<int64_t>(entry);
    if (!number && !std::regex_match(entry, std::regex(R"([A-Za-z_]\w*)"))) {
      misuse("{:?} in {:?} is neither a whole number nor a name; separate extents with commas",
             entry, text);
    }
    list.push_back(number ? Dim(*number) : Dim(entry));
  }
  return list;
}

/// Reads `text` as the kind of value that the attribute's default is.
Attr parse_attr(const std::string& text, const Attr& fallback) {
  if (std::holds_alternative<std::string>(fallback)) return text;
  if (std::holds_alternative<Shape>(fallback)) return parse_list(text);
  if (text == "true" || text == "false") return int64_t{text == "true"};
  if (const auto integer = parse_number<int64_t>(text)) return *integer;
  if (const auto number = parse_number<double>(text)) return *number;
  return text;
}

/// The array of that name in an .npz file, or else the only one.
Array member_for(const std::string& name, const std::string& file) {
  const Feed all = read_npz(file);
  require(all.contains(name) || all.size() == 1, "{:?} has no array {:?}, but {}", file, name,
          fmt::join(std::views::keys(all), ", "));
  return all.size() == 1 ? all.begin()->second : all.at(name);
}

Graph single_op(const OpDef& op, const Arguments& arguments) {
  if (arguments.shapes.empty() && !op.examples.empty() && !op.examples[0].operands.empty()) {
    misuse("op:{} needs a --shape for each operand, such as: {}", op.name,
           fmt::join(op.examples[0].operands, " "));
  }
  const Feed bound = read_feed(arguments.binds);
  Graph graph;
  Signature declared;
  for (const std::string& shape : arguments.shapes) {
    declared.inputs.push_back({fmt::format("input_{}", declared.inputs.size()), parse_type(shape)});
  }
  const Dim::Bindings fixed = bind_symbols(declared, bound);
  std::vector<Value> operands;
  operands.reserve(declared.inputs.size());
  for (const auto& [name, type] : declared.inputs) {
    operands.push_back(bound.contains(name)
                           ? graph.constant(bound.at(name), name)
                           : graph.input(name, {type.dtype, substitute(type.shape, fixed)}));
  }
  const Attrs defaults = op.complete({});
  Attrs attrs = parse_attrs(arguments.attrs, defaults);
  if (defaults.contains("bad_ids")) attrs.emplace("bad_ids", name_of(arguments.bad_ids));
  graph.name_next(op.name);
  for (const Value& result : graph.apply(op, operands, attrs)) {
    graph.output(fmt::format("output_{}", graph.outputs().size()), result);
  }
  return graph;
}

void write_depfile(const Arguments& arguments, const std::set<std::filesystem::path>& files) {
  const auto escaped = [](const std::filesystem::path& path) {
    const std::string name = absolute(path);
    require(name.find_first_of("\n\r\t;|\\") == std::string::npos,
            "a depfile cannot name {:?}: Make would read a rule in it", name);
    const std::string plain = std::regex_replace(name, std::regex("[ #:]"), "\\$&");
    return std::regex_replace(plain, std::regex("[$]"), "$&$&");
  };
  std::string text =
      escaped(std::filesystem::path(arguments.directory) / (arguments.name + ".h")) + ":";
  for (const std::filesystem::path& file : files) text += " " + escaped(file);
  make_directories(arguments.directory);
  write_file(arguments.depfile, {text, "\n"});
}

}  // namespace

TensorType parse_type(const std::string& text) {
  const size_t bracket = text.find('[');
  if (bracket == 0 || bracket == std::string::npos) return f32(parse_list(text));
  return {parse_dtype(text.substr(0, bracket)), parse_list(text.substr(bracket))};
}

Attrs parse_attrs(const std::vector<std::string>& pairs, Attrs defaults) {
  Attrs attrs;
  for (const auto& [name, text] : split_pairs(pairs))
    attrs[name] = parse_attr(text, defaults[name]);
  return attrs;
}

Feed read_feed(const std::vector<std::string>& pairs) {
  Feed feed;
  const auto is_file = [](const std::string& path) { return access(path.c_str(), F_OK) == 0; };
  const auto add = [&](const std::string& name, const Array& array) {
    if (!feed.emplace(name, array).second) misuse("{:?} is given twice", name);
  };
  std::vector<std::string> named;
  for (const std::string& word : pairs) {
    if (!is_npz(word) || (word.find('=') != std::string::npos && !is_file(word))) {
      named.push_back(word);
      continue;
    }
    for (const auto& [name, array] : read_npz(word)) add(name, array);
  }
  for (const auto& [name, file] : split_pairs(named, is_file))
    add(name, is_npz(file) ? member_for(name, file) : read_tensor(file).array);
  return feed;
}

Graph load_graph(const std::string& model, const Arguments& arguments, Feed& feed) {
  if (model.starts_with("op:")) return single_op(find_op(model.substr(3)), arguments);
  if (!arguments.shapes.empty() || !arguments.attrs.empty()) {
    misuse("--shape and --attr are for op:NAME");
  }
  if (model.starts_with("graph:")) return build_named_graph(model.substr(6));
  if (model == sparseflow::model_name) return sparseflow::library_graph();
  ImportOptions options{read_feed(arguments.binds), feed, arguments.bad_ids};
  std::set<std::filesystem::path> files{model};
  options.external_files = &files;
  for (const auto& [name, text] : split_pairs(arguments.dims, is_size)) {
    if (const auto size = parse_number<int32_t>(text)) options.expected_sizes[name] = *size;
  }
  Graph graph = import_onnx(model, options);
  if (!arguments.depfile.empty()) write_depfile(arguments, files);
  // What the graph lacks as an input but has as a constant was bound. Any other name stays, to be
  // refused.
  for (const Node& node : graph.nodes()) {
    if (node.constant && feed.contains(node.name) &&
        node.constant->data() == feed.at(node.name).data()) {
      feed.erase(node.name);
    }
  }
  return graph;
}

std::vector<Dim::Bindings> all_dims_for(const Graph& graph, const Arguments& arguments) {
  constexpr size_t most = 1000;
  std::vector all{arguments.models[0] == sparseflow::model_name ? sparseflow::usual_sizes()
                                                                : Dim::Bindings{}};
  for (const auto& [name, text] : split_pairs(arguments.dims, is_size)) {
    std::vector<Dim::Bindings> longer;
    std::istringstream words(text + ',');
    for (std::string word; std::getline(words, word, ',');) {
      const int64_t size = parse_number<int32_t>(word).value_or(-1);
      if (size < 0) misuse("--dim {} needs a size from 0 to {}, not {:?}", name, INT32_MAX, text);
      for (const Dim::Bindings& dims : all) longer.emplace_back(dims)[name] = size;
      if (longer.size() > most) misuse("--dim gives more than {} combinations of sizes", most);
    }
    graph.require_symbols({{name, 0}});
    all = std::move(longer);
  }
  return all;
}

Dim::Bindings dims_for(const Graph& graph, const Arguments& arguments) {
  const std::vector<Dim::Bindings> all = all_dims_for(graph, arguments);
  if (all.size() > 1) misuse("--dim needs a size; only `tune` takes several");
  return all[0];
}

std::pair<Graph, CompileOptions> load_for_compiling(const Arguments& arguments) {
  Feed none;
  Graph graph = load_graph(arguments.models[0], arguments, none);
  CompileOptions options = compile_options(arguments);
  options.dims = dims_for(graph, arguments);
  return {std::move(graph), options};
}

sharding::ShardOptions shard_options(const Arguments& arguments, std::optional<int> world) {
  if (!arguments.ranks && !world) misuse("say how many ranks to shard for, as in --ranks 4");
  sharding::ShardOptions options = arguments.sharding;
  options.ranks = arguments.ranks ? *arguments.ranks : *world;
  for (const std::string& word : arguments.shards) {
    const size_t sign = word.rfind('=');
    if (word == "auto") continue;
    if (sign == std::string::npos) misuse("--shard takes auto or NAME=PLACEMENT, not {:?}", word);
    try {
      options.placed[word.substr(0, sign)] = sharding::parse_placement(word.substr(sign + 1));
    } catch (const Error& error) {
      misuse("{}", error.what());
    }
  }
  return options;
}

Graph one_ranks_part(Graph graph, const Arguments& arguments, Dim::Bindings& dims) {
  if (arguments.shards.empty()) return graph;
  sharding::ShardOptions options = shard_options(arguments);
  options.dims = std::exchange(dims, {});
  return partition(plan_shards(graph, options), arguments.rank);
}

CompileOptions compile_options(const Arguments& arguments) {
  CompileOptions options;
  set_target(options, arguments.target);
  if (!arguments.records.empty()) options.records = read_records(arguments.records);
  options.fusion = arguments.fusion;
  options.precision = arguments.precision;
  options.weights = arguments.weights;
  for (const auto& [past, present] : split_pairs(arguments.states))
    options.state.push_back({past, present});
  options.dump_dir = arguments.dump_dir;
  options.progress = progress_on_stderr();
  return options;
}

}  // namespace fusewright::cli
