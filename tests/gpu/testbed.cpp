#include "tests/gpu/testbed.h"

#include "runtime/catalog/proof.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"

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
    if (testbed->gpu.environment().architecture == Architecture::sm_90 &&
        environment_variable("INGOT_TEST_NO_MODEL").empty()) {
      testbed->model = std::make_unique<ModelEngine>(testbed->gpu);
    }
    return testbed;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::driver_unavailable && error.code() != ErrorCode::unsupported_device) throw;
    skip(error.what());
  }
  return nullptr;
}

std::unique_ptr<Testbed> Testbed::open_with_model() {
  auto testbed = open();
  if (!testbed || testbed->model) return testbed;
  not_applicable("the model of tcgen05 is not in use");
  return nullptr;
}

std::vector<Subject> Testbed::subjects(const GroupedFp8GemmArgs& args) {
  std::vector<Subject> found;
  const auto add_from = [&](Engine& engine, bool modelled) {
    const Operator& op = engine.registry().defined_by(ops::grouped_fp8_gemm::kDefinition);
    FeatureValues values = ops::grouped_fp8_gemm::features_of(args);
    op.check_and_complete(values);
    for (const Program& program : op.manifest.programs) {
      if (can_run(program, gpu.environment(), values)) found.push_back({&gpu, &engine, &program, modelled});
    }
  };
  add_from(engine_of(runtime), false);
  if (model) add_from(model->engine(), true);
  REQUIRE_FALSE(found.empty());
  return found;
}

Strings Testbed::programs() {
  Strings ids;
  for (const Subject& subject : subjects({.m = 128, .n = 256, .k = 128, .groups = 1})) {
    if (!subject.modelled) ids.push_back(subject.id());
  }
  return ids;
}

Launch Testbed::pinned(const std::string& program) const {
  Launch launch = gpu.launch();
  launch.program = program;
  return launch;
}

void Testbed::vouch_for_loaded_programs() {
  const std::string& name = gpu.environment().gpu_name;
  for (const LoadedProgram& loaded : runtime.loaded_programs())
    proven[loaded.key] = {loaded.key, "ran", name};
  if (!model) return;
  const Registry& shipped = engine_of(runtime).registry();
  for (const LoadedProgram& loaded : model->engine().loaded_programs()) {
    const Program& program = shipped.named(loaded.op).program(loaded.program);
    if (!uses_tcgen05(program.source)) continue;
    // The model ran with the launch of the family's target, so it speaks only for those that share it.
    const Build& family = *program.build_for(Target::sm_100f);
    for (const Build& build : program.builds) {
      if (build.threads != family.threads || build.cluster != family.cluster ||
          build.shared_bytes != family.shared_bytes)
        continue;
      const std::string key = CompileUnit(shipped.sources(), program, build).key;
      proven[key] = {key, "modelled", name};
    }
  }
}

std::string proof_record() {
  Runtime runtime(shared_cache_options());
  const Registry& shipped = engine_of(runtime).registry();
  ProofRecord record(shipped.sources().at(kProofPath));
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
