#include "tests/support/toy.h"

#include <fmt/core.h>

namespace ingot::test {
namespace {

constexpr std::string_view kManifest = R"({
  "schema": 1, "op": "toy",
  "features": {
    "rows": {"type": "integer", "max": 100000, "varies": true},
    "width": {"type": "integer", "min": 8, "max": 4096, "multiple_of": 8},
    "mode": {"type": "choice", "values": ["exact", "fast"], "default": "exact"},
    "hint": {"type": "integer", "source": "hint", "varies": true},
    "density": {"type": "real", "source": "derived", "varies": true}
  },
  "programs": [
    {"id": "anywhere", "source": "kernel.cuh", "params": {"VALUE": 1},
     "targets": {"sm_90a": {"threads": 64}, "sm_100a": {"threads": 128}, "sm_103a": {"threads": 160},
                 "sm_107a": {"threads": 192}, "sm_100f": {"threads": 256}}},
    {"id": "family", "source": "kernel.cuh", "params": {"VALUE": 2},
     "targets": {"sm_90a": {"threads": 32}, "sm_100f": {"threads": 32}}},
    {"id": "rubin", "source": "kernel.cuh", "params": {"VALUE": 3}, "targets": {"sm_107a": {"threads": 32}}},
    {"id": "narrow", "source": "kernel.cuh", "params": {"VALUE": 4}, "limits": {"width": {"max": 256}},
     "targets": {"sm_90a": {"threads": 32}}},
    {"id": "greedy", "source": "kernel.cuh", "params": {"VALUE": 5},
     "targets": {"sm_90a": {"threads": 32, "shared_bytes": 200000}}}
  ]
})";

constexpr std::string_view kKernel = R"(#include "kernels/common/entry.cuh"
INGOT_KERNEL(int* out) { *out = VALUE; }
)";

void complete(FeatureValues& values) {
  if (std::isnan(values[kHint])) values[kHint] = values[kRows];
  values[kDensity] = values[kHint] / values[kWidth];
}

const OperatorDefinition kToy = {kToyManifest, kToyTable, complete};
const std::array<const OperatorDefinition*, 1> kDefinitions = {&kToy};

}  // namespace

SourceTree toy_sources() {
  SourceTree sources = builtin_sources();
  sources[kToyManifest] = kManifest;
  sources[kToyTable] = R"({"schema": 1, "op": "toy", "rules": [{"id": "default", "use": ["anywhere"]}]})";
  sources[kToyKernel] = kKernel;
  return sources;
}

Definitions toy_definitions() { return kDefinitions; }

std::string toy_table(std::string_view rules) {
  return fmt::format("{{\"schema\": 1, \"op\": \"toy\", \"rules\": [\n{}\n]}}", rules);
}

FeatureValues toy_call(double rows, double width) {
  FeatureValues values = unknown_features();
  values[kRows] = rows;
  values[kWidth] = width;
  return values;
}

std::unique_ptr<Engine> ToyFixture::start() const {
  Settings settings(options);
  settings.cache.patience = patience;
  return std::make_unique<Engine>(std::move(settings), sources, toy_definitions());
}

void ToyFixture::override_with(std::string_view rules) {
  options.route_files.push_back(
      scratch.write(fmt::format("user{}.json", options.route_files.size()), toy_table(rules)));
}

const Kernel& call_toy(Engine& engine, std::string_view program, int device, FeatureValues values) {
  const Operator& op = engine.registry().defined_by(kToy);
  op.check_and_complete(values);
  Device& gpu = engine.device(device);
  const Kernel& kernel = engine.select(gpu, op, values, program);
  const ContextScope scope = gpu.enter();
  const int* out = nullptr;
  kernel.launch({1}, &out, {});
  return kernel;
}

Binary prepare_toy(Engine& engine, std::string_view program, std::string_view arch) {
  const Program& found = engine.registry().defined_by(kToy).program(program);
  return engine.store().prepare(found, found.builds_for(Platform::parse(arch).targets));
}

}  // namespace ingot::test
