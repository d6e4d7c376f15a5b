#include "runtime/ops/qk_norm_rope/operator.h"

#include <bit>

#include "kernels/qk_norm_rope/params.h"
#include "runtime/ops/declared_call.h"
#include "runtime/ops/norm.h"

namespace ingot::ops::qk_norm_rope {
namespace {

using namespace kernels::qk_norm_rope;

constexpr u64 vectors_in(std::int64_t elements) { return static_cast<u64>(elements / 8); }

class RopeCall : public DeclaredCall<RopeCall, QkNormRopeArgs, Params> {
 public:
  RopeCall(Engine& engine, const Args& args, const Launch& launch) : DeclaredCall(args) {
    if (!std::has_single_bit(static_cast<u64>(args.head_size)))
      refuse("head_size", "must be a power of two, not {}", args.head_size);
    check_norm_settings(args.eps, args.weight_bias);
    Shape shape(engine, kDefinition, features_from(args.tokens), launch);
    check(args_, Nulls::refused);
    if (args.tokens == 0) return;
    route(shape);
    const std::int64_t heads = args.q_heads + args.kv_heads * (args.cached_tokens != 0 ? 2 : 1);
    row_blocks_ = blocks_for(static_cast<std::int64_t>(vectors_in(heads * args.head_size)));
    use_blocks(args.tokens * row_blocks_, launch);
  }

  void bind(const Args& args, Params& params) const {
    params = {.qkv = static_cast<u8*>(args.qkv),
              .row_stride = vectors_in(args.qkv_row_stride),
              .gammas = {static_cast<const u8*>(args.q_gamma), static_cast<const u8*>(args.k_gamma)},
              .cos_sin = static_cast<const u8*>(args.cos_sin),
              .positions = static_cast<const kernels::i64*>(args.positions),
              .slots = static_cast<const kernels::i64*>(args.slots),
              .caches = {{static_cast<u8*>(args.key_cache), vectors_in(args.key_slot_stride),
                          vectors_in(args.key_head_stride)},
                         {static_cast<u8*>(args.value_cache), vectors_in(args.value_slot_stride),
                          vectors_in(args.value_head_stride)}},
              .max_positions = static_cast<u64>(args.max_positions),
              .cache_slots = static_cast<u64>(args.cache_slots),
              .tokens = static_cast<u32>(args.tokens),
              .cached_tokens = static_cast<u32>(args.cached_tokens),
              .q_heads = static_cast<u32>(args.q_heads),
              .kv_heads = static_cast<u32>(args.kv_heads),
              .head_bits = static_cast<u32>(std::countr_zero(vectors_in(args.head_size))),
              .rotary_vectors = static_cast<u32>(vectors_in(args.rotary_size)),
              .row_blocks = static_cast<u32>(row_blocks_),
              .eps = args.eps,
              .weight_bias = args.weight_bias,
              .interleaved = args.interleaved,
              .fp16 = args.type == InputType::fp16};
  }

 private:
  std::int64_t row_blocks_ = 0;
};

}  // namespace

const OperatorDefinition kDefinition = {"kernels/qk_norm_rope/manifest.json", "routes/qk_norm_rope.json"};

}  // namespace ingot::ops::qk_norm_rope

namespace ingot {

void qk_norm_rope(Runtime& runtime, const QkNormRopeArgs& args, const Launch& launch) {
  ops::run<ops::qk_norm_rope::RopeCall>(runtime, args, launch);
}

}  // namespace ingot
