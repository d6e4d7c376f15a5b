#include "ingot/runtime.h"

#include "runtime/ops/grouped_fp8_gemm/operator.h"

namespace ingot {
namespace {

constexpr std::array kBuiltinOperators = {&ops::grouped_fp8_gemm::kDefinition};

}  // namespace

Runtime::Runtime(const RuntimeOptions& options)
    : engine_(std::make_unique<Engine>(Settings(options), builtin_sources(), kBuiltinOperators)) {}

Runtime::~Runtime() = default;
Runtime::Runtime(Runtime&&) noexcept = default;
Runtime& Runtime::operator=(Runtime&&) noexcept = default;

void Runtime::preload(int device, std::string_view op) { engine_of(*this).preload(device, op); }

Counters Runtime::counters() const { return engine_ ? engine_->counters() : Counters{}; }

std::vector<LoadedProgram> Runtime::loaded_programs() const {
  return engine_ ? engine_->loaded_programs() : std::vector<LoadedProgram>{};
}

const char* version() noexcept { return INGOT_VERSION; }

}  // namespace ingot
