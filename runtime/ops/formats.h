// The types of arrays' elements, and which of them each of the API's enumerations means.
#pragma once

#include "ingot/mm_fp4.h"
#include "ingot/moe_block.h"

namespace ingot::ops {

enum class Number : std::uint8_t {
  bf16,
  fp16,
  fp32,
  e4m3,
  e2m1x2,       // two FP4 values
  e4m3_scale,   // of NVFP4
  ue8m0_scale,  // of MXFP4
  int32,        // also four UE8M0 scales
  int64,
  uint32,
  uint64,
  boolean,
  bytes,
};

constexpr std::int64_t bytes_of(Number type) {
  switch (type) {
    using enum Number;
    case bf16:
    case fp16: return 2;
    case fp32:
    case int32:
    case uint32: return 4;
    case int64:
    case uint64: return 8;
    default: return 1;
  }
}

static_assert(static_cast<Number>(InputType::e4m3) == Number::e4m3);

constexpr Number number_of(Number type) { return type; }
constexpr Number number_of(InputType type) { return static_cast<Number>(type); }
constexpr Number number_of(ScaleType type) {
  return type == ScaleType::e8m0 ? Number::ue8m0_scale : static_cast<Number>(type);
}
constexpr Number number_of(ExpertIdType type) {
  return type == ExpertIdType::int64 ? Number::int64 : Number::int32;
}
constexpr Number number_of(ScaleFormat format) {
  return format == ScaleFormat::ue8m0 ? Number::int32 : Number::fp32;
}
constexpr Number number_of(Activations type) {
  return type == Activations::fp4 ? Number::e2m1x2 : type == Activations::bf16 ? Number::bf16 : Number::fp16;
}

constexpr Number scale_type(Fp4Format format) {
  return format == Fp4Format::mxfp4 ? Number::ue8m0_scale : Number::e4m3_scale;
}

// Of an array of scale words, whose `stride` is that of the index that is not contiguous.
struct WordStrides {
  WordStrides(ScaleLayout layout, std::int64_t stride)
      : row(layout == ScaleLayout::k_major ? static_cast<std::uint32_t>(stride) : 1),
        word(layout == ScaleLayout::k_major ? 1 : static_cast<std::uint32_t>(stride)) {}

  std::uint32_t row;
  std::uint32_t word;
};

}  // namespace ingot::ops
