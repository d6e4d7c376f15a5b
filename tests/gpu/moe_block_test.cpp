// The block of packed experts against its definition in double precision.
#include <cstring>

#include "tests/gpu/testbed.h"
#include "tools/bench/fp8_quantize/reference.h"
#include "tools/bench/moe_layer/packed_problem.h"

namespace ingot::test::moe_packed {
namespace {

using namespace bench::moe;
using bench::Buffer;
using bench::to_size;
using Halves = std::vector<std::uint16_t>;
using enum WeightFormat;

PackedExperts experts_of(WeightFormat weights, InputType type, std::int64_t experts, std::int64_t hidden,
                         std::int64_t intermediate, std::int64_t group_size = 32) {
  return {.weights = weights,
          .token_type = type,
          .experts = experts,
          .hidden = hidden,
          .intermediate = intermediate,
          .group_size = weights == fp8_block || weights == int4 ? group_size : 0};
}

struct Block : BlockProblem {
  Block(Testbed& of_testbed, const MoeBlockArgs& sizes, const Saving& saving = {})
      : BlockProblem(of_testbed.gpu, of_testbed.runtime, sizes, saving), testbed(of_testbed) {}

  [[nodiscard]] Batch draw(std::size_t tokens, Load kind = Load::even, unsigned seed = 1) const {
    return {tokens, to_size(args.routed.hidden), to_size(args.routed.experts), to_size(args.top_k), kind,
            seed};
  }

  Halves run(const Batch& batch, const std::string& program = "", int max_sms = 0) {
    load(batch);
    Launch launch = testbed.pinned(program);
    launch.max_sms = max_sms;
    moe_block(testbed.runtime, args, launch);
    return out.download<std::uint16_t>();
  }

  [[nodiscard]] bool fits_decode(const Batch& batch) const {
    const auto tokens = static_cast<std::int64_t>(batch.tokens);
    const std::int64_t activated = args.top_k * args.routed.intermediate + args.shared.intermediate;
    return tokens <= 8 && tokens * args.top_k <= 64 &&
           tokens * std::max(args.routed.hidden, activated) <= 24576;
  }

  void check(const Batch& batch, int max_sms = 0) {
    for (const std::string program :
         {"packed_decode", "packed_few_rows", "packed_many_rows", "packed_many_fp8_rows"}) {
      if (program == "packed_decode" && !fits_decode(batch)) continue;
      if (contains(program, "many") && !testbed.is_hopper()) continue;
      if (program == "packed_many_fp8_rows" && !args.quantize_activations) continue;
      INFO(program << ", " << batch.tokens << " tokens");
      run(batch, program, max_sms);
      const auto [error, bound] = error_and_bound(batch, program);
      CHECK(error < bound);
      CHECK(kept_within_workspace());
    }
  }

