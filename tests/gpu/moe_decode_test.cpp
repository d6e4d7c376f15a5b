// The decode kernel on block FP8 as it is saved. moe_block_test.cpp has it on packed weights.
#include <random>

#include "ingot/fp8_quantize.h"
#include "tests/gpu/testbed.h"
#include "tools/bench/moe_layer/problem.h"

namespace ingot::test::moe_decode {
namespace {

using namespace bench::moe;
using bench::to_size;
using Halves = std::vector<std::uint16_t>;

struct Layer : LayerProblem {
  Layer(Testbed& of_testbed, const MoeLayerArgs& sizes)
      : LayerProblem(of_testbed.gpu, sizes,
                     std::make_shared<Experts>(std::min<std::size_t>(to_size(sizes.experts), 5),
                                               to_size(sizes.hidden), to_size(sizes.intermediate))),
        testbed(of_testbed) {}

  Batch draw(std::size_t tokens, Load kind, unsigned seed = 1) {
    Batch batch(tokens, to_size(args.hidden), to_size(args.experts), to_size(args.top_k), kind, seed);
    batch.coarsen();
    load(batch);
    return batch;
  }

  Halves run(const MoeLayerArgs& call, int max_sms = 0) {
    Launch launch = testbed.pinned("decode_fp8");
    launch.max_sms = max_sms;
    moe_layer(testbed.runtime, call, launch);
    return out.download<std::uint16_t>();
  }

  void check(const Batch& batch, int max_sms = 0) {
    CHECK(worst_token_error(batch, run(args, max_sms)) < kMostTokenError);
    CHECK(kept_within_workspace());
    bool any_stray = false;
    for (std::size_t slot = 0; slot < batch.ids.size(); ++slot) any_stray |= batch.names_no_expert(slot);
    CHECK(contains(complaint_of(engine_of(testbed.runtime)), "an expert id in topk_ids") == any_stray);
  }

  Testbed& testbed;
};

TEST_CASE("the decode kernel follows the layer's definition for any few tokens, ids and SMs",
          "[races][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  std::mt19937 random(21);
  for (unsigned turn = 0; turn < sized(16U, 8U); ++turn) {
    const auto draw = [&](unsigned most) { return 1 + static_cast<std::int64_t>(random() % most); };
    const std::int64_t tokens = 1 + turn % 8;
    const std::int64_t top_k = draw(sized(8U, 3U));
    Layer layer(*testbed, {.tokens = tokens,
                           .hidden = 16 * draw(sized(130U, 40U)),
                           .intermediate = 128 * draw(sized(5U, 2U)),
                           .experts = top_k + draw(9) - 1,
                           .top_k = top_k,
                           .scale_format = turn % 3 == 0 ? ScaleFormat::ue8m0 : ScaleFormat::fp32});
    INFO("turn " << turn);
    layer.check(layer.draw(to_size(tokens), static_cast<Load>(random() % 4), turn),
                static_cast<int>(draw(4) - 1));
  }
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("the decode kernel takes its largest inputs, and activations wider than the tokens") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const MoeLayerArgs& sizes :
       {MoeLayerArgs{.tokens = 8, .hidden = 6144, .intermediate = 128, .experts = 1, .top_k = 1},
        {.tokens = 8, .hidden = 16, .intermediate = 768, .experts = 64, .top_k = 8},
        {.tokens = 1, .hidden = 16, .intermediate = 1408, .experts = 1024, .top_k = 32}}) {
    INFO(sizes.hidden << " x " << sizes.intermediate);
    Layer layer(*testbed, sizes);
    layer.check(layer.draw(to_size(sizes.tokens), Load::spread));
  }
}

TEST_CASE("in the decode kernel, tokens whose experts are all elsewhere are zeros") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Layer layer(*testbed, {.tokens = 2, .hidden = 144, .intermediate = 128, .experts = 3, .top_k = 2});
  Batch batch = layer.draw(2, Load::even);
  batch.ids.assign(4, -1);
  layer.load(batch);
  CHECK((layer.run(layer.args) == Halves(std::size_t{2} * 144)));
}

TEST_CASE("in the decode kernel, a token of NaN spoils no other, whether or not they share an expert") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  constexpr std::ptrdiff_t kHidden = 272;
  Layer layer(*testbed, {.tokens = 3, .hidden = kHidden, .intermediate = 128, .experts = 4, .top_k = 2});
  Batch batch = layer.draw(3, Load::even);
  batch.ids = {0, 1, 1, 2, 2, 3};
  layer.load(batch);
  Halves wanted = layer.run(layer.args);
  layer.x.upload(Halves{0x7FFF});
  std::fill_n(wanted.begin(), kHidden, 0x7FFF);
  CHECK((layer.run(layer.args) == wanted));
}

TEST_CASE("the decode kernel gives the same bits in place, in a chain, and for tokens that arrive in FP8") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const ScaleFormat format : {ScaleFormat::fp32, ScaleFormat::ue8m0}) {
    Layer layer(
        *testbed,
        {.tokens = 3, .hidden = 656, .intermediate = 256, .experts = 6, .top_k = 3, .scale_format = format});
    const Batch batch(3, 656, 6, 3);
    layer.load(batch);
    const Halves once = layer.run(layer.args);

    const bench::Buffer codes(testbed->gpu, std::size_t{3} * 656);
    const bench::Buffer scales(testbed->gpu, to_size(3 * scale_words(format, 656) * 4));
    quantize_fp8(testbed->runtime,
                 {.m = 3,
                  .k = 656,
                  .x = layer.x.data(),
                  .q = codes.data(),
                  .scales = scales.data(),
                  .scale_format = format},
                 testbed->gpu.launch());
    MoeLayerArgs quantized = layer.args;
    quantized.x = codes.data();
    quantized.x_type = InputType::e4m3;
    quantized.x_scales = scales.data();
    layer.poison();
    CHECK((layer.run(quantized) == once));

    MoeLayerArgs in_place = layer.args;
    in_place.x = in_place.out;
    const Halves twice = layer.run(in_place);
    Launch chained = testbed->pinned("decode_fp8");
    chained.pdl = true;
    const Graph graph(testbed->gpu, [&] {
      moe_layer(testbed->runtime, layer.args, chained);
      moe_layer(testbed->runtime, in_place, chained);
    });
    for (int replay = 0; replay < sized(50, 1); ++replay) {
      layer.poison();
      graph.replay();
      CHECK((layer.out.download<std::uint16_t>() == twice));
    }
  }
}

}  // namespace
}  // namespace ingot::test::moe_decode
