// The C API of sampling.
#include "runtime/api/c_boundary.h"

namespace ingot::c_api {

// The sum of its eight-byte and its four-byte fields.
template <>
inline constexpr bool kHasNoPadding<ingot_distribution> = sizeof(ingot_distribution) == 10 * 8 + 8 * 4;

namespace {

static_assert(INGOT_LOGITS == static_cast<int>(Scores::logits) &&
              INGOT_JOINT == static_cast<int>(FilterOrder::joint));

// A forgotten flag would otherwise drop the value in silence.
template <class T>
std::optional<T> flagged(std::string_view name, T value, std::int32_t has_value) {
  if (has_value != 0) return value;
  if (value != 0) refuse(name, "is {}, so has_{} must be set", value, name);
  return std::nullopt;
}

Distribution distribution_of(const ingot_distribution* given) {
  const auto c = read_struct("from", given, kFirstDistributionSize);
  if (c.reserved != 0) refuse("reserved", "must be 0, not {}", c.reserved);
  return {.rows = c.rows,
          .vocabulary = c.vocabulary,
          .input = c.input,
          .scores = static_cast<Scores>(c.scores),
          .input_type = static_cast<InputType>(c.input_type),
          .row_stride = c.row_stride,
          .temperature = {flagged("temperature", c.temperature, c.has_temperature).value_or(1),
                          c.temperature_per_row},
          .top_k = {c.top_k, c.top_k_per_row},
          .top_p = {flagged("top_p", c.top_p, c.has_top_p).value_or(1), c.top_p_per_row},
          .min_p = {c.min_p, c.min_p_per_row},
          .order = static_cast<FilterOrder>(c.order)};
}

RandomState random_state_of(const ingot_random_state& c) { return {c.value, c.words, c.per_token != 0}; }

SampleArgs sample_args_of(const ingot_sample_args* given) {
  const auto c = read_struct("args", given, kFirstSampleArgsSize);
  return {.from = distribution_of(c.from),
          .tokens = c.tokens,
          .seed = random_state_of(c.seed),
          .offset = random_state_of(c.offset),
          .advance_offsets = c.advance_offsets != 0,
          .indices = c.indices,
          .index_count = c.index_count,
          .wide_ids = c.wide_ids != 0,
          .valid = c.valid,
          .log_probabilities = c.log_probabilities,
          .settings_per_token = c.settings_per_token != 0,
          .tolerate_spoilt_rows = c.tolerate_spoilt_rows != 0};
}

SamplePointers sample_pointers_of(const ingot_sample_pointers* given) {
  if (given == nullptr) return {};
  const auto c = read_struct("pointers", given, kFirstSamplePointersSize);
  return {c.input,
          c.tokens,
          c.valid,
          c.log_probabilities,
          flagged("seed", c.seed, c.has_seed),
          flagged("offset", c.offset, c.has_offset)};
}

FilterArgs filter_args_of(const ingot_filter_tokens_args* given) {
  const auto c = read_struct("args", given, kFirstFilterArgsSize);
  return {.from = distribution_of(c.from),
          .output = c.output,
          .output_type = static_cast<InputType>(c.output_type),
          .output_row_stride = c.output_row_stride,
          .output_scores = static_cast<Scores>(c.output_scores),
          .valid = c.valid};
}

FilterPointers filter_pointers_of(const ingot_filter_tokens_pointers* given) {
  if (given == nullptr) return {};
  const auto c = read_struct("pointers", given, kFirstFilterPointersSize);
  return {c.input, c.output, c.valid};
}

ChainArgs chain_args_of(const ingot_sample_chain_args* given) {
  const auto c = read_struct("args", given, kFirstChainArgsSize);
  return {.batch = c.batch,
          .drafts = c.drafts,
          .vocabulary = c.vocabulary,
          .draft_probabilities = c.draft_probabilities,
          .draft_tokens = c.draft_tokens,
          .target_probabilities = c.target_probabilities,
          .tokens = c.tokens,
          .input_type = static_cast<InputType>(c.input_type),
          .draft_row_stride = c.draft_row_stride,
          .target_row_stride = c.target_row_stride,
          .seed = random_state_of(c.seed),
          .offset = random_state_of(c.offset),
          .advance_offsets = c.advance_offsets != 0,
          .emitted_counts = c.emitted_counts,
          .accepted_counts = c.accepted_counts,
          .valid = c.valid};
}

ChainPointers chain_pointers_of(const ingot_sample_chain_pointers* given) {
  if (given == nullptr) return {};
  const auto c = read_struct("pointers", given, kFirstChainPointersSize);
  return {c.draft_probabilities,
          c.draft_tokens,
          c.target_probabilities,
          c.tokens,
          flagged("seed", c.seed, c.has_seed),
          flagged("offset", c.offset, c.has_offset)};
}

}  // namespace
}  // namespace ingot::c_api

