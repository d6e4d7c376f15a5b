#include "runtime/ops/moe/routing.h"

#include <algorithm>

namespace ingot::ops::moe {
namespace {

using kernels::ceil_div;
using kernels::u32;
using namespace kernels::moe_routing;

static_assert(kStatusLabelOutOfRange == kExpertOutOfRange);

// Both in the order of the manifest.
enum FeatureIndex : std::size_t { kJob = Features::kFirstOfCall, kTokens, kHidden, kTopK };
enum class Job { dispatch, combine };

// As in the manifest, for the sizes that are asked for with no runtime.
constexpr std::int64_t kMostTokens = std::int64_t{1} << 24;
constexpr std::int64_t kLongestStride = std::int64_t{1} << 31;
constexpr std::int64_t kVectorBytes = 16;

template <class Args>
FeatureValues checked_features(const Operator& op, Job job, const Args& args, const Launch& launch) {
  FeatureValues values = unknown_features();
  values[kJob] = static_cast<int>(job);
  values[kTokens] = static_cast<double>(args.tokens);
  values[kHidden] = static_cast<double>(args.hidden);
  values[kTopK] = static_cast<double>(args.top_k);
  op.check_and_complete(values);
  check_launch(launch);
  return values;
}

u32 bf16_row_stride(const char* name, std::int64_t given, std::int64_t hidden) {
  return static_cast<u32>(settled_stride(name, given, hidden, kVectorBytes / 2, kLongestStride));
}

std::int64_t alignment_of(const MoeDispatchArgs& args) {
  if (args.layout == GroupLayout::indptr) return 1;
  if (args.layout != GroupLayout::contiguous) {
    refuse("layout", "must be contiguous or indptr, not {}",
           args.layout == GroupLayout::masked ? "masked" : std::to_string(static_cast<int>(args.layout)));
  }
  check_multiple("alignment", args.alignment, 32, std::int64_t{1} << 20);
  return args.alignment;
}

}  // namespace

const OperatorDefinition kDefinition = {"kernels/moe_routing/manifest.json", "routes/moe_routing.json"};

std::int64_t most_rows(const MoeDispatchArgs& args) {
  check_range("tokens", args.tokens, 0, kMostTokens);
  check_range("experts", args.experts, 1, kMostExperts);
  check_range("top_k", args.top_k, 1, kMostTopK);
  const std::int64_t alignment = alignment_of(args);
  const std::int64_t slots = args.tokens * args.top_k;
  // Each expert that has a slot may waste all but one row of a segment.
  const std::int64_t rows = (slots + std::min(slots, args.experts) * (alignment - 1)) / alignment * alignment;
  if (rows > INT32_MAX) refuse("alignment", "gives up to {} rows, and the most is {}", rows, INT32_MAX);
  return rows;
}

void check_expert_map(const std::int32_t* map, std::int64_t global_experts, Nulls nulls) {
  check_range("global_experts", global_experts, 0, INT32_MAX);
  if (map != nullptr && global_experts == 0)
    refuse("global_experts", "must be the length of 'expert_map', not 0");
  check_pointer("expert_map", map, sizeof(u32), global_experts == 0 ? Nulls::allowed : nulls);
}

DispatchCall::DispatchCall(Engine& engine, const MoeDispatchArgs& args, const Launch& launch, Nulls nulls) {
  const Operator& op = engine.registry().defined_by(kDefinition);
  FeatureValues values = checked_features(op, Job::dispatch, args, launch);
  check_enum("id_type", args.id_type, ExpertIdType::int64, "int32 or int64");
  check_enum("a_scale_layout", args.a_scale_layout, ScaleLayout::mn_major, "k_major or mn_major");
  const std::int64_t words = words_for(args.hidden, args.scale_format);
  if (const std::int64_t needed = most_rows(args); args.m < needed)
    refuse("m", "must be at least {}, the most rows that these slots can take, not {}", needed, args.m);
  check_range("m", args.m, 0, INT32_MAX);
  // With no tokens there are still the labels to write, if they have a place.
  const std::int64_t labels = args.layout == GroupLayout::contiguous ? args.m : 0;
  const std::int64_t indices = args.layout == GroupLayout::contiguous ? args.m : args.experts + 1;
  if (args.tokens == 0 && (args.m_indices == nullptr || indices == 0)) return;
  if (args.tokens == 0) nulls = Nulls::allowed;

  const bool wide_ids = args.id_type == ExpertIdType::int64;
  check_pointer("x", args.x, kVectorBytes, nulls);
  check_pointer("topk_ids", args.topk_ids, wide_ids ? sizeof(std::int64_t) : sizeof(u32), nulls);
  check_pointer("a", args.a, kVectorBytes, nulls);
  check_pointer("a_scales", args.a_scales, sizeof(u32), nulls);
  check_pointer("m_indices", args.m_indices, sizeof(u32), nulls);
  check_pointer("rows", args.rows, sizeof(u32), nulls);
  check_pointer("status", args.status, sizeof(u32), Nulls::allowed);
  check_expert_map(args.expert_map, args.global_experts, nulls);
  const bool k_major = args.a_scale_layout == ScaleLayout::k_major;
  const auto scale_stride = static_cast<u32>(
      settled_stride("a_scale_stride", args.a_scale_stride, k_major ? words : args.m, 1, kLongestStride));
  params_ = {.x = args.x,
             .ids = args.topk_ids,
             .a = static_cast<kernels::u8*>(args.a),
             .scales = static_cast<u32*>(args.a_scales),
             .m_indices = args.m_indices,
             .rows = args.rows,
             .status = args.status,
             .x_row_stride = bf16_row_stride("x_row_stride", args.x_row_stride, args.hidden),
             .scale_row_stride = k_major ? scale_stride : 1,
             .scale_word_stride = k_major ? 1 : scale_stride,
             .tokens = static_cast<u32>(args.tokens),
             .hidden = static_cast<u32>(args.hidden),
             .experts = static_cast<u32>(args.experts),
             .top_k = static_cast<u32>(args.top_k),
             .m = static_cast<u32>(args.m),
             .alignment = static_cast<u32>(alignment_of(args)),
             .wide_ids = wide_ids,
             .packed = args.scale_format == ScaleFormat::ue8m0,
             .global_experts = static_cast<u32>(args.global_experts),
             .expert_map = args.expert_map};
  const std::int64_t slots = args.tokens * args.top_k;
  check_overlaps({reads("x", args.x, token_rows(args.tokens, args.hidden, params_.x_row_stride)),
                  reads("topk_ids", args.topk_ids, {slots * (wide_ids ? 8 : 4)}),
                  reads("expert_map", args.expert_map, {args.global_experts * 4}),
                  writes("a", args.a, {args.m * args.hidden}),
                  writes("a_scales", args.a_scales,
                         scale_footprint(args.m, words, params_.scale_row_stride, params_.scale_word_stride)),
                  writes("m_indices", args.m_indices, {indices * 4}), writes("rows", args.rows, {slots * 4}),
                  writes("status", args.status, {4})});

  select(engine, op, values, values, launch);
  // Blocks with no token still share in writing the labels.
  const std::int64_t useful = std::max(args.tokens, ceil_div<std::int64_t>(labels, kernel->build().threads));
  grid = {device->persistent_blocks(kernel->build(), useful, launch)};
}

CombineCall::CombineCall(Engine& engine, const MoeCombineArgs& args, const Launch& launch, Nulls nulls) {
  const Operator& op = engine.registry().defined_by(kDefinition);
  FeatureValues values = checked_features(op, Job::combine, args, launch);
  check_range("m", args.m, 0, INT32_MAX);
  if (args.tokens == 0) return;

  check_pointer("d", args.d, kVectorBytes, args.m == 0 ? Nulls::allowed : nulls);
  check_pointer("rows", args.rows, sizeof(u32), nulls);
  check_pointer("topk_weights", args.topk_weights, sizeof(float), nulls);
  check_pointer("out", args.out, kVectorBytes, nulls);
  params_ = {.d = static_cast<const kernels::u16*>(args.d),
             .rows = args.rows,
             .weights = args.topk_weights,
             .out = static_cast<kernels::u16*>(args.out),
             .out_row_stride = bf16_row_stride("out_row_stride", args.out_row_stride, args.hidden),
             .tokens = static_cast<u32>(args.tokens),
             .hidden = static_cast<u32>(args.hidden),
             .top_k = static_cast<u32>(args.top_k),
             .m = static_cast<u32>(args.m)};
  const Footprint slots{args.tokens * args.top_k * 4};
  check_overlaps({reads("d", args.d, {args.m * args.hidden * 2}), reads("rows", args.rows, slots),
                  reads("topk_weights", args.topk_weights, slots),
                  writes("out", args.out, token_rows(args.tokens, args.hidden, params_.out_row_stride))});

  select(engine, op, values, values, launch);
  const std::int64_t threads = args.tokens * ceil_div<std::int64_t>(args.hidden, kCombineColumns) * 32;
  grid = {device->persistent_blocks(kernel->build(), ceil_div<std::int64_t>(threads, kernel->build().threads),
                                    launch)};
}

}  // namespace ingot::ops::moe
