#include <cstdint>

#include "tests/fuzz/reader.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ingot::fuzz::accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}
