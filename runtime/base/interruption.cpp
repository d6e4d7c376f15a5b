#include "runtime/base/interruption.h"

#include <utility>

namespace ingot {
namespace {

thread_local std::stop_token token_of_thread;

}  // namespace

InterruptionScope::InterruptionScope(std::stop_token token)
    : outer_(std::exchange(token_of_thread, std::move(token))) {}

InterruptionScope::~InterruptionScope() { token_of_thread = std::move(outer_); }

std::stop_token InterruptionScope::token() { return token_of_thread; }

void throw_if_interrupted() {
  if (token_of_thread.stop_requested()) throw Interrupted();
}

}  // namespace ingot
