// One rank's view of every rank's region.
#pragma once

#include <vector>

#include "runtime/comm/region.h"

namespace ingot::comm {

// The device's context must be current for all but the destructor.
class PeerMemory {
 public:
  explicit PeerMemory(std::shared_ptr<Region> own) : own_(std::move(own)) {}

  // Maps the next rank's region, this rank's own too, or throws Error with the reason.
  void reach(const SharedDevice& device, const RegionTicket& ticket);

  // A link may map and yet lose stores. So every rank writes to all, and once all have, each looks for the
  // first rank that it has not heard from. That is size() if there is none.
  void greet_as(std::size_t rank) const;
  [[nodiscard]] std::size_t first_unheard() const;

  [[nodiscard]] const Region& own() const { return *own_; }
  [[nodiscard]] std::size_t size() const { return controls_.size(); }
  [[nodiscard]] kernels::allreduce_fusion::Control* operator[](std::size_t rank) const {
    return controls_[rank];
  }

 private:
  // Destroyed from the last up, so that a rank unmaps before it waits for others to. Ranks of one process own
  // each other's regions, so only the last of them waits, and one thread can destroy them in turn.
  std::shared_ptr<Region> own_;
  std::vector<std::shared_ptr<Region>> of_this_process_;
  std::vector<Memory> of_other_processes_;
  std::vector<kernels::allreduce_fusion::Control*> controls_;  // by rank
};

}  // namespace ingot::comm
