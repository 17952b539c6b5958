#pragma once

#include <map>
#include <mutex>

#include <fusewright/frontends/python/arrays.h>
#include <fusewright/generators/model_file.h>
#include <fusewright/generators/session.h>

namespace fusewright::python {

using Arrays = std::map<std::string, Given>;

Feed feed_of(const Arrays& arrays);

/// Where a call runs. A device of -1 is the one that is current when the model is first called.
struct Place {
  int device = -1;
  uintptr_t stream = 0;
  /// Null for the driver's. It has the methods `allocate` and `free`, and lives for ever.
  PyObject* allocator = nullptr;
  auto operator<=>(const Place&) const = default;
};

/// Any number of threads may call it: each call borrows a session. A GPU may still be using a
/// session's memory after a call, so only calls on the same stream share one.
class Model {
 public:
  explicit Model(StoredModel stored) : stored(std::move(stored)) {}

  Session new_session(const Place& place);

  /// It releases the GIL.
  void with_session(const Place& place, const auto& use) {
    const nb::gil_scoped_release released;
    Session session = borrow(place);
    use(session);
    const std::scoped_lock lock(mutex_);
    idle_[place].push_back(std::move(session));
  }

  StoredModel stored;

 private:
  Session borrow(const Place& place);

  std::mutex mutex_;
  std::map<int, LoadedModel> loaded_;  // by device
  std::map<Place, std::vector<Session>> idle_;
};

}  // namespace fusewright::python
