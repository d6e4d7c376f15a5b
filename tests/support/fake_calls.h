// For calls over the fake driver.
#pragma once

#include "tests/support/fake_driver.h"
#include "tests/support/scratch.h"

namespace ingot::test {

// Never read: the fake driver runs nothing.
template <class T = void>
T* address(std::uintptr_t value) {
  return reinterpret_cast<T*>(value);  // NOLINT(performance-no-int-to-ptr)
}

// One of many that lie too far apart for any operands to overlap.
template <class T = void>
T* apart(std::uintptr_t index, std::uintptr_t offset = 0) {
  return address<T>((index << 44) + offset);
}

inline RuntimeOptions fake_options() {
  RuntimeOptions options = shared_cache_options();
  options.driver = INGOT_FAKE_DRIVER;
  return options;
}

}  // namespace ingot::test
