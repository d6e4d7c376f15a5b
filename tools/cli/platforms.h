#pragma once

#include "runtime/engine/engine.h"
#include "tools/cli/commands.h"

namespace ingot::cli {

// What --arch names, or else the architectures of this host's GPUs.
std::vector<Platform> platforms_of(const Arguments& arguments, Engine& engine);

// The first of this host's GPUs that the platform stands for, if there is one.
std::optional<Environment> local_gpu(const Platform& platform, Engine& engine);

}  // namespace ingot::cli
