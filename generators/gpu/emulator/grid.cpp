#include <fusewright/generators/gpu/emulator/grid.h>

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <vector>

// Saves the callee's registers and the stack pointer, and resumes the stack `to`. `swapcontext`
// would make two system calls each time, and a kernel switches millions of times.
extern "C" void fw_switch_stack(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl fw_switch_stack
fw_switch_stack:
  .irp register, rbx, rbp, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbp, rbx
  pop %\register
  .endr
  ret
  .popsection
)");

namespace fusewright::emulator {
namespace {

constexpr size_t stack_bytes = 512 << 10;
constexpr int smallest_warp = 32;

/// Threads wait here until all have come.
struct Meeting {
  std::vector<int> waiting;
  unsigned round = 0;
};

struct Warp {
  Meeting meeting;
  std::array<std::array<FwOffer, 64>, 2> offers;  // by the parity of the round
};

struct Running {
  const FwKernel* kernel = nullptr;
  void* const* arguments = nullptr;
  std::array<uint32_t, 6> geometry{};
  uint64_t block = 0;
  int threads = 0;

  int thread = 0;
  int finished = 0;
  void* scheduler = nullptr;
  std::array<void*, max_threads> stacks{};
  std::vector<int> ready;
  Meeting barrier;
  std::array<Warp, max_threads / smallest_warp> warps{};
  std::map<int, std::vector<FwWords4>> shared;
};

Running running;
std::minstd_rand order;  // The same in each run, so that a failure repeats.

void yield() { fw_switch_stack(&running.stacks[running.thread], running.scheduler); }

void meet(Meeting& meeting, int count) {
  meeting.waiting.push_back(running.thread);
  if (std::ssize(meeting.waiting) == count) {
    running.ready.insert(running.ready.end(), meeting.waiting.begin(), meeting.waiting.end());
    meeting.waiting.clear();
    ++meeting.round;
  }
  yield();
}

void thread_main() {
  running.kernel->call(running.arguments);
  ++running.finished;
  yield();
}

/// A stack from which `fw_switch_stack` returns into `thread_main`.
void* fresh_stack(int thread) {
  static char* const all = [] {
    auto* start =
        static_cast<char*>(mmap(nullptr, stack_bytes * max_threads, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (start == MAP_FAILED) fw_emulator_fault("there is no memory for the stacks of the threads");
    for (size_t i = 0; i < max_threads; ++i) mprotect(start + i * stack_bytes, 4096, PROT_NONE);
    return start;
  }();
  // The stagger keeps the tops of the stacks from competing for one set of the cache.
  auto* top = reinterpret_cast<void**>(all + (thread + 1) * stack_bytes - thread % 64 * 320);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(&thread_main);
  return static_cast<void*>(top - 8);
}

void run_block() {
  running.shared.clear();
  running.finished = 0;
  for (int thread = 0; thread < running.threads; ++thread) {
    running.stacks[thread] = fresh_stack(thread);
    running.ready.push_back(thread);
  }
  while (!running.ready.empty()) {
    std::swap(running.ready[order() % running.ready.size()], running.ready.back());
    running.thread = running.ready.back();
    running.ready.pop_back();
    fw_switch_stack(&running.scheduler, running.stacks[running.thread]);
  }
  if (running.finished < running.threads) {
    fw_emulator_fault("some threads wait at a barrier or a shuffle that others never reach");
  }
}

}  // namespace

void run_grid(const FwKernel& kernel, void* const* arguments,
              const std::array<uint32_t, 6>& geometry) {
  running.kernel = &kernel;
  running.arguments = arguments;
  running.geometry = geometry;
  running.threads = static_cast<int>(geometry[3] * geometry[4] * geometry[5]);
  std::vector<uint64_t> blocks(uint64_t{geometry[0]} * geometry[1] * geometry[2]);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), order);
  for (const uint64_t block : blocks) {
    running.block = block;
    run_block();
  }
}

}  // namespace fusewright::emulator

using fusewright::emulator::running;

u32 fw_emulator_position(i32 what, i32 axis) {
  const bool of_thread = what == fw_thread_id || what == fw_block_extent;
  const uint32_t* extents = running.geometry.data() + (of_thread ? 3 : 0);
  if (what == fw_block_extent || what == fw_grid_extent) return extents[axis];
  uint64_t flat = of_thread ? running.thread : running.block;
  for (int inner = 0; inner < axis; ++inner) flat /= extents[inner];
  return flat % extents[axis];
}

void fw_emulator_barrier() { meet(running.barrier, running.threads); }

void* fw_emulator_shared(i32 number, u64 bytes) {
  // As a float of any width, this is NaN.
  constexpr FwWords4 junk{~0U, ~0U, ~0U, ~0U};
  return running.shared.try_emplace(number, (bytes + 15) / 16, junk).first->second.data();
}

const FwOffer* fw_emulator_exchange(i32 warp, const void* offer, u32 bytes) {
  auto& [meeting, offers] = running.warps[running.thread / warp];
  FwOffer* all = offers[meeting.round % 2].data();
  std::memcpy(all + running.thread % warp, offer, bytes);
  meet(meeting, std::min(warp, running.threads - running.thread / warp * warp));
  return all;
}

void fw_emulator_fault(const char* cause) {
  std::fprintf(stderr, "gpu-emulator: in block %llu, %s\n", static_cast<u64>(running.block), cause);
  _exit(1);
}