using namespace ingot::c_api;

ingot_status ingot_sample(ingot_runtime* runtime, int32_t device, CUstream_st* stream,
                          const ingot_sample_args* args, const ingot_launch_options* options) {
  return guarded(
      [&] { sample(runtime_of(runtime), sample_args_of(args), launch_of(device, stream, options)); });
}

ingot_status ingot_prepare_sample(ingot_runtime* runtime, int32_t device, const ingot_sample_args* args,
                                  const ingot_launch_options* options, ingot_prepared** prepared) {
  return give_prepared(prepared, [&] {
    return prepare_sample(runtime_of(runtime), sample_args_of(args), launch_of(device, nullptr, options));
  });
}

ingot_status ingot_launch_sample(const ingot_prepared* prepared, CUstream_st* stream,
                                 const ingot_sample_pointers* pointers) {
  return guarded(
      [&] { prepared_as<ingot::PreparedSample>(prepared).launch(stream, sample_pointers_of(pointers)); });
}

ingot_status ingot_filter_tokens(ingot_runtime* runtime, int32_t device, CUstream_st* stream,
                                 const ingot_filter_tokens_args* args, const ingot_launch_options* options) {
  return guarded(
      [&] { filter_tokens(runtime_of(runtime), filter_args_of(args), launch_of(device, stream, options)); });
}

ingot_status ingot_prepare_filter_tokens(ingot_runtime* runtime, int32_t device,
                                         const ingot_filter_tokens_args* args,
                                         const ingot_launch_options* options, ingot_prepared** prepared) {
  return give_prepared(prepared, [&] {
    return prepare_filter_tokens(runtime_of(runtime), filter_args_of(args),
                                 launch_of(device, nullptr, options));
  });
}

ingot_status ingot_launch_filter_tokens(const ingot_prepared* prepared, CUstream_st* stream,
                                        const ingot_filter_tokens_pointers* pointers) {
  return guarded([&] {
    prepared_as<ingot::PreparedFilterTokens>(prepared).launch(stream, filter_pointers_of(pointers));
  });
}

ingot_status ingot_sample_chain(ingot_runtime* runtime, int32_t device, CUstream_st* stream,
                                const ingot_sample_chain_args* args, const ingot_launch_options* options) {
  return guarded(
      [&] { sample_chain(runtime_of(runtime), chain_args_of(args), launch_of(device, stream, options)); });
}

ingot_status ingot_prepare_sample_chain(ingot_runtime* runtime, int32_t device,
                                        const ingot_sample_chain_args* args,
                                        const ingot_launch_options* options, ingot_prepared** prepared) {
  return give_prepared(prepared, [&] {
    return prepare_sample_chain(runtime_of(runtime), chain_args_of(args),
                                launch_of(device, nullptr, options));
  });
}

ingot_status ingot_launch_sample_chain(const ingot_prepared* prepared, CUstream_st* stream,
                                       const ingot_sample_chain_pointers* pointers) {
  return guarded(
      [&] { prepared_as<ingot::PreparedSampleChain>(prepared).launch(stream, chain_pointers_of(pointers)); });
}
