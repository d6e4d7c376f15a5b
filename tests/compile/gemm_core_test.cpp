// That the GEMM core composes. These kernels are only compiled.
#include "runtime/compile/compiler.h"
#include "tests/support/catch.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

// A MoE layer's two products, with an activation and a source of rows that the core does not have.
constexpr std::string_view kTwoProducts = R"cuda(
#include "kernels/common/entry.cuh"
#include "kernels/gemm/rows/grouped.cuh"
#include "kernels/gemm/sm100/fp8_block_scaled.cuh"
#include "kernels/gemm/sm90/fp8_swap_ab.cuh"
#include "kernels/grouped_fp8_gemm/params.h"
using namespace ingot::kernels;
using namespace gemm;
using grouped_fp8_gemm::Params;

struct Reglu {
  static u32 pair(u32 gate, u32 up) {
    return pack_bf16(fmaxf(low_bf16(gate), 0) * low_bf16(up), fmaxf(high_bf16(gate), 0) * high_bf16(up));
  }
  static uint4 eight(const Params&, uint4 gate, uint4 up) {
    return {pair(gate.x, up.x), pair(gate.y, up.y), pair(gate.z, up.z), pair(gate.w, up.w)};
  }
};

struct OneExpert {
  static void prefetch(const Params&) {}
  void init(u32) {}
  template <class C> void check(const Params&, u32, u32) {}
  template <class C, class Columns> void schedule(const Params& p, const LaunchState&, auto& queue) {
    TileWriter writer(queue);
    writer.select_range(0, 0, min(p.m, C::kTileM));
    for (u32 item = blockIdx.x; item < Columns::count(p); item += gridDim.x) Columns::push(p, writer, item);
    writer.close();
  }
};

constexpr bool kHopper = __CUDA_ARCH__ == 900;

struct GateUp {
  using Params = ::Params;
  using Rows = GroupedRows<BySegments>;
  using Epilogue = GatedEpilogue<Reglu>;
  static constexpr u32 kTileM = 128, kTileN = kHopper ? 64 : 256, kBoxRows = 8, kTallBoxRows = 32;
  static constexpr u32 kStages = 2, kCluster = INGOT_CLUSTER;
};

struct Down {
  using Params = ::Params;
  using Rows = OneExpert;
  using Epilogue = Bf16Epilogue;
  static constexpr u32 kTileM = kHopper ? 128 : 64, kTileN = kHopper ? 64 : 128, kBoxRows = 16, kTallBoxRows = 64;
  static constexpr u32 kStages = 3, kCluster = 1;
};

#if __CUDA_ARCH__ == 900
using First = sm90::SwapAb<GateUp>;
using Second = sm90::SwapAb<Down>;

template <class Mainloop>
__forceinline__ void run(const Params& p, const LaunchState& launch, auto& shared, u32 warp, u32) {
  if (warp >= Mainloop::kConsumers) return shared.produce(p, launch, warp);
  shared.check_rows(p, warp);
  Mainloop mainloop{p, shared, warp};
  for_each_tile(shared.queue, [&](const Tile& tile, const u32* live) { mainloop.run(tile, live); });
  mainloop.finish();
}
#else
using First = sm100::BlockScaled<GateUp, false>;
using Second = sm100::BlockScaled<Down, true>;

template <class Mainloop, class Shared>
__forceinline__ void run(const Params& p, const LaunchState& launch, Shared& shared, u32 warp, u32 base) {
  sm100::run_warp<Mainloop>(p, launch, shared, warp, base);
}
#endif

struct Both {
  First::Shared first;
  Second::Shared second;
};
static_assert(First::Shared::kWarps * 32 == INGOT_THREADS && Second::Shared::kWarps * 32 == INGOT_THREADS);

INGOT_KERNEL(const __grid_constant__ Params gate_up, const __grid_constant__ Params down, const LaunchState launch) {
  Both& both = shared_memory<Both>();
  const u32 warp = warp_index();
  both.first.init(gate_up, warp);
  both.second.init(down, warp);
  join_stream_order(launch);
  u32 base = 0;
#if __CUDA_ARCH__ != 900
  base = both.first.allocate(warp);
#endif
  run<First>(gate_up, launch, both.first, warp, base);
  __syncthreads();
  run<Second>(down, launch, both.second, warp, base);
#if __CUDA_ARCH__ != 900
  both.first.deallocate(warp, base);
#endif
}
)cuda";

}  // namespace

TEST_CASE("two products of different configurations compile into one kernel, with no spills") {
  SourceTree sources = toy_sources();
  const Program program = *Manifest::load(sources, std::string(kToyManifest)).find("anywhere");
  sources[kToyKernel] = kTwoProducts;
  const Build build = GENERATE(Build{Target::sm_90a, 256, 1, 4, kMaxSharedBytes},
                               Build{Target::sm_100a, 256, 1, 1, kMaxSharedBytes});
  const Cubin cubin = Compiler(find_nvrtc(usual_nvrtc(), {})).compile({sources, program, build});
  CHECK(cubin.resources.spill_bytes == 0);
  CHECK(cubin.resources.stack_bytes == 0);
}

TEST_CASE("the GEMM core knows no operator, and none of a manifest's macros") {
  int files = 0;
  for (const auto& [path, text] : builtin_sources()) {
    if (!path.starts_with("kernels/gemm/")) continue;
    ++files;
    INFO(path);
    for (const std::string_view include : quoted_includes(text))
      CHECK((include.starts_with("kernels/gemm/") || include.starts_with("kernels/common/")));
    for (const char* macro : {"INGOT_THREADS", "INGOT_CLUSTER", "INGOT_KERNEL", "TILE_", "STAGES", "SWIGLU"})
      CHECK(text.find(macro) == std::string_view::npos);
  }
  CHECK(files > 0);
}

}  // namespace ingot::test
