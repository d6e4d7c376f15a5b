// Barriers in shared memory, whose phases count arrivals and bytes.
#pragma once

#include "tests/emulator/grid.h"

namespace ingot::emulator {

// `bytes` is positive for those that are expected, and negative for those that have come. Throws Fault.
void signal_mbarrier(Block& from, u32 address, u32 arrivals, s64 bytes = 0);

}  // namespace ingot::emulator
