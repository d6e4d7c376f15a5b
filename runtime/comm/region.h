// A rank's control block and mailboxes, and what others need to reach them.
#pragma once

#include <array>

#include "kernels/allreduce_fusion/params.h"
#include "runtime/comm/memory.h"

namespace ingot::comm {

// What a rank tells the others of its region.
struct RegionTicket {
  std::uint64_t id = 0;  // random
  std::array<char, 40> host{};
  std::array<char, 16> gpu{};  // its PCI address
  LeaseName lease{};
  CUipcMemHandle handle{};
  CUresult export_result = CUDA_SUCCESS;  // ranks of one process do without the handle
};

// What either algorithm needs for a message of that many vectors.
kernels::u32 mailbox_vectors(std::int64_t message_vectors, int world);

// Its last owner waits a little for other processes to unmap it. If one has not, the memory stays until a
// later region of this process is made or dropped.
class Region {
 public:
  // Empty and ready when it returns. The device's context must be current.
  static std::shared_ptr<Region> create(const SharedDevice& device, kernels::u32 mailbox_vectors,
                                        double patience_seconds);
  // Null unless it is of this process.
  static std::shared_ptr<Region> find(const RegionTicket& ticket);

  [[nodiscard]] const Device& device() const { return *device_; }
  [[nodiscard]] kernels::allreduce_fusion::Control* control() const {
    return static_cast<kernels::allreduce_fusion::Control*>(memory_.get());
  }
  [[nodiscard]] const RegionTicket& ticket() const { return ticket_; }
  [[nodiscard]] const Lessor& lessor() const { return lessor_; }

 private:
  Region(const SharedDevice& device, kernels::u32 mailbox_vectors, std::uint64_t id);

  SharedDevice device_;
  Memory memory_;
  Lessor lessor_;
  RegionTicket ticket_;
};

}  // namespace ingot::comm
