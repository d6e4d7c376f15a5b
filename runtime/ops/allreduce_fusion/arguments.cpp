#include "runtime/ops/allreduce_fusion/arguments.h"

#include <array>
#include <bit>
#include <cmath>

#include "runtime/comm/group.h"
#include "runtime/engine/overlap.h"
#include "runtime/ops/allreduce_fusion/features.h"
#include "runtime/ops/mm_fp4/formats.h"

namespace ingot::ops::allreduce_fusion {
namespace {

using kernels::ceil_div;
using kernels::u32;
using kernels::u8;
using kernels::allreduce_fusion::kVectorBytes;

constexpr std::int64_t kMostTokens = std::int64_t{1} << 24;
constexpr int kUsualGroup = 128;

int checked_group(const AllreduceFusionArgs& args) {
  const int size = args.group_size == 0 ? kUsualGroup : args.group_size;
  if (size < 16 || size > kUsualGroup || !std::has_single_bit(static_cast<unsigned>(size))) {
    refuse("group_size", "must be 16, 32, 64 or 128, not {}", size);
  }
  return size;
}

kernels::Fp4ScaleMap fp4_map_of(const AllreduceFusionArgs& args) {
  return mm_fp4::checked_scale_map("scale_layout", Fp4Format::nvfp4, args.scale_layout, args.hidden);
}

enum class Use { none, optional, needed };

std::int64_t scale_bytes_in(const Params& p) {
  switch (p.quantizer) {
    case Quantizer::kNvfp4: return static_cast<std::int64_t>(p.fp4_scales.bytes(p.tokens));
    case Quantizer::kGroupFp8: return std::int64_t{ceil_div(p.groups, 4U)} * ceil_div(p.tokens, 4U) * 16;
    case Quantizer::kTokenFp8: return std::int64_t{p.tokens} * 4;
    default: return 0;
  }
}

void check_arrays(AllreducePattern pattern, const Params& p, Nulls nulls) {
  const bool plain = pattern == AllreducePattern::sum;
  const Use with_norm = plain ? Use::none : Use::optional;
  const auto needed_if = [](bool needed) { return needed ? Use::needed : Use::none; };
  const bool scaled = p.quantizer == Quantizer::kStaticFp8 || p.quantizer == Quantizer::kNvfp4;
  const bool quantised = p.quantizer != Quantizer::kNone;
  const Footprint row{std::int64_t{p.row_vectors} * kVectorBytes};
  const Footprint rows{row.width * p.tokens};
  const Footprint codes{std::int64_t{p.hidden} * p.tokens / (p.quantizer == Quantizer::kNvfp4 ? 2 : 1)};
  const Footprint scales{p.quantizer == Quantizer::kGroupFp8 ? std::int64_t{p.scale_words} * 4
                                                             : scale_bytes_in(p)};
  // A thread reads its vector of both inputs before it writes that of any output.
  constexpr std::array<std::string_view, 2> kInputs = {"input", "residual_in"};
  const auto checked = [&](Use use, const Region& array) {
    if (use == Use::none && array.data != nullptr)
      refuse(array.name, "must be null: pattern {} does not use it", static_cast<int>(pattern));
    check_pointer(array.name, array.data, array.name.starts_with("scale") ? sizeof(float) : kVectorBytes,
                  use == Use::needed ? nulls : Nulls::allowed);
    return array;
  };
  check_overlaps({
      checked(Use::needed, reads("input", p.input, rows)),
      checked(with_norm, reads("residual_in", p.residual_in, rows)),
      checked(needed_if(!plain), reads("gamma", p.gamma, row)),
      checked(needed_if(scaled), reads("scale_factor", p.scale_factor, {sizeof(float)})),
      checked(plain ? Use::needed : Use::optional, writes("allreduce_out", p.allreduce_out, rows, kInputs)),
      checked(with_norm, writes("residual_out", p.residual_out, rows, kInputs)),
      checked(needs_norm_out(pattern) ? Use::needed : with_norm,
              writes("norm_out", p.norm_out, rows, kInputs)),
      checked(needed_if(quantised), writes("quant_out", p.quant_out, codes)),
      checked(needed_if(quantised && p.quantizer != Quantizer::kStaticFp8),
              writes("scale_out", p.scale_out, scales)),
  });
}

// The sizes and the quantiser's geometry.
Params geometry_of(const AllreduceFusionArgs& args) {
  Params p{};
  p.tokens = static_cast<u32>(args.tokens);
  p.hidden = static_cast<u32>(args.hidden);
  p.row_vectors = static_cast<u32>(args.hidden * comm::element_bytes(args.type) / kVectorBytes);
  p.quantizer = quantizer_of(args.pattern);
  if (p.quantizer == Quantizer::kNvfp4) p.fp4_scales = fp4_map_of(args);
  if (p.quantizer == Quantizer::kGroupFp8) {
    const auto group = static_cast<u32>(checked_group(args));
    p.group_lanes = group / (p.hidden / p.row_vectors);
    p.groups = ceil_div(p.hidden, group);
  }
  return p;
}

}  // namespace

bool needs_norm_out(AllreducePattern pattern) {
  using enum AllreducePattern;
  return pattern == norm || pattern == norm_and_fp8 || pattern == norm_and_nvfp4 ||
         pattern == norm_and_group_fp8 || pattern == norm_and_token_fp8;
}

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
  if (args.tokens < 0 || args.tokens > kMostTokens)
    refuse("tokens", "must be from 0 to {}, not {}", kMostTokens, args.tokens);
  check_row(args.pattern, args.hidden, args.type);
  return scale_bytes_in(geometry_of(args));
}

