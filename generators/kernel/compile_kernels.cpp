#include <fusewright/generators/kernel/compile_kernels.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <mutex>

#include <fusewright/dsl/error.h>
#include <fusewright/dsl/halide/trace.h>
#include <fusewright/generators/gpu/toolchain.h>
#include <fusewright/generators/kernel/worker_failure.h>
#include <fusewright/generators/support/cache_folder.h>
#include <fusewright/generators/support/digest.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/generators/support/in_parallel.h>
#include <fusewright/generators/support/process.h>

namespace fusewright {
namespace {

namespace fs = std::filesystem;

/// Halide makes and frees millions of small nodes. A worker is a sixth faster if glibc keeps those
/// in the thread's cache, and grows the heap by huge pages.
constexpr const char* malloc_settings =
    "GLIBC_TUNABLES=glibc.malloc.tcache_count=65535:glibc.malloc.mxfast=0:"
    "glibc.malloc.top_pad=16777216:glibc.malloc.hugetlb=1";

const fs::path& worker() {
  static const fs::path path = support_file("kernel-worker");
  return path;
}

/// With `dump`, the worker also writes files whose names start with that.
std::string run_worker(const KernelSource& source, const std::string& dump = "") {
  const ScratchDirectory scratch;
  write_file(scratch / "pipeline", {source.pipeline});
  std::vector<std::string> command{
      worker(),    scratch / "pipeline",        scratch / "kernel.o",
      source.name, to_string(source.processor), std::to_string(source.scalars),
      dump};
  if (source.processor.gpu) {
    write_file(
        command.emplace_back(scratch / "prelude"),
        {gpu::prelude(), source.templates.empty() ? "" : std::string_view(gpu::template_library()),
         source.templates});
    std::ranges::copy(gpu::find_compiler(*source.processor.gpu).command,
                      std::back_inserter(command));
  }
  const auto& [autoscheduler, threads] = source.autoscheduler;
  if (!autoscheduler.empty())
    command.insert(command.end(), {autoscheduler, std::to_string(threads)});
  const auto [status, output] = run_process(command, {malloc_settings});
  if (status == worker_system_fault) fail_on_system("{}: {}", source.origin, output);
  if (std::ranges::count(std::array{SIGKILL, SIGTERM, SIGXCPU, SIGXFSZ}, -status) > 0) {
    fail_on_system("{}: the system ended the process that compiled it ({}){}", source.origin,
                   strsignal(-status), status == -SIGKILL ? ", perhaps for want of memory" : "");
  }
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

/// All that decides the machine code of a source, beyond the worker and its pipeline.
std::string toolchain_of(const KernelSource& source) {
  const Processor& processor = source.processor;
  if (!processor.gpu) return to_string(processor);
  static const std::string prelude = digest(gpu::prelude());
  static const std::string library = digest(gpu::template_library());
  gpu::DeviceCompiler compiler;
  try {
    compiler = gpu::find_compiler(*processor.gpu);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): planning needs none, and `run_worker`
                            // reports it
  }
  return fmt::format("{} {} {} {} {}", to_string(processor), prelude, compiler.command,
                     compiler.version,
                     source.templates.empty() ? "" : library + digest(source.templates));
}

void dump_kernel(const KernelSource& source, const std::string& prefix) {
  run_worker(source, prefix);
  const std::optional<Gpu>& gpu = source.processor.gpu;
  if (!gpu) return;
  const gpu::DeviceCompiler compiler = gpu::find_compiler(*gpu);
  const bool is_cuda = gpu->vendor() == runtime::Vendor::cuda;
  fs::rename(prefix + ".image", prefix + (gpu->emulated        ? ".so"
                                          : !is_cuda           ? ".hsaco"
                                          : compiler.makes_ptx ? ".ptx"
                                                               : ".cubin"));
  if (!is_cuda) fs::rename(prefix + ".cu", prefix + ".hip");
  if (!compiler.ptx_command.empty())
    run_tool(joined(compiler.ptx_command, {prefix + ".cu", "-o", prefix + ".ptx"}));
}

}  // namespace

KernelSource::KernelSource(std::string pipeline, Processor processor, int scalars,
                           std::string origin, Autoscheduler autoscheduler, std::string templates)
    : pipeline(std::move(pipeline)),
      templates(std::move(templates)),
      processor(std::move(processor)),
      scalars(scalars),
      origin(std::move(origin)),
      autoscheduler(std::move(autoscheduler)) {
  static const std::string build = digest(map_file(worker()).bytes);
  name = std::string(cache_prefix) +
         digest(fmt::format("{} {} {} {} {} {}", build, this->autoscheduler.name,
                            this->autoscheduler.threads, toolchain_of(*this), scalars,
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
    const KernelSource& source = *distinct.at(object->name);
    return source.pipeline.size() + source.templates.size();
  });

  std::mutex reporting;
  int done = 0;
  in_parallel(missing.size(), [&](size_t i) {
    missing[i]->bytes = run_worker(*distinct.at(missing[i]->name));
    store_cached(missing[i]->name, missing[i]->bytes);
    const std::scoped_lock lock(reporting);
    if (progress) progress(++done, static_cast<int>(missing.size()));
  });
  return objects;
}

void dump_kernels(const std::vector<std::pair<std::string, const KernelSource*>>& sources,
                  const fs::path& folder) {
  in_parallel(sources.size(),
              [&](size_t i) { dump_kernel(*sources[i].second, folder / sources[i].first); });
}

}  // namespace fusewright
