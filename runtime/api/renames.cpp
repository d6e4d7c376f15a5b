#include "runtime/api/renames.h"

#include <fmt/core.h>

#include <string>

namespace ingot {

Error renamed(const Error& error, std::span<const Rename> renames) {
  std::string message = error.what();
  std::string argument = error.argument();
  if (argument.empty()) return error;
  for (const auto& [field, name, property] : renames) {
    const std::string quoted = fmt::format("'{}'", field);
    const std::size_t at = message.find(quoted);
    if (field == error.argument()) argument = name;
    if (at == std::string::npos) continue;
    if (property.empty()) {
      message.replace(at, quoted.size(), fmt::format("'{}'", name));
    } else if (at == 0) {
      message.replace(at, quoted.size(), fmt::format("'{}' does not suit: its {}", name, property));
    }
  }
  return {error.code(), message, argument};
}

}  // namespace ingot
