#pragma once

#include "runtime/engine/engine.h"

namespace ingot {

// What the list names, or else the architectures of this host's GPUs.
std::vector<Platform> platforms_of(std::string arch, Engine& engine);

// The first of this host's GPUs that the platform stands for, if there is one.
std::optional<Environment> local_gpu(const Platform& platform, Engine& engine);

}  // namespace ingot
