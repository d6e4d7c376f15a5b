// What the emulator tells a test about the kernels that it has run.
#pragma once

#include <cstdint>

namespace ingot::emulator {

struct Counts {
  std::uint64_t multiplies = 0;     // tcgen05.mma instructions
  std::uint64_t multiply_adds = 0;  // in those
  std::uint64_t largest_n = 0;
  std::uint64_t scale_copies = 0;
  std::uint64_t bytes_delivered = 0;  // to shared memory by bulk copies, once for each block that gets them
  std::uint64_t busy_blocks = 0;      // whose tensor cores have multiplied
};

}  // namespace ingot::emulator

extern "C" {
// Since the last call.
[[gnu::visibility("default")]] void emulator_take_counts(ingot::emulator::Counts* counts);
// Whether a kernel of that name has run to its end in this process.
[[gnu::visibility("default")]] bool emulator_has_run(const char* kernel);
}
