#include "tests/gpu/testbed.h"

#include <set>

#include "runtime/catalog/proof.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "tests/emulator/counts.h"

namespace ingot::test {
namespace {

// By key.
std::map<std::string, Proof> proven;

}  // namespace

std::unique_ptr<Testbed> Testbed::open() {
  try {
    auto testbed = std::make_unique<Testbed>();
    // Never destroyed, so that the context is not made anew for each test.
    static auto* const keeper = new Runtime(shared_cache_options());
    engine_of(*keeper).device(0);
    return testbed;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::driver_unavailable && error.code() != ErrorCode::unsupported_device) throw;
    skip(error.what());
  }
  return nullptr;
}

std::vector<Subject> Testbed::subjects(const GroupedFp8GemmArgs& args) {
  Engine& engine = engine_of(runtime);
  const Operator& op = engine.registry().defined_by(ops::grouped_fp8_gemm::kDefinition);
  FeatureValues values = ops::grouped_fp8_gemm::features_of(args);
  op.check_and_complete(values);
  std::vector<Subject> found;
  for (const Program& program : op.manifest.programs) {
    if (can_run(program, gpu.environment(), values)) found.push_back({&gpu, &engine, &program});
  }
  REQUIRE_FALSE(found.empty());
  return found;
}

Strings Testbed::programs() {
  return names_of(subjects({.m = 128, .n = 256, .k = 128, .groups = 1}),
                  [](const Subject& each) { return each.id(); });
}

Launch Testbed::pinned(const std::string& program) const {
  Launch launch = gpu.launch();
  launch.program = program;
  return launch;
}

void Testbed::vouch_for_programs_of(Runtime& other) const {
  Engine& engine = engine_of(other);
  for (const LoadedProgram& loaded : other.loaded_programs()) {
    if (!emulated_target()) {
      proven[loaded.key] = {loaded.key, "ran", gpu.environment().gpu_name};
    } else if (INGOT_SYMBOL(gpu.driver().library, emulator_has_run)(
                   engine.registry().named(loaded.op).program(loaded.program).entry_point().c_str())) {
      proven[loaded.key] = {loaded.key, "modelled", "emulator"};
    }
  }
}

// The libraries' programs do not count, nor do the helpers that only those need.
Strings unproven_programs() {
  Runtime runtime(shared_cache_options());
  const Registry& shipped = engine_of(runtime).registry();
  std::set<std::string> names;
  const auto check = [&](const Program& program) {
    const Build* build = program.build_for(*emulated_target());
    if (build != nullptr && !proven.contains(CompileUnit(shipped.sources(), program, *build).key))
      names.insert(program.name());
  };
  for (const Operator& op : shipped.operators()) {
    for (const Program& program : op.manifest.programs) {
      if (program.helper || !program.has_code() || program.build_for(*emulated_target()) == nullptr) continue;
      check(program);
      for (const std::size_t helper : program.needs) check(op.manifest.programs[helper]);
    }
  }
  return {names.begin(), names.end()};
}

std::string proof_record(const fs::path& earlier) {
  Runtime runtime(shared_cache_options());
  const Registry& shipped = engine_of(runtime).registry();
  ProofRecord record(fs::exists(earlier) ? read_file(earlier)
                                         : std::string(shipped.sources().at(kProofPath)));
  for (const Operator& op : shipped.operators()) {
    for (const Program& program : op.manifest.programs) {
      for (const Build& build : program.builds) {
        const auto proof = proven.find(proof_key(shipped.sources(), op.manifest, program, build));
        if (proof != proven.end()) record.vouch(program, build, proof->second);
      }
    }
  }
  return record.text();
}

}  // namespace ingot::test
