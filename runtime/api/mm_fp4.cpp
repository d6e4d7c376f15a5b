#include "runtime/ops/mm_fp4/formats.h"
#include "runtime/ops/mm_fp4/operator.h"

namespace ingot {

using ops::mm_fp4::Call;

std::int64_t fp4_scale_bytes(Fp4Format format, Fp4ScaleLayout layout, std::int64_t rows, std::int64_t k) {
  constexpr std::int64_t kMost = std::int64_t{1} << 30;
  if (rows < 0 || rows > kMost) refuse("rows", "must be from 0 to {}, not {}", kMost, rows);
  if (k < 0 || k > kMost) refuse("k", "must be from 0 to {}, not {}", kMost, k);
  return static_cast<std::int64_t>(
      ops::mm_fp4::checked_scale_map("layout", format, layout, k).bytes(static_cast<kernels::u32>(rows)));
}

void mm_fp4(Runtime& runtime, const MmFp4Args& args, const Launch& launch) {
  const Call call(engine_of(runtime), args, launch);
  call.check_memory(args.workspace_bytes);
  launch_once(call, launch);
}

std::int64_t mm_fp4_workspace_bytes(Runtime& runtime, const MmFp4Args& args, const Launch& launch) {
  return Call(engine_of(runtime), args, launch, Nulls::allowed).workspace_bytes();
}

PreparedMmFp4 prepare_mm_fp4(Runtime& runtime, const MmFp4Args& args, const Launch& launch) {
  Engine& engine = engine_of(runtime);
  const Call call(engine, args, launch, Nulls::allowed);
  call.check_memory(args.workspace_bytes);
  return PreparedMmFp4(std::make_shared<PlanOf<Call>>(engine, call, launch));
}

}  // namespace ingot
