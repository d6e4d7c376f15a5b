// Turns programs into cubins: from the cache where it can, and by compiling where it must.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "jit_cache/cache.h"
#include "runtime/base/lazy.h"
#include "runtime/compile/compiler.h"
#include "runtime/engine/settings.h"
#include "runtime/engine/tally.h"

namespace ingot {

struct Binary {
  const Build* build = nullptr;
  std::string key;
  Cubin cubin;
  bool compiled = false;         // by this store, rather than found in the cache
  std::string unsaved_reason{};  // why it could not be written to the cache
};

// Why the driver cannot run that compiler's code, if so. It runs code of its own major version or older.
std::optional<std::string> too_new_for(Version driver, Version compiler);

// Each distinct problem after a semicolon.
std::string as_clauses(const Strings& problems);

// The candidate builds of one program, best first; never empty.
using Builds = std::vector<const Build*>;

// Safe to use from several threads. A compiler builds each key at most once, unless the host made that fail.
// Where a `driver` is known, the compiler is one whose code it can run, if there is such.
class ProgramStore {
 public:
  ProgramStore(const Settings& settings, const SourceTree& sources, Logger& logger, Tally& tally);

  // Returns why the driver will not take the code, or nothing once it is loaded.
  using Load = std::function<std::optional<std::string>(const Binary&)>;

  // For serving: loads the first build that is cached, whichever compiler made it, and opens the
  // compiler only if none is.
  void serve(const Program& program, const Builds& builds, Version driver, const Load& load);

  // For prewarming: the first build that the compiler at hand knows, as made by that compiler. Without
  // a compiler, whatever is cached.
  Binary prepare(const Program& program, const Builds& builds, std::optional<Version> driver = {});

  // What serving would find first, if anything; on that driver, if it is known. Compiles nothing.
  // Adds to `problems` why parts of the cache were passed over.
  std::optional<Binary> find_cached(const Program& program, const Builds& builds,
                                    std::optional<Version> driver = {}, Strings* problems = nullptr);

  // These throw Error(compiler_unavailable). All but the first open NVRTC.
  const NvrtcFile& nvrtc_file(std::optional<Version> driver = {});
  const Compiler& compiler(std::optional<Version> driver = {});
  // The first build whose target the compiler knows.
  const Build& first_known(const Builds& builds, std::optional<Version> driver = {});

  [[nodiscard]] const jit_cache::Cache& cache() const { return cache_; }

 private:
  struct Outcome {
    Binary binary;
    std::optional<Error> failure;
  };

  struct Toolchain {
    Lazy<NvrtcFile> file;
    Lazy<Compiler> compiler;
  };

  Toolchain& toolchain(std::optional<Version> driver);
  std::optional<Binary> first_cached(const Program& program, const Builds& builds,
                                     std::optional<Version> driver, Strings* problems,
                                     const std::function<bool(const Binary&)>& accept);
  std::optional<std::string> compiler_id(std::optional<Version> driver);
  Binary fetch_or_compile(const CompileUnit& unit, std::optional<Version> driver);
  Outcome compile(const CompileUnit& unit, std::optional<Version> driver);
  jit_cache::EntryId own_id(const CompileUnit& unit, std::optional<Version> driver);
  // Returns why it could not, or "".
  std::string save(const jit_cache::EntryId& id, const Program& program, const Cubin& cubin);
  [[noreturn]] void fail_not_cached(const CompileUnit& unit, const Strings& problems) const;

  const Settings& settings_;
  const SourceTree& sources_;
  Logger& logger_;
  Tally& tally_;
  jit_cache::Cache cache_;
  std::mutex mutex_;                                    // for the maps, not for what they hold
  std::map<std::optional<int>, Toolchain> toolchains_;  // by the driver's major version
  std::map<std::string, Lazy<Outcome>> outcomes_;       // by the entry's name
};

}  // namespace ingot
