#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <fusewright/dsl/processor.h>
#include <fusewright/fusion/options.h>
#include <fusewright/ops/ops.h>
#include <fusewright/sharding/plan.h>

namespace fusewright::cli {

/// The command line, as it was typed.
struct Arguments {
  std::vector<std::string> models;  ///< One, except for `verify`.
  std::vector<std::string> inputs, binds, dims, shapes, attrs, plugins, states;
  std::string target = "host";
  std::string directory;
  std::string name;
  std::string depfile;
  std::string dump_dir;
  Precision precision = Precision::f32;
  WeightFormat weights = WeightFormat::keep;
  int threads = 0;
  double seconds = 1;
  bool profile = false;
  FusionOptions fusion;
  BadIds bad_ids = BadIds::error;
  bool json = false;

  std::string records;

  // For `tune`.
  double budget = 60;
  double trial_seconds = 60;
  int trials = INT32_MAX;
  bool autoschedulers = true;
  std::string html, pack;

  // For `explain`.
  bool dump = false;
  bool graphviz = false;
  std::optional<int> kernel, max_kernels;
  std::vector<std::string> must_fuse;  ///< Each is names between commas.

  // For a model on several ranks.
  std::vector<std::string> shards;  ///< Each is `auto` or NAME=PLACEMENT.
  std::optional<int> ranks;
  int rank = 0;
  sharding::ShardOptions sharding;  ///< Less what those two give.

  // For `shard`.
  std::string format = "text";
  std::string proposer;
  double answer_seconds = 120;
  int rounds = 4;
  bool synthesize = false;
};

/// A command line that makes no sense, whatever the files hold.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Each returns the exit status.
int run(const Arguments& arguments);
int compile(const Arguments& arguments);
int explain(const Arguments& arguments);
int verify(const Arguments& arguments);
int bench(const Arguments& arguments);
int tune(const Arguments& arguments);
int list_ops(const Arguments& arguments);
int shard_sweep(const Arguments& arguments);
int shard_rules(const Arguments& arguments);
int shard_prompt(const Arguments& arguments);
int shard_check(const Arguments& arguments);
int shard_plan(const Arguments& arguments);
int shard_table(const Arguments& arguments);

}  // namespace fusewright::cli
