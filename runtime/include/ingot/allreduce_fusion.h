// An all-reduce, and in the same kernel the residual, RMSNorm and a quantiser. With X rounding to `type`:
//
//   s = the sum of the ranks' inputs, from rank 0 up
//   r = X(s + residual_in)
//   y = X(r * rsqrt(mean(r^2) + eps) * (weight_bias + gamma))
//
// Quantisers read y. Every rank makes the same calls in the same order, one at a time on each communicator.
// Each function throws Error before launching anything. docs/allreduce.md has the rest.
#pragma once

#include "ingot/communicator.h"
#include "ingot/fp4.h"
#include "ingot/prepared.h"

namespace ingot {

// The values are FlashInfer's pattern codes. `norm_out` is optional for those that quantise without naming
// it.
enum class AllreducePattern {
  sum = 0,    // allreduce_out = s
  norm = 1,   // norm_out = y
  fp8 = 2,    // quant_out = E4M3(y * (1 / scale_factor))
  nvfp4 = 3,  // as quantize_fp4, with scale_factor as the global scale
  norm_and_fp8 = 4,
  norm_and_nvfp4 = 5,
  group_fp8 = 8,  // as quantize_fp8, with packed UE8M0 scales, MN-major, for tokens padded to a multiple of 4
  norm_and_group_fp8 = 9,
  token_fp8 = 10,  // an FP32 scale for each token: max(amax(y), 2^-9) / 448
  norm_and_token_fp8 = 11,
};

constexpr bool needs_norm_out(AllreducePattern pattern) {
  using enum AllreducePattern;
  return pattern == norm || pattern == norm_and_fp8 || pattern == norm_and_nvfp4 ||
         pattern == norm_and_group_fp8 || pattern == norm_and_token_fp8;
}

// An algorithm that is named runs the call, or the call is refused with the reason.
enum class AllreduceAlgorithm { automatic = 0, oneshot = 1, twoshot = 2, nccl = 3 };

// In a prepared launch, null keeps the pointer that was prepared.
struct AllreducePointers {
  //: normalizes = pattern is not sum; per_byte = pattern is nvfp4 or norm_and_nvfp4 ? 2 : 1

  const void* input = nullptr;        //: type[tokens, hidden]; aligned 16
  const void* residual_in = nullptr;  //: type[tokens, hidden]; aligned 16; only if normalizes; optional
  const void* gamma = nullptr;        //: type[hidden]; aligned 16; only if normalizes
  //: [1]; only if pattern is fp8, nvfp4, norm_and_fp8 or norm_and_nvfp4
  const float* scale_factor = nullptr;

  //: type[tokens, hidden]; aligned 16; may be input or residual_in; optional if normalizes
  void* allreduce_out = nullptr;
  //: type[tokens, hidden]; aligned 16; may be input or residual_in; only if normalizes; optional
  void* residual_out = nullptr;
  //: type[tokens, hidden]; aligned 16; may be input or residual_in; only if normalizes
  //: optional if !needs_norm_out(pattern)
  void* norm_out = nullptr;
  //: bytes[tokens, hidden / per_byte]; aligned 16; only if pattern is not sum or norm
  void* quant_out = nullptr;
  //: bytes[scale_bytes]; aligned 4; only if pattern is not sum, norm, fp8 or norm_and_fp8
  void* scale_out = nullptr;
};

struct AllreduceFusionArgs {
  //: empty if tokens == 0

  AllreducePattern pattern = AllreducePattern::sum;
  std::int64_t tokens = 0;  //: 0..2^24
  std::int64_t hidden = 0;  // a row is a multiple of 16 bytes, and at most 128 KiB
  AllreducePointers pointers{};

  InputType type = InputType::bf16;  //: bf16, fp16 or fp32
  float eps = 1e-6F;
  float weight_bias = 0;
  // Sums in FP32 and rounds once, not after each term.
  bool fp32_acc = false;

  Fp4ScaleLayout scale_layout = Fp4ScaleLayout::unstated;  // for NVFP4
  int group_size = 0;                                      // 16, 32, 64 or 128; 0 means 128
  // The length of `scale_out`: allreduce_scale_bytes(). Packed scales may also end with the last token's
  // word.
  std::int64_t scale_bytes = 0;

  AllreduceAlgorithm algorithm = AllreduceAlgorithm::automatic;
};

// 0 for a pattern that writes no scales. Pointers may be left out.
[[nodiscard]] INGOT_API std::int64_t allreduce_scale_bytes(const AllreduceFusionArgs& args);

// The device is the communicator's. `Launch::program` may end in a launch shape: "twoshot_bf16@128x7", or
// "@128x7" alone.
INGOT_API void allreduce_fusion(const Communicator& communicator, const AllreduceFusionArgs& args,
                                const Launch& launch = {});

using PreparedAllreduceFusion = Prepared<AllreducePointers>;

// Checks and routes the call. Pointers may be left null until a launch.
[[nodiscard]] INGOT_API PreparedAllreduceFusion prepare_allreduce_fusion(const Communicator& communicator,
                                                                         const AllreduceFusionArgs& args,
                                                                         const Launch& launch = {});

}  // namespace ingot
