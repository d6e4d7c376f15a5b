// What is known of each program on each target. See "Status" in docs/architecture.md.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "runtime/catalog/manifest.h"

namespace ingot {

inline constexpr std::string_view kProofPath = "kernels/proof.json";

struct Proof {
  std::string key;     // of the source that the status holds for
  std::string status;  // "ran", "modelled" or "compiled"
  std::string gpu;
  // The digest of that source's machine code, and the NVRTC that made it. Empty until `ingot proof` has run.
  std::string nvrtc{};
  std::string code{};
};

class ProofRecord {
 public:
  ProofRecord() = default;
  // Throws FileError.
  explicit ProofRecord(std::string_view text, const std::string& file = std::string(kProofPath));

  // Null if there is none. It may be of an earlier source.
  [[nodiscard]] const Proof* find(const Program& program, const Build& build) const;
  // Of the source with that key, or of machine code with that digest. Anything else is "compiled".
  [[nodiscard]] std::string status(const Program& program, const Build& build, std::string_view key,
                                   std::string_view code = {}) const;

  void set(const Program& program, const Build& build, Proof proof);
  // For a run that has passed. What is recorded of the same source stays, unless this says more.
  void vouch(const Program& program, const Build& build, Proof proof);

  [[nodiscard]] std::string text() const;

 private:
  using Name = std::tuple<std::string, std::string, std::string>;  // operator, program, target

  std::map<Name, Proof> proofs_;
};

}  // namespace ingot
