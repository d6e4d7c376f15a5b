// A small operator whose programs compile in a few hundredths of a second, for every target.
#pragma once

#include <memory>

#include "runtime/engine/engine.h"
#include "tests/support/fake_driver.h"
#include "tests/support/scratch.h"

namespace ingot::test {

// Features: rows (varies), width (8 to 4096, by 8), mode (exact or fast), hint, density (derived).
enum ToyFeature : std::size_t { kRows = Features::kFirstOfCall, kWidth, kMode, kHint, kDensity };

// Programs:
//   anywhere  every target
//   family    sm_90a and sm_100f
//   rubin     sm_107a only
//   narrow    sm_90a only, and width <= 256
//   greedy    sm_90a only, with 200000 bytes of shared memory
// The table has one rule, which uses `anywhere`.
SourceTree toy_sources();
Definitions toy_definitions();

inline constexpr std::string_view kToyManifest = "toy/manifest.json";
inline constexpr std::string_view kToyTable = "toy/routes.json";
inline constexpr std::string_view kToyKernel = "toy/kernel.cuh";

// A table for the toy with these rules.
std::string toy_table(std::string_view rules);

FeatureValues toy_call(double rows, double width = 64);

// Engines over the fake driver, with one scratch cache.
struct ToyFixture {
  FakeDriver& driver = reset_fake_driver();
  Scratch scratch;
  LogCapture log;
  SourceTree sources = toy_sources();
  RuntimeOptions options{.cache_dir = scratch / "cache",
                         .nvrtc = usual_nvrtc(),
                         .log = log.callback(),
                         .driver = INGOT_FAKE_DRIVER,
                         .use_environment = false};

  std::chrono::milliseconds patience = Watchdog::kPatience;

  [[nodiscard]] std::unique_ptr<Engine> start() const;
  // Puts a table with these rules before the built-in one.
  void override_with(std::string_view rules);
};

// Selects and launches as an operator does.
const Kernel& call_toy(Engine& engine, std::string_view program = {}, int device = 0,
                       FeatureValues values = toy_call(1));

// Prewarms one program, as `ingot prewarm --arch` does.
Binary prepare_toy(Engine& engine, std::string_view program, std::string_view arch = "sm_90");

}  // namespace ingot::test
