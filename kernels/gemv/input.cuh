// Brings a product's input into shared memory. BF16 that is quantised is rounded as quantize_fp8() does.
#pragma once

#include "kernels/fp8_quantize/slice.cuh"
#include "kernels/gemv/spans.cuh"

namespace ingot::kernels::gemv {

using Slice = fp8_quantize::Slice<fp8_quantize::Input::kBf16>;

// The whole warp calls this. The first vector becomes the codes, and the second starts with their scale.
__forceinline__ void quantize(Slice& slice, bool ue8m0) {
  auto& [first, second] = slice.vectors;
  const u32 pair = larger_magnitudes(largest_pair(first), largest_pair(second));
  const GroupScale scale(fp8_quantize::largest_of_lanes<8>(largest_magnitude(pair)), ue8m0);
  first = {scale.quantize(first.x, first.y), scale.quantize(first.z, first.w),
           scale.quantize(second.x, second.y), scale.quantize(second.z, second.w)};
  second.x = __float_as_uint(scale.scale);
}

// Sixteen columns of a row.
template <bool kQuantized>
class Piece {
 public:
  Piece() = default;
  __forceinline__ Piece(const Input& input, u32 row, u32 piece, const Slice& values)
      : slice_(piece * 16 < input.columns ? values : Slice{}),
        offset_(piece < input.pieces ? offset_of(input, row, piece) : 0) {}

  __forceinline__ void load(const Input& input, u32 index, bool ue8m0) {
    const u32 row = quotient(index, input.pieces);
    const u32 piece = index - row * input.pieces;
    if (row >= input.count) return;
    offset_ = offset_of(input, row, piece);
    const u8* const from = input.rows + row * input.stride_bytes;
    if (!kQuantized || input.scales == nullptr) {
      if (piece * 16 < input.columns) slice_.load(from, piece * 16);
      return;
    }
    if (piece / 8 * 128 >= input.columns) return;
    if (piece * 16 < input.columns) slice_.vectors[0] = reinterpret_cast<const uint4*>(from)[piece];
    const u32 shift = ue8m0 ? 9 : 7;
    const u32 word = input.scales[row * (((input.columns - 1) >> shift) + 1) + (piece * 16 >> shift)];
    slice_.vectors[1].x = __float_as_uint(block_scale(word, piece / 8, ue8m0));
  }

  // The whole warp calls this.
  __forceinline__ void store(const Input& input, bool ue8m0) {
    auto& [first, second] = slice_.vectors;
    if (kQuantized && input.scales == nullptr) quantize(slice_, ue8m0);
    if (offset_ == 0) return;
    uint4* const to = shared_at<uint4>(offset_);
    to[0] = first;
    if (!kQuantized || lane_index() % 8 == 7) to[1] = second;
  }

 private:
  static __forceinline__ u32 offset_of(const Input& input, u32 row, u32 piece) {
    return input.offset + row * input.pitch + (kQuantized ? piece + piece / 8 : piece * 2) * 16;
  }

  Slice slice_;
  u32 offset_ = 0;  // 0 for a piece that has no place
};

// The warps from `first_warp` on call this.
template <bool kQuantized>
__forceinline__ void stage_input(const Input& input, bool ue8m0, u32 first_warp) {
  constexpr u32 kInFlight = 4;
  const u32 threads = (kWarps - first_warp) * 32;
  const u32 all = input.count * input.pieces;
#pragma unroll 1
  for (u32 first = (warp_index() - first_warp) * 32; first < all; first += kInFlight * threads) {
    Piece<kQuantized> pieces[kInFlight];
#pragma unroll
    for (u32 i = 0; i < kInFlight; ++i) {
      if (i == 0 || first + i * threads < all)
        pieces[i].load(input, first + i * threads + lane_index(), ue8m0);
    }
    // Quantising is long, so the pieces take turns in one copy of it.
#pragma unroll kQuantized ? 1 : kInFlight
    for (u32 i = 0; i < kInFlight && first + i * threads < all; ++i) {
      pieces[0].store(input, ue8m0);
#pragma unroll
      for (u32 next = 1; next < kInFlight; ++next) pieces[next - 1] = pieces[next];
    }
  }
}

}  // namespace ingot::kernels::gemv