  Testbed& testbed;
};

TEST_CASE("packed experts of every format and token type follow their definition", "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const InputType type : {InputType::bf16, InputType::fp16}) {
    for (const WeightFormat weights : {fp8_block, fp8_channel, mxfp8, mxfp4, nvfp4, int4, bf16}) {
      INFO("format " << static_cast<int>(weights) << ", type " << static_cast<int>(type));
      // Both K end within a chunk.
      Block block(*testbed, {.tokens = 7, .top_k = 2, .routed = experts_of(weights, type, 2, 160, 96)});
      block.check(block.draw(7));
      block.check(block.draw(2));
    }
  }
  CHECK(complaint_of(engine_of(testbed->runtime)).empty());
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("FP8 experts take quantised activations in spans of any length, also in a shared expert",
          "[races][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed || !testbed->is_hopper()) return;
  for (const auto& [weights, type, group_size, tokens] : {std::tuple{fp8_block, InputType::bf16, 128, 100U},
                                                          {fp8_block, InputType::fp16, 64, 50U},
                                                          {fp8_channel, InputType::bf16, 0, 3U}}) {
    INFO("format " << static_cast<int>(weights) << ", group " << group_size);
    // K ends within the first chunk of a pair, and within the second.
    PackedExperts routed = experts_of(weights, type, 2, tokens == 3 ? 2208 : 288, 224, group_size);
    routed.biased = true;
    Block block(*testbed,
                {.tokens = tokens,
                 .top_k = 2,
                 .routed = routed,
                 .shared = experts_of(fp8_channel, type, 1, routed.hidden, 32),
                 .weights_on_input = group_size == 64,
                 .quantize_activations = true},
                {.period = 61});
    block.check(block.draw(tokens, group_size == 128 ? Load::one_expert : Load::stray),
                group_size == 128 ? 1 : 0);
  }
  CHECK(contains(complaint_of(engine_of(testbed->runtime)), "an expert id in topk_ids"));
  testbed->vouch_for_loaded_programs();
}

TEST_CASE(
    "a token that is not finite spoils only itself when activations are quantised, and a tiny one is kept") {
  const auto testbed = Testbed::open();
  if (!testbed || !testbed->is_hopper()) return;
  constexpr std::size_t kHidden = 64;
  Block block(*testbed, {.tokens = 4,
                         .top_k = 2,
                         .routed = experts_of(fp8_channel, InputType::bf16, 2, kHidden, 32),
                         .quantize_activations = true});
  Batch batch = block.draw(4);
  for (std::size_t i = 0; i < kHidden; ++i) batch.x[i] *= 0x1p-32F;
  const Halves clean = block.run(batch, "packed_many_fp8_rows");
  const auto [error, bound] = block.error_and_bound(batch, "packed_many_fp8_rows");
  CHECK(error < bound);
  CHECK(std::isnormal(bench::from_bf16(clean[0])));
  batch.x[kHidden + 5] = NAN;
  batch.x[3 * kHidden] = -INFINITY;
  const Halves spoilt = block.run(batch, "packed_many_fp8_rows");
  for (std::size_t i = 0; i < clean.size(); ++i)
    CHECK((i / kHidden % 2 != 0 ? std::isnan(bench::from_bf16(spoilt[i])) : spoilt[i] == clean[i]));
}

// Tokens in E4M3 with their scales, in rows with gaps. The batch gets their values.
struct Fp8Tokens {
  static constexpr std::size_t kGap = 16;

  Fp8Tokens(Batch& batch, ScaleFormat of_format) : format(of_format), stride(batch.hidden + kGap) {
    const std::size_t groups = (batch.hidden + 127) / 128;
    codes.assign(batch.tokens * stride, 0xFF);
    for (std::size_t token = 0; token < batch.tokens; ++token) {
      for (std::size_t group = 0; group < groups; ++group) {
        const int exponent = -5 - static_cast<int>((token + 2 * group) % 3);
        const float scale = std::ldexp(format == ScaleFormat::fp32 ? 1.3F : 1, exponent);
        const bench::Bytes bytes = format == ScaleFormat::fp32
                                       ? bench::encode(InputType::fp32, bench::Floats{scale})
                                       : bench::Bytes{static_cast<std::uint8_t>(127 + exponent)};
        std::ranges::copy(bytes, std::back_inserter(scales));
        for (std::size_t i = group * 128; i < std::min(group * 128 + 128, batch.hidden); ++i) {
          float& value = batch.x[token * batch.hidden + i];
          const std::uint8_t code = codes[token * stride + i] = bench::fp8::code_of(value, scale);
          value = bench::value_of(InputType::e4m3, code) * scale;
        }
      }
      scales.resize((scales.size() + 3) / 4 * 4, 0xFF);
    }
  }

  Halves run(Block& block, const Batch& batch, const std::string& program = "") const {
    const Buffer x(block.testbed.gpu, codes);
    const Buffer x_scales(block.testbed.gpu, scales);
    const MoeBlockArgs kept = block.args;
    block.args.x = x.data();
    block.args.x_row_stride = static_cast<std::int64_t>(stride);
    block.args.x_in_fp8 = true;
    block.args.scale_format = format;
    block.args.x_scales = x_scales.data();
    Halves out = block.run(batch, program, batch.tokens > 8 ? 1 : 0);
    block.args = kept;
    return out;
  }

