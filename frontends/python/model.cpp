// The module `fusewright._core`. The Python files beside it are the API.
#include <dlfcn.h>
#include <nanobind/stl/map.h>

#include <mutex>

#include <fusewright/dsl/named_graph.h>
#include <fusewright/frontends/onnx/import.h>
#include <fusewright/frontends/python/arrays.h>
#include <fusewright/generators/library.h>
#include <fusewright/generators/session.h>
#include <fusewright/runtime/cpu/thread_pool.h>

namespace fusewright::python {
namespace {

using Arrays = std::map<std::string, Given>;

Feed feed_of(const Arrays& arrays) {
  Feed feed;
  for (const auto& [name, given] : arrays) feed.emplace(name, from_python(given));
  return feed;
}

/// Constants must not change with the caller's arrays.
Feed copied(Feed feed) {
  for (auto& [name, array] : feed) {
    Array copy(array.type());
    array.copy_to(copy.data());
    array = copy;
  }
  return feed;
}

Graph load(const std::string& model, const Arrays& bind, const Arrays& bind_if_needed) {
  if (model.starts_with("graph:")) return build_named_graph(model.substr(6));
  const ImportOptions options{copied(feed_of(bind)), copied(feed_of(bind_if_needed))};
  const nb::gil_scoped_release released;
  return import_onnx(model, options);
}

template <typename Enum>
Enum choice(const char* option, const std::string& name, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, name);
  require(found != names.end(), "{} is {:?} but must be one of {}", option, name, names);
  return static_cast<Enum>(found - names.begin());
}

CompileOptions options_for(const std::string& target, const std::map<std::string, int64_t>& dims,
                           const std::string& records, bool fuse) {
  CompileOptions options{.fusion = {.enable_fusion = fuse}, .dims = {dims.begin(), dims.end()}};
  set_target(options, target);
  if (!records.empty()) options.records = read_records(records);
  return options;
}

std::vector<Returned> returned(const std::vector<Array>& arrays) {
  std::vector<Returned> results;
  results.reserve(arrays.size());
  for (const Array& array : arrays) results.push_back(to_python(array));
  return results;
}

/// Any number of threads may call it: each call borrows a session.
class Model {
 public:
  explicit Model(CompiledModel model) : compiled(std::move(model)) {}

  std::vector<Returned> run(const Arrays& arrays) {
    const Feed feed = feed_of(arrays);
    std::vector<Array> outputs;
    {
      const nb::gil_scoped_release released;
      Session session = borrow();
      outputs = session.run(feed);
      const std::scoped_lock lock(mutex_);
      idle_.push_back(std::move(session));
    }
    return returned(outputs);
  }

  CompiledModel compiled;

 private:
  Session borrow() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return Session(compiled);
    Session session = std::move(idle_.back());
    idle_.pop_back();
    return session;
  }

  std::mutex mutex_;
  std::vector<Session> idle_;
};

std::vector<std::tuple<std::string, std::string>> described(
    const std::vector<Signature::Port>& ports) {
  std::vector<std::tuple<std::string, std::string>> all;
  all.reserve(ports.size());
  for (const auto& [name, type] : ports) all.emplace_back(name, to_string(type));
  return all;
}

/// The Python class holds a lock round each of these.
void bind_session(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def("run",
           [](Session& session, const Arrays& arrays) {
             const Feed feed = feed_of(arrays);
             return returned([&] {
               const nb::gil_scoped_release released;
               return session.run(feed);
             }());
           })
      .def("length", &Session::state_length)
      .def("cut", &Session::cut_state)
      .def("reserve", &Session::reserve_state)
      .def("read", [](const Session& session,
                      const std::string& name) { return to_python(session.read_state(name)); })
      .def("write", [](Session& session, const std::string& name, const Given& value) {
        session.write_state(name, from_python(value));
      });
}

void bind_model(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> released;
  nb::class_<Model>(module, "Model")
      .def("run", &Model::run)
      .def("inputs", [](const Model& model) { return described(model.compiled.signature.inputs); })
      .def("outputs",
           [](const Model& model) { return described(model.compiled.signature.outputs); })
      .def("states",
           [](const Model& model) {
             std::vector<Signature::Port> ports;
             for (const State& state : model.compiled.signature.states)
               ports.push_back({state.past, state.type});
             return described(ports);
           })
      .def("session", [](const Model& model) { return Session(model.compiled); })
      .def("explain", [](const Model& model) { return to_string(model.compiled.report); })
      .def(
          "save",
          [](const Model& model, const std::string& directory, const std::string& name) {
            return write_library(model.compiled, directory, name);
          },
          released);
  module.def("compile",
             [](const std::string& model, const Arrays& bind, const Arrays& bind_if_needed,
                const std::string& target, const std::map<std::string, int64_t>& dims,
                const std::string& records, bool fuse, const std::string& precision,
                const std::string& weights, const std::map<std::string, std::string>& state) {
               CompileOptions options = options_for(target, dims, records, fuse);
               options.precision = choice<Precision>("precision", precision, precision_names);
               options.weights = choice<WeightFormat>("weights", weights, weight_format_names);
               for (const auto& [past, present] : state) options.state.push_back({past, present});
               const Graph graph = load(model, bind, bind_if_needed);
               const nb::gil_scoped_release unlocked;
               return new Model(compile(graph, options));
             });
  module.def("load_plugin", [](const std::string& path) {
    if (dlopen(path.c_str(), RTLD_NOW) == nullptr) fail("cannot load the plug-in: {}", dlerror());
  });
  module.def("set_threads", runtime::set_thread_count);
  module.def("threads", runtime::thread_count);
}

}  // namespace
}  // namespace fusewright::python

NB_MODULE(_core, module) {
  const nanobind::exception<fusewright::Error> error(module, "Error", PyExc_ValueError);
  module.attr("version") = FUSEWRIGHT_VERSION;
  fusewright::python::bind_session(module);
  fusewright::python::bind_model(module);
  fusewright::python::bind_sharding(module);
}
