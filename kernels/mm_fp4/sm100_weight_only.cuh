// FP4 weights by 16-bit tokens on Blackwell, for any number of tokens.
//
// Parameters: MX, FP16 (of the tokens), TILE_M (192), TILE_N (256), STAGES.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/gemm/epilogues/shared_columns.cuh"
#include "kernels/gemm/sm100/decoding_pair.cuh"
#include "kernels/gemm/weights/fp4_converter.cuh"
#include "kernels/mm_fp4/rescaled_product.cuh"
#include "kernels/mm_fp4/weight_only_params.h"

namespace ingot::kernels::mm_fp4 {

struct Config {
  using Params = WeightOnlyParams;
  using Decoder = gemm::Fp4Converter<MX, FP16>;
  using Epilogue = MendingEpilogue;
  static constexpr u32 kTileM = TILE_M;
  static constexpr u32 kTileN = TILE_N;
  static constexpr u32 kStages = STAGES;
  static constexpr u32 kCluster = INGOT_CLUSTER;
  using Rows = gemm::StreamK<Config, kCluster>;
};

using Mainloop = gemm::sm100::DecodingPair<Config>;
static_assert(INGOT_THREADS == Mainloop::kWarps * 32 && INGOT_CLUSTER == Mainloop::kPair);

INGOT_KERNEL(const __grid_constant__ WeightOnlyParams p, const LaunchState launch) {
  const u32 warp = warp_index();
  Mainloop mainloop{p, shared_memory<Mainloop::Shared>(), warp};
  mainloop.init();
  join_stream_order(launch);
  mainloop.allocate();
  if (warp < Mainloop::kFirstDecoder) {
    mainloop.read_results(gemm::SharedColumns<Config>{p});
  } else if (warp < Mainloop::kMmaIssuer) {
    mainloop.decode();
  } else if (warp == Mainloop::kWeightProducer) {
    mainloop.load_weights();
  } else if (warp == Mainloop::kTokenProducer) {
    mainloop.load_tokens();
  } else if (mainloop.rank == 0) {
    mainloop.multiply();
  }
  mainloop.deallocate();
}

}  // namespace ingot::kernels::mm_fp4