  ScaleFormat format;
  std::size_t stride;
  bench::Bytes codes;
  bench::Bytes scales;
};

TEST_CASE("packed experts give tokens in FP8 the bits of their values in 16 bits", "[races][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const auto& [weights, type, format, tokens, program] :
       {std::tuple{fp8_block, InputType::bf16, ScaleFormat::fp32, 9U, "packed_few_rows"},
        {fp8_channel, InputType::fp16, ScaleFormat::ue8m0, 5U, "packed_many_fp8_rows"},
        {mxfp8, InputType::bf16, ScaleFormat::ue8m0, 2U, "packed_decode"},
        {mxfp4, InputType::fp16, ScaleFormat::fp32, 1U, "packed_decode"},
        {nvfp4, InputType::bf16, ScaleFormat::fp32, 3U, "packed_many_rows"},
        {int4, InputType::fp16, ScaleFormat::fp32, 3U, "packed_few_rows"},
        {bf16, InputType::bf16, ScaleFormat::ue8m0, 3U, "packed_few_rows"}}) {
    if (contains(program, "many") && !testbed->is_hopper()) continue;
    INFO("format " << static_cast<int>(weights));
    // The tokens end within a second word of packed scales.
    Block block(*testbed,
                {.tokens = tokens,
                 .top_k = 2,
                 .routed = experts_of(weights, type, 2, 672, 32),
                 .shared = experts_of(weights, type, 1, 672, 32),
                 .quantize_activations = weights == fp8_channel},
                {.period = 61});
    block.gate_shared_expert();
    Batch batch = block.draw(tokens);
    const Fp8Tokens narrow(batch, format);
    const Halves wanted = block.run(batch, program, tokens > 8 ? 1 : 0);
    CHECK((narrow.run(block, batch, program) == wanted));
    const auto [error, bound] = block.error_and_bound(batch, program);
    CHECK(error < bound);
  }
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("a code or a scale that is not finite, or too large, makes only its own token NaN") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  constexpr std::size_t kHidden = 160;
  for (const auto& [type, format, no_gate] : {std::tuple{InputType::bf16, ScaleFormat::fp32, false},
                                              {InputType::fp16, ScaleFormat::ue8m0, false},
                                              {InputType::fp16, ScaleFormat::fp32, true}}) {
    PackedExperts experts = experts_of(int4, type, 2, kHidden, 32);
    experts.no_gate = no_gate;
    const ActivationArgs act{no_gate ? Activation::relu2 : Activation::swiglu_oai};
    Block block(*testbed, {.tokens = 6, .top_k = 2, .routed = experts, .act = act});
    Batch batch = block.draw(6);
    Fp8Tokens narrow(batch, format);
    const Halves clean = narrow.run(block, batch);
    narrow.codes[narrow.stride + 131] = 0x7F;
    if (format == ScaleFormat::ue8m0) {
      narrow.scales[3 * 4 + 1] = 255;
      narrow.scales[std::size_t{5} * 4] = 127 + 16;
    } else {
      for (const auto& [index, scale] : {std::pair{3U * 2 + 1, NAN}, {5U * 2, INFINITY}})
        std::memcpy(&narrow.scales[std::size_t{index} * 4], &scale, sizeof(scale));
    }
    const Halves spoilt = narrow.run(block, batch);
    for (std::size_t i = 0; i < clean.size(); ++i) {
      CHECK(std::isfinite(bench::value_of(type, clean[i])));
      CHECK((i / kHidden % 2 != 0 ? std::isnan(bench::value_of(type, spoilt[i])) : spoilt[i] == clean[i]));
    }
  }
}

TEST_CASE("packed experts are right in tiles of any fill, and for slots that are not served",
          "[races][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Block block(*testbed, {.tokens = 170, .top_k = 2, .routed = experts_of(mxfp4, InputType::bf16, 3, 96, 32)});
  for (const auto& [tokens, load] : {std::pair{1U, Load::even},
                                     {1U, Load::stray},
                                     {3U, Load::one_expert},
                                     {70U, Load::stray},
                                     {115U, Load::even}})
    block.check(block.draw(tokens, load));
  // One block takes every item, so its queue and its stages wrap.
  block.check(block.draw(85, Load::one_expert), 1);
  CHECK(contains(complaint_of(engine_of(testbed->runtime)), "an expert id in topk_ids"));
}

TEST_CASE("two tokens may have a slot in every lane, and name an expert twice") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Block block(*testbed, {.tokens = 2, .top_k = 16, .routed = experts_of(int4, InputType::bf16, 32, 96, 32)},
              {.period = 61});
  for (const unsigned tokens : {2U, 1U}) {
    Batch batch = block.draw(tokens);
    for (const std::size_t experts : {32U, 3U}) {
      for (std::size_t slot = 0; slot < batch.ids.size(); ++slot)
        batch.ids[slot] = static_cast<std::int64_t>(slot * 37 % experts);
      block.check(batch, 1);
    }
  }
}

