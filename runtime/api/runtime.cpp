#include "ingot/runtime.h"

#include "runtime/api/engines.h"
#include "runtime/base/stopwatch.h"
#include "runtime/inspect/prewarm_report.h"
#include "runtime/inspect/route_report.h"
#include "runtime/ops/allreduce_fusion/features.h"
#include "runtime/ops/fp4_quantize/operator.h"
#include "runtime/ops/fp8_quantize/operator.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "runtime/ops/linear/operator.h"
#include "runtime/ops/mm_fp4/operator.h"
#include "runtime/ops/moe/decode.h"
#include "runtime/ops/moe/layer_route.h"
#include "runtime/ops/moe/packed.h"
#include "runtime/ops/moe/routing.h"
#include "runtime/ops/qk_norm_rope/operator.h"
#include "runtime/ops/sampling/operator.h"

namespace ingot {
namespace {

constexpr std::array kBuiltinOperators = {&ops::grouped_fp8_gemm::kDefinition,
                                          &ops::fp8_quantize::kDefinition,
                                          &ops::sampling::kDefinition,
                                          &ops::mm_fp4::kDefinition,
                                          &ops::fp4_quantize::kDefinition,
                                          &ops::allreduce_fusion::kDefinition,
                                          &ops::moe::kDefinition,
                                          &ops::moe_experts::kDefinition,
                                          &ops::moe_decode::kDefinition,
                                          &ops::moe_layer::kDefinition,
                                          &ops::linear::kDefinition,
                                          &ops::qk_norm_rope::kDefinition};

}  // namespace

std::shared_ptr<Engine> make_engine(Settings settings) {
  return std::make_shared<Engine>(std::move(settings), builtin_sources(), kBuiltinOperators);
}

Runtime::Runtime(const RuntimeOptions& options) : engine_(make_engine(Settings(options))) {}

Runtime::~Runtime() = default;
Runtime::Runtime(Runtime&&) noexcept = default;
Runtime& Runtime::operator=(Runtime&&) noexcept = default;

void Runtime::preload(int device, std::string_view op) { engine_of(*this).preload(device, op); }

std::string Runtime::prewarm(const PrewarmRequest& request) {
  const Stopwatch stopwatch;
  Engine& engine = engine_of(*this);
  PrewarmPlan plan = plan_prewarm(engine, request);
  run_plan(engine, request, plan);
  require_success(plan);
  return text_of(prewarm_report(plan, stopwatch.seconds()));
}

std::string Runtime::dump_routes(std::string_view op, std::string_view arch) {
  return text_of(dump_report(engine_of(*this), std::string(op), std::string(arch)));
}

std::string Runtime::explain_route(std::string_view op, std::string_view shape, std::string_view arch) {
  return text_of(
      Explanation(engine_of(*this), std::string(op), split(shape, " \t\n"), std::string(arch)).report());
}

void Runtime::check() { engine_of(*this).check(); }

Counters Runtime::counters() const { return engine_ ? engine_->counters() : Counters{}; }

std::vector<LoadedProgram> Runtime::loaded_programs() const {
  return engine_ ? engine_->loaded_programs() : std::vector<LoadedProgram>{};
}

const char* version() noexcept { return INGOT_VERSION; }

}  // namespace ingot
