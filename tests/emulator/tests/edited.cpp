#include "tests/emulator/tests/edited.h"

#include <algorithm>

#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "runtime/ops/mm_fp4/operator.h"

namespace ingot::test {

// The kernels and the manifest in this folder.
SourceTree emulator_test_sources();

namespace {

const OperatorDefinition kOwnKernels = {"tests/emulator/tests/manifest.json", {}};
constexpr std::array kEdited = {&ops::grouped_fp8_gemm::kDefinition, &ops::mm_fp4::kDefinition, &kOwnKernels};

}  // namespace

EditedEngine::EditedEngine(const bench::Gpu& gpu, const std::vector<Edit>& edits) : gpu_(gpu) {
  SourceTree tree = builtin_sources();
  tree.merge(emulator_test_sources());
  // Some tuned tables are of the operators that are left out.
  std::erase_if(tree, [](const auto& file) { return file.first.starts_with("routes/sm_"); });
  for (const Edit& edit : edits) {
    std::string text(tree.at(edit.file));
    const std::size_t place = text.find(edit.from);
    INFO(edit.file << " must hold " << edit.from);
    REQUIRE(place != std::string::npos);
    tree[edit.file] = texts_[edit.file] = text.replace(place, edit.from.size(), edit.to);
  }
  engine_ = std::make_unique<Engine>(Settings(shared_cache_options()), tree, kEdited);
}

Subject EditedEngine::subject(std::string_view id) {
  const Program* program = engine_->registry().defined_by(ops::mm_fp4::kDefinition).manifest.find(id);
  if (program == nullptr)
    program = &engine_->registry().defined_by(ops::grouped_fp8_gemm::kDefinition).program(id);
  return {&gpu_, engine_.get(), program};
}

void EditedEngine::launch(std::string_view id, unsigned blocks, const void* params) {
  const Operator& op = engine_->registry().defined_by(kOwnKernels);
  engine_->device(0).kernel(op, op.program(id)).launch({blocks}, params, gpu_.launch());
}

std::string report_of(const bench::Gpu& gpu, const std::function<void()>& action) {
  try {
    action();
    gpu.synchronize();
    return {};
  } catch (const Error& error) {
    if (!contains(error.what(), "the emulator found a fault")) throw;
    return error.what();
  }
}

void check_report(const std::string& report, const std::vector<std::string_view>& any_of) {
  INFO("the report: " << report);
  CHECK((any_of.empty() ? report.empty()
                        : std::ranges::any_of(any_of, [&](auto part) { return contains(report, part); })));
}

emulator::Counts counts_of(const bench::Gpu& gpu, const std::function<void()>& action) {
  const auto take_counts = INGOT_SYMBOL(gpu.driver().library, emulator_take_counts);
  emulator::Counts counts;
  gpu.synchronize();
  take_counts(&counts);
  action();
  gpu.synchronize();
  take_counts(&counts);
  return counts;
}

}  // namespace ingot::test
