// A cache root, and the check that other users cannot put code in it.
#pragma once

#include "runtime/base/files.h"

namespace ingot::jit_cache {

inline constexpr std::string_view kFormatFolder = "v1";

struct Root {
  fs::path path;  // absolute
  bool writable = false;
  bool may_be_world_writable = false;
};

// Throws Error(invalid_argument) if any user can write the root, `inside` or a folder between them, or may
// have planted one of them. What does not exist passes, so check again before each use.
void require_protected(const Root& root, const fs::path& inside);

// The same for the root and the folder of each target.
void require_protected(const Root& root);

}  // namespace ingot::jit_cache
