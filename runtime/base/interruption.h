// Stopping long work, such as a prewarm, from another thread.
#pragma once

#include <stdexcept>
#include <stop_token>

namespace ingot {

// Not an Error, so that nothing takes it for a fault to work around.
struct Interrupted : std::runtime_error {
  Interrupted() : std::runtime_error("it was interrupted") {}
};

// For its lifetime, this thread's work can be stopped through the token.
class InterruptionScope {
 public:
  explicit InterruptionScope(std::stop_token token);
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;
  ~InterruptionScope();

  // This thread's, to hand on to its helpers.
  static std::stop_token token();

 private:
  std::stop_token outer_;
};

void throw_if_interrupted();

}  // namespace ingot
