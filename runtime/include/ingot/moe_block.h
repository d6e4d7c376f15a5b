// A mixture-of-experts block on weights of any format, which moe_pack() reorders once at load time. By
// default tokens stay in 16 bits throughout. Slots, routers and bad expert ids are as in ingot/moe.h.
//
// Each function throws Error before launching anything.
#pragma once

#include "ingot/moe.h"

namespace ingot {

// Codes of 4 bits come two to a byte, the first in the low half.
enum class WeightFormat {
  fp8_block = 0,    // E4M3, with a scale for each `group_size` columns
  fp8_channel = 1,  // E4M3, with factors only
  mxfp8 = 2,        // E4M3, with an E8M0 scale for each 32 columns
  mxfp4 = 3,        // E2M1, likewise
  nvfp4 = 4,        // E2M1, with an E4M3 scale for each 16 columns
  int4 = 5,         // the value plus 8, with a scale for each `group_size` columns
  bf16 = 6,         // of the tokens' type, so FP16 for FP16 tokens
};

enum class ScaleType { bf16 = 0, fp16 = 1, fp32 = 2, e4m3 = 3, e8m0 = 4 };

constexpr std::int64_t code_bytes(WeightFormat format, std::int64_t columns) {
  return format == WeightFormat::bf16 ? columns * 2 : format < WeightFormat::mxfp4 ? columns : columns / 2;
}

// The columns that share a scale.
constexpr std::int64_t scale_columns(WeightFormat format, std::int64_t group_size) {
  if (format == WeightFormat::nvfp4) return 16;
  return format == WeightFormat::mxfp4 || format == WeightFormat::mxfp8 ? 32 : group_size;
}

// A layer's experts. Fill it in once, and give the same to moe_pack() and to moe_block(). The order of the
// bytes may change with any version, so do not store them.
struct PackedExperts {
  WeightFormat weights = WeightFormat::fp8_block;
  InputType token_type = InputType::bf16;  //: bf16 or fp16

  std::int64_t experts = 0;       //: 0..2048
  std::int64_t hidden = 0;        //: 0..2^20 by 32
  std::int64_t intermediate = 0;  //: 0..2^19 by 32
  std::int64_t group_size = 0;    //: 0..2^20 by 32  // only for fp8_block and int4
  bool no_gate = false;           // for relu2
  bool biased = false;            // on both products

  //: bytes[experts, expert_bytes]; aligned 32; written if packing; optional if optional_data
  void* data = nullptr;
  std::int64_t expert_bytes = 0;  // as packed_expert_bytes() gives
};

// About what the expert's codes and scales take in a checkpoint.
[[nodiscard]] INGOT_API std::int64_t packed_expert_bytes(const PackedExperts& experts);

// One matrix of each expert, as a checkpoint has it. A weight is its code times its scale, in the tokens'
// type, times its factor.
struct ExpertMatrices {
  //: row_bytes = (code_bytes(weights, columns)); group = (scale_columns(weights, group_size))

  const void* codes = nullptr;  //: bytes[experts, rows, row_bytes]; aligned 4
  //: scale_type[experts, ceil(rows / block_rows), ceil(columns / group)]
  //: only if weights is not fp8_channel or bf16
  const void* scales = nullptr;
  ScaleType scale_type = ScaleType::bf16;
  // Each is for an equal share of the rows: one for all, one each for the gate and up, or one for each row.
  const float* factors = nullptr;  //: [experts, factor_count]; optional if weights is not fp8_channel
  std::int64_t factor_count = 0;   //: 0..2^20
  const float* bias = nullptr;     //: [experts, rows]; only if biased
};

struct MoePackArgs {
  //: empty if false; packing = true; optional_data = false

  PackedExperts packed{};
  //: rows = no_gate ? intermediate : 2 * intermediate; columns = hidden
  ExpertMatrices gate_up{};
  //: rows = hidden; columns = intermediate
  ExpertMatrices down{};

  std::int64_t block_rows = 1;  //: 1..2^20  // that share a scale
  bool interleaved = false;     // the gate has the even rows of `gate_up`, not its first half
};

// Enqueues one kernel. A row with a NaN or an infinity, or with an MX or NVFP4 scale that E8M0 and E4M3
// cannot hold, will give NaN, which Runtime::check() reports.
INGOT_API void moe_pack(Runtime& runtime, const MoePackArgs& args, const Launch& launch = {});

// With expert e = topk_ids[t, j], and f[e](x) = down[e] activation(gate_up[e] x + bias) + bias:
//   out[t] = sum_j topk_weights[t, j] * f[e](x[t]) + sigmoid(shared_gate . x[t]) * f[shared](x[t])
struct MoeBlockArgs {
  //: empty if tokens == 0; packing = false; optional_data = false
  //: all_experts = (global_experts != 0 ? global_experts : experts)
  //: x_type = x_in_fp8 ? number_of(e4m3) : number_of(token_type); words = scale_words(scale_format, hidden)

  std::int64_t tokens = 0;  //: 0..2^24
  std::int64_t top_k = 0;   //: 1..32  // at most 31 with a shared expert

  //: x_type[tokens, hidden]; aligned 16; stride x_row_stride
  const void* x = nullptr;
  const void* topk_ids = nullptr;       //: id_type[tokens, top_k]; only if scoring is none
  const float* topk_weights = nullptr;  //: [tokens, top_k]; only if scoring is none
  //: token_type[tokens, hidden]; aligned 16; stride out_row_stride; may be x if !x_in_fp8
  void* out = nullptr;

  PackedExperts routed{};
  // One expert or none, of any format and intermediate size. Several are one whose intermediate size is their
  // sum.
  //: optional_data = experts == 0
  PackedExperts shared{};
  // Without it, the shared expert's factor is 1.
  const void* shared_gate = nullptr;  //: token_type[hidden]; aligned 16; optional

  ActivationArgs act{};
  bool weights_on_input = false;  // f[e](topk_weights[t, j] * x[t]), as in Llama 4
  // For fp8_block and fp8_channel. Where that is faster, each product's input is rounded to E4M3 (W8A8), with
  // a scale for each row.
  bool quantize_activations = false;

  // The rest are as in MoeLayerArgs.
  MoeRouter router{};
  void* workspace = nullptr;  //: bytes[workspace_bytes]; aligned 256
  std::int64_t workspace_bytes = 0;
  ExpertIdType id_type = ExpertIdType::int32;
  std::int64_t x_row_stride = 0;
  std::int64_t out_row_stride = 0;
  std::optional<std::int64_t> valid_rows{};
  std::uint32_t* status = nullptr;  //: [1]; optional
  bool batch_invariant = false;
  const std::int32_t* expert_map = nullptr;  //: [global_experts]; optional
  std::int64_t global_experts = 0;           //: 0..2147483647

  // Tokens that arrive in E4M3, as from an all-to-all, have their scales here, as quantize_fp8() gives them.
  // One more kernel rounds their products to the experts' token type; any that is then not finite gives NaN.
  bool x_in_fp8 = false;
  ScaleFormat scale_format = ScaleFormat::fp32;
  const void* x_scales = nullptr;  //: scale_format[tokens, words]; only if x_in_fp8
};

// It is routed as the operator moe_layer, with packed=on, whose program gives the kernels that it enqueues.
INGOT_API void moe_block(Runtime& runtime, const MoeBlockArgs& args, const Launch& launch = {});

// From the sizes alone. What is enough for a batch is enough for a smaller one.
[[nodiscard]] INGOT_API std::int64_t moe_block_workspace_bytes(const MoeBlockArgs& args);

}  // namespace ingot
