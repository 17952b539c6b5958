#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include <fusewright/dsl/reference/reference.h>
#include <fusewright/frontends/cli/job.h>
#include <fusewright/frontends/cli/load.h>
#include <fusewright/frontends/tensor_file.h>
#include <fusewright/generators/checking/first_departure.h>
#include <fusewright/generators/checking/sample_inputs.h>
#include <fusewright/generators/support/files.h>

namespace fusewright::cli {
namespace {

namespace fs = std::filesystem;

/// What went wrong, if anything did.
using Mismatch = std::optional<std::string>;

/// What a test case's case.json says. The defaults are those of ONNX's own test runner.
struct CaseFile {
  Tolerance tolerance{1e-3, 1e-7};
  std::map<std::string, std::vector<std::string>> error_sets;
};

CaseFile read_case_file(const fs::path& path) try {
  CaseFile file;
  if (!fs::exists(path)) return file;
  const auto json = nlohmann::json::parse(map_file(path).bytes);
  require(json.is_object(), "{:?} must hold a JSON object", path.string());
  const auto read = [&](const char* key, auto& field, const char* form) {
    try {
      field = json.value(key, field);
    } catch (const nlohmann::json::type_error&) {
      fail("{:?}: {:?} is {} but must be {}", path.string(), key, json[key].dump(), form);
    }
  };
  read("rtol", file.tolerance.relative, "a number");
  read("atol", file.tolerance.absolute, "a number");
  require(file.tolerance.relative >= 0 && file.tolerance.absolute >= 0,
          "{:?} has a negative tolerance", path.string());
  read("error_sets", file.error_sets, "an object with a list of words for each data set");
  for (const auto& [name, words] : file.error_sets) {
    require(name.starts_with("test_data_set_") && name == fs::path(name).filename() &&
                fs::is_directory(path.parent_path() / name),
            "{:?}: \"error_sets\" names {:?}, which is no data set there", path.string(), name);
  }
  return file;
} catch (const nlohmann::json::exception& error) {
  fail("cannot read {:?}: {}", path.string(), error.what());
}

/// The entries of `folder` whose names begin with `prefix`, with 10 after 9.
std::vector<fs::path> numbered(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder, error)) {
    if (path.filename().string().starts_with(prefix)) paths.push_back(path);
  }
  require(!error, "cannot read {:?}: {}", folder.string(), error.message());
  std::ranges::sort(paths, {},
                    [](const fs::path& path) { return std::pair(path.native().size(), path); });
  return paths;
}

/// `differs(i)` says how output i is wrong, if it is.
Mismatch compare(const Graph& graph, const std::function<Mismatch(size_t)>& differs) {
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    if (const Mismatch problem = differs(i))
      return fmt::format("output {:?}: {}", graph.outputs()[i].name, *problem);
  }
  return std::nullopt;
}

Mismatch with_culprit(const Mismatch& problem, const Graph& graph, const Feed& feed,
                      const Arguments& arguments) {
  if (!problem || Job::current().size() > 1) return problem;
  return fmt::format("{}; {}", *problem,
                     first_departure(graph, feed, compile_options(arguments))
                         .value_or("each group by itself matches the reference"));
}

bool narrows(const Arguments& arguments) {
  return arguments.weights != WeightFormat::keep || arguments.precision != Precision::f32;
}

/// What rounding to fewer bits has cost each output.
void print_errors(const Graph& graph, const std::vector<Array>& got,
                  const std::vector<Array>& expected) {
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i].type() != expected[i].type()) continue;
    const auto [relative, largest] = deviation(got[i], expected[i]);
    fmt::print("output {:?}: relative error {:.3g}, largest absolute error {:.3g}\n",
               graph.outputs()[i].name, relative, largest);
  }
}

struct CaseOutcome {
  Mismatch problem;
  const char* success = "matches the unfused reference";
};

