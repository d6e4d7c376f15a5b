// Dispatch and combine against the host, bit for bit, and the whole layer against its definition.
#include "ingot/moe.h"

#include <algorithm>

#include "tests/gpu/testbed.h"
#include "tools/bench/fp8_quantize/reference.h"
#include "tools/bench/moe_layer/problem.h"
#include "tools/bench/scale_array.h"

namespace ingot::test::moe {
namespace {

using namespace bench::moe;
using bench::Buffer;
using bench::encode;
using bench::ScaleArray;
using Ints = std::vector<std::int32_t>;
using Halves = std::vector<std::uint16_t>;

constexpr std::uint8_t kUntouched = 0xFF;

std::int64_t size(std::size_t value) { return static_cast<std::int64_t>(value); }

// BF16 rows with NaN between them.
std::vector<std::uint8_t> spaced(const std::vector<float>& values, std::size_t columns, std::size_t stride) {
  const auto dense = encode(InputType::bf16, values);
  std::vector<std::uint8_t> bytes(values.size() / columns * stride * 2, kUntouched);
  for (std::size_t row = 0; row < values.size() / columns; ++row)
    std::copy_n(&dense[row * columns * 2], columns * 2, &bytes[row * stride * 2]);
  return bytes;
}

// `args` has the options. Every output is followed by more of its kind, which must stay untouched.
void check_dispatch(Testbed& testbed, const Batch& batch, MoeDispatchArgs args, const Launch& launch) {
  args.tokens = size(batch.tokens);
  args.hidden = size(batch.hidden);
  args.experts = size(batch.experts);
  args.top_k = size(batch.top_k);
  args.m += moe_dispatch_rows(args);
  const auto m = static_cast<std::size_t>(args.m);
  const bool offsets = args.layout == GroupLayout::indptr;
  Ints starts;
  Ints rows = batch.rows(offsets ? 1 : static_cast<std::size_t>(args.alignment), starts);
  Ints labels(m, -1);
  std::vector<std::uint8_t> codes((m + 1) * batch.hidden, kUntouched);
  ScaleArray scales(args.scale_format, args.a_scale_layout, 1, m, (batch.hidden + 127) / 128, true);
  const Buffer device_scales(testbed.gpu, scales.words);
  const Buffer device_codes(testbed.gpu, codes);
  std::uint32_t status = 0;
  for (std::size_t token = 0; token < batch.tokens; ++token) {
    const auto x = std::span(batch.x).subspan(token * batch.hidden, batch.hidden);
    const std::vector<float> own_scales = scales_of(x, args.scale_format);
    std::vector<std::uint8_t> own_codes(x.size());
    for (std::size_t i = 0; i < x.size(); ++i) own_codes[i] = bench::fp8::code_of(x[i], own_scales[i / 128]);
    for (std::size_t slot = token * batch.top_k; slot < (token + 1) * batch.top_k; ++slot) {
      if (batch.names_no_expert(slot)) status = kStatusLabelOutOfRange;
      if (rows[slot] < 0) continue;
      const auto row = static_cast<std::size_t>(rows[slot]);
      labels.at(row) = static_cast<std::int32_t>(batch.ids[slot]);
      std::copy(own_codes.begin(), own_codes.end(), &codes[row * batch.hidden]);
      scales.words[scales.index(row, scales.blocks - 1)] = 0;
      for (std::size_t block = 0; block < scales.blocks; ++block) scales.set(row, block, own_scales[block]);
    }
  }
  constexpr std::int32_t kGuard = 12345;
  Ints indices = offsets ? starts : labels;
  indices.push_back(kGuard);
  rows.push_back(kGuard);

  args.x_row_stride = args.hidden + 8;
  args.a_scale_stride = size(scales.stride);
  const Buffer x(testbed.gpu, spaced(batch.x, batch.hidden, batch.hidden + 8));
  const Buffer ids(testbed.gpu, batch.ids_as(args.id_type));
  const Buffer device_indices(testbed.gpu, Ints(indices.size(), kGuard));
  const Buffer device_rows(testbed.gpu, Ints(rows.size(), kGuard));
  const Buffer device_status(testbed.gpu, Ints(1));
  args.x = x.data();
  args.topk_ids = ids.data();
  args.a = device_codes.data();
  args.a_scales = device_scales.data();
  args.m_indices = device_indices.data<std::int32_t>();
  args.rows = device_rows.data<std::int32_t>();
  args.status = device_status.data<std::uint32_t>();
  moe_dispatch(testbed.runtime, args, launch);
  // In parentheses, or a failure would print them whole.
  CHECK((device_rows.download<std::int32_t>() == rows));
  CHECK((device_indices.download<std::int32_t>() == indices));
  CHECK((device_codes.download<std::uint8_t>() == codes));
  CHECK((device_scales.download<std::uint32_t>() == scales.words));
  CHECK(device_status.download<std::uint32_t>().front() == status);
  CHECK(contains(complaint_of(engine_of(testbed.runtime)), "an expert id in topk_ids") == (status != 0));
}

void check_combine(Testbed& testbed, const Batch& batch, int max_sms, std::string_view program = {}) {
  Ints starts;
  Ints rows = batch.rows(32, starts);
  const auto m = static_cast<std::size_t>(starts.back());
  std::vector<float> d = Batch(m, batch.hidden, 1, 1, Load::even, 7).x;
  std::vector<float> wanted(batch.tokens * batch.hidden);
  bool any_invalid = false;
  for (std::size_t slot = 0; slot < rows.size(); ++slot) {
    float* const sum = &wanted[slot / batch.top_k * batch.hidden];
    if (rows[slot] == -1) continue;
    if (rows[slot] < 0) {
      if (slot % 2 == 0) rows[slot] = starts.back();
      std::fill_n(sum, batch.hidden, NAN);
      any_invalid = true;
      continue;
    }
    const float* const row = &d[static_cast<std::size_t>(rows[slot]) * batch.hidden];
    for (std::size_t i = 0; i < batch.hidden; ++i) sum[i] = std::fma(row[i], batch.weights[slot], sum[i]);
  }
  for (float& value : wanted) value = std::isnan(value) ? value : bench::nearest(InputType::bf16, value);
  d.resize(d.size() + batch.hidden, 1);

  const Buffer device_d(testbed.gpu, encode(InputType::bf16, d));
  const Buffer device_rows(testbed.gpu, rows);
  const Buffer weights(testbed.gpu, batch.weights);
  const Buffer out(testbed.gpu, batch.tokens * (batch.hidden + 8) * 2);
  out.fill(kUntouched);
  Launch launch = testbed.gpu.launch();
  launch.max_sms = max_sms;
  launch.program = program;
  moe_combine(testbed.runtime,
              {size(batch.tokens), size(batch.hidden), size(batch.top_k), size(m), device_d.data(),
               device_rows.data<std::int32_t>(), weights.data<float>(), out.data(), size(batch.hidden + 8)},
              launch);
  const Halves found = out.download<std::uint16_t>();
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const std::size_t column = i % (batch.hidden + 8);
    const float value = column < batch.hidden ? wanted[i / (batch.hidden + 8) * batch.hidden + column] : 0;
    const std::uint32_t bits = column >= batch.hidden ? 0xFFFF
                               : std::isnan(value)    ? 0x7FFF
                                                      : std::bit_cast<std::uint32_t>(value) >> 16;
    wrong += found[i] != bits ? 1U : 0U;
  }
  CHECK(wrong == 0);
  CHECK(contains(complaint_of(engine_of(testbed.runtime)), "a slot whose row") == any_invalid);
}

// One layer's weights, with room for a batch of up to `most_tokens`.
struct Layer : LayerProblem {
  static constexpr std::size_t kHidden = 656;
  static constexpr std::size_t kIntermediate = 256;
  static constexpr std::size_t kExperts = 6;
  static constexpr std::size_t kTopK = 3;

