#pragma once

#include <map>
#include <string_view>
#include <vector>

namespace ingot {

// Templates, manifests and tables by their path in the repository. The text outlives every user.
using SourceTree = std::map<std::string_view, std::string_view>;

// What was embedded in the library when it was built.
SourceTree builtin_sources();

// The paths of a text's `#include "..."` lines. Conditionals and block comments are ignored.
std::vector<std::string_view> quoted_includes(std::string_view text);

}  // namespace ingot
