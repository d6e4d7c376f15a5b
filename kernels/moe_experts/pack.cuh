// Reorders a checkpoint's weights, at load time, as kernels/gemm/packed_operands.h describes. A warp takes a
// fragment of a panel. A row with bad data gets a factor of NaN.
#include "kernels/common/entry.cuh"
#include "kernels/common/invalid.cuh"
#include "kernels/gemm/weights/packed_codes.cuh"
#include "kernels/moe_experts/saved_scales.cuh"

namespace ingot::kernels::moe_experts {

// One of a lane's rows. The whole warp constructs it.
class Row {
 public:
  __forceinline__ Row(const PackParams& p, const Source& source, u32 expert, u32 packed_row)
      : p_(p), source_(source), format_(source.layout.format), bits_(gemm::bits_of(format_)) {
    const u32 rows = source.layout.panels * kPackedRows;
    const u32 row =
        source.gates == Gates::kFirstHalf ? packed_row / 2 + packed_row % 2 * (rows / 2) : packed_row;
    const u64 index = u64{expert} * rows + row;
    codes_ = source.codes + index * (source.k / 8 * bits_);
    first_scale_ = (u64{expert} * ceil_div(rows, p.block_rows) + row / p.block_rows) *
                   ceil_div(source.k, p.block_columns);
    bias = source.bias != nullptr ? source.bias[index] : 0;
    factor = source.factors != nullptr ? source.factors[index / (rows / source.factor_count)] : 1;

    // A block of zeros may have any scale, so it does not count.
    float greatest = 0;
    bool valid = true;
#pragma unroll 1
    for (u32 column = lane_index() % 4 * 2; column < source.k; column += 8) {
      const u32 pair = code_pair(column);
      const float scale = given_scale(column);
      valid = valid && is_number(pair & 0xFFFF) && is_number(pair >> 16) && can_hold(scale);
      if (!is_zero(pair)) greatest = fmaxf(greatest, fabsf(scale));
    }
    u32 power = valid ? max(__float_as_uint(greatest) & 0x7F800000, 1U << 23) : kInvalidWord;
#pragma unroll
    for (i32 distance = 1; distance < 4; distance *= 2)
      power = max(power, __shfl_xor_sync(kAllLanes, power, distance));
    power_ = __uint_as_float(power);
    factor *= power_ * gemm::gain_of(format_, p.fp16, packed_row % 2 != 0);
    if (!isfinite(factor) || !isfinite(bias)) factor = not_a_number();
  }

  // The codes of two columns, as the decoder's masks leave them, or as two bytes of E4M3.
  __forceinline__ u32 pair_at(u32 column, bool lower) const {
    if (column >= source_.k) return 0;
    const u32 pair = code_pair(column);
    if (format_ == Format::kHalf) return pair;
    if (format_ == Format::kInt4) return lower ? pair << 4 : pair;
    if (gemm::has_byte_scales(format_) && fabsf(given_scale(column) / power_) < kLeastByteScale) return 0;
    if (bits_ == 8) return (pair | pair >> 8) & 0xFFFF;
    return (pair & 0x80008) << 12 | (pair & 0x70007) << (p_.fp16 ? 9 : 6);
  }

  // In 16 bits, or in a byte.
  __forceinline__ u32 scale_at(u32 column) const {
    float ratio = column < source_.k ? given_scale(column) / power_ : 1;
    const bool in_byte = gemm::has_byte_scales(format_);
    // The codes of any such block are zeros.
    if (!(fabsf(ratio) < 2) || (in_byte && ratio < kLeastByteScale)) ratio = 1;
    const u32 half = pack_pair(p_.fp16, ratio * gemm::top_scale(p_.fp16), 0);
    return in_byte ? half >> gemm::byte_scale_shift(p_.fp16) & 0xFF : half;
  }

  float factor;
  float bias;

 private:
  // Of the row's greatest. What lies below would be lost in any FP32 sum.
  static constexpr float kLeastByteScale = 0x1p-28F;

  // One in each half.
  __forceinline__ u32 code_pair(u32 column) const {
    if (bits_ == 16) return reinterpret_cast<const u32*>(codes_)[column / 2];
    const u32 both = bits_ == 8 ? reinterpret_cast<const u16*>(codes_)[column / 2] : codes_[column / 2];
    return (both & ((1U << bits_) - 1)) | both >> bits_ << 16;
  }

  __forceinline__ bool is_zero(u32 pair) const {
    return format_ == Format::kInt4 ? pair == 0x80008 : (pair & ((1U << (bits_ - 1)) - 1) * 0x10001) == 0;
  }

