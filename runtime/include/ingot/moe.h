// The experts of a mixture-of-experts layer in FP8: one call, or its router, dispatch and combine apart.
//
// A slot is one of a token's `top_k` choices. One whose expert is -1 is served elsewhere, and adds nothing.
// Any other expert that is out of range makes its token NaN, which Runtime::check() reports.
// Nothing waits for the device, so every call can be captured in a graph and replayed with other choices.
//
// Each function throws Error before launching anything.
#pragma once

#include "ingot/grouped_fp8_gemm.h"
#include "ingot/input_type.h"

namespace ingot {

enum class ExpertIdType { int32 = 0, int64 = 1 };

// From a token's logits to its experts' scores.
enum class Scoring { none = 0, softmax = 1, sigmoid = 2, sqrt_softplus = 3 };

// Chooses for each token the `top_k` experts with the greatest keys, greatest first. A key is the logit, or
// with a bias the score plus the bias. Of equal keys, the lower id wins. An expert's weight is its score,
// without the bias.
//
// A token with a logit or a bias that is NaN or +inf, or whose logits are all -inf, gets the first `top_k`
// experts with weights of NaN, which Runtime::check() reports.
struct MoeRouter {
  Scoring scoring = Scoring::none;
  //: logit_type[tokens, all_experts]; stride logit_row_stride; only if scoring is not none
  const void* logits = nullptr;
  InputType logit_type = InputType::bf16;  //: bf16, fp16 or fp32
  std::int64_t logit_row_stride = 0;
  //: score_bias_type[all_experts]; optional; only if scoring is not none
  const void* score_bias = nullptr;
  InputType score_bias_type = InputType::bf16;  //: bf16, fp16 or fp32

  // The experts form equal groups, of which only the best `top_groups` may be chosen from. A group counts as
  // its greatest key, or with a bias as the sum of its two greatest. Of equal groups, the first wins.
  std::int64_t groups = 1;      //: 1..32
  std::int64_t top_groups = 0;  //: 0..32  // needed with more than one group

  bool renormalize = false;  // a token's weights sum to 1; with softmax, that is a softmax after the top-k
  float scaling_factor = 1;  // multiplies the weights last
};

// With expert e = topk_ids[t, j], and each product's input quantised as quantize_fp8() does:
//   out[t] = sum_j topk_weights[t, j] * down[e] activation(gate[e] x[t], up[e] x[t])
struct MoeLayerArgs {
  //: empty if tokens == 0
  //: gate_up_scale_rows = weight_scales_per_row ? 2 * intermediate : ceil(intermediate / 64)
  //: down_scale_rows = weight_scales_per_row ? hidden : ceil(hidden / 128)
  //: all_experts = (global_experts != 0 ? global_experts : experts)
  //: gate_up_words = scale_words(scale_format, hidden); down_words = scale_words(scale_format, intermediate)

  std::int64_t tokens = 0;        //: 0..2^24
  std::int64_t hidden = 0;        //: 16..2^20 by 16
  std::int64_t intermediate = 0;  //: 128..2^19 by 128
  std::int64_t experts = 0;       //: 1..2048
  std::int64_t top_k = 0;         //: 1..32

  const void* x = nullptr;              //: x_type[tokens, hidden]; aligned 16; stride x_row_stride
  const void* topk_ids = nullptr;       //: id_type[tokens, top_k]; only if scoring is none
  const float* topk_weights = nullptr;  //: [tokens, top_k]; only if scoring is none
  //: e4m3[experts, 2 * intermediate, hidden]; aligned 16
  const void* gate_up = nullptr;  // the gate's rows first
  //: scale_format[experts, gate_up_scale_rows, gate_up_words]; layout weight_scale_layout
  const void* gate_up_scales = nullptr;
  //: e4m3[experts, hidden, intermediate]; aligned 16
  const void* down = nullptr;
  //: scale_format[experts, down_scale_rows, down_words]; layout weight_scale_layout
  const void* down_scales = nullptr;
  //: bf16[tokens, hidden]; aligned 16; stride out_row_stride; may be x if x_type is bf16
  void* out = nullptr;

