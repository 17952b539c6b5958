#include <array>
#include <climits>
#include <cstdio>

#include <fusewright/runtime/distributed/ranks.h>
#include <fusewright/runtime/model.h>
#include <fusewright/runtime/model_abi.h>

using namespace fusewright::runtime;

int fusewright_v2_open_sharded(const fusewright_v2_part* parts, int world,
                               fusewright_v2_opener open, void (*close)(void*),
                               const char* weights_path,
                               const fusewright_communicator* communicator, void** model) {
  if (communicator == nullptr) return code(null_argument("communicator"));
  if (model != nullptr) *model = nullptr;
  Ranks ranks(*communicator);
  if (!ranks) return code(out_of_memory());

  Status status = model == nullptr ? null_argument("model") : check_world(*communicator, world);
  if (status == Status::ok) {
    const auto& [image, kernels] = parts[communicator->rank];
    std::array<char, PATH_MAX> path{};
    if (weights_path != nullptr)
      std::snprintf(path.data(), path.size(), "%s.%d", weights_path, communicator->rank);
    status = static_cast<Status>(
        open(image, kernels, weights_path == nullptr ? nullptr : path.data(), model));
    if (status == Status::ok) status = ranks.join(*static_cast<const Program*>(image));
  }
  status = ranks.leave(Ranks::call, status);
  if (model == nullptr) return code(status);
  if (status == Status::ok) {
    static_cast<Model*>(*model)->executable.communicator = *communicator;
  } else {
    close(std::exchange(*model, nullptr));
  }
  return code(status);
}

const void* fusewright_v2_image_of(const void* model) {
  return model == nullptr ? nullptr : static_cast<const Model*>(model)->executable.program;
}
