// Route, fetch or compile, load and launch: with real NVRTC and real files, over the fake driver.
#include <cstdlib>

#include "tests/support/catch.h"
#include "tests/support/file_faults.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

// Publishes a copy of the cache's one entry, as if another compiler had made it.
void forge_entry(const ToyFixture& fixture, const std::string& producer, const std::string& version,
                 bool keep_original) {
  const fs::path original = files_under(fixture.options.cache_dir).at(0);
  const auto id = jit_cache::parse_file_name("sm_90a", original.filename().string());
  jit_cache::Entry entry = *jit_cache::decode(read_file(original), *id).entry;
  entry.id.producer = producer;
  entry.notes["compiler"] = version;
  write_file_atomically(original.parent_path() / file_name(entry.id), encode(entry));
  if (!keep_original) fs::remove(original);
}

}  // namespace

TEST_CASE_METHOD(ToyFixture, "S3, D2, G8: the first start compiles, and the next needs no compiler") {
  {
    const auto engine = start();
    call_toy(*engine);
    call_toy(*engine);
    const Counters counters = engine->counters();
    CHECK((counters.hits == 0 && counters.misses == 1 && counters.compiles == 1 && counters.loads == 1));
    CHECK(counters.compile_seconds > 0);
    const LoadedProgram record = engine->loaded_programs().at(0);
    CHECK((record.program == "anywhere" && record.target == "sm_90a" && record.compiled));
    for (const std::string& message : log.messages(LogLevel::info)) CHECK(contains(message, record.key));
    CHECK(log.messages(LogLevel::info).size() == 2);
  }
  CHECK((driver.live_modules == 0 && driver.retained_contexts == 0));

  options.nvrtc = scratch / "no-nvrtc.so";
  const auto engine = start();
  engine->device(0);
  CHECK(driver.launches == 2);
  call_toy(*engine);
  const Counters counters = engine->counters();
  CHECK((counters.hits == 1 && counters.misses == 0 && counters.compiles == 0 && counters.loads == 1));
  check_error(error_of([&] { call_toy(*engine, "family"); }), ErrorCode::compiler_unavailable,
              {"toy/family is not cached", "no-nvrtc.so"});
  CHECK(log.messages(LogLevel::warning).empty());
}

TEST_CASE_METHOD(
    ToyFixture, "S5: with compiling forbidden a missing program is refused with its key, until it is there") {
  const auto builder = start();
  options.no_compile = true;
  const auto server = start();
  const Error error = error_of([&] { call_toy(*server); });
  CHECK(driver.launches == 0);
  check_error(error, ErrorCode::not_cached,
              {"toy/anywhere for sm_90a", prepare_toy(*builder, "anywhere").key, "ingot prewarm"});
  call_toy(*server);
  CHECK(server->counters().compiles == 0);
}

TEST_CASE_METHOD(ToyFixture, "G2: preload leaves nothing for any call to load, and launches nothing") {
  const auto engine = start();
  engine->preload(0, "toy/narrow");
  CHECK((engine->counters().loads == 1 && engine->loaded_programs().at(0).program == "narrow"));
  check_error(error_of([&] { engine->preload(0, "toy/marrow"); }), ErrorCode::invalid_argument,
              {"did you mean 'narrow'"});
  engine->preload(0, "toy");
  CHECK(engine->counters().loads == 4);
  CHECK(driver.launches == 0);
  driver.on_load = [] { return CUDA_ERROR_UNKNOWN; };
  for (const char* program : {"anywhere", "family", "narrow", "greedy"}) call_toy(*engine, program);
  CHECK((driver.launches == 4 && driver.synchronisations == 0));
  check_error(error_of([&] { engine->preload(0, "troy"); }), ErrorCode::invalid_argument,
              {"did you mean 'toy'"});
}

TEST_CASE_METHOD(ToyFixture, "S5: preload on a partial cache loads what is there before it refuses") {
  prepare_toy(*start(), "greedy");
  options.no_compile = true;
  const auto engine = start();
  check_error(error_of([&] { engine->preload(0, {}); }), ErrorCode::not_cached, {"toy/anywhere"});
  CHECK(engine->loaded_programs().at(0).program == "greedy");
}

