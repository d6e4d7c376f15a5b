// The block-FP8 layer that gathers its tokens, against the one that copies them.
#include <fmt/format.h>

#include "ingot/moe.h"
#include "tests/gpu/testbed.h"
#include "tools/bench/moe_layer/problem.h"

namespace ingot::test::moe_gather {
namespace {

using namespace bench::moe;

struct Sizes {
  std::int64_t tokens, hidden, experts, top_k, alignment;
  Load load;
};

// With that program for the gate and up, on few SMs, so that each has several tiles.
void check_gather(Testbed& testbed, const std::string& program, ScaleFormat format, const Sizes& sizes) {
  using bench::to_size;
  const Scratch scratch;
  RuntimeOptions options = shared_cache_options();
  scratch.write("table.json", fmt::format(R"({{"schema": 1, "op": "grouped_fp8_gemm", "rules": [
      {{"id": "mine", "when": {{"epilogue": {{"in": ["swiglu"]}}}}, "use": ["{}"]}}]}})",
                                          program));
  options.route_files = {scratch / "table.json"};
  Runtime runtime(options);
  LayerProblem layer(testbed.gpu,
                     {.tokens = sizes.tokens,
                      .hidden = sizes.hidden,
                      .intermediate = 256,
                      .experts = sizes.experts,
                      .top_k = sizes.top_k,
                      .scale_format = format,
                      .alignment = sizes.alignment},
                     std::make_shared<Experts>(3, to_size(sizes.hidden), 256));
  Batch batch(to_size(sizes.tokens), to_size(sizes.hidden), to_size(sizes.experts), to_size(sizes.top_k),
              sizes.load);
  batch.coarsen();
  layer.load(batch);
  const auto result_of = [&](const std::string& design) {
    Launch launch = testbed.pinned(design);
    launch.max_sms = 8;
    layer.poison();
    moe_layer(runtime, layer.args, launch);
    const std::vector<std::uint16_t> bits = layer.out.download<std::uint16_t>();
    return std::pair(bits, complaint_of(engine_of(runtime)));
  };
  const auto gathered = result_of("gathered_fp8");
  CHECK(layer.kept_within_workspace());
  CHECK(layer.worst_token_error(batch, gathered.first) < kMostTokenError);
  CHECK((gathered == result_of("grouped_fp8")));
  CHECK(runtime.counters().fallbacks == 0);
}

TEST_CASE("every SwiGLU program gathers a layer's tokens, with the bits and complaints of copying them") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const std::vector<Subject> subjects = testbed->subjects({.m = 128,
                                                           .n = 512,
                                                           .k = 128,
                                                           .groups = 1,
                                                           .scale_format = ScaleFormat::ue8m0,
                                                           .epilogue = Epilogue::swiglu});
  for (const Subject& subject : subjects) {
    const ScaleFormat format = subject.id().starts_with("bs_") ? ScaleFormat::ue8m0 : ScaleFormat::fp32;
    // K ends within a block, and within a stage of two.
    for (const Sizes& sizes : {Sizes{1, 16, 1, 1, 0, Load::even},
                               {45, 656, 9, 3, 32, Load::stray},
                               {187, 272, 2, 2, 0, Load::even},
                               {131, 144, 4, 3, 0, Load::one_expert}}) {
      INFO(subject.id() << ", " << sizes.tokens << " tokens");
      check_gather(*testbed, subject.id(), format, sizes);
    }
  }
}

}  // namespace
}  // namespace ingot::test::moe_gather
