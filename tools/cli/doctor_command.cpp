// `ingot doctor`.
#include <fmt/core.h>

#include <set>

#include "jit_cache/maintenance.h"
#include "runtime/api/engines.h"
#include "runtime/inspect/table_check.h"
#include "tools/cli/output.h"

namespace ingot::cli {
namespace {

class Examination {
 public:
  explicit Examination(const RuntimeOptions& options)
      : owned_(open_engine(Settings(options))), engine_(*owned_) {
    examine_gpus();
    examine_compiler();
    for (const Library library : kLibraries) examine_library(library);
    examine_cache();
  }

  [[nodiscard]] const Report& findings() const { return findings_; }
  [[nodiscard]] bool healthy() const { return healthy_; }

 private:
  void note(std::string_view topic, std::string_view status, const std::string& detail) {
    findings_.push_back({{"topic", topic}, {"status", status}, {"detail", detail}});
    if (status == "error") healthy_ = false;
  }

  // What only compiling needs is not needed by a server whose cache is complete.
  [[nodiscard]] const char* unless_cache_complete() const {
    return usable_gpus_ > 0 && missing_ == 0 ? "note" : "error";
  }

  std::shared_ptr<Engine> open_engine(Settings settings) {
    try {
      std::shared_ptr<Engine> engine = make_engine(settings);
      const Strings& files = settings.route_files;
      if (!files.empty() || !settings.operator_dirs.empty()) {
        const TableCheck check(engine->registry());
        for (const Problem& error : check.errors) note("routes", "error", error.text());
        for (const Problem& warning : check.warnings) note("routes", "note", warning.text());
      }
      if (healthy_) {
        note("routes", "ok",
             files.empty() ? "the built-in tables" : join(files) + ", then the built-in tables");
      }
      note("operators", "ok", join(engine->registry().names()));
      return engine;
    } catch (const FileError& error) {
      for (const Problem& problem : error.problems()) note("routes", "error", problem.text());
    }
    // The rest can still be examined.
    settings.route_files.clear();
    settings.operator_dirs.clear();
    return make_engine(settings);
  }

  void examine_gpus() {
    try {
      note("driver", "ok", "supports CUDA " + engine_.driver().version.text());
    } catch (const Error& error) {
      note("driver", "note", fmt::format("{}. Everything but launching works without it", error.what()));
      return;
    }
    for (int ordinal = 0; ordinal < engine_.driver().device_count; ++ordinal) {
      const std::string topic = fmt::format("gpu {}", ordinal);
      try {
        examine_gpu(topic, environment_of(engine_.driver(), ordinal));
      } catch (const Error& error) {
        note(topic, "error", error.what());
      }
    }
  }

  void examine_gpu(const std::string& topic, const Environment& gpu) {
    int programs = 0;
    int cached = 0;
    for (const Operator& op : engine_.registry().operators()) {
      for (const Program* program : gpu.programs_of(op.manifest)) {
        ++programs;
        if (engine_.store().find_cached(*program, program->builds_for(gpu.targets),
                                        engine_.driver().version)) {
          ++cached;
        }
      }
    }
    usable_gpus_ += programs > 0 ? 1 : 0;
    missing_ += programs - cached;
    const std::string state = programs == 0 ? "Ingot has no programs for it"
                                            : fmt::format("{} of {} programs cached", cached, programs);
    note(topic, programs == 0 ? "error" : "ok",
         fmt::format("{}, {}, {} SMs; {}{}", gpu.gpu_name, name_of(gpu.architecture), gpu.sm_count, state,
                     cached < programs ? "; `ingot prewarm` compiles the rest" : ""));
  }

  void examine_compiler() {
    try {
      const std::optional<Version> driver =
          usable_gpus_ > 0 ? std::optional(engine_.driver().version) : std::nullopt;
      const Compiler& compiler = engine_.store().compiler(driver);
      const NvrtcFile& file = engine_.store().nvrtc_file(driver);
      note("nvrtc", "ok",
           fmt::format("{}, build {}, at {}", compiler.version().text(), file.build_id,
                       file.library.string()));
      for (const Architecture architecture : kArchitectures) examine_targets(architecture, compiler);
      if (!driver) return;
      if (const auto reason = too_new_for(*driver, compiler.version())) {
        note("nvrtc", unless_cache_complete(),
             *reason + "; update the driver, or name an older NVRTC with INGOT_NVRTC");
      }
    } catch (const Error& error) {
      note("nvrtc", unless_cache_complete(), error.what());
    }
  }

