#include "runtime/engine/program_store.h"

#include <algorithm>
#include <set>

#include "runtime/base/error.h"
#include "runtime/base/stopwatch.h"
#include "runtime/engine/trace.h"

namespace ingot {
namespace {

jit_cache::Entry to_entry(const jit_cache::EntryId& id, const Program& program, const Cubin& cubin) {
  return {id,
          {{"op", program.op},
           {"program", program.id},
           {"compiler", cubin.compiler.text()},
           {"registers", std::to_string(cubin.resources.registers)},
           {"spill_bytes", std::to_string(cubin.resources.spill_bytes)},
           {"stack_bytes", std::to_string(cubin.resources.stack_bytes)}},
          cubin.bytes};
}

Binary from_entry(jit_cache::Entry entry, const CompileUnit& unit) {
  const auto number = [&](const char* name) {
    return static_cast<int>(std::clamp(parse_number(entry.note(name)).value_or(0), 0.0, 1e9));
  };
  const Resources resources{number("registers"), number("spill_bytes"), number("stack_bytes")};
  const Version compiler = Version::parse(entry.note("compiler")).value_or(Version{});
  return {&unit.build, unit.key, {std::move(entry.payload), resources, compiler}};
}

std::optional<int> major_of(std::optional<Version> driver) {
  return driver ? std::optional(driver->major) : std::nullopt;
}

}  // namespace

std::string as_clauses(const Strings& problems) {
  std::string text;
  for (const std::string& problem : std::set(problems.begin(), problems.end())) text += "; " + problem;
  return text;
}

std::optional<std::string> too_new_for(Version driver, Version compiler) {
  if (compiler.major <= driver.major) return std::nullopt;
  return fmt::format("code from NVRTC {} needs a driver for CUDA {}.0 or later, but this one supports {}",
                     compiler.text(), compiler.major, driver.text());
}

ProgramStore::ProgramStore(const Settings& settings, const SourceTree& sources, Logger& logger, Tally& tally)
    : settings_(settings),
      sources_(sources),
      logger_(logger),
      tally_(tally),
      cache_(settings.cache, logger) {}

ProgramStore::Toolchain& ProgramStore::toolchain(std::optional<Version> driver) {
  const std::lock_guard lock(mutex_);
  return toolchains_[major_of(driver)];
}

const NvrtcFile& ProgramStore::nvrtc_file(std::optional<Version> driver) {
  return toolchain(driver).file.get([&] {
    return std::make_unique<NvrtcFile>(find_nvrtc(settings_.nvrtc, settings_.search, major_of(driver)));
  });
}

const Compiler& ProgramStore::compiler(std::optional<Version> driver) {
  return toolchain(driver).compiler.get([&] { return std::make_unique<Compiler>(nvrtc_file(driver)); });
}

std::optional<std::string> ProgramStore::compiler_id(std::optional<Version> driver) {
  try {
    return nvrtc_file(driver).build_id;
  } catch (const Error& error) {
    // Having no NVRTC is normal for a server, but a name that leads nowhere may be a slip.
    if (!settings_.nvrtc.empty()) logger_.warn_once("nvrtc", error.what());
    return std::nullopt;
  }
}

std::optional<Binary> ProgramStore::first_cached(const Program& program, const Builds& builds,
                                                 std::optional<Version> driver, Strings* problems,
                                                 const std::function<bool(const Binary&)>& accept) {
  for (const Build* build : builds) {
    const CompileUnit unit(sources_, program, *build);
    std::vector<jit_cache::Location> locations =
        cache_.locate(std::string(name_of(build->target)), unit.key, problems);
    // With one compiler's entries there is nothing to prefer, and no need even to look for NVRTC.
    const auto differs = [&](const jit_cache::Location& location) {
      return location.id != locations.front().id;
    };
    if (std::any_of(locations.begin(), locations.end(), differs)) {
      const std::optional<std::string> own = compiler_id(driver);
      std::stable_partition(locations.begin(), locations.end(),
                            [&](const jit_cache::Location& location) { return location.id.producer == own; });
    }
    for (const jit_cache::Location& location : locations) {
      std::optional<jit_cache::Entry> entry = cache_.read(location, problems);
      if (!entry) continue;
      Binary binary = from_entry(std::move(*entry), unit);
      if (accept(binary)) return binary;
    }
  }
  return std::nullopt;
}

std::optional<Binary> ProgramStore::find_cached(const Program& program, const Builds& builds,
                                                std::optional<Version> driver, Strings* problems) {
  return first_cached(program, builds, driver, problems, [&](const Binary& binary) {
    return !driver || !too_new_for(*driver, binary.cubin.compiler);
  });
}

void ProgramStore::serve(const Program& program, const Builds& builds, Version driver, const Load& load) {
  Strings problems;
  const auto loads = [&](const Binary& binary) {
    std::optional<std::string> rejection = too_new_for(driver, binary.cubin.compiler);
    if (!rejection) rejection = load(binary);
    if (rejection) problems.push_back("a cached build was passed over: " + *rejection);
    return !rejection;
  };
  if (first_cached(program, builds, driver, &problems, loads)) {
    ++tally_.hits;
    return;
  }

  ++tally_.misses;
  if (settings_.no_compile) fail_not_cached({sources_, program, *builds.front()}, problems);
  try {
    compiler(driver);
  } catch (const Error& error) {
    fail(error.code(), "{} is not cached{}, and {}", program.name(), as_clauses(problems), error.what());
  }
  const CompileUnit unit(sources_, program, first_known(builds, driver));
  if (const std::optional<std::string> reason = too_new_for(driver, compiler(driver).version())) {
    fail(ErrorCode::driver_unavailable,
         "cannot build {}: {}; update the driver, or install an older NVRTC, as ingot-kernels[cu12] does, or "
         "name one with INGOT_NVRTC",
         unit.name(), *reason);
  }
  const Binary binary = fetch_or_compile(unit, driver);
  if (!binary.unsaved_reason.empty()) {
    logger_.warn_once("unsaved",
                      "compiled programs stay in memory and will be compiled again at the next start: " +
                          binary.unsaved_reason);
  }
  if (const std::optional<std::string> rejection = load(binary)) {
    fail(ErrorCode::driver_failed, "the driver (CUDA {}) refuses {} from NVRTC {}: {}", driver.text(),
         unit.name(), binary.cubin.compiler.text(), *rejection);
  }
}

Binary ProgramStore::prepare(const Program& program, const Builds& builds, std::optional<Version> driver) {
  const CompileUnit best(sources_, program, *builds.front());
  const std::optional<std::string> own = settings_.no_compile ? std::nullopt : compiler_id(driver);
  if (!own) {
    Strings problems;
    if (std::optional<Binary> binary = find_cached(program, builds, driver, &problems))
      return std::move(*binary);
    if (settings_.no_compile) fail_not_cached(best, problems);
  } else if (auto entry = cache_.find({std::string(name_of(best.build.target)), best.key, *own})) {
    return from_entry(std::move(*entry), best);
  }
  const CompileUnit unit(sources_, program, first_known(builds, driver));
  Binary binary = fetch_or_compile(unit, driver);
  // That may be this store's memory of an entry since pruned, or of a disk that was full.
  const jit_cache::EntryId id = own_id(unit, driver);
  binary.unsaved_reason = cache_.find(id) ? "" : save(id, program, binary.cubin);
  return binary;
}

const Build& ProgramStore::first_known(const Builds& builds, std::optional<Version> driver) {
  const Compiler& nvrtc = compiler(driver);
  const auto known =
      std::find_if(builds.begin(), builds.end(), [&](const Build* b) { return nvrtc.knows(b->target); });
  if (known == builds.end()) nvrtc.require(builds.front()->target);
  return **known;
}

Binary ProgramStore::fetch_or_compile(const CompileUnit& unit, std::optional<Version> driver) {
  const jit_cache::EntryId id = own_id(unit, driver);
  Lazy<Outcome>* slot = nullptr;
  {
    const std::lock_guard lock(mutex_);
    slot = &outcomes_[file_name(id)];
  }
  const Outcome& outcome = slot->get([&] {
    std::optional<jit_cache::Entry> entry = cache_.find(id);
    if (!entry) {
      const jit_cache::BuildLock lock = cache_.lock(id);
      if (lock.timed_out()) {
        logger_.warn_once("stalled", "another process has stalled compiling " + unit.name());
      }
      entry = cache_.find(id);
      if (!entry) return std::make_unique<Outcome>(compile(unit, driver));
    }
    return std::make_unique<Outcome>(Outcome{from_entry(std::move(*entry), unit), std::nullopt});
  });
  if (outcome.failure) throw Error(*outcome.failure);
  return outcome.binary;
}

ProgramStore::Outcome ProgramStore::compile(const CompileUnit& unit, std::optional<Version> driver) {
  const TraceRange range(("compile " + unit.name()).c_str());
  const Stopwatch stopwatch;
  Outcome outcome{{&unit.build, unit.key, {}, true}, std::nullopt};
  try {
    outcome.binary.cubin = compiler(driver).compile(unit);
  } catch (const SourceError& error) {
    ++tally_.compile_failures;
    outcome.failure = error;
    return outcome;
  } catch (const Error&) {
    ++tally_.compile_failures;
    throw;
  }
  const double seconds = stopwatch.seconds();
  ++tally_.compiles;
  tally_.compile_seconds += seconds;
  logger_.info(fmt::format("compiled {} in {:.0f} ms (key {})", unit.name(), seconds * 1e3, unit.key));
  outcome.binary.unsaved_reason = save(own_id(unit, driver), unit.program, outcome.binary.cubin);
  return outcome;
}

jit_cache::EntryId ProgramStore::own_id(const CompileUnit& unit, std::optional<Version> driver) {
  return {std::string(name_of(unit.build.target)), unit.key, nvrtc_file(driver).build_id};
}

std::string ProgramStore::save(const jit_cache::EntryId& id, const Program& program, const Cubin& cubin) {
  try {
    cache_.publish(to_entry(id, program, cubin));
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

void ProgramStore::fail_not_cached(const CompileUnit& unit, const Strings& problems) const {
  const Strings roots =
      names_of(cache_.roots(), [](const jit_cache::Root& root) { return root.path.string(); });
  fail(ErrorCode::not_cached,
       "{} (key {}) is not in the cache ({}), and compiling is forbidden{}; add it with "
       "`INGOT_NO_COMPILE=0 ingot prewarm --arch {} --op {}`",
       unit.name(), unit.key, join(roots), as_clauses(problems), name_of(unit.build.target), unit.program.op);
}

}  // namespace ingot
