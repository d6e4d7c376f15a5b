#include "tests/gpu/subject.h"

#include "runtime/inspect/report.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "runtime/ops/mm_fp4/operator.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace ingot::test {

// The files under tests/gpu/model.
SourceTree model_sources();

namespace {

namespace gemm = ops::grouped_fp8_gemm;
namespace fp4 = ops::mm_fp4;

constexpr std::array kModelled = {&gemm::kDefinition, &fp4::kDefinition};

Launch launch_of(const Subject& subject, int max_sms) {
  Launch launch = subject.gpu->launch();
  launch.max_sms = max_sms;
  launch.program = subject.id();
  return launch;
}

template <class Call>
model::Report launch_and_report(const bench::Gpu& gpu, const Call& call, const Launch& launch) {
  CUmodule module = nullptr;
  CUdeviceptr address = 0;
  model::Report report{};
  INGOT_CUDA(gpu, cuFuncGetModule, &module, call.kernel->function());
  INGOT_CUDA(gpu, cuModuleGetGlobal, &address, nullptr, module, "tcgen05_report");
  INGOT_CUDA(gpu, cuMemsetD8Async, address, 0, sizeof(report), gpu.stream());
  launch_once(call, launch);
  INGOT_CUDA(gpu, cuMemcpyDtoHAsync, &report, address, sizeof(report), gpu.stream());
  gpu.synchronize();
  return report;
}

}  // namespace

model::Report Subject::run_on_model(const GroupedFp8GemmArgs& args, int max_sms) const {
  const Launch launch = launch_of(*this, max_sms);
  return launch_and_report(*gpu, gemm::Call(*engine, args, launch), launch);
}

model::Report Subject::run_on_model(const MmFp4Args& args, int max_sms) const {
  const Launch launch = launch_of(*this, max_sms);
  const fp4::Call call(*engine, args, launch);
  call.check_memory(args.workspace_bytes);
  return launch_and_report(*gpu, call, launch);
}

std::int64_t Subject::workspace_bytes(const MmFp4Args& args) const {
  return fp4::Call(*engine, args, launch_of(*this, 0)).workspace_bytes();
}

void Subject::run(const GroupedFp8GemmArgs& args, int max_sms) const {
  if (!modelled) {
    const Launch launch = launch_of(*this, max_sms);
    return launch_once(gemm::Call(*engine, args, launch), launch);
  }
  INFO(id());
  check_sound(run_on_model(args, max_sms));
}

std::string complaint_of(Engine& engine) {
  try {
    engine.check();
    return {};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_data) throw;
    return error.what();
  }
}

void check_sound(const model::Report& report) {
  Strings faults;
  for (const auto& [flag, name] : model::kFaultNames) {
    if ((report.faults & flag) != 0) faults.emplace_back(name);
  }
  INFO("on the model: " << join(faults));
  CHECK(report.faults == 0);
  CHECK(report.leaked_columns == 0);
}

bool uses_tcgen05(std::string_view source) { return source.find("sm100_") != std::string_view::npos; }

ModelSources::ModelSources(Target target, const std::vector<Edit>& edits) : tree_(builtin_sources()) {
  // The tuned tables name Hopper's programs.
  std::erase_if(tree_, [](const auto& file) { return file.first.starts_with("routes/sm_"); });
  tree_.merge(model_sources());
  tree_["kernels/common/tcgen05.cuh"] = tree_.at("tests/gpu/model/tcgen05.cuh");
  for (const OperatorDefinition* definition : kModelled) retarget(*definition, target);
  for (const Edit& edit : edits) {
    std::string text(tree_.at(edit.file));
    const std::size_t place = text.find(edit.from);
    INFO(edit.file << " must hold " << edit.from);
    REQUIRE(place != std::string::npos);
    replace(edit.file, text.replace(place, edit.from.size(), edit.to));
  }
}

std::unique_ptr<Engine> ModelSources::new_engine() const {
  return std::make_unique<Engine>(Settings(shared_cache_options()), tree_, kModelled);
}

void ModelSources::replace(std::string_view file, std::string text) {
  tree_[file] = texts_[file] = std::move(text);
}

// Hopper's programs and those of libraries are left out, and helpers stay as they are.
void ModelSources::retarget(const OperatorDefinition& definition, Target target) {
  Report manifest = Report::parse(tree_.at(definition.manifest));
  Report programs = Report::array();
  Strings ids;
  for (Report program : manifest["programs"]) {
    const std::string source = program.value("source", "");
    if (source.empty() || source.starts_with("sm90_")) continue;
    if (uses_tcgen05(source)) {
      program["targets"] = Report::object({{name_of(target), program["targets"]["sm_100f"]}});
      ids.push_back(program["id"]);
    }
    programs.push_back(program);
  }
  manifest["programs"] = programs;
  replace(definition.manifest, manifest.dump());
  const Report rule = {{"id", "any"}, {"use", ids}};
  replace(definition.table,
          Report{{"schema", 1}, {"op", manifest["op"]}, {"rules", Report::array({rule})}}.dump());
}

Subject ModelEngine::subject(std::string_view id) {
  const Program* program = engine_->registry().defined_by(fp4::kDefinition).manifest.find(id);
  if (program == nullptr) program = &engine_->registry().defined_by(gemm::kDefinition).program(id);
  return {&gpu_, engine_.get(), program, true};
}

}  // namespace ingot::test
