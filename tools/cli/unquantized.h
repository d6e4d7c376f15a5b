// The modules that a checkpoint's configuration lists as left in 16 bits.
#pragma once

#include <regex>
#include <set>

#include "runtime/base/json.h"

namespace ingot::cli {

class UnquantizedModules {
 public:
  // Throws FileError.
  explicit UnquantizedModules(const Json& quantization);

  // Under any of the names that models give them. They lie within the layer's MLP, unless `beside_mlp`.
  [[nodiscard]] bool has_experts_of(std::size_t layer, bool beside_mlp) const;

 private:
  [[nodiscard]] bool has(const std::string& module) const;

  std::set<std::string> names_;
  Strings globs_;
  std::vector<std::regex> expressions_;
};

}  // namespace ingot::cli
