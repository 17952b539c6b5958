#include <fusewright/frontends/python/model.h>

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>

#include <fusewright/frontends/python/openmp.h>
#include <fusewright/generators/library.h>
#include <fusewright/generators/support/files.h>

namespace fusewright::python {
namespace {

runtime::GpuAllocator allocator_of(PyObject* object) {
  if (object == nullptr) return {};
  const auto allocate = [](void* pool, size_t bytes, void* stream) -> void* {
    const nb::gil_scoped_acquire held;
    try {
      const nb::handle allocator(static_cast<PyObject*>(pool));
      return address_in(allocator.attr("allocate")(bytes, reinterpret_cast<uintptr_t>(stream)));
    } catch (const nb::python_error&) {
      return nullptr;
    }
  };
  const auto free = [](void* pool, void* address) {
    const nb::gil_scoped_acquire held;
    try {
      nb::handle(static_cast<PyObject*>(pool)).attr("free")(reinterpret_cast<uintptr_t>(address));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("freeing a model's memory");
    }
  };
  return {allocate, free, object};
}

/// From (device, stream, allocator).
Place place_of(const nb::tuple& given) {
  return {nb::cast<int>(given[0]), nb::cast<uintptr_t>(given[1]),
          given[2].is_none() ? nullptr : nb::object(given[2]).ptr()};
}

std::vector<Returned> returned(const std::vector<Array>& arrays) {
  std::vector<Returned> results;
  results.reserve(arrays.size());
  for (const Array& array : arrays) results.push_back(to_python(array));
  return results;
}

std::vector<Returned> run(Model& model, const Feed& feed) {
  std::vector<Array> outputs;
  model.with_session({}, [&](Session& session) { outputs = session.run(feed); });
  return returned(outputs);
}

/// To look at the inputs in Python would take longer than a small model does.
std::optional<std::vector<Returned>> try_run(Model& model, const nb::dict& inputs) {
  Feed feed;
  for (const auto& [key, value] : inputs) {
    std::string name;
    std::optional<Array> array = from_numpy(value);
    if (!array || !nb::try_cast(key, name)) return std::nullopt;
    feed.emplace(std::move(name), std::move(*array));
  }
  return run(model, feed);
}

using DeviceArrays = std::map<std::string, nb::ndarray<nb::ro>>;
using Allocate = std::function<nb::ndarray<>(size_t output, std::string dtype, Extents shape)>;

/// `use` is given what runs the call on a session.
void run_on_device(const DeviceArrays& arrays, const Allocate& allocate, const auto& use) {
  Feed feed;
  for (const auto& [name, array] : arrays) feed.emplace(name, from_dlpack(name, array));
  use([&](Session& session) {
    session.run_on_device(feed, [&](size_t output, const TensorType& type) {
      return allocate(output, name_of(type.dtype), extents_of(type.shape)).data();
    });
  });
}

/// For PyTorch's tensors, whose types and layouts its guards have checked.
void launch(Model& model, const Extents& symbols, const nb::list& inputs, const nb::list& outputs,
            int threads, const std::optional<OpenMp>& openmp, const nb::tuple& place) {
  static PyObject* const data_ptr = PyUnicode_InternFromString("data_ptr");
  std::vector<void*> addresses;
  addresses.reserve(inputs.size() + outputs.size());
  for (const nb::list* tensors : {&inputs, &outputs}) {
    for (const nb::handle tensor : *tensors)
      addresses.push_back(address_in(tensor.attr(data_ptr)()));
  }
  const size_t count = inputs.size();
  model.with_session(place_of(place), [&](Session& session) {
    const CallersTeam team(threads, openmp);
    session.launch(symbols, std::span(addresses).first(count), std::span(addresses).subspan(count));
  });
}

std::vector<std::string> save(const Model& model, const std::filesystem::path& directory,
                              const std::string& name) {
  std::vector<std::string> files = write_library(model.stored.model, directory, name);
  write_file(directory / files.emplace_back(name + ".model"), {serialize(model.stored)});
  return files;
}

Model* load(const std::string& stem) {
  const std::string path = stem + ".model";
  StoredModel stored = deserialize(map_file(path).bytes, fmt::format("{:?}", path));
  stored.model.weights = read_weights(stored.model, stem + ".weights");
  return new Model(std::move(stored));
}

auto pickled(const Model& model) {
  const std::string bytes = serialize(model.stored);
  const Array& weights = model.stored.model.weights;
  return std::tuple(nb::bytes(bytes.data(), bytes.size()),
                    nb::bytes(weights.data(), weights.bytes()));
}

void unpickle(Model& model, const std::tuple<nb::bytes, nb::bytes>& state) {
  const auto& [bytes, weights] = state;
  StoredModel stored = deserialize({bytes.c_str(), bytes.size()}, "the pickled model");
  stored.model.weights = Array(u8({weights.size()}));
  std::copy_n(weights.c_str(), weights.size(), static_cast<char*>(stored.model.weights.data()));
  new (&model) Model(std::move(stored));
}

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
           [](Session& session, const Arrays& arrays, const std::optional<OpenMp>& openmp) {
             const CallersTeam team(0, openmp);
             const Feed feed = feed_of(arrays);
             return returned([&] {
               const nb::gil_scoped_release released;
               return session.run(feed);
             }());
           })
      .def("run_on_device",
           [](Session& session, const DeviceArrays& arrays, const Allocate& allocate) {
             run_on_device(arrays, allocate, [&](const auto& call) {
               const nb::gil_scoped_release released;
               call(session);
             });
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

}  // namespace

Feed feed_of(const Arrays& arrays) {
  Feed feed;
  for (const auto& [name, given] : arrays) feed.emplace(name, from_python(given));
  return feed;
}

Session Model::new_session(const Place& place) {
  const std::scoped_lock lock(mutex_);
  const LoadedModel& loaded = loaded_.try_emplace(place.device, stored.model).first->second;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return Session(loaded, {reinterpret_cast<void*>(place.stream), allocator_of(place.allocator)});
}

Session Model::borrow(const Place& place) {
  std::unique_lock lock(mutex_);
  std::vector<Session>& idle = idle_[place];
  if (idle.empty()) {
    lock.unlock();
    return new_session(place);
  }
  Session session = std::move(idle.back());
  idle.pop_back();
  return session;
}

void bind_model(nb::module_& module) {
  bind_session(module);
  const nb::call_guard<nb::gil_scoped_release> released;
  const auto signature = [](const Model& model) -> auto& { return model.stored.model.signature; };
  nb::class_<Model>(module, "Model")
      .def("run",
           [](Model& model, const Arrays& arrays, const std::optional<OpenMp>& openmp) {
             const CallersTeam team(0, openmp);
             return run(model, feed_of(arrays));
           })
      .def("try_run", try_run)
      .def("run_on_device",
           [](Model& model, const DeviceArrays& arrays, const Allocate& allocate,
              const nb::tuple& place) {
             run_on_device(arrays, allocate,
                           [&](const auto& call) { model.with_session(place_of(place), call); });
           })
      .def("launch", launch)
      .def("symbols", [=](const Model& model) { return signature(model).symbols; })
      .def("inputs", [=](const Model& model) { return described(signature(model).inputs); })
      .def("outputs", [=](const Model& model) { return described(signature(model).outputs); })
      .def("states",
           [=](const Model& model) {
             std::vector<Signature::Port> ports;
             for (const State& state : signature(model).states)
               ports.push_back({state.past, state.type});
             return described(ports);
           })
      .def("is_for_gpu", [](const Model& model) { return model.stored.model.gpu.has_value(); })
      .def("session",
           [](Model& model, const nb::tuple& place) {
             const Place where = place_of(place);
             const nb::gil_scoped_release unlocked;
             return model.new_session(where);
           })
      .def("explain", [](const Model& model) { return model.stored.report; })
      .def(
          "save",
          [](const Model& model, const std::string& directory, const std::string& name) {
            return save(model, directory, name);
          },
          released)
      .def("__getstate__", pickled)
      .def("__setstate__", unpickle);
  module.def("load", load, released);
}

}  // namespace fusewright::python
