// The plan of the decode kernel, which is a whole layer for a few tokens in two launches.
#pragma once

#include "kernels/moe_decode/params.h"
#include "runtime/ops/gemv.h"

namespace ingot::ops::moe_decode {

extern const OperatorDefinition kDefinition;

// As the manifest of moe_layer has it.
constexpr std::int64_t kMostInputBytes = 49152;

using Binding = std::array<kernels::moe_decode::Params, 2>;

// What the first launch leaves for the second, by ProductIndex.
struct Scratch {
  std::array<void*, 2> activated;
  float* shared_weights = nullptr;
};

class Call : public RoutedCall {
 public:
  Call(Engine& engine, bool packed, InputType type, const Launch& launch);

  // Of checked calls that the layer's program `decode` takes.
  void bind(const MoeLayerArgs& args, const Scratch& scratch, Binding& binding) const;
  void bind(const MoeBlockArgs& args, const Scratch& scratch, Binding& binding) const;

  void launch(const Binding& binding, const Launch& launch) const;

 private:
  [[nodiscard]] u32 room_beside(const kernels::moe_decode::Params& first) const;
  void complete(const auto& args, std::int64_t experts, std::int64_t hidden, Binding& binding) const;
};

}  // namespace ingot::ops::moe_decode