  __forceinline__ bool is_number(u32 code) const {
    if (bits_ == 16) return isfinite(unpack_pair(p_.fp16, code).x);
    return bits_ == 4 || (code & 0x7F) != 0x7F;
  }

  __forceinline__ bool can_hold(float scale) const {
    return isfinite(scale) &&
           (!gemm::has_byte_scales(format_) || (scale >= 0 && (__float_as_uint(scale) & 0xFFFFF) == 0));
  }

  __forceinline__ float given_scale(u32 column) const {
    if (!gemm::has_scales(format_)) return 1;
    return saved_scale(source_, first_scale_ + column / p_.block_columns);
  }

  const PackParams& p_;
  const Source& source_;
  Format format_;
  u32 bits_;
  const u8* codes_;
  u64 first_scale_;
  float power_;  // that the scales are divided by
};

__forceinline__ void pack_chunk(const PackParams& p, const PackedLayout& layout, const Row& upper,
                                const Row& lower, u32 first_column, u32 fragment, u32* chunk) {
  const u32 words = gemm::bits_of(layout.format);  // of a lane
  const u32 word_pairs = 16 / words;
#pragma unroll 1
  for (u32 word = 0; word < words; ++word) {
    u32 packed = 0;
#pragma unroll 1
    for (u32 pair = 0; pair < word_pairs; ++pair) {
      const auto place = gemm::PairPlace::of(layout.format, word * word_pairs + pair);
      const u32 column = first_column + place.pair * 8 + lane_index() % 4 * 2;
      const u32 bits = place.lower ? lower.pair_at(column, true) : upper.pair_at(column, false);
      const auto [first, second] = gemm::fields_of(layout.format, p.fp16, pair);
      packed |= words == 8 ? bits << 16 * pair : first.into_word(bits) | second.into_word(bits);
    }
    chunk[((fragment * words + word) / 4 * 32 + lane_index()) * 4 + word % 4] = packed;
  }
  const u32 set = lane_index() % 4;
  const u32 offset = gemm::code_bytes_of(layout.format) + set * gemm::kScaleSetBytes;
  if (offset >= layout.chunk_bytes) return;
  const auto both = [&](u32 group) {
    const u32 column = first_column + group * layout.group;
    return upper.scale_at(column) | lower.scale_at(column) << 16;
  };
  chunk[offset / 4 + lane_index() / 4 * 2 + fragment] =
      gemm::has_byte_scales(layout.format) ? both(2 * set) | both(2 * set + 1) << 8 : both(set);
}

INGOT_KERNEL(const __grid_constant__ PackParams p, const LaunchState launch) {
  join_stream_order(launch);
  const u32 first_fragments = 2 * p.matrices[0].layout.panels;
  const u32 fragments = first_fragments + 2 * p.matrices[1].layout.panels;
  constexpr u32 kWarps = INGOT_THREADS / 32;
#pragma unroll 1
  for (u32 job = blockIdx.x * kWarps + warp_index(); job < p.experts * fragments; job += gridDim.x * kWarps) {
    const u32 expert = job / fragments;
    const bool second = job % fragments >= first_fragments;
    const Source& source = p.matrices[second ? 1 : 0];
    const PackedLayout& layout = source.layout;
    const u32 panel = (job % fragments - (second ? first_fragments : 0)) / 2;
    const u32 fragment = job % 2;
    const u32 row = lane_index() / 4 * 4 + fragment * 2;
    const Row upper(p, source, expert, panel * kPackedRows + row);
    const Row lower(p, source, expert, panel * kPackedRows + row + 1);
    u8* to = source.packed + expert * p.expert_bytes + u64{panel} * layout.panel_bytes();
#pragma unroll 1
    for (u32 chunk = 0; chunk < layout.chunks; ++chunk, to += layout.chunk_bytes)
      pack_chunk(p, layout, upper, lower, chunk * kChunk, fragment, reinterpret_cast<u32*>(to));
    const bool leads = lane_index() % 4 == 0;
    float2* const trailer = reinterpret_cast<float2*>(to) + row / 2;
    if (leads) trailer[0] = {upper.factor, lower.factor};
    if (leads && layout.biased()) trailer[kPackedRows / 2] = {upper.bias, lower.bias};
    count_invalid_in_warp(launch, Cause::kWeight, leads ? isnan(upper.factor) + isnan(lower.factor) : 0);
  }
}

}  // namespace ingot::kernels::moe_experts
