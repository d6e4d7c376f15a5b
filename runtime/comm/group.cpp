#include "runtime/comm/group.h"

#include <atomic>

#include "runtime/comm/set_up.h"
#include "runtime/comm/signature.h"
#include "runtime/engine/argument_checks.h"

namespace ingot::comm {

int element_bytes(InputType type) {
  check_enum("type", type, InputType::fp32, "bf16, fp16 or fp32");
  return type == InputType::fp32 ? 4 : 2;
}

Group::Group(Engine& engine, const Operator& op, const CommunicatorOptions& options)
    : engine_(engine.shared_from_this()) {
  SetUp(*this, op, options).run();
}

void Group::detach_nccl() {
  nccl_.reset();
  if (why_no_nccl_.empty()) why_no_nccl_ = "the NCCL communicator has been detached or destroyed";
}

void Group::check_alarm() const {
  if (link_.verdict == nullptr) return;
  if (const kernels::u64 alarm = std::atomic_ref(*link_.verdict).load(std::memory_order_relaxed)) {
    fail(ErrorCode::peer_failed, "{}", describe_alarm(alarm, static_cast<double>(link_.timeout_ns) / 1e9));
  }
}

void Group::check() const {
  check_alarm();
  if (nccl_) nccl_->check();
}

}  // namespace ingot::comm
