#pragma once

#include "runtime/route/coverage.h"
#include "tests/fuzz/reader.h"

namespace ingot::fuzz {

// Holds the search for gaps to what routing does. Throws FileError if the search gives up.
inline void check_any_gap(const Rules& rules, const Manifest& manifest) {
  const std::optional<FeatureValues> gap = find_gap(rules, manifest);
  if (!gap) return;
  const auto architecture = static_cast<Architecture>((*gap)[Features::kDevice]);
  const Environment environment{architecture, targets_of(architecture)};
  std::vector<PassedOver> trace;
  require(route(rules, manifest.features, environment, *gap, &trace).program == nullptr,
          "a gap has no route");
  for (std::size_t feature = 0; feature < manifest.features.size(); ++feature) {
    require(manifest.features[feature].domain.holds((*gap)[feature]), "a gap is a legal call");
  }
}

}  // namespace ingot::fuzz
