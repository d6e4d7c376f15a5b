// The calls that a dense layer makes of other operators, whose own tables pick their kernels.
#pragma once

#include "runtime/ops/linear/layer.h"

namespace ingot::ops::linear {

std::vector<FeatureValues> features_of_steps(const Program& program, const FeatureValues& completed);

// These two take the layer as the prologue leaves it.
GroupedFp8GemmArgs grouped_product(const Layer& layer, const std::int32_t* indptr);
// Its workspace is what follows the layer's map.
MmFp4Args fp4_product(const Layer& layer);

// 0 unless the layer runs on mm_fp4. Then it refuses, under the layer's names, what that would, and loads the
// program.
std::int64_t fp4_workspace_bytes(Runtime& runtime, PackedLinearArgs args, const Launch& launch);

}  // namespace ingot::ops::linear
