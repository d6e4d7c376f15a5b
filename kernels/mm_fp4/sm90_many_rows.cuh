// FP4 GEMM on Hopper for more than a few tokens. It follows `expand`, which leaves the tokens in 16 bits.
//
// Parameters: MX, FP16 (of the MMA), TILE_M (32, 64 or 128), TILE_N (128 or 256), STAGES.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/gemm/sm90/decoding_wgmma.cuh"
#include "kernels/mm_fp4/sm90_config.cuh"

namespace ingot::kernels::mm_fp4 {

struct Config : CommonConfig {
  using Params = ManyRowsParams;
  using Rows = gemm::StreamK<CommonConfig>;
};

using Mainloop = gemm::sm90::DecodingWgmma<Config>;
static_assert(INGOT_THREADS == (Mainloop::kConsumerGroups + 1) * 128);

INGOT_KERNEL(const __grid_constant__ ManyRowsParams p, const LaunchState launch) {
  auto& shared = shared_memory<Mainloop::Shared>();
  const u32 warp = warp_index();
  shared.init(p, warp);
  if (warp < Mainloop::kConsumerGroups * 4) {
    grow_registers<232>();
    join_stream_order(launch);
    Mainloop mainloop{p, shared, warp / 4};
    Config::Rows::for_each_item(p, [&](const gemm::Item& item) { mainloop.run(item); });
    return;
  }
  shrink_registers<40>();
  if (warp % 4 == 0) {
    // `expand` lets this kernel start only once all before it has finished, so the weights need no PDL wait.
    Mainloop::produce<Mainloop::load_weights>(p, shared);
  } else if (warp % 4 == 1) {
    join_stream_order(launch);
    Mainloop::produce<Mainloop::load_tokens>(p, shared);
  }
}

}  // namespace ingot::kernels::mm_fp4
