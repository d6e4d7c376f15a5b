#include "tests/gpu/subject.h"

#include "runtime/inspect/report.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace ingot::test {

// The files under tests/gpu/model.
SourceTree model_sources();

namespace {

namespace gemm = ops::grouped_fp8_gemm;

Launch launch_of(const Subject& subject, int max_sms) {
  Launch launch = subject.gpu->launch();
  launch.max_sms = max_sms;
  launch.program = subject.id();
  return launch;
}

}  // namespace

model::Report Subject::run_on_model(const GroupedFp8GemmArgs& args, int max_sms) const {
  const Launch launch = launch_of(*this, max_sms);
  const gemm::Call call(*engine, args, launch);
  CUmodule module = nullptr;
  CUdeviceptr address = 0;
  model::Report report{};
  INGOT_CUDA(*gpu, cuFuncGetModule, &module, call.kernel->function());
  INGOT_CUDA(*gpu, cuModuleGetGlobal, &address, nullptr, module, "tcgen05_report");
  INGOT_CUDA(*gpu, cuMemsetD8Async, address, 0, sizeof(report), gpu->stream());
  launch_once(call, launch);
  INGOT_CUDA(*gpu, cuMemcpyDtoHAsync, &report, address, sizeof(report), gpu->stream());
  gpu->synchronize();
  return report;
}

void Subject::run(const GroupedFp8GemmArgs& args, int max_sms) const {
  if (!modelled) {
    const Launch launch = launch_of(*this, max_sms);
    return launch_once(gemm::Call(*engine, args, launch), launch);
  }
  const model::Report report = run_on_model(args, max_sms);
  Strings faults;
  for (const auto& [flag, name] : model::kFaultNames) {
    if ((report.faults & flag) != 0) faults.emplace_back(name);
  }
  INFO(id() << " on the model: " << join(faults));
  CHECK(report.faults == 0);
  CHECK(report.leaked_columns == 0);
}

ModelEngine::ModelEngine(const bench::Gpu& gpu, const std::vector<Edit>& edits) : gpu_(gpu) {
  SourceTree sources = builtin_sources();
  sources.merge(model_sources());
  sources["kernels/common/tcgen05.cuh"] = sources.at("tests/gpu/model/tcgen05.cuh");
  const auto replace = [&](std::string_view file, std::string text) {
    sources[file] = texts_[file] = std::move(text);
  };

  Report manifest = Report::parse(sources.at(gemm::kDefinition.manifest));
  Report programs = Report::array();
  Strings ids;
  for (Report program : manifest["programs"]) {
    if (!program["targets"].contains("sm_100f")) continue;
    program["targets"] =
        Report::object({{name_of(gpu.environment().targets.front()), program["targets"]["sm_100f"]}});
    programs.push_back(program);
    ids.push_back(program["id"]);
  }
  manifest["programs"] = programs;
  replace(gemm::kDefinition.manifest, manifest.dump());
  const Report rule = {{"id", "any"}, {"use", ids}};
  replace(gemm::kDefinition.table,
          Report{{"schema", 1}, {"op", manifest["op"]}, {"rules", Report::array({rule})}}.dump());

  for (const Edit& edit : edits) {
    std::string text(sources.at(edit.file));
    const std::size_t place = text.find(edit.from);
    INFO(edit.file << " must hold " << edit.from);
    REQUIRE(place != std::string::npos);
    replace(edit.file, text.replace(place, edit.from.size(), edit.to));
  }
  static constexpr std::array kGemmAlone = {&gemm::kDefinition};
  engine_ = std::make_unique<Engine>(Settings(shared_cache_options()), sources, kGemmAlone);
}

Subject ModelEngine::subject(std::string_view id) {
  return {&gpu_, engine_.get(), &engine_->registry().defined_by(gemm::kDefinition).program(id), true};
}

}  // namespace ingot::test
