#pragma once

#include "runtime/engine/registry.h"

namespace ingot::ops::linear {

extern const OperatorDefinition kDefinition;

// In the order of the manifest.
enum FeatureIndex : std::size_t {
  kM = Features::kFirstOfCall,
  kN,
  kK,
  kWeights,
  kType,
  kBatchInvariant,
  kPlain,
  kNorm,
  kPacked,
  kQuantized,
  kInputs,
  kTiles
};

}  // namespace ingot::ops::linear
