// The sampler's host side, through the public API and over the fake driver.
#include "ingot/sampling.h"

#include <cmath>

#include "kernels/sampling/params.h"
#include "kernels/sampling/philox.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"

namespace ingot::test::sampling {
namespace {

struct Operand {
  std::string_view name;
  std::uintptr_t bytes;
  bool written = false;
};

// Gives call(addresses) each operand on the last 8 bytes of each other, and then just behind them.
template <class Call>
void check_every_pair(const std::vector<Operand>& operands, Call call) {
  for (std::size_t under = 0; under < operands.size(); ++under) {
    for (std::size_t over = 0; over < operands.size(); ++over) {
      if (over == under) continue;
      INFO(operands[over].name << " over " << operands[under].name);
      std::vector<void*> at(operands.size());
      for (std::size_t i = 0; i < at.size(); ++i) at[i] = apart(i + 1);
      at[over] = apart(under + 1, operands[under].bytes - 8);
      if (operands[under].written || operands[over].written) {
        check_error(error_of([&] { call(at); }), ErrorCode::invalid_argument,
                    {"must not overlap", operands[under].name, operands[over].name});
        at[over] = apart(under + 1, operands[under].bytes);
      }
      call(at);
    }
  }
}

// Eight rows, from the first five addresses.
Distribution rows_at(const std::vector<void*>& at) {
  return {.rows = 8,
          .vocabulary = 100,
          .input = at[0],
          .scores = Scores::logits,
          .temperature = {1, static_cast<float*>(at[1])},
          .top_k = {0, static_cast<std::int32_t*>(at[2])},
          .top_p = {1, static_cast<float*>(at[3])},
          .min_p = {0, static_cast<float*>(at[4])}};
}

}  // namespace

TEST_CASE("Philox gives the known answers of Random123") {
  using kernels::sampling::philox;
  CHECK(philox(0, {0, 0}).low == 0xe169c58d'6627e8d5);
  CHECK(philox(0, {0, 0}).high == 0x9b00dbd8'bc57ac4c);
  CHECK(philox(~0ULL, {~0ULL, ~0ULL}).low == 0x41c83b0e'408f276d);
  CHECK(philox(~0ULL, {~0ULL, ~0ULL}).high == 0x6d5451fd'a20bc7c6);
  const auto of_pi = philox(0x299f31d0'a4093822, {0x85a308d3'243f6a88, 0x03707344'13198a2e});
  CHECK(of_pi.low == 0x94fdcceb'd16cfe09);
  CHECK(of_pi.high == 0x24126ea1'5001e420);
}

TEST_CASE("P4: the sampler refuses a bad argument by name") {
  reset_fake_driver();
  RuntimeOptions options = shared_cache_options();
  options.driver = INGOT_FAKE_DRIVER;
  Runtime runtime(options);
  const Distribution from{.rows = 2, .vocabulary = 100, .input = apart(1)};

  const auto refuses = [&](const char* argument, void (*spoil)(SampleArgs&)) {
    SampleArgs args{.from = from, .tokens = apart(2)};
    spoil(args);
    check_error(error_of([&] { sample(runtime, args); }), ErrorCode::invalid_argument, {argument});
  };
  refuses("rows", [](SampleArgs& a) { a.from.rows = -1; });
  refuses("vocabulary", [](SampleArgs& a) { a.from.vocabulary = (1 << 20) + 1; });
  refuses("input", [](SampleArgs& a) { a.from.input = nullptr; });
  refuses("input_type", [](SampleArgs& a) { a.from.input_type = InputType::e4m3; });
  refuses("row_stride", [](SampleArgs& a) { a.from.row_stride = 99; });
  refuses("on probabilities", [](SampleArgs& a) { a.from.temperature.value = 2; });
  refuses("not negative", [](SampleArgs& a) { a.from.temperature.value = -1; });
  refuses("top_p", [](SampleArgs& a) { a.from.top_p.value = NAN; });
  refuses("tokens", [](SampleArgs& a) { a.tokens = nullptr; });
  refuses("indices", [](SampleArgs& a) { a.index_count = 3; });
  refuses("only in sample_step", [](SampleArgs& a) { a.from.order = FilterOrder::min_p_first; });
  refuses("seed", [](SampleArgs& a) { a.seed.per_token = true; });
  refuses("advance_offsets", [](SampleArgs& a) { a.advance_offsets = true; });

  const auto refuses_filter = [&](const char* argument, void (*spoil)(FilterArgs&)) {
    FilterArgs args{.from = from, .output = apart(1)};
    spoil(args);
    check_error(error_of([&] { filter_tokens(runtime, args); }), ErrorCode::invalid_argument, {argument});
  };
  refuses_filter("overlap", [](FilterArgs& a) { a.output_type = InputType::bf16; });
  refuses_filter("output_scores", [](FilterArgs& a) { a.output_scores = Scores::logits; });
  refuses_filter("top_p", [](FilterArgs& a) {
    a.from.scores = a.output_scores = Scores::logits;
    a.from.top_p.value = 0.5;
  });

  const auto refuses_chain = [&](const char* argument, void (*spoil)(ChainArgs&)) {
    ChainArgs args{2, 3, 100, apart(1), apart<std::int32_t>(2), apart(3), apart<std::int32_t>(4)};
    spoil(args);
    check_error(error_of([&] { sample_chain(runtime, args); }), ErrorCode::invalid_argument, {argument});
  };
  refuses_chain("drafts", [](ChainArgs& a) { a.drafts = 1025; });
  refuses_chain("batch", [](ChainArgs& a) { a.batch = 1 << 23; });
  refuses_chain("draft_tokens", [](ChainArgs& a) { a.draft_tokens = nullptr; });
  refuses_chain("target_row_stride", [](ChainArgs& a) { a.target_row_stride = 99; });

  const auto refuses_step = [&](const char* argument, void (*spoil)(StepArgs&)) {
    StepArgs args{.from = from, .batch = 2, .tokens = apart<std::int32_t>(2)};
    args.from.scores = Scores::logits;
    spoil(args);
    check_error(error_of([&] { sample_step(runtime, args); }), ErrorCode::invalid_argument, {argument});
  };
  refuses_step("scores", [](StepArgs& a) { a.from.scores = Scores::probabilities; });
  refuses_step("batch", [](StepArgs& a) { a.batch = 0; });
  refuses_step("at least", [](StepArgs& a) { a.batch = 3; });
  refuses_step("a multiple", [](StepArgs& a) { a.from.rows = 3; });
  refuses_step("draft.tokens", [](StepArgs& a) { a.batch = 1; });
  refuses_step("max_tokens", [](StepArgs& a) { a.max_tokens = 34; });
  refuses_step("top_count", [](StepArgs& a) { a.top_count = 21; });
  refuses_step("top_tokens", [](StepArgs& a) { a.top_count = 1; });
  refuses_step("bias_tokens", [](StepArgs& a) { a.edits.max_biases = 1; });
  refuses_step("banned_tokens", [](StepArgs& a) { a.edits.max_banned = 1; });
  refuses_step("max_banned", [](StepArgs& a) { a.edits.banned_tokens = apart<std::int32_t>(3); });
  refuses_step("max_biases", [](StepArgs& a) { a.edits.bias_tokens = apart<std::int32_t>(3); });
  refuses_step("top_count", [](StepArgs& a) { a.top_tokens = apart<std::int32_t>(3); });
  refuses_step("overlap", [](StepArgs& a) { a.edits.bitmask = a.tokens; });
  refuses_step("positive", [](StepArgs& a) { a.edits.repetition_penalty.value = 0; });
  refuses_step("prompt_mask", [](StepArgs& a) { a.edits.repetition_penalty.value = 2; });
  refuses_step("finite", [](StepArgs& a) { a.edits.presence_penalty.value = NAN; });
  refuses_step("output_counts", [](StepArgs& a) { a.edits.frequency_penalty.value = 1; });
  refuses_step("next_sibling", [](StepArgs& a) { a.draft.first_child = apart<std::int32_t>(3); });
  refuses_step("a tree", [](StepArgs& a) {
    a.draft.probabilities = a.draft.first_child = a.draft.next_sibling = apart<std::int32_t>(3);
  });

  sample(runtime, {.from = {.vocabulary = 100}});
  CHECK(runtime.loaded_programs().empty());
  sample(runtime, {.from = from, .tokens = apart(2)});
  CHECK(runtime.loaded_programs().at(0).op == "sampling");
}

TEST_CASE("sampling refuses an output that overlaps any other operand") {
  reset_fake_driver();
  Runtime runtime(fake_options());
  const auto with_rows = [](std::uintptr_t settings, std::initializer_list<Operand> more) {
    std::vector<Operand> all = {{"input", 3200},
                                {"temperature", settings},
                                {"top_k", settings},
                                {"top_p", settings},
                                {"min_p", settings}};
    all.insert(all.end(), more);
    return all;
  };
  for (const bool per_token : {false, true}) {
    check_every_pair(with_rows(per_token ? 64 : 32, {{"tokens", 128, true},
                                                     {"seed", 8},
                                                     {"offset", 128, true},
                                                     {"indices", 128},
                                                     {"valid", 16, true},
                                                     {"log_probabilities", 64, true}}),
                     [&](const std::vector<void*>& at) {
                       sample(runtime, {.from = rows_at(at),
                                        .tokens = at[5],
                                        .seed = {0, static_cast<std::uint64_t*>(at[6])},
                                        .offset = {0, static_cast<std::uint64_t*>(at[7]), true},
                                        .advance_offsets = true,
                                        .indices = at[8],
                                        .index_count = 16,
                                        .wide_ids = true,
                                        .valid = static_cast<std::uint8_t*>(at[9]),
                                        .log_probabilities = static_cast<float*>(at[10]),
                                        .settings_per_token = per_token});
                     });
  }
  check_every_pair(
      with_rows(32, {{"output", 3200, true}, {"valid", 8, true}}), [&](const std::vector<void*>& at) {
        filter_tokens(runtime,
                      {.from = rows_at(at), .output = at[5], .valid = static_cast<std::uint8_t*>(at[6])});
      });
  filter_tokens(runtime, {.from = {.rows = 8, .vocabulary = 100, .input = apart(1)}, .output = apart(1)});
  check_every_pair({{"draft_probabilities", 6400},
                    {"draft_tokens", 64},
                    {"target_probabilities", 9600},
                    {"tokens", 96, true},
                    {"seed", 64},
                    {"offset", 64, true},
                    {"emitted_counts", 32, true},
                    {"accepted_counts", 32, true},
                    {"valid", 8, true}},
                   [&](const std::vector<void*>& at) {
                     const auto ids = [&](std::size_t i) { return static_cast<std::int32_t*>(at[i]); };
                     sample_chain(runtime, {.batch = 8,
                                            .drafts = 2,
                                            .vocabulary = 100,
                                            .draft_probabilities = at[0],
                                            .draft_tokens = ids(1),
                                            .target_probabilities = at[2],
                                            .tokens = ids(3),
                                            .seed = {0, static_cast<std::uint64_t*>(at[4]), true},
                                            .offset = {0, static_cast<std::uint64_t*>(at[5]), true},
                                            .advance_offsets = true,
                                            .emitted_counts = ids(6),
                                            .accepted_counts = ids(7),
                                            .valid = static_cast<std::uint8_t*>(at[8])});
                   });
}

TEST_CASE("a prepared sampler takes pointers and random state at each launch") {
  reset_fake_driver().params_bytes = sizeof(kernels::sampling::Params);
  RuntimeOptions options = shared_cache_options();
  options.driver = INGOT_FAKE_DRIVER;
  Runtime runtime(options);
  const PreparedSample prepared = prepare_sample(
      runtime,
      {.from = {.rows = 2, .vocabulary = 100}, .seed = {.words = apart<std::uint64_t>(1)}, .offset = {4}});
  const auto launched = [] { return last_fake_launch().params_as<kernels::sampling::Params>(); };

  SamplePointers pointers{.input = apart(2)};
  const auto launch = [&] { prepared.launch(nullptr, pointers); };
  check_error(error_of(launch), ErrorCode::invalid_argument, {"tokens"});
  pointers.tokens = apart(3);
  pointers.offset = 7;
  launch();
  CHECK(launched().tokens == apart(3));
  CHECK(launched().offset.value == 7);
  pointers.offset.reset();
  launch();
  CHECK(launched().offset.value == 4);
  pointers.tokens = apart(2, 796);
  check_error(error_of(launch), ErrorCode::invalid_argument, {"'tokens' must not overlap 'input'"});
  pointers.tokens = apart(3);
  pointers.seed = 1;
  check_error(error_of(launch), ErrorCode::invalid_argument, {"seed", "words"});
}

TEST_CASE("a sampler that the device cannot launch is refused at load, with the numbers") {
  reset_fake_driver().max_threads = 384;
  RuntimeOptions options = shared_cache_options();
  options.driver = INGOT_FAKE_DRIVER;
  Runtime runtime(options);
  const auto load = [&] {
    (void)prepare_sample(runtime, {.from = {.rows = 1, .vocabulary = 100}}, {.program = "probs_eight_long"});
  };
  check_error(error_of(load), ErrorCode::unsupported_device, {"512 threads", "170 registers", "only 384"});
}

}  // namespace ingot::test::sampling
