// Finding and identifying NVRTC without opening it.
#pragma once

#include <optional>
#include <string>

#include "runtime/base/version.h"
#include "runtime/compile/library_search.h"

namespace ingot {

struct NvrtcFile {
  fs::path library;
  std::optional<fs::path> builtins;  // the companion library beside it
  std::string build_id;              // 16 hexadecimal digits
};

// Takes the named file. With no name, it takes the first of the best: those whose code a driver of that major
// version can run, and among them those that have code for every architecture. Throws
// Error(compiler_unavailable), saying where it looked and how to get one.
NvrtcFile find_nvrtc(const std::string& named, const SearchHints& hints,
                     std::optional<int> driver_major = {});

}  // namespace ingot
