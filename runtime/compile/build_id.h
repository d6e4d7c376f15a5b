#pragma once

#include <optional>
#include <string>

#include "runtime/base/files.h"

namespace ingot {

// A 64-bit ELF file's GNU build ID in hexadecimal. It takes a few small reads, where hashing NVRTC would
// take most of a second and its version number omits the patch level.
std::optional<std::string> read_build_id(const fs::path& library);

}  // namespace ingot