  void examine_targets(Architecture architecture, const Compiler& compiler) {
    Strings known;
    std::string lacking;
    for (const Target target : targets_of(architecture)) {
      if (compiler.knows(target)) {
        known.emplace_back(name_of(target));
      } else {
        lacking +=
            fmt::format(" ({} needs NVRTC {} or later)", name_of(target), nvrtc_needed_for(target).text());
      }
    }
    note(name_of(architecture), lacking.empty() ? "ok" : "note",
         "compiles for " + (known.empty() ? "nothing" : join(known, ", then ")) + lacking);
  }

  void examine_library(Library library) {
    const LibraryStatus& status = engine_.libraries().status(library);
    if (status.version) {
      note(name_of(library), "ok", fmt::format("{}, at {}", status.version->text(), status.file));
    } else if (engine_.settings().mm_fp4_backend == name_of(library)) {
      note(name_of(library), "error", "INGOT_MM_FP4_BACKEND names it, but " + status.reason);
    } else {
      note(name_of(library), "note", status.reason + ". Only mm_fp4's back end of that name needs it");
    }
  }

  void examine_cache() {
    if (engine_.store().cache().writable_root() == nullptr) {
      note("cache", unless_cache_complete(),
           "there is no home folder: set INGOT_CACHE_DIR to keep compiled programs");
    }
    for (const jit_cache::Root& root : engine_.store().cache().roots()) {
      try {
        examine_root(root);
      } catch (const Error& error) {
        note("cache", "error", error.what());
      }
    }
  }

  void examine_root(const jit_cache::Root& root) {
    Strings problems;
    const std::vector<jit_cache::Listing> listings = survey(root, &problems);
    std::size_t damaged = 0;
    for (const jit_cache::Listing& listing : listings) {
      if (listing.unreadable) problems.push_back(listing.damage);
      damaged += !listing.damage.empty() && !listing.unreadable ? 1U : 0U;
    }
    std::error_code error;
    if (!root.writable && problems.empty() && !fs::is_directory(root.path, error)) {
      problems.push_back(root.path.string() + " is given as a read-only root, but it is not a folder");
    }
    for (const std::string& problem : problems)
      note("cache", root.writable ? unless_cache_complete() : "error", problem);
    if ((root.writable && !examine_writing(root)) || !problems.empty()) return;

    const std::string summary = fmt::format("{} ({}), {} entries", root.path.string(),
                                            root.writable ? "writable" : "read-only", listings.size());
    if (damaged > 0) {
      note("cache", "note",
           fmt::format("{}; {} damaged, which `ingot cache verify` names and `ingot prewarm` rebuilds",
                       summary, damaged));
    } else {
      note("cache", "ok", summary);
    }
  }

  // Returns whether entries of every target can be written.
  bool examine_writing(const jit_cache::Root& root) {
    std::set<fs::path> folders;
    for (const Target target : kTargets) {
      const fs::path shelf = shelf_to_write(root, std::string(name_of(target)));
      if (!can_write(shelf)) {
        note("cache", unless_cache_complete(),
             shelf.string() + " cannot be written: set INGOT_CACHE_DIR to a folder that can");
        return false;
      }
      if (shelf.parent_path() != root.path / jit_cache::kFormatFolder)
        folders.insert(shelf.parent_path().parent_path());
    }
    for (const fs::path& folder : folders) {
      note("cache", "note",
           fmt::format("this user's programs go to the private {}, since any user can write {} or this one "
                       "cannot write all of it; to share them, give its folders mode 2775",
                       folder.string(), root.path.string()));
    }
    return true;
  }

  Report findings_ = Report::array();
  bool healthy_ = true;
  int usable_gpus_ = 0;
  int missing_ = 0;
  std::shared_ptr<Engine> owned_;
  Engine& engine_;
};

}  // namespace

int doctor(const Arguments& arguments) {
  const Examination examination(arguments.runtime);
  if (arguments.json) {
    print_json({{"version", version()}, {"ok", examination.healthy()}, {"checks", examination.findings()}});
  } else {
    print_table(examination.findings(), {"topic", "status", "detail"});
  }
  return examination.healthy() ? kSuccess : kFailure;
}

}  // namespace ingot::cli