TEST_CASE("the largest inputs of the decode kernel fit beside its largest stages") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (auto [tokens, experts] : {std::pair{1U, experts_of(bf16, InputType::bf16, 2, 24576, 32)},
                                 {8U, experts_of(nvfp4, InputType::bf16, 2, 3072, 32)},
                                 {2U, experts_of(bf16, InputType::bf16, 32, 32, 352)},
                                 {8U, experts_of(bf16, InputType::bf16, 8, 32, 384)}}) {
    experts.biased = true;
    Block block(*testbed, {.tokens = tokens, .top_k = experts.experts, .routed = experts}, {.period = 61});
    const Batch batch = block.draw(tokens);
    block.run(batch, "packed_decode");
    const auto [error, bound] = block.error_and_bound(batch, "packed_decode");
    CHECK(error < bound);
  }
}

TEST_CASE("packed experts are right however K is split and the stages wrap") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const PackedExperts& experts : {experts_of(int4, InputType::bf16, 4, 4640, 32, 128),
                                       experts_of(fp8_block, InputType::fp16, 3, 576, 320, 64),
                                       experts_of(bf16, InputType::bf16, 2, 64, 1440),
                                       sized(experts_of(nvfp4, InputType::bf16, 64, 2688, 1856),
                                             experts_of(nvfp4, InputType::bf16, 9, 288, 160))}) {
    INFO(experts.hidden << " x " << experts.intermediate);
    Block block(*testbed, {.tokens = sized(600, 20), .top_k = 2, .routed = experts}, {.period = 61});
    block.check(block.draw(1));
    block.check(block.draw(2), 2);
    block.check(block.draw(9), 2);
    block.check(block.draw(sized(600U, 20U)));
  }
}

TEST_CASE("tiles of rows that go through a wide expert together are each multiplied once", "[large]") {
  const auto testbed = Testbed::open();
  if (!testbed || !testbed->is_hopper()) return;
  if (sized(false, true)) return not_applicable("the emulator would take minutes");
  // Its matrices take 24 and 12 MB, and the tiles are no multiple of eight.
  Block block(*testbed,
              {.tokens = 700,
               .top_k = 2,
               .routed = experts_of(fp8_channel, InputType::bf16, 2, 4096, 3072),
               .quantize_activations = true},
              {.period = 61});
  block.check({700, 4096, 2, 2, Load::even, 1, 7});
}

TEST_CASE("packed experts take every activation, with biases, as any checkpoint saves them") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  using enum Activation;
  for (const auto& [weights, group_size, act, saving] :
       {std::tuple{mxfp4, 0, ActivationArgs{swiglu_oai}, Saving{.interleaved = true}},
        {mxfp8, 0, {swiglu_oai, 1.5F, 0.5F}, {.scale_type = ScaleType::fp32}},
        {fp8_block, 128, {swiglu_clamped, 1}, {.scale_type = ScaleType::e8m0, .block_rows = 128}},
        {fp8_block, 64, {swiglu, 0.5F}, {.scale_type = ScaleType::bf16, .block_rows = 64}},
        {int4, 64, {geglu_tanh}, {.scale_type = ScaleType::fp16}},
        {nvfp4, 0, {relu2}, {}}}) {
    INFO("format " << static_cast<int>(weights) << ", activation " << static_cast<int>(act.activation));
    PackedExperts experts = experts_of(weights, InputType::bf16, 3, 288, 96, group_size);
    experts.biased = true;
    experts.no_gate = act.activation == relu2;
    Block block(*testbed, {.tokens = 5, .top_k = 2, .routed = experts, .act = act}, saving);
    block.check(block.draw(5));
    block.check(block.draw(2));
  }
}