TEST_CASE_METHOD(ToyFixture,
                 "C4: a damaged entry never reaches the driver, is rebuilt, and is reported once") {
  prepare_toy(*start(), "anywhere");
  const fs::path entry = files_under(options.cache_dir).at(0);
  const std::string sound = read_file(entry);
  std::string flipped = sound;
  flipped[sound.size() / 2] ^= 1;
  write_file_atomically(
      entry, std::array{std::string(), sound.substr(0, sound.size() / 2), flipped}.at(GENERATE(0U, 1U, 2U)));

  int loads = 0;
  driver.on_load = [&] {
    ++loads;
    return CUDA_SUCCESS;
  };
  const auto engine = start();
  call_toy(*engine);
  CHECK(loads == 1);
  CHECK((engine->counters().damaged_entries == 1 && engine->counters().compiles == 1));
  CHECK(log.messages(LogLevel::warning).size() == 1);
  CHECK(read_file(entry) == sound);
}

TEST_CASE_METHOD(ToyFixture, "C5: serving takes another compiler's entry, but prewarm builds its own") {
  prepare_toy(*start(), "anywhere");
  forge_entry(*this, "00ff", "12.9", false);
  const auto engine = start();
  CHECK_FALSE(call_toy(*engine).record.compiled);
  CHECK(prepare_toy(*engine, "anywhere").compiled);
  CHECK(files_under(options.cache_dir).size() == 2);
}

TEST_CASE_METHOD(ToyFixture, "C5: serving prefers the entry of the compiler at hand") {
  const Version own = prepare_toy(*start(), "anywhere").cubin.compiler;
  forge_entry(*this, GENERATE("00", "ff"), "12.1", true);
  const auto engine = start();
  const Program& program = engine->registry().named("toy").program("anywhere");
  CHECK(engine->store().find_cached(program, {program.build_for(Target::sm_90a)})->cubin.compiler == own);
}

TEST_CASE_METHOD(ToyFixture, "D3: cached code that the driver cannot take is passed over") {
  prepare_toy(*start(), "anywhere");
  int refusals = 0;
  std::string reason;
  SECTION("by its version") {
    forge_entry(*this, "00ff", "14.1", false);
    reason = "NVRTC 14.1 needs a driver for CUDA 14.0 or later, but this one supports 13.0";
  }
  SECTION("by the driver's word") {
    forge_entry(*this, "00ff", "13.0", false);
    refusals = 2;
    reason = "CUDA_ERROR_FAKE";
  }
  driver.on_load = [&] { return refusals-- > 0 ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS; };
  options.no_compile = true;
  check_error(error_of([&] { call_toy(*start()); }), ErrorCode::not_cached, {reason});
  options.no_compile = false;
  const auto engine = start();
  CHECK(call_toy(*engine).record.compiled);
}

TEST_CASE_METHOD(
    ToyFixture, "C6, C7: a cache works where it is moved to, read-only, and misses go to the writable root") {
  prepare_toy(*start(), "anywhere");
  const fs::path image = scratch / "image";
  fs::rename(options.cache_dir, image);
  options.readonly_cache_dirs = {scratch / "absent", image};
  const auto engine = start();
  call_toy(*engine);
  CHECK_FALSE(fs::exists(options.cache_dir));
  call_toy(*engine, "family");
  CHECK((engine->counters().hits == 1 && engine->counters().compiles == 1));
  CHECK(files_under(image).size() == 1);
  CHECK(files_under(options.cache_dir).size() == 1);
}

TEST_CASE_METHOD(ToyFixture,
                 "C7, C8: a user with no name and no right to write hits, and serves misses from memory") {
  prepare_toy(*start(), "anywhere");
  for (const char* folder : {"v1/sm_90a", ""}) {
    fs::permissions(fs::path(options.cache_dir) / folder, fs::perms::owner_write, fs::perm_options::remove);
  }
  const auto engine = start();
  engine->store().compiler(engine->driver().version);  // that user may not be able to reach the libraries
  CHECK(wait_for(spawn([&] {
          drop_privileges();
          call_toy(*engine);
          if (engine->counters().hits != 1 || !log.messages(LogLevel::warning).empty()) return 1;
          call_toy(*engine, "family");
          call_toy(*engine, "narrow");
          const Strings warnings = log.messages(LogLevel::warning);
          return warnings.size() == 1 && contains(warnings[0], "Permission denied") ? 0 : 2;
        })) == 0);
  CHECK(files_under(options.cache_dir).size() == 1);
}

