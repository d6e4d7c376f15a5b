// A model's MoE layers, from the config.json that Hugging Face saves.
#pragma once

#include "runtime/base/text.h"

namespace ingot::cli {

// The layers whose experts have one format.
struct ExpertLayers {
  std::vector<bool> members;  // for each layer
  Strings words;              // of a shape of moe_layer, but for the tokens
};

struct Model {
  // Of one rank, under tensor parallelism. Throws FileError.
  Model(const std::string& file, int ranks);

  std::vector<bool> has_experts;  // for each layer
  // One, or the quantised layers and then those that were left in 16 bits.
  std::vector<ExpertLayers> kinds;
  bool has_shared_expert = false;
};

}  // namespace ingot::cli
