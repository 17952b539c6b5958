#include <fusewright/runtime/distributed/ranks.h>

#include <algorithm>
#include <array>
#include <cstdio>

namespace fusewright::runtime {

Ranks::Ranks(const fusewright_communicator& communicator)
    : communicator_(communicator),
      reports_(communicator.world),
      sizes_(communicator.world),
      offsets_(communicator.world) {}

Status Ranks::check(const char* error) {
  if (error == nullptr) return Status::ok;
  is_broken_ = true;
  return fail(Status::lost_rank, "rank %d cannot reach the others: %s", communicator_.rank, error);
}

Status Ranks::all_gather(void* pieces, int bytes_each) {
  for (int rank = 0; rank < communicator_.world; ++rank) {
    sizes_[rank] = bytes_each;
    offsets_[rank] = rank * bytes_each;
  }
  return check(
      communicator_.all_gather(communicator_.handle, pieces, sizes_.data(), offsets_.data()));
}

Status Ranks::share_failure(int culprit, bool is_common) {
  std::array<char, longest_error> message{};
  if (communicator_.rank == culprit)
    std::snprintf(message.data(), message.size(), "%s", last_error());
  std::ranges::fill(sizes_, 0);
  std::ranges::fill(offsets_, 0);
  sizes_[culprit] = message.size();
  const Status sent = check(communicator_.all_gather(communicator_.handle, message.data(),
                                                     sizes_.data(), offsets_.data()));
  if (sent != Status::ok) return sent;
  const Status status = fail(static_cast<Status>(reports_[culprit].status), "%s", message.data());
  if (!is_common) append_error(" (on rank %d)", culprit);
  return status;
}

Status Ranks::compare(const Report& own, const char* mismatch) {
  reports_[communicator_.rank] = own;
  if (const Status status = all_gather(reports_.data(), sizeof own); status != Status::ok)
    return status;
  const auto has_failed = [](const Report& report) { return report.status != 0; };
  if (const Report* failed = std::ranges::find_if(reports_, has_failed); failed != reports_.end()) {
    return share_failure(static_cast<int>(failed - reports_.begin()),
                         std::ranges::all_of(reports_, has_failed));
  }
  for (int rank = 1; rank < communicator_.world; ++rank) {
    if (reports_[rank].token != reports_[0].token || reports_[rank].scope != reports_[0].scope) {
      return fail(Status::bad_ranks, "ranks 0 and %d %s", rank, mismatch);
    }
  }
  return Status::ok;
}

Status Ranks::all_gather_status(uint64_t token, const char* mismatch) {
  return compare({token, step, 0}, mismatch);
}

Status Ranks::join(const Program& program) {
  Status status = check_world(communicator_, program.world);
  if (status == Status::ok && program.rank != communicator_.rank) {
    status = fail(Status::bad_ranks, "the part of rank %d was given to rank %d", program.rank,
                  communicator_.rank);
  }
  return compare({program.identity, step, static_cast<int32_t>(status)}, different_models);
}

Status Ranks::leave(Scope scope, Status status) {
  while (!is_broken_) {
    status = compare({0, scope, static_cast<int32_t>(status)}, out_of_step);
    if (std::ranges::min(reports_, {}, &Report::scope).scope >= scope) break;
  }
  return status;
}

Status check_world(const fusewright_communicator& communicator, int world) {
  if (communicator.world == world) return Status::ok;
  return fail(Status::bad_ranks, "the model is sharded for %d ranks, but the world has %d", world,
              communicator.world);
}

}  // namespace fusewright::runtime