Params checked_params(const AllreduceFusionArgs& args) {
  Params p = geometry_of(args);
  const std::int64_t last_padding = p.quantizer == Quantizer::kGroupFp8 ? (4 - args.tokens % 4) % 4 * 4 : 0;
  if (p.quantizer == Quantizer::kNvfp4) {
    mm_fp4::check_scale_bytes("scale_bytes", args.scale_bytes, Fp4Format::nvfp4, p.fp4_scales, args.tokens);
  } else if (args.scale_bytes != scale_bytes_in(p) && args.scale_bytes != scale_bytes_in(p) - last_padding) {
    refuse("scale_bytes", "must be {} for this pattern and shape, not {}", scale_bytes_in(p),
           args.scale_bytes);
  }
  if (!std::isfinite(args.eps) || args.eps < 0)
    refuse("eps", "must be finite and not negative, not {}", args.eps);
  if (!std::isfinite(args.weight_bias)) refuse("weight_bias", "must be finite, not {}", args.weight_bias);
  p.eps = args.eps;
  p.weight_bias = args.weight_bias;
  p.inverse_hidden = 1.0F / static_cast<float>(args.hidden);
  p.fp32_acc = args.fp32_acc && args.type != InputType::fp32;
  p.scale_words = static_cast<u32>(args.scale_bytes / 4);
  return p;
}

void bind_pointers(const AllreducePointers& pointers, AllreducePattern pattern, Params& params, Nulls nulls) {
  const auto take = []<class T>(T*& bound, auto* given) {
    if (given != nullptr) bound = static_cast<T*>(given);
  };
  take(params.input, pointers.input);
  take(params.residual_in, pointers.residual_in);
  take(params.gamma, pointers.gamma);
  take(params.scale_factor, pointers.scale_factor);
  take(params.allreduce_out, pointers.allreduce_out);
  take(params.residual_out, pointers.residual_out);
  take(params.norm_out, pointers.norm_out);
  take(params.quant_out, pointers.quant_out);
  take(params.scale_out, pointers.scale_out);
  check_arrays(pattern, params, nulls);
}

}  // namespace ingot::ops::allreduce_fusion
