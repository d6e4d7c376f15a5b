#include "runtime/base/logger.h"

#include <fmt/core.h>

#include "runtime/base/files.h"

namespace ingot {

void Logger::info(std::string_view message) {
  const std::lock_guard lock(mutex_);
  emit(LogLevel::info, message);
}

bool Logger::warn_once(const std::string& topic, std::string_view message) {
  const std::lock_guard lock(mutex_);
  const bool first = warned_topics_.insert(topic).second;
  if (first) emit(LogLevel::warning, message);
  return first;
}

void Logger::emit(LogLevel level, std::string_view message) noexcept {
  try {
    if (callback_) callback_(level, printable(message));
  } catch (...) {
    // A broken log must not fail the call that it describes.
  }
}

LogCallback log_to_stderr(LogLevel threshold) {
  return [threshold](LogLevel level, std::string_view message) {
    if (level < threshold) return;
    const WriteSignalGuard guard;
    fmt::print(stderr, "ingot: {}{}\n", level == LogLevel::warning ? "warning: " : "", message);
  };
}

}  // namespace ingot
