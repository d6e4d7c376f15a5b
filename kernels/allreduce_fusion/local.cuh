// The epilogue alone, on a sum that a library has made. Ranks that share memory still compare their calls.
#include "kernels/allreduce_fusion/call.cuh"
#include "kernels/allreduce_fusion/epilogue.cuh"

namespace ingot::kernels::allreduce_fusion {

// A vector's values in FP32, as the library sums them for `fp32_acc`.
struct alignas(kVectorBytes) Widened {
  Floats values;
};

__forceinline__ void widen_input(const Params& p) {
#pragma unroll 1
  for (u32 token = first_token(); token < p.tokens; token += token_step()) {
    const Place place = place_of(p, token);
    if (place.live)
      static_cast<Widened*>(p.widened_out)[place.index] = {widen(load_vector(p.input, place.index))};
  }
}

__forceinline__ Vector load_sum(const Params& p, Place place) {
  if (!p.fp32_acc || !place.live) return load_if_live(p.input, place);
  const Widened sum = static_cast<const Widened*>(p.input)[place.index];
  return narrow(sum.values);
}

// `input` is null if the library has left nothing to write.
INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  if (p.widened_out != nullptr) {
    join_stream_order(launch);
    widen_input(p);
    return;
  }
  Epilogue epilogue(p);
  join_stream_order(launch);
  Vector sum = load_sum(p, place_of(p, first_token()));
  Vector residual = load_if_live(p.residual_in, place_of(p, first_token()));
  epilogue.load_constants();
  const bool healthy = begin_call(p.link);
  if (healthy) give_notice(p.link);
  epilogue.prepare();
#pragma unroll 1
  for (u32 token = first_token(); token < p.tokens && p.input != nullptr; token += token_step()) {
    const Place ahead = place_of(p, token + token_step());
    const Vector next_sum = load_sum(p, ahead);
    const Vector next_residual = load_if_live(p.residual_in, ahead);
    epilogue.finish(place_of(p, token), sum, residual);
    sum = next_sum;
    residual = next_residual;
  }
  if (healthy) end_call(p.link);
  epilogue.conclude(launch);
}

}  // namespace ingot::kernels::allreduce_fusion