TEST_CASE("a shared expert may have more scales than the routed ones") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const auto& [routed, shared] : {std::pair{bf16, mxfp4}, {fp8_channel, nvfp4}, {mxfp4, nvfp4}}) {
    INFO("formats " << static_cast<int>(routed) << " and " << static_cast<int>(shared));
    Block block(*testbed, {.tokens = 2,
                           .top_k = 2,
                           .routed = experts_of(routed, InputType::bf16, 3, 1056, 32),
                           .shared = experts_of(shared, InputType::bf16, 1, 1056, 96)});
    block.check(block.draw(2), 1);
  }
}

TEST_CASE("a shared expert of another format joins the sum, gated or not, and weights may go on the input") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const InputType type : {InputType::bf16, InputType::fp16}) {
    PackedExperts routed = experts_of(int4, type, 5, 288, 32);
    routed.biased = true;
    Block block(*testbed,
                {.tokens = 140, .top_k = 3, .routed = routed, .shared = experts_of(bf16, type, 1, 288, 96)});
    block.check(block.draw(1, Load::stray));
    block.gate_shared_expert();
    block.check(block.draw(type == InputType::bf16 ? 140 : 3, Load::stray));
    block.args.weights_on_input = true;
    block.check(block.draw(6, Load::stray));
    block.check(block.draw(2, Load::stray));
  }
}

TEST_CASE(
    "a block with a router, under expert parallelism, gives the bits of one that is given its choices") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Block block(*testbed, {.tokens = 40, .top_k = 3, .routed = experts_of(mxfp4, InputType::bf16, 3, 64, 32)});
  const Buffer map(testbed->gpu, std::vector<std::int32_t>{-1, 2, 0, -1, -1, 1});
  const Buffer logits(testbed->gpu, bench::random_values(InputType::fp32, 240, {6, 0, 1}));
  const MoeRouter router{.scoring = Scoring::sigmoid, .logits = logits.data(), .logit_type = InputType::fp32};
  for (const auto& [tokens, on_input] :
       {std::pair{1, false}, {2, true}, {16, true}, {17, false}, {40, true}}) {
    INFO(tokens << " tokens");
    block.load(block.draw(to_size(tokens)));
    MoeBlockArgs args = block.args;
    args.expert_map = map.data<std::int32_t>();
    args.global_experts = 6;
    args.weights_on_input = on_input;
    const Launch launch = testbed->gpu.launch();
    moe_route(testbed->runtime, {tokens, 6, 3, router, block.ids.data(), block.weights.data<float>()},
              launch);
    moe_block(testbed->runtime, args, launch);
    const Halves wanted = block.out.download<std::uint16_t>();
    CHECK(std::isnormal(bench::from_bf16(wanted[0])));
    block.poison();
    args.topk_ids = args.topk_weights = nullptr;
    args.router = router;
    moe_block(testbed->runtime, args, launch);
    CHECK((block.out.download<std::uint16_t>() == wanted));
  }
}

TEST_CASE("a token leaves a batch-invariant block with the same bits alone, in a batch, and on few SMs") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Block block(*testbed,
              {.tokens = 60,
               .top_k = 2,
               .routed = experts_of(int4, InputType::bf16, 3, 1056, 64),
               .batch_invariant = true},
              {.period = 61});
  const Batch batch = block.draw(60);
  const Halves all = block.run(batch);
  CHECK(block.error_and_bound(batch, "packed_few_rows").first < most_token_error(InputType::bf16));
  CHECK((block.run(batch, "", 1) == all));
  Batch first = block.draw(1);
  first.x.assign(batch.x.begin(), batch.x.begin() + 1056);
  first.ids = {batch.ids[0], batch.ids[1]};
  first.weights = {batch.weights[0], batch.weights[1]};
  CHECK(std::equal(all.begin(), all.begin() + 1056, block.run(first).begin()));
}