  Layer(const bench::Gpu& gpu, std::size_t most_tokens, ScaleFormat format, std::int64_t alignment,
        unsigned seed = 1)
      : LayerProblem(gpu,
                     {.tokens = size(most_tokens),
                      .hidden = kHidden,
                      .intermediate = kIntermediate,
                      .experts = kExperts,
                      .top_k = kTopK,
                      .scale_format = format,
                      .alignment = alignment},
                     std::make_shared<Experts>(kExperts, kHidden, kIntermediate, seed)) {}

  Batch draw(std::size_t tokens, Load kind, unsigned seed = 1) {
    Batch batch(tokens, kHidden, kExperts, kTopK, kind, seed);
    batch.coarsen();
    load(batch);
    return batch;
  }

  void check(const Batch& batch, const Halves& result) const {
    CHECK(worst_token_error(batch, result) < kMostTokenError);
    CHECK(kept_within_workspace());
  }
};

TEST_CASE("dispatch gives each slot its row and its token's codes, and writes nothing else", "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const std::vector<Batch> batches = {{1, 4096, 512, 10},
                                      {1, 16, 1, 1},
                                      {37, 656, 7, 3, Load::stray},
                                      {50, 144, 2048, 32, Load::spread},
                                      {300, 1040, 300, 8, Load::one_expert},
                                      {1100, 128, 1025, 10, Load::stray}};
  const std::vector<MoeDispatchArgs> options = {
      {},
      {.id_type = ExpertIdType::int64, .layout = GroupLayout::indptr, .scale_format = ScaleFormat::ue8m0},
      {.m = 45, .id_type = ExpertIdType::int64, .alignment = 96, .a_scale_layout = ScaleLayout::mn_major},
      {.m = 3,
       .layout = GroupLayout::indptr,
       .scale_format = ScaleFormat::ue8m0,
       .a_scale_layout = ScaleLayout::mn_major}};
  for (const Batch& batch : batches) {
    for (std::size_t option = 0; option < options.size(); ++option) {
      for (const char* program : {"dispatch_256", "dispatch_1024"}) {
        INFO(program << ", " << batch.tokens << " tokens of " << batch.hidden << ", options " << option);
        Launch launch = testbed->gpu.launch();
        launch.program = program;
        // A few blocks then take several rounds each.
        launch.max_sms = option >= 2 ? 3 : 0;
        check_dispatch(*testbed, batch, options[option], launch);
      }
    }
  }
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("a dispatch of no tokens leaves no label of an earlier one") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const GroupLayout layout : {GroupLayout::contiguous, GroupLayout::indptr}) {
    const Buffer indices(testbed->gpu, Ints(300, 7));
    moe_dispatch(testbed->runtime,
                 {.hidden = 128,
                  .experts = 299,
                  .top_k = 2,
                  .m = 300,
                  .m_indices = indices.data<std::int32_t>(),
                  .layout = layout},
                 testbed->gpu.launch());
    CHECK((indices.download<std::int32_t>() == Ints(300, layout == GroupLayout::indptr ? 0 : -1)));
  }
}

