#include "runtime/ops/moe/packed.h"

#include <numeric>

namespace ingot::ops::moe_experts {
namespace {

using namespace kernels::moe_experts;

static_assert(static_cast<Format>(WeightFormat::bf16) == Format::kHalf);
static_assert(static_cast<kernels::moe_experts::ScaleType>(ingot::ScaleType::e8m0) ==
              kernels::moe_experts::ScaleType::kE8m0);

constexpr std::array<std::string_view, 4> kLaunchParams = {"WGMMA", "QUANTIZED", "TILE_M", "WARPS"};

std::int64_t gate_up_rows(const PackedExperts& experts) {
  return experts.intermediate * (experts.no_gate ? 1 : 2);
}

PackedLayout layout_of(const auto& packed, std::int64_t rows, std::int64_t columns,
                       std::string_view prefix = "") {
  const auto name = [&] { return fmt::format("{}group_size", prefix); };
  const bool grouped = packed.weights == WeightFormat::fp8_block || packed.weights == WeightFormat::int4;
  if (grouped && packed.group_size == 0) refuse(name(), "must be given for fp8_block and int4");
  if (!grouped && packed.group_size != 0) refuse(name(), "is only for fp8_block and int4");
  // The scale of a larger group is stored again in each chunk.
  const auto group = std::gcd<std::int64_t>(scale_columns(packed.weights, packed.group_size), 2 * kChunk);
  return PackedLayout::of(static_cast<Format>(packed.weights), static_cast<u32>(group),
                          static_cast<u32>(rows), static_cast<u32>(columns), packed.biased);
}

std::int64_t bytes_of(const PackedMatrix& matrix, const PackedLayout& layout) {
  const auto fp4 = fp4_matrix_of(matrix);
  return static_cast<std::int64_t>(fp4 ? fp4->bytes() : layout.bytes());
}

void check_factors(std::string_view name, const ExpertMatrices& matrices, std::int64_t rows) {
  if (matrices.factors != nullptr && (matrices.factor_count == 0 || rows % matrices.factor_count != 0))
    refuse(name, "must divide the {} rows, which {} does not", rows, matrices.factor_count);
}

Source source_of(const ExpertMatrices& given, const PackedLayout& layout, u8* packed, std::int64_t k,
                 Gates gates) {
  return {.codes = static_cast<const u8*>(given.codes),
          .scales = static_cast<const u8*>(given.scales),
          .factors = given.factors,
          .bias = given.bias,
          .packed = packed,
          .layout = layout,
          .k = static_cast<u32>(k),
          .factor_count = static_cast<u32>(given.factor_count),
          .scale_type = static_cast<kernels::moe_experts::ScaleType>(given.scale_type),
          .gates = gates};
}

// For one expert, with no matrices yet.
PackParams packing_of(const auto& args, InputType type) {
  return {.matrices = {},
          .expert_bytes = 0,
          .experts = 1,
          .block_rows = static_cast<u32>(args.block_rows),
          .block_columns =
              std::max(static_cast<u32>(scale_columns(args.packed.weights, args.packed.group_size)), 1U),
          .fp16 = type == InputType::fp16};
}

struct PackCall : DeclaredCall<PackCall, MoePackArgs, PackParams> {
  PackCall(Engine& engine, const Args& args, const Launch& launch) : DeclaredCall(args) {
    Shape shape(engine, kDefinition, features_of(Job::pack, args.packed.token_type), launch);
    check_packed(args.packed);
    if (args.interleaved && args.packed.no_gate) refuse("interleaved", "is only for experts with a gate");
    check_factors("gate_up.factor_count", args.gate_up, gate_up_rows(args.packed));
    check_factors("down.factor_count", args.down, args.packed.hidden);
    check(args_, Nulls::refused);
    route(shape);
    // A warp to each 16 rows.
    use_blocks(blocks_for(args.packed.experts * (gate_up_rows(args.packed) + args.packed.hidden) * 2),
               launch);
  }

