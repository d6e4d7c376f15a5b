// What a Communicator is made of: the terms that all ranks agreed on, and the memory that they share.
#pragma once

#include <optional>

#include "kernels/allreduce_fusion/params.h"
#include "runtime/comm/nccl.h"
#include "runtime/comm/peer_memory.h"

namespace ingot::comm {

// The kernels index both mailboxes of 16 ranks with 32 bits.
inline constexpr std::int64_t kLargestMessageBytes = std::int64_t{1} << 30;

// Throws Error(invalid_argument) for E4M3.
int element_bytes(InputType type);

class Group {
 public:
  // Collective: see Communicator.
  Group(Engine& engine, const Operator& op, const CommunicatorOptions& options);

  [[nodiscard]] Engine& engine() const { return *engine_; }
  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] int sms() const { return sms_; }
  [[nodiscard]] bool batch_invariant() const { return batch_invariant_; }
  [[nodiscard]] std::int64_t capacity_bytes() const { return capacity_bytes_; }
  // All but a call's own fields.
  [[nodiscard]] const kernels::allreduce_fusion::Link& link() const { return link_; }

  // Each is empty if that way is open to all ranks.
  [[nodiscard]] const std::string& why_no_peer_memory() const { return why_no_peer_memory_; }
  [[nodiscard]] const std::string& why_no_nccl() const { return why_no_nccl_; }

  [[nodiscard]] const Nccl& nccl() const { return nccl_.value(); }
  void detach_nccl();
  // Where NCCL leaves a sum for the epilogue. It has room for one in FP32.
  [[nodiscard]] void* nccl_scratch() const { return nccl_scratch_.get(); }

  // These throw Error(peer_failed). The first is one load, and so is cheap enough for every call.
  void check_alarm() const;
  void check() const;

 private:
  friend class SetUp;

  std::shared_ptr<Engine> engine_;
  SharedDevice device_;
  int ordinal_ = 0;
  int sms_ = 0;
  bool batch_invariant_ = false;
  std::int64_t capacity_bytes_ = 0;
  kernels::allreduce_fusion::Link link_{};
  Memory verdict_;
  std::optional<PeerMemory> peer_memory_;
  std::optional<Nccl> nccl_;
  Memory nccl_scratch_;
  std::string why_no_peer_memory_;
  std::string why_no_nccl_;
};

}  // namespace ingot::comm
