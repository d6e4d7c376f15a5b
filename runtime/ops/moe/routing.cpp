#include "runtime/ops/moe/routing.h"

#include <algorithm>

namespace ingot::ops::moe {
namespace {

using namespace kernels::moe_routing;

static_assert(kStatusLabelOutOfRange == kExpertOutOfRange);
static_assert(kMostExperts == 2048 && kMostTopK == 32 && kMostRouted == 1024, "as ingot/moe.h declares");

std::int64_t alignment_of(const MoeDispatchArgs& args) {
  return args.layout == GroupLayout::indptr ? 1 : args.alignment;
}

}  // namespace

const OperatorDefinition kDefinition = {.manifest = "kernels/moe_routing/manifest.json",
                                        .table = "routes/moe_routing.json"};

FeatureValues features_of(const MoeDispatchArgs& args) {
  return features_from(Job::dispatch, args.tokens, args.hidden, args.top_k);
}
FeatureValues features_of(const MoeCombineArgs& args) {
  return features_from(Job::combine, args.tokens, args.hidden, args.top_k);
}

std::int64_t most_rows(const MoeDispatchArgs& args) {
  if (args.layout == GroupLayout::contiguous) check_range("alignment", args.alignment, 32, 1 << 20, 32);
  const std::int64_t alignment = alignment_of(args);
  const std::int64_t slots = args.tokens * args.top_k;
  // Each expert that has a slot may waste all but one row of a segment.
  const std::int64_t rows = (slots + std::min(slots, args.experts) * (alignment - 1)) / alignment * alignment;
  if (rows > INT32_MAX) refuse("alignment", "gives up to {} rows, and the most is {}", rows, INT32_MAX);
  return rows;
}

DispatchCall::DispatchCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls)
    : DeclaredCall(args) {
  Shape shape(engine, kDefinition, features_of(args), launch);
  if (const std::int64_t needed = most_rows(args); args.m < needed)
    refuse("m", "must be at least {}, the most rows that these slots can take, not {}", needed, args.m);
  check_expert_map(args, nulls);
  check(args_, nulls);
  // With no tokens there are still the indices to write, if they have a place.
  const bool contiguous = args.layout == GroupLayout::contiguous;
  if (args.tokens == 0 && (args.m_indices == nullptr || (contiguous && args.m == 0))) return;
  route(shape);
  // Blocks with no token still share in writing them.
  use_blocks(std::max(args.tokens, contiguous ? blocks_for(args.m) : 0), launch);
}

void DispatchCall::bind(const Args& args, DispatchParams& params) {
  const WordStrides scales(args.a_scale_layout, args.a_scale_stride);
  params = {.x = args.x,
            .ids = args.topk_ids,
            .a = static_cast<u8*>(args.a),
            .scales = static_cast<u32*>(args.a_scales),
            .m_indices = args.m_indices,
            .rows = args.rows,
            .status = args.status,
            .x_row_stride = static_cast<u32>(args.x_row_stride),
            .scale_row_stride = scales.row,
            .scale_word_stride = scales.word,
            .tokens = static_cast<u32>(args.tokens),
            .hidden = static_cast<u32>(args.hidden),
            .experts = static_cast<u32>(args.experts),
            .top_k = static_cast<u32>(args.top_k),
            .m = static_cast<u32>(args.m),
            .alignment = static_cast<u32>(alignment_of(args)),
            .wide_ids = args.id_type == ExpertIdType::int64,
            .packed = args.scale_format == ScaleFormat::ue8m0,
            .global_experts = static_cast<u32>(args.global_experts),
            .expert_map = args.expert_map,
            .x_scales = static_cast<const u32*>(args.x_scales),
            .row_tokens = nullptr};
}

CombineCall::CombineCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls)
    : DeclaredCall(args) {
  Shape shape(engine, kDefinition, features_of(args), launch);
  check(args_, nulls);
  if (args.tokens == 0) return;
  route(shape);
  use_blocks(blocks_for(args.tokens * parts_of(args.hidden, kCombineColumns) * 32), launch);
}

void CombineCall::bind(const Args& args, CombineParams& params) {
  params = {.d = static_cast<const kernels::u16*>(args.d),
            .rows = args.rows,
            .weights = args.topk_weights,
            .out = static_cast<kernels::u16*>(args.out),
            .out_row_stride = static_cast<u32>(args.out_row_stride),
            .tokens = static_cast<u32>(args.tokens),
            .hidden = static_cast<u32>(args.hidden),
            .top_k = static_cast<u32>(args.top_k),
            .m = static_cast<u32>(args.m),
            .has_shared = false,
            .fp16 = false,
            .shared_weights = nullptr};
}

}  // namespace ingot::ops::moe

namespace ingot {

void moe_dispatch(Runtime& runtime, const MoeDispatchArgs& args, const Launch& launch) {
  ops::run<ops::moe::DispatchCall>(runtime, args, launch);
}

std::int64_t moe_dispatch_rows(const MoeDispatchArgs& args) {
  ops::check_values(args);
  return ops::moe::most_rows(args);
}

void moe_combine(Runtime& runtime, const MoeCombineArgs& args, const Launch& launch) {
  ops::run<ops::moe::CombineCall>(runtime, args, launch);
}

}  // namespace ingot
