// The epilogue of FP4 products: the sums times alpha, as BF16 or FP16.
#pragma once

#include "kernels/mm_fp4/old_kernels_gemm_weights_fp4_decoder.cuh"

namespace ingot::kernels::gemm {

class AlphaEpilogue {
 public:
  // The gain is kept apart, since its product with a large alpha could overflow.
  __forceinline__ AlphaEpilogue(const Output& d, float gain)
      : alpha_(d.alpha != nullptr ? *d.alpha : 1), gain_(gain), fp16_(d.fp16) {}

  __forceinline__ u32 pair(float low, float high) const {
    low = low * gain_ * alpha_;
    high = high * gain_ * alpha_;
    return fp16_ ? pack_fp16(low, high) : pack_bf16(low, high);
  }

 private:
  float alpha_;
  float gain_;
  bool fp16_;
};

__forceinline__ u16* element_at(const Output& d, u32 row, u32 column) {
  return reinterpret_cast<u16*>(d.data + row * d.row_bytes) + column;
}

}  // namespace ingot::kernels::gemm
