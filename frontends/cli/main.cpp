#include <dlfcn.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <filesystem>

#include <fusewright/dsl/error.h>
#include <fusewright/frontends/cli/job.h>
#include <fusewright/generators/support/scratch_on_signal.h>
#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/environment.h>

namespace fusewright::cli {
namespace {

/// What is wrong with a value of --target, or "".
std::string check_target(const std::string& target) try {
  CompileOptions options;
  set_target(options, target);
  return "";
} catch (const Error& error) {
  return fmt::format("{}; or a CPU, with host or x86-64", error.what());
}

enum ExitStatus : uint8_t { users_fault = 1, wrong_usage = 2, our_bug = 3 };

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "fusewright " FUSEWRIGHT_VERSION);
    app_.require_subcommand(1);

    CLI::App* command =
        add("run", cli::run, "Run a model, and write output_0.npy, output_1.npy, ...",
            "run model.onnx --input x=x.npy --output-dir out");
    add_running(command);
    add_dump_dir(command);
    command->add_option("--output-dir", arguments_.directory, "Where the outputs go")->required();

    command = add("compile", cli::compile, "Compile a model to NAME.h, libNAME.a and NAME.weights",
                  "compile model.onnx -o gen --name ranker --target x86-64");
    command->add_option("-o,--output-dir", arguments_.directory, "Where the files go")->required();
    command->add_option("--name", arguments_.name, "The prefix of the C API")->required();
    add_dump_dir(command);
    command
        ->add_option("--depfile", arguments_.depfile,
                     "List the files of external data, for Make or Ninja")
        ->type_name("FILE");

    add_explain();

    command = add("verify", cli::verify,
                  "Check a model against its reference, or ONNX test cases against their outputs",
                  "verify model.onnx --dim batch=33");
    command->get_option("MODEL")->expected(1, -1);
    add_running(command);

    command = add("bench", cli::bench, "Time calls of a model; compilation is not counted",
                  "bench model.onnx --dim batch=128 --threads 1");
    add_running(command);
    command->add_option("--seconds", arguments_.seconds, "How long to measure")
        ->check(CLI::Range(0.0, 3600.0));
    command->add_flag("--profile", arguments_.profile,
                      "Time each kernel, beside the limits of this machine");
    command->add_flag("--json", arguments_.json, "Print JSON");

    add_tune();
    add_shard();

