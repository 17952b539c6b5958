#include <fusewright/frontends/cli/job.h>

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>

#include <fusewright/frontends/cli/load.h>
#include <fusewright/generators/sharded.h>
#include <fusewright/generators/support/digest.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/generators/support/process.h>
#include <fusewright/generators/support/throw_unless_ok.h>
#include <fusewright/runtime/environment.h>
#include <fusewright/runtime/gpu/driver.h>

namespace fusewright::cli {
namespace {

void* load_mpi(const char* compiler) try {
  const ScratchDirectory scratch;
  run_tool({compiler, "-shared", "-fPIC", support_file("mpi_job.c"), "-o", scratch / "mpi.so"});
  // Open MPI's own plug-ins look for its symbols among the global ones.
  void* library = dlopen((scratch / "mpi.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) fail("{}", dlerror());
  return library;
} catch (const Error& error) {
  fail("a sharded run needs the `mpicc` of its MPI (Debian: libopenmpi-dev), or $MPICC: {}",
       error.what());
}

void take_gpu(const Gpu& gpu, int local_rank) {
  runtime::GpuDriver driver{};
  throw_unless_ok(runtime::load_gpu_driver(gpu.vendor(), nullptr, driver));
  throw_unless_ok(runtime::deal_gpu(driver, local_rank));
}

uint64_t digest_of(const Feed& feed) {
  std::string all;
  for (const auto& [name, array] : feed)
    all += digest({static_cast<const char*>(array.data()), array.bytes()});
  return short_digest(all);
}

}  // namespace

Job& Job::current() {
  static Job job;
  return job;
}

void Job::join() {
  const runtime::Environment environment = runtime::read_environment();
  if (!environment.has_launcher) return;
  void* library = load_mpi(environment.mpicc);
  using Start = const char* (*)(fusewright_communicator*, int*);
  fusewright_communicator communicator{};
  const char* error =
      reinterpret_cast<Start>(dlsym(library, "fusewright_mpi_start"))(&communicator, &local_rank_);
  if (error != nullptr) fail("cannot start MPI: {}", error);
  finish_ = reinterpret_cast<void (*)()>(dlsym(library, "fusewright_mpi_finish"));
  ranks_.emplace(communicator);
  if (!leads())
    require(std::freopen("/dev/null", "w", stdout) != nullptr, "cannot close standard output");
  const int launched = std::max(environment.launched_ranks, environment.launched_rank + 1);
  require(environment.launched_ranks == 0 ? launched <= size() : launched == size(),
          "the launcher started {} ranks but MPI's world has {}: `{}` belongs to another MPI than "
          "the launcher",
          launched, size(), environment.mpicc);
}

Job::Started Job::start(const Graph& graph, const Feed& feed, const Arguments& arguments) {
  CompileOptions options = compile_options(arguments);
  if (arguments.shards.empty()) {
    const CompiledModel model = fusewright::compile(graph, options);
    return {model, Session(model)};
  }
  sharding::ShardOptions wanted = shard_options(arguments, size());
  require(wanted.ranks == size(),
          "--ranks is {} but the world has {}; start it with `mpirun -n {}`", wanted.ranks, size(),
          wanted.ranks);
  wanted.dims = bind_call(signature_of(graph), feed, dims_for(graph, arguments));
  if (ranks_) throw_unless_ok(ranks_->all_gather_status(0, runtime::out_of_step));
  const sharding::ShardPlan plan = plan_shards(graph, wanted);
  const uint64_t identity = fingerprint_of(plan);
  if (ranks_) {
    throw_unless_ok(ranks_->all_gather_status(digest_of(feed), "were given different inputs"));
    throw_unless_ok(ranks_->all_gather_status(identity, runtime::different_models));
  }
  if (!leads()) options.progress = {};
  if (ranks_ && options.gpu && !options.gpu->emulated) take_gpu(*options.gpu, local_rank_);
  const CompiledModel model =
      fusewright::compile(plan, ranks_ ? ranks_->communicator().rank : 0, options, identity);
  return {model, ranks_ ? Session(model, ranks_->communicator()) : Session(model)};
}

std::vector<Array> Job::Started::run(const Graph& graph, const Feed& feed,
                                     const Dim::Bindings& dims) {
  const std::vector<State>& states = model.signature.states;
  if (states.empty() && dims.empty()) return session.run(feed);
  Session::Call call = session.prepare_with_state(feed, dims);
  session.run_prepared(call);
  std::vector<Array> outputs;
  auto next = call.outputs.begin();
  for (const GraphOutput& output : graph.outputs()) {
    const auto state = std::ranges::find(states, output.name, &State::present);
    outputs.push_back(state == states.end() ? *next++ : session.read_state(state->past));
  }
  return outputs;
}

std::vector<double> Job::gather(double value) {
  std::vector<double> values(size(), value);
  if (ranks_) throw_unless_ok(ranks_->all_gather_status(0, runtime::out_of_step));
  if (ranks_) throw_unless_ok(ranks_->all_gather(values.data(), sizeof value));
  return values;
}

std::optional<std::string> Job::conclude(const std::optional<std::string>& failure) {
  if (size() == 1) return failure;
  using runtime::Status;
  const Status own = failure ? runtime::fail(Status::bad_data, "%s", failure->c_str()) : Status::ok;
  if (ranks_->leave(runtime::Ranks::job, own) == Status::ok) return std::nullopt;
  return runtime::last_error();
}

void Job::leave() {
  if (finish_ != nullptr) finish_();
}

}  // namespace fusewright::cli
