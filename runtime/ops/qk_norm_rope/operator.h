#pragma once

#include "runtime/engine/registry.h"

namespace ingot::ops::qk_norm_rope {

extern const OperatorDefinition kDefinition;

}  // namespace ingot::ops::qk_norm_rope
