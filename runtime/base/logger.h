#pragma once

#include <mutex>
#include <set>
#include <string>

#include "ingot/log.h"

namespace ingot {

// Hands messages to a callback, one at a time, each as one printable line.
class Logger {
 public:
  explicit Logger(LogCallback callback) : callback_(std::move(callback)) {}

  void info(std::string_view message);
  // Only the first warning on each topic is passed on; returns whether this was it.
  bool warn_once(const std::string& topic, std::string_view message);

 private:
  void emit(LogLevel level, std::string_view message) noexcept;

  LogCallback callback_;
  std::mutex mutex_;
  std::set<std::string> warned_topics_;
};

LogCallback log_to_stderr(LogLevel threshold);

}  // namespace ingot
