// Memory of a device that a communicator owns, and its views of other ranks'.
#pragma once

#include <memory>

#include "runtime/comm/lease.h"
#include "runtime/engine/engine.h"

// A Driver API function that only set-up uses, and so is looked up at each use.
#define INGOT_SETUP_CALL(driver, function, ...) INGOT_SYMBOL((driver).library, function)(__VA_ARGS__)

namespace ingot::comm {

// Keeps the engine, and so the device's context, alive.
using SharedDevice = std::shared_ptr<Device>;

// Freed, or unmapped, with its last owner.
using Memory = std::shared_ptr<void>;

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// These need the device's context current, and throw Error(driver_failed).
Memory allocate(const SharedDevice& device, std::size_t bytes);
// Zeroed host memory that kernels can write, at the same address.
Memory allocate_on_host(const SharedDevice& device, std::size_t bytes);
// Holds the lease until it has unmapped.
Memory map_from_process(const SharedDevice& device, const CUipcMemHandle& handle, const LeaseName& lease);

// Set-up has one of its own, since another communicator's kernels may be waiting on the caller's. The
// device's context must be current.
class SetUpStream {
 public:
  explicit SetUpStream(const Driver& driver);

  void fill(void* memory, unsigned word, std::size_t bytes) const;
  void copy_to_host(void* to, const void* from, std::size_t bytes) const;
  void synchronize() const;

 private:
  const Driver& driver_;
  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace ingot::comm
