// What follows the sum: the residual, RMSNorm, and a quantiser.
#pragma once

#include "kernels/allreduce_fusion/quantizers.cuh"
#include "kernels/allreduce_fusion/row.cuh"

namespace ingot::kernels::allreduce_fusion {

__forceinline__ Place place_of(const Params& p, u32 token) {
  const u32 position = row_position();
  return {token, position, token * p.row_vectors + position, token < p.tokens && position < p.row_vectors};
}

__forceinline__ Vector load_if_live(const void* array, Place place) {
  return array != nullptr && place.live ? load_vector(array, place.index) : Vector{};
}

// For what is needed soon, but for which there are no registers yet.
__forceinline__ void prefetch(const void* array, u32 index, bool live) {
  if (array != nullptr && live)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const Vector*>(array) + index));
}

__forceinline__ void prefetch(const void* array, Place place) { prefetch(array, place.index, place.live); }

// Every thread of the cluster makes the same calls, in this order.
class Epilogue {
 public:
  // Touches no global memory.
  __forceinline__ explicit Epilogue(const Params& p) : p_(p) {}

  // A block barrier must follow.
  __forceinline__ void load_constants() const {
    prefetch(p_.gamma, row_position(), row_position() < p_.row_vectors);
    // In the second warp, so that it does not queue behind the first's ticket.
    if (threadIdx.x != 32) return;
    shared().met_bad_data = 0;
    if (p_.scale_factor == nullptr) return;
    const float factor = shared().quantizer_factor = quantizer_factor(p_);
    shared().global_scale = GlobalScale::of(factor);
  }

  // Work that can be done while the first data is on its way.
  __forceinline__ void prepare() const {
    clear_scale_padding(p_);
    Row::await_cluster();
  }

  // Threads past the row give zeros.
  __forceinline__ void finish(Place place, const Vector& sum, const Vector& residual) {
    store(p_.allreduce_out, place, sum);
    if (p_.gamma == nullptr) return;
    const Vector rounded = p_.residual_in != nullptr ? add(sum, residual) : sum;
    store(p_.residual_out, place, rounded);
    const Vector norm = normalise(widen(rounded), place);
    store(p_.norm_out, place, norm);
    quantize(place, widen(norm), [&](float largest) { return row_.largest(largest); });
  }

  // Each block counts what it has met. If the call failed, what the block has written may be of any data.
  __forceinline__ void conclude(const LaunchState& launch) const {
    __syncthreads();
    const Fault fault = shared().fault;
    if (fault == Fault::kNone) {
      if (threadIdx.x == 0 && shared().met_bad_data != 0) count_invalid(launch, cause_of_bad_data(p_));
      return;
    }
    if (threadIdx.x == 0)
      count_invalid(launch, fault == Fault::kMismatched ? Cause::kPeerMismatch : Cause::kPeerLate);
    const Vector nan = Vector::filled(kStandInWord);
#pragma unroll 1
    for (u32 token = first_token(); token < p_.tokens; token += token_step()) {
      const Place place = place_of(p_, token);
      store(p_.allreduce_out, place, nan);
      store(p_.residual_out, place, nan);
      store(p_.norm_out, place, nan);
      // The cluster's other blocks may not have come this way.
      quantize(place, widen(nan), [](float largest) { return largest; });
    }
  }

 private:
  static __forceinline__ void store(void* array, Place place, const Vector& vector) {
    if (array != nullptr && place.live) store_vector(array, place.index, vector);
  }

  __forceinline__ Vector normalise(Floats values, Place place) {
    const Vector weights = place.live ? load_vector(p_.gamma, place.position) : Vector{};
    float squares = 0;
#pragma unroll
    for (const float value : values.each) squares = fmaf(value, value, squares);
    const float mean = fmaf(row_.sum(squares), p_.inverse_hidden, p_.eps);
    // An infinite mean would turn the row's finite values into zeros.
    const float factor = nan_unless_finite(mean, rsqrtf(mean));
    if (!(factor <= kLargestFinite)) shared().met_bad_data = 1;
    const Floats gamma = widen(weights);
#pragma unroll
    for (u32 i = 0; i < kValues; ++i)
      values.each[i] = values.each[i] * factor * (p_.weight_bias + gamma.each[i]);
    return place.live ? narrow(values) : Vector{};
  }

  template <class OverRow>
  __forceinline__ void quantize(Place place, const Floats& y, OverRow largest_over_row) const {
    if (p_.quantizer == Quantizer::kNone) return;
    if (p_.quantizer == Quantizer::kNvfp4) {
      store_nvfp4(p_, place, y);
    } else if (p_.quantizer == Quantizer::kStaticFp8) {
      store_static_fp8(p_, place, y);
    } else if (p_.quantizer == Quantizer::kGroupFp8) {
      store_group_fp8(p_, place, y);
    } else {
      store_token_fp8(p_, place, y, largest_over_row(largest_or_infinity(y)));
    }
  }

  const Params& p_;
  Row row_;
};

}  // namespace ingot::kernels::allreduce_fusion
