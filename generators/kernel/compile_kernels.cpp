#include <fusewright/generators/kernel/compile_kernels.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include <fusewright/dsl/error.h>
#include <fusewright/dsl/halide/trace.h>
#include <fusewright/generators/gpu/toolchain.h>
#include <fusewright/generators/kernel/kernel_abi.h>
#include <fusewright/generators/support/cache_folder.h>
#include <fusewright/generators/support/digest.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/generators/support/process.h>

namespace fusewright {
namespace {

namespace fs = std::filesystem;

constexpr unsigned max_workers = 16;

const fs::path& worker() {
  static const fs::path path = support_file("kernel-worker");
  return path;
}

std::string run_worker(const KernelSource& source) {
  const ScratchDirectory scratch;
  write_file(scratch / "pipeline", {source.pipeline});
  std::vector<std::string> command{
      worker(),    scratch / "pipeline",        scratch / "kernel.o",
      source.name, to_string(source.processor), std::to_string(source.scalars)};
  if (source.processor.gpu) {
    write_file(command.emplace_back(scratch / "prelude"), {gpu::prelude()});
    std::ranges::copy(gpu::find_compiler(*source.processor.gpu).command,
                      std::back_inserter(command));
  }
  const auto& [autoscheduler, threads] = source.autoscheduler;
  if (!autoscheduler.empty())
    command.insert(command.end(), {autoscheduler, std::to_string(threads)});
  const auto [status, output] = run_process(command);
  // Kernels check no bounds, and only our own schedules are known to keep within them.
  require(autoscheduler.empty() ||
              (status == 0 && output.find("guaranteed to fail") == std::string::npos),
          "{}: {} has no schedule for it: {}", source.origin, autoscheduler, output);
  if (const size_t at = output.find(halide_refusal); status == 1 && at != std::string::npos) {
    fail("{}: {}{}", source.origin, halide_refusal,
         cause_of(output.substr(at + halide_refusal.size())));
  }
  require(status != 1, "{}: {}", source.origin, output);
  ensure(status == 0, "{}: the kernel worker ended with status {}: {}", source.origin, status,
         output);
  return std::string(map_file(scratch / "kernel.o").bytes);
}

/// All that decides the machine code for `processor`, beyond the worker.
std::string toolchain_of(const Processor& processor) {
  if (!processor.gpu) return to_string(processor);
  static const std::string prelude = digest(gpu::prelude());
  const gpu::DeviceCompiler compiler = gpu::find_compiler(*processor.gpu);
  return fmt::format("{} {} {} {}", to_string(processor), prelude, compiler.command,
                     compiler.version);
}

}  // namespace

KernelSource::KernelSource(std::string pipeline, Processor processor, int scalars,
                           std::string origin, Autoscheduler autoscheduler)
    : pipeline(std::move(pipeline)),
      processor(std::move(processor)),
      scalars(scalars),
      origin(std::move(origin)),
      autoscheduler(std::move(autoscheduler)) {
  static const std::string build = digest(map_file(worker()).bytes);
  name = std::string(cache_prefix) +
         digest(fmt::format("{} {} {} {} {} {}", build, this->autoscheduler.name,
                            this->autoscheduler.threads, toolchain_of(this->processor), scalars,
                            digest(this->pipeline)));
}

std::vector<KernelObject> compile_kernels(const std::vector<const KernelSource*>& sources,
                                          const Progress& progress) {
  std::map<std::string, const KernelSource*> distinct;
  for (const KernelSource* source : sources) distinct.emplace(source->name, source);
  std::vector<KernelObject> objects;
  objects.reserve(distinct.size());
  std::vector<KernelObject*> missing;
  for (const auto& [name, source] : distinct) {
    const std::optional<std::string> cached = load_cached(name);
    objects.emplace_back(name, cached.value_or(""));
    if (!cached) missing.push_back(&objects.back());
  }
  // The largest go first, so that none is left to run alone at the end.
  std::ranges::sort(missing, std::greater(), [&](const KernelObject* object) {
    return distinct.at(object->name)->pipeline.size();
  });

  std::atomic<size_t> next = 0;
  std::mutex reporting;
  int done = 0;
  const auto work = [&] {
    for (size_t i = next++; i < missing.size(); i = next++) {
      missing[i]->bytes = run_worker(*distinct.at(missing[i]->name));
      store_cached(missing[i]->name, missing[i]->bytes);
      const std::scoped_lock lock(reporting);
      if (progress) progress(++done, static_cast<int>(missing.size()));
    }
  };
  const unsigned cores = std::clamp(std::thread::hardware_concurrency(), 1U, max_workers);
  std::vector<std::future<void>> threads(std::min<size_t>(cores, missing.size()));
  for (auto& thread : threads) thread = std::async(std::launch::async, work);
  for (auto& thread : threads) thread.get();
  return objects;
}

}  // namespace fusewright
