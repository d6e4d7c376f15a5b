#pragma once

#include "runtime/engine/engine.h"

namespace ingot {

// With the built-in operators.
std::shared_ptr<Engine> make_engine(Settings settings);

}  // namespace ingot