TEST_CASE("combine sums a token's rows in order, leaves out -1, and gives NaN for any other that d lacks",
          "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const Batch& batch : {Batch(1, 4096, 16, 10), Batch(1, 16, 1, 1), Batch(200, 656, 7, 11, Load::stray),
                             Batch(33, 1296, 40, 32, Load::stray)}) {
    INFO(batch.tokens << " tokens of " << batch.hidden);
    for (const char* program : {"combine", "combine_streaming"}) {
      for (const int max_sms : {0, 1}) check_combine(*testbed, batch, max_sms, program);
    }
  }
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("one SM dispatches and combines in several rounds", "[races]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Batch batch(90, 528, 300, 32, Load::stray);
  Launch launch = testbed->gpu.launch();
  launch.max_sms = 1;
  check_dispatch(*testbed, batch, {.alignment = 32}, launch);
  check_combine(*testbed, batch, 1);
}

TEST_CASE("the MoE layer follows its definition, within a workspace that holds anything") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const auto& [format, alignment] : {std::pair{ScaleFormat::fp32, 0},
                                          {ScaleFormat::ue8m0, 0},
                                          {ScaleFormat::fp32, 32},
                                          {ScaleFormat::ue8m0, 128}}) {
    Layer layer(testbed->gpu, 300, format, alignment);
    for (const auto& [tokens, load] : {std::pair{1U, Load::even},
                                       {1U, Load::stray},
                                       {23U, Load::stray},
                                       {70U, Load::one_expert},
                                       {300U, Load::even}}) {
      INFO(tokens << " tokens, alignment " << alignment << ", format " << static_cast<int>(format));
      const Batch batch = layer.draw(tokens, load);
      moe_layer(testbed->runtime, layer.args, testbed->gpu.launch());
      layer.check(batch, layer.out.download<std::uint16_t>());
    }
  }
}

