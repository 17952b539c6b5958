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

// NOLINTNEXTLINE(clang-diagnostic-reserved-identifier, readability-identifier-naming)
extern "C" void* __asan_region_is_poisoned(void* start, size_t bytes);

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

struct Warp {
  std::vector<int> waiting;
  std::array<const void*, 64> passed;
};

struct Running : Grid {
  uint64_t block = 0;
  int threads = 0;

  int thread = 0;
  int finished = 0;
  void* scheduler = nullptr;
  std::array<void*, max_threads> stacks{};
  std::vector<int> ready;
  std::vector<int> at_barrier;
  std::array<Warp, max_threads / smallest_warp> warps{};
  std::map<int, std::vector<FwWords4>> shared;
  std::vector<u8> dynamic_shared;
};

Running running;
std::minstd_rand order;  // The same in each run, so that a failure repeats.

void yield() { fw_switch_stack(&running.stacks[running.thread], running.scheduler); }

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
  running.dynamic_shared = std::vector<u8>(running.shared_bytes, 0xff);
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
  running.end_block();
}

}  // namespace

int current_thread() { return running.thread; }

void park(std::vector<int>& waiting) {
  waiting.push_back(running.thread);
  yield();
}

void wake(std::vector<int>& waiting) {
  running.ready.insert(running.ready.end(), waiting.begin(), waiting.end());
  waiting.clear();
}

void reschedule() { park(running.ready); }

const void* const* gather_warp(int size, const void* own) {
  auto& [waiting, passed] = running.warps[running.thread / size];
  passed[running.thread % size] = own;
  if (std::ssize(waiting) + 1 == std::min(size, running.threads - running.thread / size * size)) {
    return passed.data();
  }
  park(waiting);
  return nullptr;
}

void release_warp(int size) {
  wake(running.warps[running.thread / size].waiting);
  reschedule();
}

const void* shared_pointer(uint32_t address) {
  if (address >= running.shared_bytes)
    fw_emulator_fault("wgmma reads past the end of shared memory");
  return &running.dynamic_shared[address];
}

void require_addressable(const void* start, size_t bytes) {
  if (__asan_region_is_poisoned(const_cast<void*>(start), bytes) != nullptr) {
    fw_emulator_fault("an instruction touches memory outside any buffer");
  }
}

void run_grid(const Grid& grid) {
  const std::array<uint32_t, 6>& geometry = grid.geometry;
  static_cast<Grid&>(running) = grid;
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

using namespace fusewright::emulator;

u32 fw_emulator_position(i32 what, i32 axis) {
  const bool of_thread = what == fw_thread_id || what == fw_block_extent;
  const uint32_t* extents = running.geometry.data() + (of_thread ? 3 : 0);
  if (what == fw_block_extent || what == fw_grid_extent) return extents[axis];
  uint64_t flat = of_thread ? running.thread : running.block;
  for (int inner = 0; inner < axis; ++inner) flat /= extents[inner];
  return flat % extents[axis];
}

void fw_emulator_barrier() {
  if (std::ssize(running.at_barrier) + 1 < running.threads) return park(running.at_barrier);
  wake(running.at_barrier);
  reschedule();
}

void* fw_emulator_shared(i32 number, u64 bytes) {
  // As a float of any width, this is NaN.
  constexpr FwWords4 junk{~0U, ~0U, ~0U, ~0U};
  return running.shared.try_emplace(number, (bytes + 15) / 16, junk).first->second.data();
}

u8* fw_emulator_dynamic_shared() { return running.dynamic_shared.data(); }

u32 fw_emulator_shared_address(const void* pointer) {
  return static_cast<const u8*>(pointer) - running.dynamic_shared.data();
}

u32 fw_emulator_shuffle(i32 warp, u32 word, i32 lane) {
  struct Own {
    u32 word;
    i32 lane;
    u32* result;
  };
  const int lanes = std::min(warp, running.threads - running.thread / warp * warp);
  u32 result = 0;
  with_warp(warp, Own{word, lane, &result}, [&](const auto& of) {
    for (int each = 0; each < lanes; ++each) {
      *of(each).result = of(each).lane < lanes ? of(of(each).lane).word : ~0U;
    }
  });
  return result;
}

void fw_emulator_fault(const char* cause) {
  std::fprintf(stderr, "gpu-emulator: in block %llu, %s\n", static_cast<u64>(running.block), cause);
  _exit(1);
}