TEST_CASE_METHOD(ToyFixture,
                 "C3, C8: when the cache cannot be written, serving goes on from memory with one warning") {
  const auto [fault, warning] = GENERATE(table<FileFault, std::string>({
      {FileFault::disk_full, "No space left on device"},
      {FileFault::no_room_for_folders, "No space left on device"},
      {FileFault::stale_handle_on_rename, "Stale file handle"},
      {FileFault::rename_shows_late, ""},
  }));
  driver.gpus.resize(2);
  const auto engine = start();
  {
    const FaultScope scope(fault);
    for (const int device : {0, 1}) {
      for (const char* program : {"anywhere", "family"}) call_toy(*engine, program, device);
    }
  }
  CHECK((driver.launches == 4 && engine->counters().compiles == 2));
  CHECK(files_under(options.cache_dir).empty());
  const Strings warnings = log.messages(LogLevel::warning);
  CHECK(warnings.size() == (warning.empty() ? 0U : 1U));
  CHECK(contains(join(warnings), warning));
}

TEST_CASE_METHOD(ToyFixture, "C8: with no usable home folder, serving goes on with one warning") {
  const auto [home, warning] = GENERATE(table<const char*, std::string>({
      {nullptr, "set INGOT_CACHE_DIR"},
      {"", "set INGOT_CACHE_DIR"},
      {"/dev/null", "cannot create /dev/null/.cache"},
  }));
  options.cache_dir.clear();
  const auto serve = [&, home = home, warning = warning] {
    ::unsetenv("XDG_CACHE_HOME");
    ::unsetenv("HOME");
    if (home != nullptr) ::setenv("HOME", home, 1);
    const auto engine = start();
    for (const char* program : {"anywhere", "family"}) call_toy(*engine, program);
    const Strings warnings = log.messages(LogLevel::warning);
    return driver.launches == 2 && warnings.size() == 1 && contains(warnings[0], warning) ? 0 : 1;
  };
  CHECK(wait_for(spawn(serve)) == 0);
}

TEST_CASE_METHOD(ToyFixture, "C9, G4: deleting the cache harms no running process") {
  const auto engine = start();
  const Kernel& before = call_toy(*engine);
  fs::remove_all(options.cache_dir);
  call_toy(*engine, "family");
  CHECK(&call_toy(*engine) == &before);
  CHECK(driver.live_modules == 2);
  CHECK(files_under(options.cache_dir).size() == 1);
}

TEST_CASE_METHOD(ToyFixture,
                 "D5: a failed compile gives the log and the name, is not cached, and is not retried") {
  sources[kToyKernel] = "int broken() { return undeclared_name; }";
  const auto engine = start();
  for (int attempt = 0; attempt < 3; ++attempt) {
    check_error(error_of([&] { call_toy(*engine); }), ErrorCode::compile_failed,
                {"toy/anywhere for sm_90a", "toy/kernel.cuh(1)", "undeclared_name"});
  }
  CHECK((engine->counters().compile_failures == 1 && engine->counters().compiles == 0));
  CHECK(files_under(options.cache_dir).empty());
}

TEST_CASE_METHOD(ToyFixture, "G1: compiling and loading leave a capture valid") {
  driver.capturing = true;
  call_toy(*start());
  CHECK(driver.launches == 1);
  CHECK_FALSE(driver.capture_invalidated);
}

TEST_CASE_METHOD(ToyFixture, "R4, G8: each call is routed afresh, and falling through is counted") {
  override_with(R"({"id": "mine", "use": ["narrow", "family"]})");
  const auto engine = start();
  for (int round = 0; round < 2; ++round) {
    CHECK(call_toy(*engine, {}, 0, toy_call(1, 256)).program().id == "narrow");
    CHECK(call_toy(*engine, {}, 0, toy_call(1, 264)).program().id == "family");
  }
  CHECK(engine->counters().fallbacks == 2);
}

TEST_CASE_METHOD(ToyFixture, "R7: a pinned program runs or is refused, and is never replaced") {
  const auto engine = start();
  check_error(error_of([&] { call_toy(*engine, "narrow", 0, toy_call(1, 512)); }),
              ErrorCode::invalid_argument, {"'program' pins narrow", "width <= 256"});
  check_error(error_of([&] { call_toy(*engine, "rubin"); }), ErrorCode::invalid_argument,
              {"no code for sm_90a"});
  check_error(error_of([&] { call_toy(*engine, "narow"); }), ErrorCode::invalid_argument,
              {"did you mean 'narrow'"});
  CHECK(driver.launches == 0);
  call_toy(*engine, "narrow");
  CHECK(std::string(last_fake_launch().kernel) == "ingot_toy_narrow");
}

TEST_CASE_METHOD(ToyFixture, "a log callback that throws does not fail the call") {
  options.log = [](LogLevel, std::string_view) { throw std::runtime_error("broken log"); };
  call_toy(*start());
  CHECK(driver.launches == 1);
}

}  // namespace ingot::test
