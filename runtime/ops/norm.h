// The settings of an RMSNorm.
#pragma once

#include <cmath>

#include "runtime/base/error.h"

namespace ingot::ops {

inline void check_norm_settings(float eps, float weight_bias) {
  if (!(eps >= 0) || !std::isfinite(eps)) refuse("eps", "must be finite and not negative, not {}", eps);
  if (!std::isfinite(weight_bias)) refuse("weight_bias", "must be finite, not {}", weight_bias);
}

}  // namespace ingot::ops
