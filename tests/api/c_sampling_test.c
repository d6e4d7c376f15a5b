/* The C API of sampling, from plain C99.
 *   ingot_c_sampling_test CACHE FAKE_DRIVER   checks the interface
 *   ingot_c_sampling_test CACHE               checks results on a GPU, or exits with 77 */
#include "c_checks.h"

enum { kVocabulary = 6, kDraws = 64, kDrafts = 2 };

/* Operands that lie apart. The fake driver reads none. */
static uint64_t memory[4][8];

static ingot_distribution one_row(const void* input) {
  const ingot_distribution from = {.struct_size = sizeof(from),
                                   .rows = 1,
                                   .vocabulary = kVocabulary,
                                   .input = input,
                                   .input_type = INGOT_INPUT_FP32};
  return from;
}

/* Programs that were built against the first version depend on these for ever. */
static void test_layouts(void) {
  CHECK(offsetof(ingot_distribution, temperature) == 80 && offsetof(ingot_distribution, reserved) == 108);
  CHECK(sizeof(ingot_random_state) == 24 && offsetof(ingot_random_state, per_token) == 16);
  CHECK(offsetof(ingot_sample_args, wide_ids) == 76 && offsetof(ingot_sample_args, log_probabilities) == 104);
  CHECK(offsetof(ingot_sample_pointers, seed) == 40 && offsetof(ingot_sample_pointers, has_offset) == 60);
  CHECK(offsetof(ingot_filter_tokens_args, valid) == 40 &&
        offsetof(ingot_filter_tokens_pointers, valid) == 24);
  CHECK(offsetof(ingot_sample_chain_args, seed) == 80 && offsetof(ingot_sample_chain_args, valid) == 152);
  CHECK(offsetof(ingot_sample_chain_pointers, has_offset) == 60);
}

/* Probabilities take no temperature but 1, and masking takes no top-p but 1, which shows what a 0 became. */
static void test_zero_is_the_default_unless_flagged(ingot_runtime* runtime) {
  ingot_distribution from = one_row(memory[0]);
  ingot_filter_tokens_args args = {.struct_size = sizeof(args), .from = &from, .output = memory[1]};
  const int before = launches();
  OK(ingot_filter_tokens(runtime, 0, NULL, &args, NULL));
  from.has_temperature = 1;
  REFUSED(ingot_filter_tokens(runtime, 0, NULL, &args, NULL), "temperature");

  from = one_row(memory[0]);
  from.scores = args.output_scores = INGOT_LOGITS;
  OK(ingot_filter_tokens(runtime, 0, NULL, &args, NULL));
  from.has_top_p = 1;
  REFUSED(ingot_filter_tokens(runtime, 0, NULL, &args, NULL), "top_p");

  args.output_scores = INGOT_PROBABILITIES;
  from.has_top_p = 0;
  from.top_p = 0.5F;
  REFUSED(ingot_filter_tokens(runtime, 0, NULL, &args, NULL), "top_p");
  from.has_top_p = 1;
  from.temperature = 0.5F;
  REFUSED(ingot_filter_tokens(runtime, 0, NULL, &args, NULL), "temperature");
  from.has_temperature = 1;
  OK(ingot_filter_tokens(runtime, 0, NULL, &args, NULL));
  CHECK(launches() == before + 3);
}