TEST_CASE("a graph of two blocks, in place on one workspace, follows new choices at each replay") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const unsigned tokens = GENERATE(2U, 12U);
  Block block(*testbed,
              {.tokens = tokens, .top_k = 2, .routed = experts_of(nvfp4, InputType::bf16, 5, 128, 64)});
  MoeBlockArgs args = block.args;
  args.out = block.x.data();
  Launch launch = testbed->gpu.launch();
  const auto twice = [&] {
    for (int i = 0; i < 2; ++i) moe_block(testbed->runtime, args, launch);
  };
  launch.pdl = true;
  block.run(block.draw(tokens));
  const Graph graph(testbed->gpu, twice);
  launch.pdl = false;
  for (const unsigned seed : {2U, 3U}) {
    block.load(block.draw(tokens, Load::even, seed));
    twice();
    const Halves wanted = block.x.download<std::uint16_t>();
    block.load(block.draw(tokens, Load::even, seed));
    graph.replay();
    CHECK((block.x.download<std::uint16_t>() == wanted));
    CHECK(std::isnormal(bench::from_bf16(wanted.back())));
  }
}

TEST_CASE("packing makes a row NaN for a bad code, scale, factor or bias, and says so") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  constexpr std::size_t kRow = 5;
  using Spoil = void (*)(RandomMatrices&);
  for (const auto& [weights, scale_type, spoil] :
       {std::tuple<WeightFormat, ScaleType, Spoil>{mxfp8, ScaleType::e8m0,
                                                   [](auto& m) { m.codes[kRow * 64 + 9] = 0xFF; }},
        {mxfp4, ScaleType::e8m0, [](auto& m) { m.scales[kRow * 2 + 1] = 0xFF; }},
        {mxfp4, ScaleType::fp32, [](auto& m) { m.scales[kRow * 8] = 1; }},
        {nvfp4, ScaleType::e4m3, [](auto& m) { m.scales[kRow * 4] = 0xB0; }},
        {bf16, ScaleType::bf16, [](auto& m) { std::fill_n(&m.codes[kRow * 128], 2, 0xFF); }},
        {fp8_channel, ScaleType::bf16, [](auto& m) { m.factors[kRow] = INFINITY; }},
        {int4, ScaleType::bf16, [](auto& m) { m.biases[kRow] = NAN; }}}) {
    INFO("format " << static_cast<int>(weights));
    PackedExperts experts = experts_of(weights, InputType::bf16, 1, 32, 64);
    experts.biased = true;
    Block block(*testbed, {.tokens = 1, .top_k = 1, .routed = experts}, {.scale_type = scale_type});
    spoil(block.routed.down);
    block.routed.pack(testbed->gpu, testbed->runtime);
    CHECK(contains(complaint_of(engine_of(testbed->runtime)), "a weight, scale or bias"));
    const Halves out = block.run(block.draw(1));
    for (std::size_t i = 0; i < out.size(); ++i) CHECK(std::isnan(bench::from_bf16(out[i])) == (i == kRow));
  }
}

TEST_CASE("a block of zero codes may have any scale, and a scale of zero any codes") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const InputType type : {InputType::bf16, InputType::fp16}) {
    Block block(*testbed, {.tokens = 2, .top_k = 1, .routed = experts_of(mxfp4, type, 1, 32, 64)},
                {.scale_type = ScaleType::fp32});
    RandomMatrices& down = block.routed.down;
    const auto result_with = [&](std::uint8_t codes, float scale) {
      std::fill_n(down.codes.begin(), 16, codes);
      std::memcpy(down.scales.data(), &scale, sizeof(scale));
      block.routed.pack(testbed->gpu, testbed->runtime);
      return block.run(block.draw(2));
    };
    const Halves wanted = result_with(0, 1);
    CHECK((result_with(0x80, 0x1p127F) == wanted));
    CHECK((result_with(0x77, 0) == wanted));
    CHECK((result_with(0x77, 1) != wanted));
  }
}

}  // namespace
}  // namespace ingot::test::moe_packed
