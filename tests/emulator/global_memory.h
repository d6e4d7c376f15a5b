// Device memory is the host's, and an access must lie within one allocation, to the byte.
#pragma once

#include <map>
#include <string>

#include "tests/emulator/fault.h"

namespace ingot::emulator {

// Addresses, and where the host keeps their bytes.
struct Window {
  u64 first = 0;
  u64 bytes = 0;
  u8* data = nullptr;

  [[nodiscard]] bool holds(u64 address, u64 count) const {
    return address - first < bytes && count <= bytes - (address - first);
  }
  [[nodiscard]] u8* at(u64 address) const { return data + (address - first); }
};

class GlobalMemory {
 public:
  // These three throw Fault.
  u8* allocate(u64 bytes);
  // Gives a path for another process to attach().
  std::string share(u64 address);
  u8* attach(const char* path);
  void free(u64 address);

  // Empty if no allocation starts at or before the address.
  [[nodiscard]] Window window_near(u64 address) const;
  // Throws Fault.
  [[nodiscard]] u8* at(u64 address, u64 bytes) const;

 private:
  struct Allocation {
    Window window;
    int file = -1;
  };

  std::map<u64, Allocation> allocations_;
};

}  // namespace ingot::emulator
