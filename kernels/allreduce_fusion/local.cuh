// The epilogue alone, on a sum that a library has made.
#include "kernels/allreduce_fusion/epilogue.cuh"

namespace ingot::kernels::allreduce_fusion {

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  Epilogue epilogue(p);
  join_stream_order(launch);
  Vector sum = load_if_live(p.input, place_of(p, first_token()));
  Vector residual = load_if_live(p.residual_in, place_of(p, first_token()));
  epilogue.load_constants();
  __syncthreads();
  epilogue.prepare();
#pragma unroll 1
  for (u32 token = first_token(); token < p.tokens; token += token_step()) {
    const Place ahead = place_of(p, token + token_step());
    const Vector next_sum = load_if_live(p.input, ahead);
    const Vector next_residual = load_if_live(p.residual_in, ahead);
    epilogue.finish(place_of(p, token), sum, residual);
    sum = next_sum;
    residual = next_residual;
  }
}

}  // namespace ingot::kernels::allreduce_fusion