  // Its contents matter neither before nor after, but calls that overlap in time need one each.
  void* workspace = nullptr;  //: bytes[workspace_bytes]; aligned 256
  std::int64_t workspace_bytes = 0;

  ExpertIdType id_type = ExpertIdType::int32;
  ScaleFormat scale_format = ScaleFormat::fp32;  // of the weights, and so of the activations
  ScaleLayout weight_scale_layout = ScaleLayout::k_major;
  bool weight_scales_per_row = false;  // as the grouped GEMM's b_scales_per_row
  std::int64_t x_row_stride = 0;
  std::int64_t out_row_stride = 0;

  // Each expert's rows start at a multiple of `alignment`, itself a multiple of 32. 0 leaves no gaps.
  std::int64_t alignment = 0;
  // About how many slots are served here, if not all or the map's share. It only steers the routes.
  std::optional<std::int64_t> valid_rows{};
  // An expert id that is out of range ORs in kStatusLabelOutOfRange.
  std::uint32_t* status = nullptr;  //: [1]; optional
  // A token gets the same bits in a batch of any size, at any position.
  bool batch_invariant = false;

  // For expert parallelism: `topk_ids` index this, which holds a local expert id or -1.
  const std::int32_t* expert_map = nullptr;  //: [global_experts]; optional
  std::int64_t global_experts = 0;           //: 0..2147483647  // 0 for no map

  // With a `scoring`, it chooses among all ranks' experts, in place of `topk_ids` and `topk_weights`.
  MoeRouter router{};

  ActivationArgs act{};  // any that has a gate

  // Tokens that arrive in E4M3, as from an all-to-all, have their scales here, as quantize_fp8() gives them.
  InputType x_type = InputType::bf16;  //: bf16 or e4m3
  //: scale_format[tokens, gate_up_words]; only if x_type is e4m3
  const void* x_scales = nullptr;
};

// Enqueues two kernels for a few tokens, none for none, and otherwise four and one for any router.
// `launch.program` pins the layer's design; each of its steps still takes the route of its own operator.
INGOT_API void moe_layer(Runtime& runtime, const MoeLayerArgs& args, const Launch& launch = {});

// From the sizes, the scale format and the alignment alone. What is enough for a batch is enough for a
// smaller one.
[[nodiscard]] INGOT_API std::int64_t moe_layer_workspace_bytes(const MoeLayerArgs& args);

// What a prepared call may change at each launch, so that one serves all of a model's layers. Null keeps what
// was prepared.
struct MoeLayerPointers {
  const void* x = nullptr;
  const void* topk_ids = nullptr;
  const float* topk_weights = nullptr;
  const void* gate_up = nullptr;
  const void* gate_up_scales = nullptr;
  const void* down = nullptr;
  const void* down_scales = nullptr;
  void* out = nullptr;
  void* workspace = nullptr;  // of the prepared `workspace_bytes`
  std::uint32_t* status = nullptr;
  const std::int32_t* expert_map = nullptr;
  const void* logits = nullptr;
  const void* score_bias = nullptr;
  const void* x_scales = nullptr;
};

// Its program() is that of the gate and up projections.
using PreparedMoeLayer = Prepared<MoeLayerPointers>;

// Checks and routes the call, and loads its programs. Pointers may be left null until a launch.
[[nodiscard]] INGOT_API PreparedMoeLayer prepare_moe_layer(Runtime& runtime, const MoeLayerArgs& args,
                                                           const Launch& launch = {});

// The router alone.
struct MoeRouteArgs {
  //: empty if tokens == 0; all_experts = experts

  std::int64_t tokens = 0;   //: 0..2^24
  std::int64_t experts = 0;  //: 1..1024
  std::int64_t top_k = 0;    //: 1..32