static void test_sample_calls(ingot_runtime* runtime) {
  ingot_distribution from = one_row(memory[0]);
  ingot_sample_args args = {.struct_size = sizeof(args), .offset = {.words = memory[2]}};
  ingot_sample_pointers pointers = {.struct_size = sizeof(pointers), .tokens = memory[1], .seed = 7};
  ingot_prepared* prepared = NULL;
  const int before = launches();
  REFUSED(ingot_sample(runtime, 0, NULL, NULL, NULL), "args");
  REFUSED(ingot_sample(runtime, 0, NULL, &args, NULL), "from");
  args.from = &from;
  from.struct_size = 8;
  REFUSED(ingot_sample(runtime, 0, NULL, &args, NULL), "from");
  from = one_row(memory[0]);
  from.reserved = 1;
  REFUSED(ingot_sample(runtime, 0, NULL, &args, NULL), "reserved");
  from = one_row(memory[0]);
  REFUSED(ingot_sample(runtime, 0, NULL, &args, NULL), "tokens");
  args.advance_offsets = 1;
  REFUSED(ingot_prepare_sample(runtime, 0, &args, NULL, &prepared), "advance_offsets");
  args.offset.per_token = 1;

  OK(ingot_prepare_sample(runtime, 0, &args, NULL, &prepared));
  CHECK(strncmp(ingot_prepared_program(prepared), "probs_", 6) == 0);
  REFUSED(ingot_launch_sample(prepared, NULL, NULL), "tokens");
  REFUSED(ingot_launch_filter_tokens(prepared, NULL, NULL), "prepared");
  REFUSED(ingot_launch_sample(prepared, NULL, &pointers), "seed");
  pointers.has_seed = 1;
  OK(ingot_launch_sample(prepared, NULL, &pointers));
  pointers.has_offset = 1;
  REFUSED(ingot_launch_sample(prepared, NULL, &pointers), "offset");
  ingot_prepared_destroy(prepared);

  args.tokens = memory[0] + 2;
  REFUSED(ingot_sample(runtime, 0, NULL, &args, NULL), "tokens");
  args.tokens = memory[1];
  OK(ingot_sample(runtime, 0, NULL, &args, NULL));
  from.rows = 0;
  OK(ingot_sample(runtime, 0, NULL, &args, NULL));
  CHECK(launches() == before + 2);
}

static void test_prepared_filter(ingot_runtime* runtime) {
  const ingot_distribution from = one_row(NULL);
  const ingot_filter_tokens_args args = {.struct_size = sizeof(args), .from = &from};
  ingot_filter_tokens_pointers pointers = {.struct_size = sizeof(pointers), .input = memory[0]};
  ingot_prepared* prepared = NULL;
  const int before = launches();
  OK(ingot_prepare_filter_tokens(runtime, 0, &args, NULL, &prepared));
  REFUSED(ingot_launch_filter_tokens(prepared, NULL, NULL), "input");
  REFUSED(ingot_launch_filter_tokens(prepared, NULL, &pointers), "output");
  pointers.output = memory[1];
  OK(ingot_launch_filter_tokens(prepared, NULL, &pointers));
  CHECK(launches() == before + 1);
  ingot_prepared_destroy(prepared);
}

static void test_chain_calls(ingot_runtime* runtime) {
  static int32_t ids[5];
  ingot_sample_chain_args args = {.struct_size = sizeof(args),
                                  .batch = 1,
                                  .drafts = kDrafts,
                                  .vocabulary = kVocabulary,
                                  .draft_probabilities = memory[0],
                                  .target_probabilities = memory[1],
                                  .tokens = ids};
  const ingot_sample_chain_pointers pointers = {
      .struct_size = sizeof(pointers), .draft_tokens = ids + 3, .offset = 3, .has_offset = 1};
  ingot_prepared* prepared = NULL;
  const int before = launches();
  REFUSED(ingot_sample_chain(runtime, 0, NULL, &args, NULL), "draft_tokens");
  OK(ingot_prepare_sample_chain(runtime, 0, &args, NULL, &prepared));
  REFUSED(ingot_launch_sample_chain(prepared, NULL, NULL), "draft_tokens");
  REFUSED(ingot_launch_sample(prepared, NULL, NULL), "prepared");
  OK(ingot_launch_sample_chain(prepared, NULL, &pointers));
  ingot_prepared_destroy(prepared);
  args.draft_tokens = ids + 3;
  OK(ingot_sample_chain(runtime, 0, NULL, &args, NULL));
  args.target_row_stride = 1;
  REFUSED(ingot_sample_chain(runtime, 0, NULL, &args, NULL), "target_row_stride");
  CHECK(launches() == before + 2);
}

static const float kProbabilities[kVocabulary] = {0.125F, 0.375F, 0.25F, 0.125F, 0.0625F, 0.0625F};

static int near(float value, float wanted) { return value - wanted < 1e-5F && wanted - value < 1e-5F; }

/* A bit for each token that was drawn. */
static unsigned drawn_set(const void* on_device) {
  int32_t tokens[kDraws];
  unsigned set = 0;
  from_gpu(tokens, on_device, sizeof(tokens));
  for (int i = 0; i < kDraws; ++i) set |= 1U << (tokens[i] >= 0 && tokens[i] < kVocabulary ? tokens[i] : 31);
  return set;
}

