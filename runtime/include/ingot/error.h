// The one exception type that Ingot throws.
#pragma once

#include <stdexcept>
#include <string>

#include "ingot/export.h"

namespace ingot {

// Values are stable; new ones may be added.
enum class ErrorCode {
  invalid_argument = 1,      // a call or an option breaks a rule; Error::argument() names it
  invalid_file = 2,          // a route table, manifest or shape file
  unsupported_device = 3,    // the GPU is not one of Ingot's targets, or a program does not fit it
  no_route = 4,              // no program can run this call on this device
  not_cached = 5,            // a program is missing and compiling is forbidden
  compiler_unavailable = 6,  // NVRTC is missing, or too old for the target
  compile_failed = 7,        // the message holds the compiler's log
  driver_unavailable = 8,    // the driver is missing or too old, or finds no GPU
  driver_failed = 9,         // a call of the Driver API, or of one of NVIDIA's libraries, failed
  io_failed = 10,
  internal = 11,      // the host ran out of memory or threads, or Ingot is at fault
  peer_failed = 12,   // a rank is dead, late or at odds with the others; the message names it
  invalid_data = 13,  // from Runtime::check(): kernels met bad data on the device
};

class INGOT_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, std::string argument = {});

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }
  // The argument at fault, or empty.
  [[nodiscard]] const std::string& argument() const noexcept { return argument_; }

 private:
  ErrorCode code_;
  std::string argument_;
};

// The enumerator's name.
INGOT_API const char* to_string(ErrorCode code) noexcept;

}  // namespace ingot