  static void bind(const Args& args, PackParams& params) {
    const PackedExperts& packed = args.packed;
    const ExpertLayout layout(packed);
    u8* const data = static_cast<u8*>(packed.data);
    const Gates gates = packed.no_gate     ? Gates::kNone
                        : args.interleaved ? Gates::kEvenRows
                                           : Gates::kFirstHalf;
    params = packing_of(args, packed.token_type);
    params.matrices[0] = source_of(args.gate_up, layout.gate_up, data, packed.hidden, gates);
    params.matrices[1] =
        source_of(args.down, layout.down, data + layout.gate_up.bytes(), packed.intermediate, Gates::kNone);
    params.expert_bytes = static_cast<u64>(packed.expert_bytes);
    params.experts = static_cast<u32>(packed.experts);
  }
};

struct MatrixPackCall : DeclaredCall<MatrixPackCall, LinearPackArgs, PackParams> {
  MatrixPackCall(Engine& engine, const Args& args, const Launch& launch) : DeclaredCall(args) {
    const bool fp4 = fp4_matrix_of(args.packed).has_value();
    Shape shape(engine, kDefinition, features_of(fp4 ? Job::pack_fp4 : Job::pack, args.packed.type), launch);
    checked_layout(args.packed);
    check_factors("matrix.factor_count", args.matrix, args.packed.n);
    if (fp4 && args.matrix.factors != nullptr && args.matrix.factor_count != 1)
      refuse("several_factors", "must be set for {} factors", args.matrix.factor_count);
    check(args_, Nulls::refused);
    route(shape);
    use_blocks(blocks_for(args.packed.n * (fp4 ? 32 : 2)), launch);
  }

  static void bind(const Args& args, PackParams& params) {
    const PackedMatrix& packed = args.packed;
    params = packing_of(args, packed.type);
    params.matrices[0] =
        source_of(args.matrix, checked_layout(packed), static_cast<u8*>(packed.data), packed.k, Gates::kNone);
  }
};

}  // namespace

// Partial, since many_rows is Hopper's.
const OperatorDefinition kDefinition = {.manifest = "kernels/moe_experts/manifest.json",
                                        .table = "routes/moe_experts.json",
                                        .launch_params = kLaunchParams,
                                        .partial = true};

ExpertLayout::ExpertLayout(const PackedExperts& experts, std::string_view prefix)
    : gate_up(layout_of(experts, gate_up_rows(experts), experts.hidden, prefix)),
      down(layout_of(experts, experts.hidden, experts.intermediate)) {
  const auto name = [&](std::string_view field) { return fmt::format("{}{}", prefix, field); };
  if (experts.experts == 0) refuse(name("experts"), "must be at least 1, not 0");
  if (experts.hidden == 0) refuse(name("hidden"), "must be at least 32, not 0");
  if (experts.intermediate == 0) refuse(name("intermediate"), "must be at least 32, not 0");
}

bool fits_fp8_mma(const PackedExperts& experts) {
  return experts.weights <= WeightFormat::fp8_channel && experts.group_size % kChunk == 0;
}

void check_packed(const PackedExperts& experts, std::string_view prefix) {
  if (const std::int64_t bytes = ExpertLayout(experts, prefix).bytes(); experts.expert_bytes != bytes) {
    refuse(fmt::format("{}expert_bytes", prefix), "must be {} for such experts, not {}", bytes,
           experts.expert_bytes);
  }
}

std::optional<Fp4Matrix> fp4_matrix_of(const PackedMatrix& matrix) {
  const bool mx = matrix.weights == WeightFormat::mxfp4;
  if ((!mx && matrix.weights != WeightFormat::nvfp4) || matrix.biased || matrix.several_factors) return {};
  return Fp4Matrix{static_cast<u32>(matrix.n), static_cast<u32>(matrix.k), mx};
}

PackedLayout checked_layout(const PackedMatrix& matrix) {
  const PackedLayout layout = layout_of(matrix, matrix.n, matrix.k);
  if (const std::int64_t bytes = bytes_of(matrix, layout); matrix.data_bytes != bytes)
    refuse("data_bytes", "must be {} for such a matrix, not {}", bytes, matrix.data_bytes);
  return layout;
}

}  // namespace ingot::ops::moe_experts

namespace ingot {

std::int64_t packed_expert_bytes(const PackedExperts& experts) {
  ops::check_values(MoePackArgs{.packed = experts});
  return ops::moe_experts::ExpertLayout(experts).bytes();
}

std::int64_t packed_matrix_bytes(const PackedMatrix& matrix) {
  ops::check_values(LinearPackArgs{.packed = matrix});
  return ops::moe_experts::bytes_of(matrix, ops::moe_experts::layout_of(matrix, matrix.n, matrix.k));
}

void linear_pack(Runtime& runtime, const LinearPackArgs& args, const Launch& launch) {
  ops::run<ops::moe_experts::MatrixPackCall>(runtime, args, launch);
}

void moe_pack(Runtime& runtime, const MoePackArgs& args, const Launch& launch) {
  ops::run<ops::moe_experts::PackCall>(runtime, args, launch);
}

}  // namespace ingot
