#include "runtime/ops/allreduce_fusion/epilogue.h"

#include <bit>
#include <cmath>

#include "runtime/base/error.h"
#include "runtime/comm/group.h"
#include "runtime/ops/allreduce_fusion/features.h"
#include "runtime/ops/fp4_scales.h"
#include "runtime/ops/norm.h"

namespace ingot::ops::allreduce_fusion {
namespace {

using kernels::ceil_div;
using kernels::u32;
using kernels::allreduce_fusion::kVectorBytes;

constexpr int kUsualGroup = 128;

int checked_group(const AllreduceFusionArgs& args) {
  const int size = args.group_size == 0 ? kUsualGroup : args.group_size;
  if (size < 16 || size > kUsualGroup || !std::has_single_bit(static_cast<unsigned>(size))) {
    refuse("group_size", "must be 16, 32, 64 or 128, not {}", size);
  }
  return size;
}

std::int64_t scale_bytes_in(const Params& p) {
  switch (p.quantizer) {
    case Quantizer::kNvfp4: return static_cast<std::int64_t>(p.fp4_scales.bytes(p.tokens));
    case Quantizer::kGroupFp8: return std::int64_t{ceil_div(p.groups, 4U)} * ceil_div(p.tokens, 4U) * 16;
    case Quantizer::kTokenFp8: return std::int64_t{p.tokens} * 4;
    default: return 0;
  }
}

// The sizes and the quantiser's geometry.
Params geometry_of(const AllreduceFusionArgs& args) {
  Params p{};
  p.tokens = static_cast<u32>(args.tokens);
  p.hidden = static_cast<u32>(args.hidden);
  p.row_vectors = static_cast<u32>(args.hidden * comm::element_bytes(args.type) / kVectorBytes);
  p.quantizer = quantizer_of(args.pattern);
  if (p.quantizer == Quantizer::kNvfp4)
    p.fp4_scales = checked_scale_map("scale_layout", Fp4Format::nvfp4, args.scale_layout, args.hidden);
  if (p.quantizer == Quantizer::kGroupFp8) {
    const auto group = static_cast<u32>(checked_group(args));
    p.group_lanes = group / (p.hidden / p.row_vectors);
    p.groups = ceil_div(p.hidden, group);
  }
  return p;
}

}  // namespace

Quantizer quantizer_of(AllreducePattern pattern) {
  switch (pattern) {
    using enum AllreducePattern;
    case sum:
    case norm: return Quantizer::kNone;
    case fp8:
    case norm_and_fp8: return Quantizer::kStaticFp8;
    case nvfp4:
    case norm_and_nvfp4: return Quantizer::kNvfp4;
    case group_fp8:
    case norm_and_group_fp8: return Quantizer::kGroupFp8;
    case token_fp8:
    case norm_and_token_fp8: return Quantizer::kTokenFp8;
  }
  refuse("pattern", "must be from 0 to 5 or from 8 to 11, not {}", static_cast<int>(pattern));
}

std::int64_t checked_scale_bytes(const AllreduceFusionArgs& args) {
  check_row(args.pattern, args.hidden, args.type);
  return scale_bytes_in(geometry_of(args));
}

Params checked_params(const AllreduceFusionArgs& args) {
  Params p = geometry_of(args);
  const std::int64_t last_padding = p.quantizer == Quantizer::kGroupFp8 ? (4 - args.tokens % 4) % 4 * 4 : 0;
  if (p.quantizer == Quantizer::kNvfp4) {
    check_fp4_scales("scale_layout", "scale_bytes", Fp4Format::nvfp4, args.scale_layout, args.tokens,
                     args.hidden, args.scale_bytes);
  } else if (args.scale_bytes != scale_bytes_in(p) && args.scale_bytes != scale_bytes_in(p) - last_padding) {
    refuse("scale_bytes", "must be {} for this pattern and shape, not {}", scale_bytes_in(p),
           args.scale_bytes);
  }
  check_norm_settings(args.eps, args.weight_bias);
  p.eps = args.eps;
  p.weight_bias = args.weight_bias;
  p.inverse_hidden = 1.0F / static_cast<float>(args.hidden);
  p.fp32_acc = args.fp32_acc && args.type != InputType::fp32;
  p.scale_words = static_cast<u32>(args.scale_bytes / 4);
  return p;
}

}  // namespace ingot::ops::allreduce_fusion
