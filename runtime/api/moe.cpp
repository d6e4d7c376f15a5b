#include "runtime/ops/moe/layer.h"

namespace ingot {

void moe_layer(Runtime& runtime, const MoeLayerArgs& args, const Launch& launch) {
  launch_once(ops::moe::LayerCall(engine_of(runtime), args, launch), launch);
}

std::int64_t moe_layer_workspace_bytes(const MoeLayerArgs& args) {
  return ops::moe::WorkspaceMap(args).bytes;
}

PreparedMoeLayer prepare_moe_layer(Runtime& runtime, const MoeLayerArgs& args, const Launch& launch) {
  Engine& engine = engine_of(runtime);
  const ops::moe::LayerCall call(engine, args, launch, Nulls::allowed);
  return PreparedMoeLayer(std::make_shared<PlanOf<ops::moe::LayerCall>>(engine, call, launch));
}

void moe_dispatch(Runtime& runtime, const MoeDispatchArgs& args, const Launch& launch) {
  launch_once(ops::moe::DispatchCall(engine_of(runtime), args, launch), launch);
}

std::int64_t moe_dispatch_rows(const MoeDispatchArgs& args) { return ops::moe::most_rows(args); }

void moe_combine(Runtime& runtime, const MoeCombineArgs& args, const Launch& launch) {
  launch_once(ops::moe::CombineCall(engine_of(runtime), args, launch), launch);
}

}  // namespace ingot
