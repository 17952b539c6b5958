// The module `fusewright._core`. The Python files beside it are the API.
#include <dlfcn.h>
#include <nanobind/stl/map.h>

#include <fusewright/dsl/named_graph.h>
#include <fusewright/frontends/onnx/import.h>
#include <fusewright/frontends/python/model.h>
#include <fusewright/runtime/cpu/thread_pool.h>

namespace fusewright::python {
namespace {

/// Constants must not change with the caller's arrays.
Feed copied(Feed feed) {
  for (auto& [name, array] : feed) {
    Array copy(array.type());
    array.copy_to(copy.data());
    array = copy;
  }
  return feed;
}

Graph load_graph(const std::string& model, const Arrays& bind, const Arrays& bind_if_needed,
                 const std::map<std::string, int64_t>& dims) {
  if (model.starts_with("graph:")) return build_named_graph(model.substr(6));
  const ImportOptions options{.bind = copied(feed_of(bind)),
                              .bind_if_needed = copied(feed_of(bind_if_needed)),
                              .expected_sizes = {dims.begin(), dims.end()}};
  const nb::gil_scoped_release released;
  return import_onnx(model, options);
}

template <typename Enum>
Enum choice(const char* option, const std::string& name, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, name);
  require(found != names.end(), "{} is {:?} but must be one of {}", option, name, names);
  return static_cast<Enum>(found - names.begin());
}

Model* compile_graph(const Graph& graph, const std::string& target,
                     const std::map<std::string, int64_t>& dims, const std::string& records,
                     bool fuse, const std::string& precision, const std::string& weights,
                     const std::map<std::string, std::string>& state) {
  CompileOptions options{.fusion = {.enable_fusion = fuse},
                         .dims = {dims.begin(), dims.end()},
                         .progress = progress_on_stderr(),
                         .precision = choice<Precision>("precision", precision, precision_names),
                         .weights = choice<WeightFormat>("weights", weights, weight_format_names)};
  set_target(options, target);
  if (!records.empty()) options.records = read_records(records);
  for (const auto& [past, present] : state) options.state.push_back({past, present});
  const nb::gil_scoped_release released;
  CompiledModel model = compile(graph, options);
  std::string report = to_string(model.report);
  return new Model({std::move(model), std::move(report)});
}

}  // namespace
}  // namespace fusewright::python

NB_MODULE(_core, module) {
  using namespace fusewright;
  const nanobind::exception<Error> error(module, "Error", PyExc_ValueError);
  module.attr("version") = FUSEWRIGHT_VERSION;
  // PyTorch keeps compiled functions, and so our objects, until the process ends.
  nanobind::set_leak_warnings(false);
  python::bind_graph(module);
  python::bind_model(module);
  python::bind_sharding(module);
  module.def("load_graph", python::load_graph);
  module.def("compile", python::compile_graph);
  module.def("load_plugin", [](const std::string& path) {
    if (dlopen(path.c_str(), RTLD_NOW) == nullptr) fail("cannot load the plug-in: {}", dlerror());
  });
  module.def("set_threads", runtime::set_thread_count);
  module.def("threads", runtime::thread_count);
}
