#pragma once

#include "runtime/engine/engine.h"
#include "tools/cli/commands.h"

namespace ingot::cli {

int explain_model(const Arguments& arguments, Engine& engine);

// Whole operators, since that is what the plug-ins preload.
Strings operators_of_model(const Arguments& arguments, const Registry& registry);

}  // namespace ingot::cli
