// Where the steps of a block of packed experts have their operands.
#pragma once

#include "runtime/ops/moe/tiling.h"
#include "runtime/ops/workspace.h"

namespace ingot::ops::moe {

// The most rows of any program's tile.
constexpr std::int64_t kMostTileRows = 128;

// In bytes. It depends on no device and no route.
struct BlockWorkspace : WorkspaceParts {
  explicit BlockWorkspace(const MoeBlockArgs& args)
      : slots(args.tokens * args.top_k),
        shared_rows(args.shared.experts != 0 ? args.tokens : 0),
        results(take((slots + shared_rows) * args.routed.hidden * 2)),
        activated(take(slots * args.routed.intermediate * 2)),
        shared_activated(take(shared_rows * args.shared.intermediate * 2)),
        ids(take_words(slots)),
        weights(take_words(slots)),
        shared_weights(take_words(shared_rows)),
        rows(take_words(slots)),
        tiles(take_words(2 * slots)),
        tile_slots(take_words(slots + std::min(slots, args.routed.experts) * kMostTileRows)),
        finished_items(take_words(slots + shared_rows)),
        token_scales(take_words(args.tokens)),
        activated_scales(take_words(slots + shared_rows)),
        counts(take_words(slots != 0 ? 3 : 0)) {}

  std::int64_t slots;
  std::int64_t shared_rows;
  std::int64_t results;  // before that, any tokens in E4M3
  std::int64_t activated;
  std::int64_t shared_activated;
  std::int64_t ids;  // this and the next are the router's
  std::int64_t weights;
  std::int64_t shared_weights;
  std::int64_t rows;
  std::int64_t tiles;
  std::int64_t tile_slots;
  std::int64_t finished_items;
  std::int64_t token_scales;
  std::int64_t activated_scales;
  std::int64_t counts;
};

struct BlockBinding {
  kernels::moe_routing::SortParams sort;
  kernels::moe_experts::ExpertsParams experts;
  kernels::moe_routing::CombineParams combine;
};

// Adds the pointers, strides and sizes of a checked call to a binding that has its tiling.
void bind_block(MoeBlockArgs args, const BlockWorkspace& map, BlockBinding& binding);

// For tokens that arrive in FP8. They are widened into `out`, where the other steps then read them.
kernels::moe_experts::WidenParams widening_of(const MoeBlockArgs& args);

// With FP8 activations, the launches on one side of the activation. A row's scale needs all of its columns,
// so the quantiser is a kernel of its own.
struct QuantizedSide {
  QuantizedSide(const MoeBlockArgs& args, const BlockWorkspace& map, const BlockBinding& binding,
                kernels::moe_experts::ProductIndex first);

  kernels::moe_experts::QuantizeParams quantize{};
  kernels::moe_experts::ExpertsParams experts;
};

}  // namespace ingot::ops::moe
