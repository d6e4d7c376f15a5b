#include "runtime/engine/program_store.h"

#include <algorithm>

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

}  // namespace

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

const NvrtcFile& ProgramStore::nvrtc_file() {
  return nvrtc_file_.get(
      [&] { return std::make_unique<NvrtcFile>(find_nvrtc(settings_.nvrtc, settings_.search)); });
}

const Compiler& ProgramStore::compiler() {
  return compiler_.get([&] { return std::make_unique<Compiler>(nvrtc_file()); });
}

std::optional<std::string> ProgramStore::compiler_id() {
  try {
    return nvrtc_file().build_id;
  } catch (const Error& error) {
    // Having no NVRTC is normal for a server, but a name that leads nowhere may be a slip.
    if (!settings_.nvrtc.empty()) logger_.warn_once("nvrtc", error.what());
    return std::nullopt;
  }
}

std::optional<Binary> ProgramStore::first_cached(const Program& program, const Builds& builds,
                                                 const std::function<bool(const Binary&)>& accept) {
  for (const Build* build : builds) {
    const CompileUnit unit(sources_, program, *build);
    std::vector<jit_cache::Location> locations = cache_.locate(std::string(name_of(build->target)), unit.key);
    // With one compiler's entries there is nothing to prefer, and no need even to look for NVRTC.
    const auto differs = [&](const jit_cache::Location& location) {
      return location.id != locations.front().id;
    };
    if (std::any_of(locations.begin(), locations.end(), differs)) {
      const std::optional<std::string> own = compiler_id();
      std::stable_partition(locations.begin(), locations.end(),
                            [&](const jit_cache::Location& location) { return location.id.producer == own; });
    }
    for (const jit_cache::Location& location : locations) {
      std::optional<jit_cache::Entry> entry = cache_.read(location);
      if (!entry) continue;
      Binary binary = from_entry(std::move(*entry), unit);
      if (accept(binary)) return binary;
    }
  }
  return std::nullopt;
}

std::optional<Binary> ProgramStore::find_cached(const Program& program, const Builds& builds,
                                                std::optional<Version> driver) {
  return first_cached(program, builds, [&](const Binary& binary) {
    return !driver || !too_new_for(*driver, binary.cubin.compiler);
  });
}

void ProgramStore::serve(const Program& program, const Builds& builds, Version driver, const Load& load) {
  std::string rejections;
  const auto loads = [&](const Binary& binary) {
    std::optional<std::string> rejection = too_new_for(driver, binary.cubin.compiler);
    if (!rejection) rejection = load(binary);
    if (rejection) rejections += fmt::format("; a cached build was passed over: {}", *rejection);
    return !rejection;
  };
  if (first_cached(program, builds, loads)) {
    ++tally_.hits;
    return;
  }

  ++tally_.misses;
  if (settings_.no_compile) fail_not_cached({sources_, program, *builds.front()}, rejections);
  try {
    compiler();
  } catch (const Error& error) {
    fail(error.code(), "{} is not cached{}, and {}", program.name(), rejections, error.what());
  }
  const CompileUnit unit(sources_, program, first_known(builds));
  if (const std::optional<std::string> reason = too_new_for(driver, compiler().version())) {
    fail(ErrorCode::driver_unavailable,
         "cannot build {}: {}; update the driver, or name an older NVRTC with INGOT_NVRTC", unit.name(),
         *reason);
  }
  const Binary binary = fetch_or_compile(unit);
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

Binary ProgramStore::prepare(const Program& program, const Builds& builds) {
  const CompileUnit best(sources_, program, *builds.front());
  const std::optional<std::string> own = settings_.no_compile ? std::nullopt : compiler_id();
  if (!own) {
    if (std::optional<Binary> binary = find_cached(program, builds)) return std::move(*binary);
    if (settings_.no_compile) fail_not_cached(best, {});
  } else if (auto entry = cache_.find({std::string(name_of(best.build.target)), best.key, *own})) {
    return from_entry(std::move(*entry), best);
  }
  const CompileUnit unit(sources_, program, first_known(builds));
  Binary binary = fetch_or_compile(unit);
  // That may be this store's memory of an entry since pruned, or of a disk that was full.
  binary.unsaved_reason = cache_.find(own_id(unit)) ? "" : save(unit, binary.cubin);
  return binary;
}

const Build& ProgramStore::first_known(const Builds& builds) {
  const auto known =
      std::find_if(builds.begin(), builds.end(), [&](const Build* b) { return compiler().knows(b->target); });
  if (known == builds.end()) compiler().require(builds.front()->target);
  return **known;
}

Binary ProgramStore::fetch_or_compile(const CompileUnit& unit) {
  Lazy<Outcome>* slot = nullptr;
  {
    const std::lock_guard lock(outcomes_mutex_);
    slot = &outcomes_[unit.key];
  }
  const Outcome& outcome = slot->get([&] {
    const jit_cache::EntryId id = own_id(unit);
    std::optional<jit_cache::Entry> entry = cache_.find(id);
    if (!entry) {
      const jit_cache::BuildLock lock = cache_.lock(id);
      if (lock.timed_out()) {
        logger_.warn_once("stalled " + unit.key, "another process has stalled compiling " + unit.name());
      }
      entry = cache_.find(id);
      if (!entry) return std::make_unique<Outcome>(compile(unit));
    }
    return std::make_unique<Outcome>(Outcome{from_entry(std::move(*entry), unit), std::nullopt});
  });
  if (outcome.failure) throw Error(*outcome.failure);
  return outcome.binary;
}

ProgramStore::Outcome ProgramStore::compile(const CompileUnit& unit) {
  const TraceRange range(("compile " + unit.name()).c_str());
  const Stopwatch stopwatch;
  Outcome outcome{{&unit.build, unit.key, {}, true}, std::nullopt};
  try {
    outcome.binary.cubin = compiler().compile(unit);
  } catch (const Error& error) {
    ++tally_.compile_failures;
    outcome.failure = error;
    return outcome;
  }
  const double seconds = stopwatch.seconds();
  ++tally_.compiles;
  tally_.compile_seconds += seconds;
  logger_.info(fmt::format("compiled {} in {:.0f} ms (key {})", unit.name(), seconds * 1e3, unit.key));
  outcome.binary.unsaved_reason = save(unit, outcome.binary.cubin);
  return outcome;
}

jit_cache::EntryId ProgramStore::own_id(const CompileUnit& unit) {
  return {std::string(name_of(unit.build.target)), unit.key, nvrtc_file().build_id};
}

std::string ProgramStore::save(const CompileUnit& unit, const Cubin& cubin) {
  try {
    cache_.publish(to_entry(own_id(unit), unit.program, cubin));
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

void ProgramStore::fail_not_cached(const CompileUnit& unit, const std::string& detail) const {
  const Strings roots =
      names_of(cache_.roots(), [](const jit_cache::Root& root) { return root.path.string(); });
  fail(ErrorCode::not_cached,
       "{} (key {}) is not in the cache ({}), and compiling is forbidden{}; add it with "
       "`INGOT_NO_COMPILE=0 ingot prewarm --arch {} --op {}`",
       unit.name(), unit.key, join(roots), detail, name_of(unit.build.target), unit.program.op);
}

}  // namespace ingot
