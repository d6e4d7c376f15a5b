// One rank's end of a group of GPUs that all-reduce together. docs/allreduce.md has the rest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "ingot/input_type.h"
#include "ingot/runtime.h"

struct ncclComm;  // what ncclComm_t points to

namespace ingot {

namespace comm {
class Group;
}

// Fills `all` with the `bytes` at each rank's `mine`, in the order of the ranks. All are in host memory. It
// may throw.
using AllGather = std::function<void(const void* mine, void* all, std::size_t bytes)>;

struct CommunicatorOptions {
  int rank = 0;
  int world = 1;           // 1 to 16
  AllGather all_gather{};  // used only during set-up, and not needed for one rank

  // The largest message, up to 1 GiB. Any other of no more bytes fits too. Every rank gives the same size.
  std::int64_t max_tokens = 0;
  std::int64_t hidden = 0;
  InputType type = InputType::bf16;

  int device = kCurrentDevice;
  // The SMs that a call may fill; 0 means all, or all of the current green context, and the least of all
  // ranks holds. Ranks that are streams of one GPU must leave room for each other.
  int max_sms = 0;
  // A call over peer memory that is still waiting after this long gives up.
  double timeout_seconds = 60;

  // Of the same ranks, and the caller's to destroy, after this communicator or its detach_nccl(). It takes
  // large messages, and all if the ranks cannot share memory; without it, set-up then fails.
  ncclComm* nccl_comm = nullptr;
  // On any rank, this leaves all with NCCL alone.
  bool no_peer_memory = false;
  // Set-up loads every operator's programs, since a load beside a waiting all-reduce can stall both until the
  // timeout. With this it loads only the all-reduce's.
  bool no_preload = false;
};

// Copies share one workspace, which is freed with the last of them and of their prepared calls. Let that be
// after this rank's kernels have finished and its graphs are gone. It waits up to 5 s for ranks of other
// processes to do the same.
class INGOT_API Communicator {
 public:
  // Every rank calls this at once, each on a thread of its own. It loads all programs, and returns only when
  // every rank is ready. If one fails, all throw: that one its own Error, and the others Error(peer_failed).
  Communicator(Runtime& runtime, const CommunicatorOptions& options);

  [[nodiscard]] int rank() const;
  [[nodiscard]] int world() const;
  [[nodiscard]] int device() const;
  // Why the ranks do not share memory, and so use NCCL; empty if they do. A zero byte follows it.
  [[nodiscard]] std::string_view why_no_peer_memory() const;

  // Throws Error(peer_failed), naming the rank, if a call that has run gave up. It does not wait for the GPU,
  // so call it after synchronising. From then on every call throws the same: make a new communicator.
  void check() const;

  // Ends all use of `nccl_comm`, so that the caller may destroy it. Every rank does this between the same two
  // calls. Those that need NCCL are then refused.
  void detach_nccl() const;

 private:
  friend const std::shared_ptr<comm::Group>& group_of(const Communicator& communicator);

  std::shared_ptr<comm::Group> group_;
};

}  // namespace ingot
