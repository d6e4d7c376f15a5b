// What the runtime gives every kernel as its second argument. Host and device both compile this file.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels {

// Why a kernel made an output invalid. runtime/engine/invalid_data.cpp has the words for each.
enum class Cause : u32 {
  kLabel,
  kRowCount,
  kRowOffsets,
  kExpertId,
  kSlotRow,
  kUnequalWeightScales,
  kScaleNotPackable,

  kNotFinite,
  kGlobalScale,

  kRowIndex,
  kScore,
  kNoToken,
  kSetting,
  kDraftToken,

  kScaleFactor,
  kPeerLate,
  kPeerMismatch,

  kRouterLogit,
  kWeight,

  kCount,
};

struct LaunchState {
  u64* invalid;  // the operator's count for each Cause, in host memory
  bool release_early;
};

}  // namespace ingot::kernels
