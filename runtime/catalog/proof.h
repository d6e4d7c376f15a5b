// What is known of each program on each target, from the record that the GPU suite writes.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace ingot {

inline constexpr std::string_view kProofPath = "kernels/proof.json";

class ProofRecord {
 public:
  // Throws FileError.
  explicit ProofRecord(std::string_view text);

  // "ran", "modelled" or "compiled". Records go by key, so any change to the code ends in "compiled".
  [[nodiscard]] std::string status(const std::string& key) const;

 private:
  std::map<std::string, std::string> statuses_;
};

}  // namespace ingot
