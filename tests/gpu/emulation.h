// The GPU suite on the emulator of tests/emulator.
#pragma once

#include <optional>
#include <string_view>

#include "runtime/base/architecture.h"

namespace ingot::test {

// Points this process and its children at the emulator, posing as a GPU that takes that target. Call it
// before any driver is opened. False if no NVRTC here knows the target.
bool emulate(std::string_view target);

// Nothing on a GPU.
std::optional<Target> emulated_target();

// For the tests that prove programs, which must be quick on the emulator too.
template <class T>
T sized(T on_gpu, T on_emulator) {
  return emulated_target() ? on_emulator : on_gpu;
}

}  // namespace ingot::test