  MoeRouter router{};
  void* topk_ids = nullptr;       //: id_type[tokens, top_k]
  float* topk_weights = nullptr;  //: [tokens, top_k]
  ExpertIdType id_type = ExpertIdType::int32;
};

INGOT_API void moe_route(Runtime& runtime, const MoeRouteArgs& args, const Launch& launch = {});

// The dispatch: makes the a, a_scales and m_indices of a grouped GEMM. Experts come in order, and so do
// each one's slots. Padding rows of `a` and `a_scales` are left untouched.
struct MoeDispatchArgs {
  //: empty if tokens == 0
  //: words = scale_words(scale_format, hidden); index_count = layout is contiguous ? m : experts + 1

  std::int64_t tokens = 0;  //: 0..2^24
  std::int64_t hidden = 0;
  std::int64_t experts = 0;  //: 1..2048
  std::int64_t top_k = 0;    //: 1..32
  std::int64_t m = 0;        //: 0..2147483647  // at least moe_dispatch_rows()

  const void* x = nullptr;            //: x_type[tokens, hidden]; aligned 16; stride x_row_stride
  const void* topk_ids = nullptr;     //: id_type[tokens, top_k]
  void* a = nullptr;                  //: e4m3[m, hidden]; aligned 16
  void* a_scales = nullptr;           //: scale_format[m, words]; layout a_scale_layout; stride a_scale_stride
  std::int32_t* m_indices = nullptr;  //: [index_count]
  std::int32_t* rows = nullptr;       //: [tokens, top_k]  // each slot's row; -1, or -2 for a bad expert id

  ExpertIdType id_type = ExpertIdType::int32;
  GroupLayout layout = GroupLayout::contiguous;  //: contiguous or indptr
  std::int64_t alignment = 128;                  // only for contiguous
  ScaleFormat scale_format = ScaleFormat::fp32;
  ScaleLayout a_scale_layout = ScaleLayout::k_major;
  std::int64_t a_scale_stride = 0;
  std::int64_t x_row_stride = 0;
  // These three are as the layer's.
  std::uint32_t* status = nullptr;           //: [1]; optional
  const std::int32_t* expert_map = nullptr;  //: [global_experts]; optional
  std::int64_t global_experts = 0;           //: 0..2147483647

  // Tokens that arrive in E4M3, as from an all-to-all, have their scales here, as quantize_fp8() gives them.
  InputType x_type = InputType::bf16;  //: bf16 or e4m3
  //: scale_format[tokens, words]; only if x_type is e4m3
  const void* x_scales = nullptr;
};

// Enqueues one kernel. With no tokens it writes only m_indices, if that is given.
INGOT_API void moe_dispatch(Runtime& runtime, const MoeDispatchArgs& args, const Launch& launch = {});

// The most rows that any choices can take, from the sizes, the layout and the alignment alone.
[[nodiscard]] INGOT_API std::int64_t moe_dispatch_rows(const MoeDispatchArgs& args);

// The combine: out[t] = sum_j topk_weights[t, j] * d[rows[t, j]], in FP32 and in the order of j. A slot
// whose row is -1 is left out, whatever its weight. Any other row but one of the m makes the token NaN.
struct MoeCombineArgs {
  //: empty if tokens == 0

  std::int64_t tokens = 0;
  std::int64_t hidden = 0;
  std::int64_t top_k = 0;
  std::int64_t m = 0;  //: 0..2147483647

  const void* d = nullptr;              //: bf16[m, hidden]; aligned 16
  const std::int32_t* rows = nullptr;   //: [tokens, top_k]
  const float* topk_weights = nullptr;  //: [tokens, top_k]
  void* out = nullptr;                  //: bf16[tokens, hidden]; aligned 16; stride out_row_stride
  std::int64_t out_row_stride = 0;
};

INGOT_API void moe_combine(Runtime& runtime, const MoeCombineArgs& args, const Launch& launch = {});

}  // namespace ingot
