#include "tests/gpu/testbed.h"

#include <fmt/core.h>

namespace ingot::test {
namespace {

std::set<std::string> proven;

}  // namespace

std::unique_ptr<Testbed> Testbed::open() {
  try {
    auto testbed = std::make_unique<Testbed>();
    if (!testbed->programs().empty()) return testbed;
    skip("there are no programs for " + testbed->gpu.environment().gpu_name);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::driver_unavailable && error.code() != ErrorCode::unsupported_device) throw;
    skip(error.what());
  }
  return nullptr;
}

Strings Testbed::programs() {
  const Manifest& manifest = engine_of(runtime).registry().named("grouped_fp8_gemm").manifest;
  return names_of(gpu.environment().programs_of(manifest),
                  [](const Program* program) { return program->id; });
}

Launch Testbed::pinned(const std::string& program) const {
  Launch launch = gpu.launch();
  launch.program = program;
  return launch;
}

void Testbed::vouch_for_loaded_programs() const {
  for (const LoadedProgram& loaded : runtime.loaded_programs()) {
    proven.insert(fmt::format(
        R"(    {{"op": "{}", "program": "{}", "target": "{}", "key": "{}", "status": "ran", "gpu": "{}"}})",
        loaded.op, loaded.program, loaded.target, loaded.key, gpu.environment().gpu_name));
  }
}

std::string proof_record() {
  return fmt::format("{{\n  \"schema\": 1,\n  \"records\": [\n{}\n  ]\n}}\n",
                     join({proven.begin(), proven.end()}, ",\n"));
}

}  // namespace ingot::test
