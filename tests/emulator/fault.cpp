#include "tests/emulator/fault.h"

#include <array>
#include <cstdarg>
#include <cstdio>

namespace ingot::emulator {

void fail(const char* format, ...) {
  std::array<char, 1024> text{};
  std::va_list values;
  va_start(values, format);
  std::vsnprintf(text.data(), text.size(), format, values);
  va_end(values);
  throw Fault(text.data());
}

}  // namespace ingot::emulator