    add_command("ops", list_ops, "List the ops, and the ONNX ops that can be imported, as Markdown",
                "ops --plugin libmine.so");
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : wrong_usage;
    }
    if (is_collective_ && !arguments_.shards.empty()) Job::current().join();
    if (const char* complaint = runtime::read_environment().complaint) throw UsageError(complaint);
    runtime::set_thread_count(arguments_.threads);
    for (const std::string& plugin : arguments_.plugins) {
      const void* handle = dlopen(std::filesystem::absolute(plugin).c_str(), RTLD_NOW);
      if (handle == nullptr) fail("cannot load the plug-in: {}", dlerror());
    }
    return action_(arguments_);
  }

 private:
  using Action = int (*)(const Arguments&);

  static void repeatable(CLI::App* command, const char* flag, std::vector<std::string>& values,
                         const char* form, const std::string& about) {
    command->add_option(flag, values, about)->type_name(form)->allow_extra_args(false);
  }

  /// For a command that every rank of a sharded model runs.
  void add_running(CLI::App* command) {
    add_inputs(command);
    command->parse_complete_callback([this] { is_collective_ = true; });
  }

  void add_sharding(CLI::App* command) {
    sharding::ShardOptions& options = arguments_.sharding;
    const auto grouped = [](CLI::Option* option) { return option->group("Sharding"); };
    grouped(command->add_option("--shard", arguments_.shards,
                                "auto; or place a tensor, as in 'table*=S(1)'"))
        ->type_name("auto|NAME=PLACEMENT")
        ->allow_extra_args(false);
    const bool plans = command->get_name() == "plan";
    const auto add = [&](const char* flag, auto& field, const char* about) {
      CLI::Option* option = grouped(command->add_option(flag, field, about));
      return plans ? option : option->needs("--shard");
    };
    add("--ranks", arguments_.ranks, "How many there are")
        ->check(CLI::Range(1, sharding::max_ranks));
    add("--memory", options.memory, "The budget of each, as in 16GB")
        ->transform(CLI::AsSizeValue(true))
        ->type_name("");
    add("--latency", options.machine.latency, "Seconds for a message (5e-6)")
        ->check(CLI::Range(0.0, 1e3));
    add("--bandwidth", options.machine.bandwidth, "Bytes a second that a rank sends (5e9)")
        ->check(CLI::Range(1.0, 1e30));
    if (command->get_name() == "explain" || command->get_name() == "tune")
      add("--rank", arguments_.rank, "Whose part to take (0)");
    if (plans || command->get_name() == "compile") {
      grouped(command->add_flag("--local-ports", options.local_ports,
                                "Pass only a rank's part of placed inputs and outputs"));
    }
  }

  void add_inputs(CLI::App* command) {
    repeatable(command, "--input", arguments_.inputs, "NAME=FILE",
               "An input, as .npy, .npz or ONNX .pb; or just an .npz file of several");
  }

  void add_dump_dir(CLI::App* command) {
    command
        ->add_option("--dump-dir", arguments_.dump_dir,
                     "Write the graph after each pass, and each kernel's loops and code")
        ->type_name("DIR");
  }

  void add_explain() {
    CLI::App* command = add("explain", cli::explain, "Show what is fused, what is not, and why",
                            "explain model.onnx --max-kernels 10 --must-fuse conv1,relu1");
    add_dump_dir(command);
    CLI::App* form = command->add_option_group("Form");
    form->add_flag("--json", arguments_.json, "Print JSON");
    form->add_flag("--graphviz", arguments_.graphviz, "Print a picture, for `dot -Tsvg`");
    form->add_flag("--dump", arguments_.dump, "Print the graph first, before and after lowering");
    form->add_option("--kernel", arguments_.kernel,
                     "Print the schedule and the loop nest of a group")
        ->type_name("NUMBER");
    form->require_option(0, 1);
    command->add_option("--max-kernels", arguments_.max_kernels, "Fail if there are more")
        ->check(CLI::NonNegativeNumber);
    repeatable(command, "--must-fuse", arguments_.must_fuse, "A,B",
               "Fail unless these share a kernel");
  }

  void add_tune() {
    CLI::App* command =
        add("tune", cli::tune, "Search for faster schedules, and record what is found",
            "tune model.onnx --dim batch=1,128,2048 --records model.jsonl --budget 600");
    add_inputs(command);
    command->get_option("--records")->description("The file that trials are appended to");
    command->get_option("--dim")->description("The sizes to tune for, between commas");
    command->add_option("--budget", arguments_.budget, "Seconds to search for (60)")
        ->check(CLI::Range(0.0, 1e7));
    command
        ->add_option("--trial-seconds", arguments_.trial_seconds,
                     "The limit for one candidate (60)")
        ->check(CLI::Range(0.001, 1e7));
    command->add_option("--trials", arguments_.trials, "The most for one kernel")
        ->check(CLI::Range(1, INT32_MAX));
    command->add_flag_callback(
        "--no-autoschedulers", [this] { arguments_.autoschedulers = false; }, "Try only the knobs");
    command->add_option("--html", arguments_.html, "Write a page of plots and schedules")
        ->type_name("FILE");
    command
        ->add_option("--pack", arguments_.pack,
                     "Time nothing: put GPU candidates in a folder, for another machine")
        ->type_name("DIR")
        ->excludes("--html")
        ->excludes("--records");
  }

  void add_shard() {
    CLI::App* shard =
        app_.add_subcommand("shard", "Find and check sharding rules, and plan with them");
    shard->require_subcommand(1);
    shard->footer("Example:\n  fusewright shard rules torch.sum");
    const auto add_on = [&](const char* subject, const char* name, Action action, const char* about,
                            const char* example) {
      CLI::App* command = add_command(name, action, about, example, shard);
      const bool is_op = subject == std::string_view("OP");
      command
          ->add_option(subject, arguments_.models,
                       is_op ? "PyTorch's name for it, ours, or op:NAME" : "")
          ->required()
          ->expected(1);
      if (is_op) add_operands(command, "To start from this use,");
      return command;
    };
    add_on("FILE", "sweep", shard_sweep,
           "List the valid strategies for each JSON line of op, kwargs and shapes",
           "shard sweep cases.jsonl");
    add_on("OP", "prompt", shard_prompt, "Print a prompt that asks a language model for rules",
           "shard prompt cross");
    add_on("FILE", "check", shard_check, "Test proposed rules, and list what they miss",
           "shard check gather.yaml");

    CLI::App* command = add_on("OP", "rules", shard_rules, "Synthesize an op's conditional rules",
                               "shard rules torch.gather --format yaml");
    command->add_option("--format", arguments_.format, "How to print them (text)")
        ->check(CLI::IsMember({"text", "yaml", "json"}));
    command->add_flag("--json", arguments_.json, "The same as --format json");
    command->add_flag_callback(
        "--yaml", [this] { arguments_.format = "yaml"; }, "The same as --format yaml");
    CLI::Option* proposer =
        command
            ->add_option("--proposer", arguments_.proposer,
                         "Check the rules of a shell command that answers prompts")
            ->type_name("COMMAND");
    command->add_option("--rounds", arguments_.rounds, "The most prompts (4)")
        ->check(CLI::Range(1, 100))
        ->needs(proposer);
    command->add_option("--timeout", arguments_.answer_seconds, "Seconds for each answer (120)")
        ->check(CLI::Range(0.001, 1e6))
        ->needs(proposer);

    command =
        add("plan", shard_plan, "Print each value's placement, each collective, memory and traffic",
            "shard plan dlrm.onnx --ranks 8 --dim batch=2048 --memory 16GB", shard);
    command->add_flag("--json", arguments_.json, "Print JSON");

    command = add_command("table", shard_table, "Print the rules of all ops as Markdown",
                          "shard table --plugin libmine.so", shard);
    CLI::Option* afresh = command->add_flag("--synthesize", arguments_.synthesize,
                                            "Find them afresh, and print them as they are stored");
    command->add_option("OP", arguments_.models, "Only these")->needs(afresh);
  }

  void add_operands(CLI::App* command, const std::string& when) {
    repeatable(command, "--shape", arguments_.shapes, "f32[2,n]",
               when + " the type of each operand");
    repeatable(command, "--attr", arguments_.attrs, "NAME=VALUE", when + " an attribute");
  }

  /// An option whose value is one of `names`, which are in the order of the enumeration.
  template <typename Enum>
  static void add_choice(CLI::App* command, const char* flag, Enum& field,
                         const std::vector<std::string>& names, const char* about) {
    const auto set = [&field, names](const std::string& name) {
      field = static_cast<Enum>(std::ranges::find(names, name) - names.begin());
    };
    command->add_option_function<std::string>(flag, set, about)->check(CLI::IsMember(names));
  }

  void add_fusion_options(CLI::App* command) {
    FusionOptions& options = arguments_.fusion;
    const auto add_switch = [&](const char* flag, bool& enabled, const char* about) {
      command->add_flag_callback(flag, [&enabled] { enabled = false; }, about);
    };
    add_switch("--no-fusion", options.enable_fusion, "Make each op a kernel of its own");
    add_switch("--no-batch-norm-folding", options.enable_batch_norm_folding,
               "Keep batch norms out of the weights");
    add_switch("--no-conv-activation-fusion", options.enable_conv_activation_fusion,
               "Give a convolution no epilogue");
    add_switch("--no-winograd", options.enable_winograd, "Compute every convolution directly");
    command->add_option("--max-fusion-ops", options.max_fusion_ops, "The most ops in a group (10)")
        ->check(CLI::Range(1, INT32_MAX));
    command
        ->add_option("--min-benefit-score", options.min_benefit_score,
                     "The least score of a fusion (50)")
        ->check(CLI::Range(0, 100));
    add_choice(command, "--aggressiveness", options.aggressiveness,
               {"conservative", "medium", "aggressive"}, "How much may be recomputed (medium)");
  }

  CLI::App* add_command(const char* name, Action action, const char* about, const char* example,
                        CLI::App* parent = nullptr) {
    CLI::App* command = (parent != nullptr ? *parent : app_).add_subcommand(name, about);
    command->footer(fmt::format("Example:\n  fusewright {}", example));
    command->callback([this, action] { action_ = action; });
    repeatable(command, "--plugin", arguments_.plugins, "LIBRARY",
               "A shared library of your own ops");
    return command;
  }

  /// A command that works on a model.
  CLI::App* add(const char* name, Action action, const char* about, const char* example,
                CLI::App* parent = nullptr) {
    CLI::App* command = add_command(name, action, about, example, parent);
    command
        ->add_option("MODEL", arguments_.models, "An ONNX file, op:NAME, graph:NAME, or sparseflow")
        ->required()
        ->expected(1);
    repeatable(command, "--dim", arguments_.dims, "NAME=SIZE", "The size of a symbolic dim");
    repeatable(command, "--bind", arguments_.binds, "NAME=FILE", "Fix an input at compile time");
    add_operands(command, "For op:NAME,");

    command
        ->add_option(
            "--target", arguments_.target,
            "host, x86-64 (any such CPU), cuda:sm_90, rocm:gfx942 and the like, or gpu-emulator")
        ->check(check_target);
    command->add_option("--records", arguments_.records, "Use the schedules that `tune` found")
        ->type_name("FILE");
    command->add_option("--threads", arguments_.threads, "Threads for a call")
        ->check(CLI::Range(1, runtime::max_threads));
    add_choice(command, "--bad-ids", arguments_.bad_ids, {"error", "zeros", "clamp"},
               "What a lookup gives for an id out of range (error)");
    add_choice(command, "--precision", arguments_.precision, precision_names,
               "What the operands of f32 products may be rounded to (f32)");
    add_choice(command, "--weights", arguments_.weights, weight_format_names,
               "How constant matrices are stored (keep)");
    repeatable(command, "--state", arguments_.states, "PAST=PRESENT",
               "Feed that output back to that input, in place; * stands for the same text in both");
    add_fusion_options(command);
    add_sharding(command);
    return command;
  }

  CLI::App app_{"Fusewright compiles tensor graphs to fused kernels.", "fusewright"};
  Arguments arguments_;
  Action action_ = nullptr;
  bool is_collective_ = false;
};

struct Outcome {
  int status;
  std::optional<std::string> failure;
};

Outcome attempt(int argc, char** argv) {
  const std::string bug = "internal error, please report it: ";
  try {
    return {CommandLine().run(argc, argv)};
  } catch (const Error& error) {
    return {users_fault, error.what()};
  } catch (const std::bad_alloc&) {
    return {users_fault, "out of memory"};
  } catch (const UsageError& error) {
    return {wrong_usage, error.what()};
  } catch (const std::exception& error) {
    return {our_bug, bug + error.what()};
  } catch (...) {
    return {our_bug, bug + "an error from Halide was not handled"};
  }
}

}  // namespace
}  // namespace fusewright::cli

int main(int argc, char** argv) {
  using namespace fusewright::cli;
  fusewright::remove_scratch_on_signals();
  auto [status, own_failure] = attempt(argc, argv);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    status = users_fault;
    own_failure = "cannot write to standard output";
  }
  Job& job = Job::current();
  const std::optional<std::string> failure = job.conclude(own_failure);
  if (failure && job.leads()) std::fprintf(stderr, "fusewright: %s\n", failure->c_str());
  job.leave();
  return failure && status == 0 ? users_fault : status;
}
