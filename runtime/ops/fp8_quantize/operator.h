#pragma once

#include "runtime/engine/registry.h"

namespace ingot::ops::fp8_quantize {

extern const OperatorDefinition kDefinition;

}  // namespace ingot::ops::fp8_quantize
