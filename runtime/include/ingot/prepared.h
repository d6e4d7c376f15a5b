// Calls that are checked and routed once, and launched many times.
#pragma once

#include <memory>
#include <string_view>

#include "ingot/runtime.h"

namespace ingot {

class CallPlan;

// What the prepared calls of all operators share. Each keeps its runtime's code loaded.
class INGOT_API PreparedCall {
 public:
  // The ID of the program that it launches; empty if the call has nothing to do. A zero byte follows it.
  [[nodiscard]] std::string_view program() const;

 protected:
  explicit PreparedCall(std::shared_ptr<const CallPlan> plan);
  void enqueue(CUstream_st* stream, const void* pointers) const;

 private:
  friend const CallPlan& plan_of(const PreparedCall& prepared);

  std::shared_ptr<const CallPlan> plan_;
};

// Sizes, strides, device, program, `pdl` and `max_sms` are fixed; the stream is not. Any number of
// threads may launch it at once. A prepared workspace serves one stream, so other launches bring their own.
template <class Pointers>
class Prepared : public PreparedCall {
 public:
  explicit Prepared(std::shared_ptr<const CallPlan> plan) : PreparedCall(std::move(plan)) {}

  // `pointers` replace the prepared ones for this launch only. Throws Error before launching anything.
  void launch(CUstream_st* stream, const Pointers& pointers = {}) const { enqueue(stream, &pointers); }
};

}  // namespace ingot
