// Where an expert's two packed matrices lie, or a dense layer's one, and the operator whose kernel writes
// them.
#pragma once

#include "kernels/moe_experts/fp4_matrix.h"
#include "kernels/moe_experts/params.h"
#include "runtime/ops/declared_call.h"

namespace ingot::ops::moe_experts {

extern const OperatorDefinition kDefinition;

// In the order of the manifest.
enum class Job { few_rows, many_rows, many_fp8_rows, quantize, pack, widen, pack_fp4 };
enum LaunchParam : std::size_t { kWgmma, kQuantized, kTileM, kWarps };

inline FeatureValues features_of(Job job, InputType type) { return features_from(job, type); }

struct ExpertLayout {
  // Of values that are in their declared ranges. Throws Error(invalid_argument), naming `prefix` and a field.
  explicit ExpertLayout(const PackedExperts& experts, std::string_view prefix = "");

  [[nodiscard]] std::int64_t bytes() const {
    return static_cast<std::int64_t>(gate_up.bytes() + down.bytes());
  }

  kernels::gemm::PackedLayout gate_up;
  kernels::gemm::PackedLayout down;
};

// Whether FP8 MMAs can take the codes as they are.
bool fits_fp8_mma(const PackedExperts& experts);

// The same checks, and that of `expert_bytes`.
void check_packed(const PackedExperts& experts, std::string_view prefix = "");

// If the matrix is packed for mm_fp4. Its layout then gives only its format and sizes.
std::optional<kernels::moe_experts::Fp4Matrix> fp4_matrix_of(const PackedMatrix& matrix);

// As check_packed(), with `data_bytes`.
kernels::gemm::PackedLayout checked_layout(const PackedMatrix& matrix);

}  // namespace ingot::ops::moe_experts