CaseOutcome verify_model(const std::string& model, const Arguments& arguments) {
  Feed feed = read_feed(arguments.inputs);
  const Graph graph = load_graph(model, arguments, feed);
  feed = sample_inputs(graph, feed, dims_for(graph, arguments));
  const std::vector<Array> got = Job::current().start(graph, feed, arguments).run(graph, feed);
  const Reference reference(graph, feed, arguments.precision);
  const Mismatch problem = compare(graph, [&](size_t i) { return reference.departure(i, got[i]); });
  if (narrows(arguments) || reference.is_lossy()) print_errors(graph, got, reference.outputs());
  if (!problem || !(reference.is_lossy() || arguments.weights != WeightFormat::keep))
    return {with_culprit(problem, graph, feed, arguments)};
  // No bound holds for the error of a whole narrowed model, but one does for that of each kernel.
  return {first_departure(graph, feed, compile_options(arguments)),
          "each kernel matches the unfused reference on its own inputs"};
}

Mismatch verify_data_set(const fs::path& folder, const CaseFile& file, const Arguments& arguments) {
  const std::string model = folder.parent_path() / "model.onnx";
  Feed feed;
  for (const fs::path& path : numbered(folder, "input_")) {
    NamedArray input = read_tensor(path);
    // Files without names follow the order of the model's inputs.
    if (Feed none; input.name.empty()) {
      const Graph graph = load_graph(model, arguments, none);
      require(feed.size() < graph.inputs().size(), "{:?} is one input too many", path.string());
      input.name = graph.inputs()[feed.size()].label();
    }
    feed.emplace(input.name, input.array);
  }
  std::vector<Array> expected;
  for (const fs::path& path : numbered(folder, "output_")) {
    expected.push_back(read_tensor(path).array);
  }

  const auto due = file.error_sets.find(folder.filename());
  try {
    const Graph graph = load_graph(model, arguments, feed);
    const std::vector<Array> got = Job::current().start(graph, feed, arguments).run(graph, feed);
    if (due != file.error_sets.end()) return "it ran, but an error is due";
    if (got.size() != expected.size())
      return fmt::format("got {} outputs, expected {}", got.size(), expected.size());
    if (narrows(arguments)) print_errors(graph, got, expected);
    return with_culprit(
        compare(graph, [&](size_t i) { return difference(got[i], expected[i], file.tolerance); }),
        graph, feed, arguments);
  } catch (const SystemError&) {
    throw;  // It is not the error that may be due.
  } catch (const Error& error) {
    std::string message = error.what();
    const auto mentioned = [&](const std::string& word) {
      const auto lower = [](unsigned char c) { return std::tolower(c); };
      return word.empty() || !std::ranges::search(message, word, {}, lower, lower).empty();
    };
    // It may be this rank's alone, so the others must hear of it.
    if (due == file.error_sets.end() && Job::current().size() > 1) throw;
    if (due == file.error_sets.end()) return message;
    if (std::ranges::all_of(due->second, mentioned)) return std::nullopt;
    return fmt::format("the error must mention {}, but is: {}", due->second, message);
  }
}

}  // namespace

int verify(const Arguments& arguments) {
  int status = 0;
  const auto record = [&](const std::string& subject, const Mismatch& problem,
                          const char* success) {
    fmt::print("{}: {}\n", subject, problem ? "FAILED" : success);
    std::fflush(stdout);
    if (problem && Job::current().leads())
      fmt::print(stderr, "fusewright: {}: {}\n", subject, *problem);
    if (problem) status = 1;
  };
  for (const std::string& model : arguments.models) {
    if (std::error_code ignored; !fs::is_directory(model, ignored)) {
      const auto [problem, success] = verify_model(model, arguments);
      record(model, problem, success);
      continue;
    }
    const CaseFile file = read_case_file(fs::path(model) / "case.json");
    const std::vector<fs::path> data_sets = numbered(model, "test_data_set_");
    require(!data_sets.empty(), "{:?} has no test_data_set_N folder", model);
    for (const fs::path& folder : data_sets) {
      record(folder, verify_data_set(folder, file, arguments), "ok");
    }
  }
  return status;
}

}  // namespace fusewright::cli