static void test_sample_results(ingot_runtime* runtime) {
  static const uint64_t zeros[kDraws];
  uint64_t offsets[kDraws];
  float log_probability = 0;
  ingot_distribution from = one_row(on_gpu(kProbabilities, sizeof(kProbabilities)));
  const ingot_sample_args args = {.struct_size = sizeof(args),
                                  .from = &from,
                                  .tokens = on_gpu(zeros, sizeof(zeros)),
                                  .seed = {.value = 1},
                                  .offset = {.words = on_gpu(zeros, sizeof(zeros)), .per_token = 1},
                                  .advance_offsets = 1,
                                  .indices = on_gpu(zeros, sizeof(zeros)),
                                  .index_count = kDraws,
                                  .log_probabilities = on_gpu(zeros, sizeof(zeros))};
  const ingot_sample_pointers second = {.struct_size = sizeof(second),
                                        .tokens = on_gpu(zeros, sizeof(zeros))};
  ingot_prepared* prepared = NULL;
  from.top_k = 2;
  from.top_p = 0.5F;
  from.has_top_p = 1;
  OK(ingot_sample(runtime, 0, NULL, &args, NULL));
  CHECK(drawn_set(args.tokens) == 1U << 1);
  from_gpu(&log_probability, args.log_probabilities, sizeof(float));
  CHECK(near(log_probability, -0.980829F)); /* of 0.375 */

  from.order = INGOT_JOINT;
  OK(ingot_prepare_sample(runtime, 0, &args, NULL, &prepared));
  OK(ingot_launch_sample(prepared, NULL, &second));
  CHECK(drawn_set(second.tokens) == (1U << 1 | 1U << 2));
  from_gpu(offsets, args.offset.words, sizeof(offsets));
  CHECK(offsets[0] == 2 && offsets[kDraws - 1] == 2);
  ingot_prepared_destroy(prepared);
}

static void test_filter_results(ingot_runtime* runtime) {
  const float wanted[kVocabulary] = {0, 0.6F, 0.4F, 0, 0, 0};
  const int32_t top_k = 2;
  float out[kVocabulary];
  ingot_distribution from = one_row(on_gpu(kProbabilities, sizeof(kProbabilities)));
  const ingot_filter_tokens_args args = {.struct_size = sizeof(args),
                                         .from = &from,
                                         .output = on_gpu(kProbabilities, sizeof(kProbabilities)),
                                         .output_type = INGOT_INPUT_FP32};
  from.top_k_per_row = on_gpu(&top_k, sizeof(top_k));
  OK(ingot_filter_tokens(runtime, 0, NULL, &args, NULL));
  from_gpu(out, args.output, sizeof(out));
  for (int i = 0; i < kVocabulary; ++i) CHECK(near(out[i], wanted[i]));
}

/* The target agrees with the first draft token, and wants token 5 in place of the second. */
static void test_chain_results(ingot_runtime* runtime) {
  const float draft[kDrafts][kVocabulary] = {{[3] = 1}, {[4] = 1}};
  const float target[kDrafts + 1][kVocabulary] = {{[3] = 1}, {[5] = 1}, {[0] = 1}};
  const int32_t draft_tokens[kDrafts] = {3, 4};
  int32_t tokens[kDrafts + 1] = {0};
  int32_t emitted = 10;
  const ingot_sample_chain_args args = {.struct_size = sizeof(args),
                                        .batch = 1,
                                        .drafts = kDrafts,
                                        .vocabulary = kVocabulary,
                                        .draft_probabilities = on_gpu(draft, sizeof(draft)),
                                        .draft_tokens = on_gpu(draft_tokens, sizeof(draft_tokens)),
                                        .target_probabilities = on_gpu(target, sizeof(target)),
                                        .tokens = on_gpu(tokens, sizeof(tokens)),
                                        .input_type = INGOT_INPUT_FP32,
                                        .emitted_counts = on_gpu(&emitted, sizeof(emitted))};
  OK(ingot_sample_chain(runtime, 0, NULL, &args, NULL));
  from_gpu(tokens, args.tokens, sizeof(tokens));
  from_gpu(&emitted, args.emitted_counts, sizeof(emitted));
  CHECK(tokens[0] == 3 && tokens[1] == 5 && tokens[2] == -1 && emitted == 11);
}

