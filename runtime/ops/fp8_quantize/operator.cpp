// The plans of the FP8 quantisers.
#include "runtime/ops/fp8_quantize/operator.h"

#include <cmath>

#include "kernels/fp8_quantize/params.h"
#include "runtime/ops/declared_call.h"

namespace ingot::ops::fp8_quantize {

const OperatorDefinition kDefinition = {"kernels/fp8_quantize/manifest.json", "routes/fp8_quantize.json"};

namespace {

using namespace kernels::fp8_quantize;

static_assert(kStatusScaleNotPowerOfTwo == kScaleNotPowerOfTwo);
static_assert(static_cast<Input>(InputType::fp32) == Input::kFp32 &&
              static_cast<Input>(InputType::e4m3) == Input::kE4M3);

// In the order of the manifest, and the first three in that of InputType.
enum class Job { tokens_bf16, tokens_fp16, tokens_fp32, tokens_swiglu, blocks, pack_scales };

void check_floor(float floor) {
  // Keeps the remainders of the kernels' division clear of the subnormals.
  constexpr float kLowest = 1e-20F;
  if (!std::isfinite(floor) || floor < kLowest)
    refuse("amax_floor", "must be finite and at least {}, not {}", kLowest, floor);
}

struct TokenCall : DeclaredCall<TokenCall, QuantizeFp8Args, TokenParams, QuantizeFp8Pointers> {
  TokenCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused)
      : DeclaredCall(args) {
    check_floor(args.amax_floor);
    if (args.swiglu && args.input_type != InputType::bf16) refuse("swiglu", "takes only BF16 input");
    const Job job = args.swiglu ? Job::tokens_swiglu : static_cast<Job>(args.input_type);
    Shape shape(engine, kDefinition, features_from(job, args.m, args.k, 1), launch);
    check(args_, nulls);
    if (args.m == 0) return;
    route(shape);
    use_blocks(blocks_for(args.m * parts_of(args.k, kScaleBlock) * kTeamLanes), launch);
  }

  static void bind(const Args& args, TokenParams& params) {
    const WordStrides scales(args.scale_layout, args.scale_stride);
    const bool packed = args.scale_format == ScaleFormat::ue8m0;
    params = {.x = args.x,
              .q = static_cast<u8*>(args.q),
              .scales = static_cast<u32*>(args.scales),
              .labels = args.m_indices,
              .x_row_stride = static_cast<u32>(args.x_row_stride),
              .q_row_stride = static_cast<u32>(args.q_row_stride),
              .scale_row_stride = scales.row,
              .scale_word_stride = scales.word,
              .m = static_cast<u32>(args.m),
              .k = static_cast<u32>(args.k),
              .floor = args.amax_floor,
              .power_of_two = args.power_of_two || packed,
              .packed = packed};
  }
};

struct BlockCall : DeclaredCall<BlockCall, QuantizeFp8BlocksArgs, BlockParams> {
  BlockCall(Engine& engine, const Args& args, const Launch& launch) : DeclaredCall(args) {
    check_floor(args.amax_floor);
    Shape shape(engine, kDefinition, features_from(Job::blocks, args.n, args.k, args.groups), launch);
    check(args_, Nulls::refused);
    if (args.n == 0) return;
    route(shape);
    use_blocks(args.groups * parts_of(args.n, kScaleBlock) * parts_of(args.k, kScaleBlock), launch);
  }

  static void bind(const Args& args, BlockParams& params) {
    params = {.x = args.x,
              .x_scales = args.x_scales,
              .q = static_cast<u8*>(args.q),
              .scales = args.scales,
              .groups = static_cast<u32>(args.groups),
              .n = static_cast<u32>(args.n),
              .k = static_cast<u32>(args.k),
              .input = static_cast<Input>(args.input_type),
              .floor = args.amax_floor,
              .power_of_two = args.power_of_two};
  }
};

struct PackCall : DeclaredCall<PackCall, PackUe8m0Args, PackParams> {
  PackCall(Engine& engine, const Args& args, const Launch& launch) : DeclaredCall(args) {
    if (args.rows_per_scale != 1 && args.rows_per_scale != kScaleBlock)
      refuse("rows_per_scale", "must be 1 or {}, not {}", kScaleBlock, args.rows_per_scale);
    const std::int64_t k = args.k_blocks * kScaleBlock;
    Shape shape(engine, kDefinition, features_from(Job::pack_scales, args.rows, k, args.groups), launch);
    check(args_, Nulls::refused);
    if (args.rows == 0) return;
    route(shape);
    const u32 rows = packing_rows(static_cast<u32>(args.rows), static_cast<u32>(args.rows_per_scale));
    use_blocks(blocks_for(args.groups * rows * scale_words(ScaleFormat::ue8m0, k)), launch);
  }

  static void bind(const Args& args, PackParams& params) {
    const WordStrides packed(args.packed_layout, args.packed_stride);
    params = {.scales = reinterpret_cast<const u32*>(args.scales),
              .packed = static_cast<u32*>(args.packed),
              .status = args.status,
              .scale_group_stride = static_cast<u64>(args.scale_group_stride),
              .packed_group_stride = static_cast<u64>(args.packed_group_stride),
              .scale_row_stride = static_cast<u32>(args.scale_row_stride),
              .scale_block_stride = static_cast<u32>(args.scale_block_stride),
              .packed_row_stride = packed.row,
              .packed_word_stride = packed.word,
              .groups = static_cast<u32>(args.groups),
              .rows = static_cast<u32>(args.rows),
              .k_blocks = static_cast<u32>(args.k_blocks),
              .rows_per_scale = static_cast<u32>(args.rows_per_scale)};
  }
};

}  // namespace
}  // namespace ingot::ops::fp8_quantize

namespace ingot {

void quantize_fp8(Runtime& runtime, const QuantizeFp8Args& args, const Launch& launch) {
  ops::run<ops::fp8_quantize::TokenCall>(runtime, args, launch);
}

PreparedQuantizeFp8 prepare_quantize_fp8(Runtime& runtime, const QuantizeFp8Args& args,
                                         const Launch& launch) {
  return ops::prepare<ops::fp8_quantize::TokenCall>(runtime, args, launch);
}

void quantize_fp8_blocks(Runtime& runtime, const QuantizeFp8BlocksArgs& args, const Launch& launch) {
  ops::run<ops::fp8_quantize::BlockCall>(runtime, args, launch);
}

void pack_ue8m0(Runtime& runtime, const PackUe8m0Args& args, const Launch& launch) {
  ops::run<ops::fp8_quantize::PackCall>(runtime, args, launch);
}

}  // namespace ingot
