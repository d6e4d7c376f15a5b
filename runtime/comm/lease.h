// Keeps a process from freeing memory that another still maps, which CUDA leaves undefined. Those that map it
// share a lock on a file, so they can let go after unmapping, and a process that dies lets go too.
#pragma once

#include <array>

#include "runtime/base/files.h"

namespace ingot::comm {

using LeaseName = std::array<char, 40>;

// Held for as long as the memory is mapped.
class Lease {
 public:
  // Throws Error(io_failed).
  explicit Lease(const LeaseName& name);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

 private:
  File file_;
};

// The side of the memory's owner.
class Lessor {
 public:
  // If the file cannot be made, only those who ask for a lease hear of it.
  explicit Lessor(std::uint64_t id);
  Lessor(const Lessor&) = delete;
  Lessor& operator=(const Lessor&) = delete;
  ~Lessor() { stop_leasing(); }

  [[nodiscard]] const LeaseName& name() const { return name_; }
  // Removes the file's name, which would outlast a crash.
  void stop_leasing() const;
  // Whether all leases have ended, after waiting for that up to so long.
  [[nodiscard]] bool reclaim(double seconds) const;

 private:
  LeaseName name_{};
  File file_;
};

}  // namespace ingot::comm
