#include "tests/gpu/subject.h"

#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "runtime/ops/mm_fp4/operator.h"

namespace ingot::test {
namespace {

namespace gemm = ops::grouped_fp8_gemm;
namespace fp4 = ops::mm_fp4;

Launch launch_of(const Subject& subject, int max_sms) {
  Launch launch = subject.gpu->launch();
  launch.max_sms = max_sms;
  launch.program = subject.id();
  return launch;
}

}  // namespace

void Subject::run(const GroupedFp8GemmArgs& args, int max_sms) const {
  const Launch launch = launch_of(*this, max_sms);
  launch_once(gemm::Call(*engine, args, launch), launch);
}

void Subject::run(const MmFp4Args& args, int max_sms) const {
  const Launch launch = launch_of(*this, max_sms);
  launch_once(fp4::Call(*engine, args, launch), launch);
}

std::int64_t Subject::workspace_bytes(const MmFp4Args& args) const {
  return fp4::Call(*engine, args, launch_of(*this, 0), Nulls::allowed, true).workspace_bytes();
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

}  // namespace ingot::test
