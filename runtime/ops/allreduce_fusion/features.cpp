#include "runtime/ops/allreduce_fusion/features.h"

#include "runtime/base/error.h"
#include "runtime/comm/group.h"
#include "runtime/ops/allreduce_fusion/epilogue.h"

namespace ingot::ops::allreduce_fusion {
namespace {

using kernels::allreduce_fusion::kMaxRowVectors;
using kernels::allreduce_fusion::kVectorBytes;

// An H100's, for a shape that does not say.
constexpr double kUsualSms = 132;

void complete(FeatureValues& values) {
  const auto type = static_cast<InputType>(values[kType]);
  check_row(static_cast<AllreducePattern>(values[kPattern]), static_cast<std::int64_t>(values[kHidden]),
            type);
  if (std::isnan(values[kSms])) values[kSms] = kUsualSms;
  values[kVectors] = values[kHidden] * comm::element_bytes(type) / kVectorBytes;
  values[kBytes] = values[kTokens] * values[kVectors] * kVectorBytes;
  values[kTokensPerSm] = values[kTokens] / values[kSms];
}

}  // namespace

// Two-shot needs two ranks, and an algorithm needs its transport.
const OperatorDefinition kDefinition = {.manifest = "kernels/allreduce_fusion/manifest.json",
                                        .table = "routes/allreduce_fusion.json",
                                        .complete_features = complete,
                                        .partial = true};

void check_row(AllreducePattern pattern, std::int64_t hidden, InputType type) {
  const std::int64_t per_vector = std::int64_t{kVectorBytes} / comm::element_bytes(type);
  if (hidden < 1 || hidden > kMaxRowVectors * per_vector) {
    refuse("hidden", "must be from 1 to {} for this type, not {}", kMaxRowVectors * per_vector, hidden);
  }
  if (quantizer_of(pattern) == Quantizer::kNvfp4 && hidden % kernels::fp4_block(false) != 0) {
    refuse("hidden", "must be a multiple of 16 for NVFP4, not {}", hidden);
  }
  if (hidden % per_vector != 0)
    refuse("hidden", "must be a multiple of {} (16 bytes), not {}", per_vector, hidden);
}

}  // namespace ingot::ops::allreduce_fusion
