// The runtime's errors name the fields of its C++ structs, which a caller in C or Python may know otherwise.
#pragma once

#include <span>
#include <string_view>

#include "ingot/error.h"

namespace ingot {

struct Rename {
  std::string_view field;
  std::string_view name;
  // If not empty, the field is this property of the tensor `name`, such as a size or a stride.
  std::string_view property{};
};

Error renamed(const Error& error, std::span<const Rename> renames);

}  // namespace ingot
