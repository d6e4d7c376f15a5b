// The route features of sampling.
#pragma once

#include "runtime/engine/registry.h"

namespace ingot::ops::sampling {

extern const OperatorDefinition kDefinition;

// All in the order of the manifest. From kSigma on, only shape files give them.
enum FeatureIndex : std::size_t {
  kInput = Features::kFirstOfCall,
  kBatch,
  kVocabulary,
  kKind,
  kType,
  kOutput,
  kSigma,
  kTemperature,
  kTopK,
  kTopP,
  kMinP,
  kDrafts,
};
enum class Input { probabilities, logits, drafts, step };
enum class Kind { plain, top_k, top_p, min_p, top_k_top_p, joint, fused };

}  // namespace ingot::ops::sampling
