#pragma once

#include <functional>
#include <string_view>

namespace ingot {

enum class LogLevel {
  info = 1,     // each compile and load, with its key and time
  warning = 2,  // something is wrong, and Ingot carries on
};

// Called from whichever thread has something to say, one call at a time, and never by a warm launch.
// It must not call back into the runtime.
using LogCallback = std::function<void(LogLevel, std::string_view)>;

}  // namespace ingot
