#pragma once

#include "runtime/engine/registry.h"

namespace ingot::ops::linear {

extern const OperatorDefinition kDefinition;

}  // namespace ingot::ops::linear
