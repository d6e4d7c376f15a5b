// The command line of `ingot`.
#include <CLI/CLI.hpp>
#include <csignal>

#include "runtime/base/files.h"
#include "runtime/base/logger.h"
#include "tools/cli/commands.h"

namespace ingot::cli {
namespace {

// An empty value is most likely a variable that a script forgot to set.
const CLI::Validator kNotEmpty(
    [](const std::string& value) { return value.empty() ? "the value is empty" : ""; }, "");

using Command = int (*)(const Arguments&);

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", std::string("ingot ") + version());
    app_.require_subcommand(1);
    add_common_options(app_);
    add_compiling_commands();
    add_route_commands();
    add_cache_commands();
    add_bench_command();
    add_tune_command();
    add(app_, "doctor", "Check the driver, the GPUs, NVRTC, the tables and the cache", doctor);
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::RequiredError& error) {
      // A misspelt subcommand would otherwise be reported as a missing one.
      const Strings strays = app_.remaining(true);
      app_.exit(strays.empty() ? CLI::Error(error) : CLI::ExtrasError(strays));
      return kBadInput;
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? kSuccess : kBadInput;
    }
    try {
      const int status = command_(arguments_);
      if (std::fflush(stdout) != 0) fail_io("write", "the output");
      return status;
    } catch (const Error& error) {
      return report_error(arguments_, error);
    }
  }

 private:
  // One value each time it is given, so that it cannot swallow the words that follow. It adds to what
  // the same option gave before the subcommand.
  static void add_list(CLI::App& app, const std::string& name, Strings& list, const std::string& value,
                       const std::string& help) {
    const auto append = [&list](const Strings& values) {
      list.insert(list.end(), values.begin(), values.end());
    };
    app.add_option_function<Strings>(name, append, help)
        ->allow_extra_args(false)
        ->type_name(value)
        ->check(kNotEmpty);
  }

  void add_common_options(CLI::App& app) {
    RuntimeOptions& runtime = arguments_.runtime;
    app.add_flag_callback(
        "--json", [this] { arguments_.json = true; }, "Print JSON instead of tables");
    app.add_option("--cache-dir", runtime.cache_dir, "The writable cache root (INGOT_CACHE_DIR)")
        ->type_name("DIR")
        ->check(kNotEmpty);
    add_list(app, "--readonly-cache-dir", runtime.readonly_cache_dirs, "DIR",
             "A read-only cache root (INGOT_READONLY_CACHE_DIRS)");
    app.add_flag_callback(
        "--allow-world-writable-cache", [&runtime] { runtime.allow_world_writable_cache = true; },
        "Load cached code that any user can write (INGOT_ALLOW_WORLD_WRITABLE_CACHE)");
    add_list(app, "--routes", runtime.route_files, "FILE",
             "A route table that goes before the built-in ones (INGOT_ROUTES)");
    add_list(app, "--operators", runtime.operator_dirs, "DIR",
             "A folder with an operator of your own (INGOT_OPERATORS)");
    app.add_option("--nvrtc", runtime.nvrtc, "NVRTC's library file (INGOT_NVRTC)")
        ->type_name("FILE")
        ->check(kNotEmpty);
    app.add_flag_callback(
        "--no-compile", [&runtime] { runtime.no_compile = true; },
        "Refuse programs that are not cached (INGOT_NO_COMPILE)");
    app.add_flag_callback(
        "--batch-invariant", [&runtime] { runtime.batch_invariant = true; },
        "Take every GEMM as batch_invariant=on (INGOT_BATCH_INVARIANT)");
    app.add_flag_callback(
        "-v,--verbose",
        [this] {
          arguments_.verbose = true;
          arguments_.runtime.log = log_to_stderr(LogLevel::info);
        },
        "Print the detail behind a summary, and log each compile and load");
  }

  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& help, Command command) {
    CLI::App& app = *parent.add_subcommand(name, help);
    add_common_options(app);
    if (command == nullptr) {
      app.require_subcommand(1);
    } else {
      app.callback([this, command] { command_ = command; });
    }
    return app;
  }

  void add_op(CLI::App& app) {
    app.add_option("--op", arguments_.op, "Only this operator")->type_name("OP")->check(kNotEmpty);
  }

  static CLI::Option* add_file(CLI::App& app, const std::string& name, std::string& file,
                               const std::string& help) {
    return app.add_option(name, file, help)->type_name("FILE")->check(kNotEmpty);
  }

  void add_shapes_to_time(CLI::App& app) {
    add_op(app);
    add_file(app, "--shapes", arguments_.shapes, "Default: the built-in workloads");
    add_list(app, "--name", arguments_.names, "NAME", "Only the shapes of this name");
    app.add_option("--device", arguments_.device, "The GPU's ordinal")->check(CLI::NonNegativeNumber);
  }

  void add_arch_and_op(CLI::App& app, const std::string& arch_default) {
    add_list(app, "--arch", arguments_.architectures, "ARCH",
             "A device such as sm_90, or a target such as sm_90a; default: " + arch_default);
    add_op(app);
  }

  CLI::Option* add_model(CLI::App& app, const std::string& help) {
    CLI::Option* model = add_file(app, "--model", arguments_.model, help)->excludes("--op");
    app.add_option("--tp", arguments_.ranks, "Its ranks under tensor parallelism")
        ->check(CLI::Range(1, 1024))
        ->needs(model);
    return model;
  }

  void add_compiling_commands() {
    CLI::App& fill = add(app_, "prewarm", "Compile programs into the cache; needs no GPU", prewarm);
    CLI::App& list = add(app_, "programs", "List the programs with their resources and status", programs);
    for (CLI::App* app : {&fill, &list}) {
      add_arch_and_op(*app, "this host's GPUs");
      app->add_option("-j,--jobs", arguments_.jobs,
                      "Compiles at once; default: what the CPU and memory limits allow")
          ->check(CLI::Range(1, 1024));
    }
    fill.add_option("--shapes", arguments_.shapes, "Only the programs that serve these shapes")
        ->type_name("FILE")
        ->check(kNotEmpty);
    add_model(fill, "Only the operators that serve the model of this config.json")->excludes("--shapes");
    fill.add_flag("--check", arguments_.check, "Compile nothing, and fail if anything is missing");
    CLI::App& proof =
        add(app_, "proof", "Carry a proof record over to source whose machine code is the same", carry_proof);
    add_op(proof);
    proof.add_option("record", arguments_.words, "kernels/proof.json")
        ->type_name("FILE")
        ->expected(1)
        ->required();
  }

  void add_route_commands() {
    CLI::App& routes = add(app_, "routes", "Inspect route tables", nullptr);
    CLI::App& dump =
        add(routes, "dump", "Summarise the tables; --op lists the rules, and -v their evidence", routes_dump);
    add_arch_and_op(dump, "all");
    dump.add_flag("--html", arguments_.html, "Print one page, with maps of the choices");
    add_file(dump, "--shapes", arguments_.shapes,
             "Draw the maps through these; default: the built-in workloads");
    CLI::App& diff = add(routes, "diff", "Show which shapes move between two tables", routes_diff);
    add_arch_and_op(diff, "all");
    add_file(diff, "--shapes", arguments_.shapes, "Default: the built-in workloads");
    diff.add_option("tables", arguments_.words, "OLD and NEW; either may be 'built-in'")
        ->type_name("FILE")
        ->expected(2)
        ->required()
        ->check(kNotEmpty);
    CLI::App& explain =
        add(routes, "explain", "Show the choice for one shape, and why the others lost", routes_explain);
    add_arch_and_op(explain, "this host's GPU");
    add_model(explain, "Show what each layer of the model of this config.json runs");
    explain.add_option("shape", arguments_.words, "The keys of a shape file, and sm_count and cuda")
        ->type_name("KEY=VALUE");
    add(routes, "check", "Validate route tables, and search them for shadowed rules and gaps", routes_check)
        .add_option("tables", arguments_.words, "Route tables")
        ->type_name("FILE")
        ->check(kNotEmpty);
  }

  void add_cache_commands() {
    CLI::App& cache = add(app_, "cache", "Inspect and bound the cache", nullptr);
    add(cache, "ls", "List the entries", cache_ls);
    add(cache, "verify", "Check every entry, and fail if any is damaged", cache_verify);
    CLI::App& prune =
        add(cache, "prune", "Remove damaged entries, and the longest unused beyond the limits", cache_prune);
    prune.add_option("--max-size", arguments_.max_size, "Keep at most this much, such as 200M")
        ->type_name("SIZE")
        ->check(kNotEmpty);
    prune
        .add_option("--older-than", arguments_.older_than,
                    "Remove what has lain unused this long, such as 30d")
        ->type_name("AGE")
        ->check(kNotEmpty);
    prune.add_flag("--all", arguments_.all, "Remove every entry");
  }

  void add_bench_command() {
    CLI::App& app =
        add(app_, "bench", "Check each result, then time it beside its floor; needs a GPU", bench);
    add_shapes_to_time(app);
    add_list(app, "--program", arguments_.programs, "ID",
             "Run this program instead of the routed one; 'all' runs each that can");
    app.add_option("--scale-layout", arguments_.scale_layout, "K-major or MN-major scales")
        ->check(CLI::IsMember({"k", "mn"}))
        ->capture_default_str();
    app.add_option("--repeats", arguments_.repeats, "Timed calls for each result")
        ->check(CLI::Range(1, 10000))
        ->capture_default_str();
    app.add_flag("--skewed", arguments_.skewed, "Give some experts far more tokens than others");
    app.add_option("--seed", arguments_.seed, "For the operands, the choice of experts and the draws")
        ->capture_default_str();
    app.add_option("--dense-tflops", arguments_.dense_tflops,
                   "The dense FP8 rate for the floor; default: this GPU's peak")
        ->check(CLI::PositiveNumber);
  }

  void add_tune_command() {
    CLI::App& app = add(app_, "tune", "Time every program, and write a route table or audit the present one",
                        tune_routes);
    add_shapes_to_time(app);
    CLI::Option* output = add_file(app, "-o,--output", arguments_.output, "The table to write");
    CLI::Option* audit =
        app.add_flag("--audit", arguments_.audit, "Report how far the present choices are behind the best")
            ->excludes(output);
    app.add_option("--threshold", arguments_.threshold, "The regret, in percent, above which an audit fails")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str()
        ->needs(audit);
    app.add_flag("--extrapolate", arguments_.extrapolate, "Let rules reach beyond the sizes that were timed")
        ->needs(output);
    app.add_flag("--force", arguments_.force, "Replace the output even if it is not a table that tune wrote")
        ->needs(output);
    add_file(app, "--timings", arguments_.timings,
             "Where times are kept, and resumed from; default: the table's name and .timings");
    app.add_flag("--offline", arguments_.offline, "Use only the kept times; needs no GPU");
    app.add_option("--seeds", arguments_.seeds, "Sets of operands for each shape")
        ->check(CLI::Range(2, 100))
        ->capture_default_str();
    app.add_option("--repeats", arguments_.rounds, "Timed calls of each program on each set")
        ->check(CLI::Range(1, 1000))
        ->capture_default_str();
  }

  CLI::App app_{"Ingot: compiles, caches, routes and times GPU kernels for inference servers", "ingot"};
  Arguments arguments_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace ingot::cli

int main(int argc, char** argv) {
  // Run beside a server, the command reads its recording and must not add to it.
  ::unsetenv("INGOT_RECORD_SHAPES");
  // Output past the file-size limit then fails with its cause.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return ingot::cli::CommandLine().run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "ingot: " << ingot::printable(error.what()) << '\n';
    return ingot::cli::kFailure;
  }
}