/* The mask takes token 5 from the first row, which makes the draft right. A penalty then moves on from it. */
static void test_step_results(ingot_runtime* runtime) {
  const float rows[2][kVocabulary] = {{[3] = 2, [5] = 3}, {[3] = 2, [4] = 1}};
  const int32_t bitmask[2] = {0x1F, -1};
  const int32_t counts[kVocabulary] = {0};
  const int32_t draft_tokens[2] = {0, 3};
  int32_t tokens[2] = {0};
  int32_t ranks[2] = {0};
  ingot_distribution from = one_row(on_gpu(rows, sizeof(rows)));
  const ingot_sample_step_args args = {.struct_size = sizeof(args),
                                       .from = &from,
                                       .batch = 1,
                                       .max_tokens = 2,
                                       .tokens = on_gpu(tokens, sizeof(tokens)),
                                       .bitmask = on_gpu(bitmask, sizeof(bitmask)),
                                       .output_counts = on_gpu(counts, sizeof(counts)),
                                       .presence_penalty = 1.5F,
                                       .draft_tokens = on_gpu(draft_tokens, sizeof(draft_tokens)),
                                       .logprobs_mode = INGOT_LOGPROBS_MODE_RAW,
                                       .ranks = on_gpu(ranks, sizeof(ranks))};
  from.rows = 2;
  from.scores = INGOT_LOGITS;
  from.top_k = 1;
  OK(ingot_sample_step(runtime, 0, NULL, &args, NULL));
  from_gpu(tokens, args.tokens, sizeof(tokens));
  from_gpu(ranks, args.ranks, sizeof(ranks));
  CHECK(tokens[0] == 3 && tokens[1] == 4 && ranks[0] == 2 && ranks[1] == 2);
}

/* Each index has its own top-k. The second row has no token, and the last index no row. */
static void test_bad_data(ingot_runtime* runtime) {
  const float rows[2][kVocabulary] = {{0, 0.5F, 0.5F}, {0}};
  const int32_t indices[3] = {0, 1, -1};
  const int32_t top_k[3] = {1, 0, 0};
  int32_t tokens[3] = {0};
  ingot_distribution from = one_row(on_gpu(rows, sizeof(rows)));
  ingot_sample_args args = {.struct_size = sizeof(args),
                            .from = &from,
                            .tokens = on_gpu(tokens, sizeof(tokens)),
                            .indices = on_gpu(indices, sizeof(indices)),
                            .index_count = 3,
                            .settings_per_token = 1};
  from.rows = 2;
  from.top_k_per_row = on_gpu(top_k, sizeof(top_k));
  OK(ingot_check(runtime));
  for (; args.tolerate_spoilt_rows < 2; ++args.tolerate_spoilt_rows) {
    OK(ingot_sample(runtime, 0, NULL, &args, NULL));
    from_gpu(tokens, args.tokens, sizeof(tokens));
    CHECK(tokens[0] == 1 && tokens[1] == (args.tolerate_spoilt_rows ? 0 : -1) && tokens[2] == -1);
    CHECK(ingot_check(runtime) == INGOT_INVALID_DATA && strstr(ingot_error_message(), "no token"));
  }
}

/* Preloading would compile every program. */
static ingot_status load_one_program(ingot_runtime* runtime) {
  const ingot_distribution from = one_row(NULL);
  const ingot_sample_args args = {.struct_size = sizeof(args), .from = &from};
  ingot_prepared* prepared = NULL;
  const ingot_status status = ingot_prepare_sample(runtime, 0, &args, NULL, &prepared);
  ingot_prepared_destroy(prepared);
  return status;
}

int main(int argc, char** argv) {
  ingot_runtime* runtime = start_test(argc, argv);
  if (argc > 2) {
    test_layouts();
    test_zero_is_the_default_unless_flagged(runtime);
    test_sample_calls(runtime);
    test_prepared_filter(runtime);
    test_chain_calls(runtime);
  } else {
    if (lacks_gpu(load_one_program(runtime))) return 77;
    enter_primary_context();
    test_sample_results(runtime);
    test_filter_results(runtime);
    test_chain_results(runtime);
    test_step_results(runtime);
    test_bad_data(runtime);
  }
  return finish_test(runtime);
}
