#pragma once

#include "runtime/base/files.h"

namespace ingot {

// Several times what one compile takes.
inline constexpr double kBytesPerCompile = 512.0 * 1024 * 1024;

// How many compiles may run at once within `cpus`, the free memory and the control group's limits.
// `root` is where /proc and /sys are.
int compile_job_limit(int cpus, const fs::path& root = "/");

// Those that this process may run on.
int usable_cpus();

}  // namespace ingot
