#include "runtime/ops/grouped_fp8_gemm/operator.h"

namespace ingot {

void grouped_fp8_gemm(Runtime& runtime, const GroupedFp8GemmArgs& args, const Launch& launch) {
  ops::grouped_fp8_gemm::Call(engine_of(runtime), args, launch).enqueue(launch);
}

}  // namespace ingot
