#pragma once

#include <array>
#include <atomic>

#include "runtime/driver/driver.h"

namespace ingot {

// Keeps launches that could overlap in time off the one workspace that a call was prepared with. Only one
// stream's order is known to keep them apart, so the first stream to use it has it for good. A capture runs
// nothing, so captures have a stream of their own.
class WorkspaceClaim {
 public:
  // Held while the call's kernels are enqueued, since another thread's could come between them.
  class Hold {
   public:
    // Throws Error(invalid_argument).
    Hold(WorkspaceClaim& claim, const Driver& driver, CUstream stream);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { claim_.held_.clear(std::memory_order_release); }

   private:
    WorkspaceClaim& claim_;
  };

 private:
  std::atomic_flag held_;
  std::array<std::atomic<const void*>, 2> streams_{};  // of launches, and of captures
};

}  // namespace ingot