TEST_CASE("the MoE layer takes every activation that has a gate", "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Layer layer(testbed->gpu, 400, ScaleFormat::fp32, 0);
  for (const auto& [act, tokens] : {std::pair{ActivationArgs{Activation::swiglu, 1}, 2U},
                                    {{Activation::swiglu_oai}, sized(400U, 5U)},
                                    {{Activation::geglu_tanh}, 3U}}) {
    INFO("activation " << static_cast<int>(act.activation));
    const Batch batch = layer.draw(tokens, Load::even);
    layer.args.act = act;
    moe_layer(testbed->runtime, layer.args, testbed->gpu.launch());
    layer.check(batch, layer.out.download<std::uint16_t>());
  }
}

TEST_CASE("tokens that arrive in FP8 give the bits of those that the layer quantises") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const ScaleFormat format : {ScaleFormat::fp32, ScaleFormat::ue8m0}) {
    Layer layer(testbed->gpu, 9, format, 0);
    layer.load(Batch(9, Layer::kHidden, Layer::kExperts, Layer::kTopK));
    const Launch launch = testbed->gpu.launch();
    moe_layer(testbed->runtime, layer.args, launch);
    const Halves wanted = layer.out.download<std::uint16_t>();
    const Buffer codes(testbed->gpu, 9 * Layer::kHidden);
    const Buffer scales(testbed->gpu, bench::to_size(9 * scale_words(format, Layer::kHidden) * 4));
    quantize_fp8(testbed->runtime,
                 {.m = 9,
                  .k = Layer::kHidden,
                  .x = layer.x.data(),
                  .q = codes.data(),
                  .scales = scales.data(),
                  .scale_format = format},
                 launch);
    layer.poison();
    layer.args.x = codes.data();
    layer.args.x_type = InputType::e4m3;
    layer.args.x_scales = scales.data();
    moe_layer(testbed->runtime, layer.args, launch);
    CHECK((layer.out.download<std::uint16_t>() == wanted));
  }
}

TEST_CASE("a graph of two MoE layers, in place on one workspace, follows new choices at each replay") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Layer first(testbed->gpu, 40, ScaleFormat::fp32, 0);
  const Layer second(testbed->gpu, 40, ScaleFormat::fp32, 0, 5);
  const Launch chained{.device = 0, .stream = testbed->gpu.stream(), .pdl = true};
  const PreparedMoeLayer prepared = prepare_moe_layer(testbed->runtime, first.args, chained);
  const Graph graph(testbed->gpu, [&] {
    prepared.launch(chained.stream);
    prepared.launch(chained.stream, {.x = first.args.out,
                                     .gate_up = second.args.gate_up,
                                     .gate_up_scales = second.args.gate_up_scales,
                                     .down = second.args.down,
                                     .down_scales = second.args.down_scales});
  });
  unsigned seed = 0;
  for (const Load load : {Load::even, Load::one_expert, Load::stray, Load::even}) {
    const Batch batch = first.draw(40, load, ++seed);
    graph.replay();
    const Halves replayed = first.out.download<std::uint16_t>();

    moe_layer(testbed->runtime, first.args, testbed->gpu.launch());
    first.check(batch, first.out.download<std::uint16_t>());
    MoeLayerArgs apart = second.args;
    apart.x = first.args.out;
    apart.topk_ids = first.args.topk_ids;
    apart.topk_weights = first.args.topk_weights;
    moe_layer(testbed->runtime, apart, testbed->gpu.launch());
    CHECK((replayed == second.out.download<std::uint16_t>()));
  }
}

TEST_CASE("a token leaves a batch-invariant MoE layer with the same bits alone as in a batch") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Layer layer(testbed->gpu, 400, ScaleFormat::fp32, 0);
  layer.args.batch_invariant = true;
  layer.draw(400, Load::even);
  moe_layer(testbed->runtime, layer.args, testbed->gpu.launch());
  const Halves together = layer.out.download<std::uint16_t>();
  for (const std::size_t token : {0U, 211U, 399U}) {
    MoeLayerArgs alone = layer.args;
    alone.tokens = 1;
    alone.x = layer.x.data<std::uint16_t>() + token * Layer::kHidden;
    alone.topk_ids = layer.ids.data<std::int32_t>() + token * Layer::kTopK;
    alone.topk_weights += token * Layer::kTopK;
    layer.out.fill(kUntouched);
    moe_layer(testbed->runtime, alone, testbed->gpu.launch());
    const Halves result = layer.out.download<std::uint16_t>();
    CHECK(std::equal(result.begin(), result.begin() + Layer::kHidden, &together[token * Layer::kHidden]));
  }
}

}  // namespace
}  // namespace ingot::test::moe
