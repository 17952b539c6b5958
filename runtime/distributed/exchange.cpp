#include <fusewright/runtime/distributed/exchange.h>

#include <HalideRuntime.h>

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstring>

namespace fusewright::runtime {
namespace {

/// Each has a run of sizes in `counts_`, and then one of offsets.
enum Layout : uint8_t { outgoing, incoming, shared, layouts };

char* bytes_in(const Pages& pages) { return static_cast<char*>(pages.data); }

/// `part` need not be aligned. A NaN passes through.
template <typename T>
void combine(Placement::Kind kind, char* totals, const char* part, int64_t bytes, int divisor) {
  const auto each = [&](const auto& operation) {
    for (int64_t at = 0; at < bytes; at += sizeof(T)) {
      T total;
      T x;
      std::memcpy(&total, totals + at, sizeof total);
      std::memcpy(&x, part + at, sizeof x);
      total = operation(total, x);
      std::memcpy(totals + at, &total, sizeof total);
    }
  };
  if (kind == Placement::sum) each([](T total, T x) { return total + x; });
  if (kind == Placement::avg) each([&](T total, T x) { return (total + x) / divisor; });
  if (kind == Placement::max)
    each([](T total, T x) { return x > total || std::isnan(x) ? x : total; });
  if (kind == Placement::min)
    each([](T total, T x) { return x < total || std::isnan(x) ? x : total; });
}

}  // namespace

Exchange::Exchange(const fusewright_communicator& communicator, Queue& queue)
    : ranks_(communicator),
      queue_(queue),
      rank_(communicator.rank),
      world_(communicator.world),
      counts_(2 * layouts * world_) {}

Exchange::~Exchange() {
  for (const Pages& pages : {descriptions_, staged_, sent_, received_, gathered_})
    release_pages(pages);
}

Box Exchange::part(const Tensor& tensor, const Placement& placement, int rank) const {
  return part_of(tensor.whole, placement, world_, rank);
}

/// What goes from one rank to another in the all-to-all.
Box Exchange::piece(const Tensor& tensor, int sender, int receiver) const {
  if (tensor.from == tensor.between) return {.rank = 1};
  return intersection(part(tensor, tensor.from, sender), part(tensor, tensor.between, receiver));
}

std::span<int> Exchange::counts(int which) const {
  return {counts_.data() + 2 * which * world_, static_cast<size_t>(world_)};
}

Status Exchange::lay_out(int which, const auto& bytes_for, Pages& memory) {
  int* sizes = counts(which).data();
  int64_t total = 0;
  for (int rank = 0; rank < world_; ++rank) {
    const int64_t offset = total;
    for (const Tensor& tensor : tensors_) total += bytes_for(tensor, rank);
    sizes[rank] = static_cast<int>(total - offset);
    sizes[world_ + rank] = static_cast<int>(offset);
  }
  if (total <= INT32_MAX) return Queue::host().reserve(memory, total);
  return fail(Status::bad_dims,
              "one exchange would move %" PRId64 " bytes of a rank, but the limit is 2 GB", total);
}

Status Exchange::describe(const Program& program, const Step& step, const int64_t* dims,
                          const halide_buffer_t* buffers) {
  const Status status = Queue::host().reserve(descriptions_, step.transfers.count * sizeof(Tensor));
  if (status != Status::ok) return status;
  tensors_ = {static_cast<Tensor*>(descriptions_.data), static_cast<size_t>(step.transfers.count)};
  std::ranges::transform(program[step.transfers], tensors_.begin(), [&](const Transfer& transfer) {
    Tensor tensor{{},
                  transfer.from,
                  transfer.to,
                  transfer.to,
                  reinterpret_cast<char*>(buffers[transfer.source].host),
                  reinterpret_cast<char*>(buffers[transfer.target].host)};
    Box& whole = tensor.whole;
    for (const DimIndex extent : program[transfer.shape]) whole.extent[whole.rank++] = dims[extent];
    if (transfer.to == Placement{}) tensor.between = transfer.from;
    if (transfer.to == Placement{} && transfer.from.is_partial()) {
      whole = {1, {}, {whole.bytes()}};
      tensor.between = {Placement::sharded, 0};
    }
    whole.extent[whole.rank++] = transfer.element_bytes;
    return tensor;
  });
  return Status::ok;
}

/// Points the tensors at copies in the host's memory.
Status Exchange::stage() {
  int64_t total = 0;
  for (const Tensor& t : tensors_)
    total += part(t, t.from, rank_).bytes() + part(t, t.to, rank_).bytes();
  Status status = Queue::host().reserve(staged_, total);
  char* next = bytes_in(staged_);
  for (Tensor& tensor : tensors_) {
    const int64_t bytes = part(tensor, tensor.from, rank_).bytes();
    if (status == Status::ok) status = queue_.read(next, tensor.source, bytes);
    tensor.source = next;
    tensor.target = next + bytes;
    next = tensor.target + part(tensor, tensor.to, rank_).bytes();
  }
  return status;
}

Status Exchange::all_to_all() {
  char* next = bytes_in(sent_);
  for (int rank = 0; rank < world_; ++rank) {
    for (const Tensor& tensor : tensors_) {
      const Box block = piece(tensor, rank_, rank);
      copy_block(block, next, block, tensor.source, part(tensor, tensor.from, rank_));
      next += block.bytes();
    }
  }
  int* out = counts(outgoing).data();
  int* in = counts(incoming).data();
  out[rank_] = in[rank_] = 0;
  const fusewright_communicator& link = ranks_.communicator();
  const Status status = ranks_.check(
      link.all_to_all(link.handle, sent_.data, out, out + world_, received_.data, in, in + world_));
  for (int rank = 0; rank < world_ && status == Status::ok; ++rank) {
    bytes_sent_ += out[rank];
    next = rank == rank_ ? bytes_in(sent_) + out[world_ + rank]
                         : bytes_in(received_) + in[world_ + rank];
    for (const Tensor& tensor : tensors_) {
      const Box block = piece(tensor, rank, rank_);
      const Box target = part(tensor, tensor.to, rank_);
      const int64_t element = tensor.whole.extent[tensor.whole.rank - 1];
      if (rank == 0 || !tensor.from.is_partial()) {
        copy_block(block, tensor.target, target, next, block);
      } else {
        char* totals = tensor.target + (tensor.to == Placement{} ? block.start[0] * element : 0);
        (element == 4 ? combine<float> : combine<double>)(tensor.from.kind, totals, next,
                                                          block.bytes(),
                                                          rank == world_ - 1 ? world_ : 1);
      }
      next += block.bytes();
    }
  }
  return status;
}

Status Exchange::all_gather() {
  const int* sizes = counts(shared).data();
  char* next = bytes_in(gathered_) + sizes[world_ + rank_];
  for (const Tensor& tensor : tensors_) {
    if (tensor.to != Placement{}) continue;
    const Box own = part(tensor, tensor.between, rank_);
    const bool is_reduced = tensor.from.is_partial();
    copy_block(own, next, own, is_reduced ? tensor.target : tensor.source,
               is_reduced ? tensor.whole : own);
    next += own.bytes();
  }
  const fusewright_communicator& link = ranks_.communicator();
  const Status status =
      ranks_.check(link.all_gather(link.handle, gathered_.data, sizes, sizes + world_));
  bytes_sent_ += int64_t{sizes[rank_]} * (world_ - 1);
  next = bytes_in(gathered_);
  for (int rank = 0; rank < world_ && status == Status::ok; ++rank) {
    for (const Tensor& tensor : tensors_) {
      if (tensor.to != Placement{}) continue;
      const Box block = part(tensor, tensor.between, rank);
      copy_block(block, tensor.target, tensor.whole, next, block);
      next += block.bytes();
    }
  }
  return status;
}

Status Exchange::run(const Program& program, const Step& step, const int64_t* dims,
                     const halide_buffer_t* buffers) {
  Status status = describe(program, step, dims, buffers);
  const auto then = [&](const auto& action) { status = status == Status::ok ? action() : status; };
  const auto to_rank = [&](const Tensor& t, int rank) { return piece(t, rank_, rank).bytes(); };
  const auto from_rank = [&](const Tensor& t, int rank) { return piece(t, rank, rank_).bytes(); };
  const auto of_rank = [&](const Tensor& t, int rank) {
    return t.to == Placement{} ? part(t, t.between, rank).bytes() : 0;
  };
  // Whatever can fail on one rank alone comes before the status all-gather.
  then([&] { return lay_out(outgoing, to_rank, sent_); });
  then([&] { return lay_out(incoming, from_rank, received_); });
  then([&] { return lay_out(shared, of_rank, gathered_); });
  if (program.vendor != Vendor::none) then([&] { return stage(); });
  if (status != Status::ok) return status;

  auto token = static_cast<uint64_t>(step.number);
  bool scatters = false;
  bool gathers = false;
  for (const Tensor& tensor : tensors_) {
    for (const int64_t extent : tensor.whole.extent) token = token * 0x9e3779b97f4a7c15U + extent;
    scatters |= tensor.from != tensor.between;
    gathers |= tensor.to == Placement{};
  }
  status = ranks_.all_gather_status(token, out_of_step);
  if (scatters) then([&] { return all_to_all(); });
  if (gathers) then([&] { return all_gather(); });
  for (size_t i = 0; i < tensors_.size() && program.vendor != Vendor::none; ++i) {
    const Tensor& tensor = tensors_[i];
    void* target = buffers[program[step.transfers][i].target].host;
    then([&] {
      return queue_.write(target, tensor.target, part(tensor, tensor.to, rank_).bytes());
    });
  }
  return status;
}

}  // namespace fusewright::runtime
