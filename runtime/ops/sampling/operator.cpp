// The plans of the samplers.
#include "runtime/ops/sampling/operator.h"

#include <cmath>

#include "kernels/sampling/step_params.h"
#include "runtime/ops/declared_call.h"

namespace ingot::ops::sampling {

const OperatorDefinition kDefinition = {"kernels/sampling/manifest.json", "routes/sampling.json"};

namespace {

using kernels::Element;
using kernels::sampling::Params;
using kernels::sampling::Result;
using kernels::sampling::StepParams;

static_assert(static_cast<Element>(InputType::fp32) == Element::fp32);
static_assert(static_cast<kernels::sampling::Logprobs>(LogprobsMode::processed) ==
              kernels::sampling::Logprobs::processed);

// An array of settings counts as in use, since only the device can read it.
Kind kind_of(const Distribution& from) {
  const bool top_k =
      from.top_k.per_row != nullptr || (from.top_k.value > 0 && from.top_k.value < from.vocabulary);
  const bool top_p = from.top_p.per_row != nullptr || from.top_p.value < 1;
  const bool min_p = from.min_p.per_row != nullptr || from.min_p.value > 0;
  if (min_p) return top_k || top_p ? Kind::fused : Kind::min_p;
  if (top_k && top_p) return from.order == FilterOrder::joint ? Kind::joint : Kind::top_k_top_p;
  if (top_k) return Kind::top_k;
  return top_p ? Kind::top_p : Kind::plain;
}

void check_unused(std::string_view name, const RowSetting<float>& setting, float neutral,
                  std::string_view when) {
  if (setting.per_row != nullptr || setting.value != neutral) refuse(name, "cannot be used {}", when);
}

void check_settings(const Distribution& from, bool step = false) {
  if (from.order == FilterOrder::min_p_first && !step)
    refuse("order", "can be min_p_first only in sample_step");
  if (std::isnan(from.top_p.value)) refuse("top_p", "must not be NaN");
  if (std::isnan(from.min_p.value)) refuse("min_p", "must not be NaN");
  if (from.temperature.value < 0 || !std::isfinite(from.temperature.value))
    refuse("temperature", "must be finite and not negative, but it is {}", from.temperature.value);
  if (from.scores == Scores::probabilities)
    check_unused("temperature", from.temperature, 1, "on probabilities");
}

void check_random_state(const auto& args, std::int64_t batch) {
  for (const auto& [name, state] : {std::pair("seed", &args.seed), std::pair("offset", &args.offset)}) {
    if (state->per_token && state->words == nullptr && batch != 0)
      refuse(name, "needs words if it is per_token");
  }
  // One cluster would advance a shared word while another had yet to read it.
  if (args.advance_offsets && !args.offset.per_token)
    refuse("advance_offsets", "needs an offset that is per_token");
}

u64 row_bytes(std::int64_t stride, InputType type) {
  return static_cast<u64>(stride) * static_cast<u64>(bytes_of(number_of(type)));
}

void bind_rows(const Distribution& from, Params& p) {
  p.input = static_cast<const u8*>(from.input);
  p.input_row_bytes = row_bytes(from.row_stride, from.input_type);
  p.input_type = static_cast<Element>(from.input_type);
  p.outputs = p.input_rows = static_cast<u32>(from.rows);
  p.vocabulary = static_cast<u32>(from.vocabulary);
  p.temperature = {from.temperature.per_row, from.temperature.value};
  p.top_k = {from.top_k.per_row, from.top_k.value};
  p.top_p = {from.top_p.per_row, from.top_p.value};
  p.min_p = {from.min_p.per_row, from.min_p.value};
  p.joint = from.order == FilterOrder::joint;
}

void bind_random_state(const auto& args, Params& p) {
  const auto word = [](const RandomState& state) {
    return kernels::sampling::RandomWord{reinterpret_cast<const u64*>(state.words), state.value,
                                         state.per_token};
  };
  p.seed = word(args.seed);
  p.offset = word(args.offset);
  if (args.advance_offsets) p.advanced_offsets = reinterpret_cast<u64*>(args.offset.words);
}

template <class Call, class Args, class Pointers, class Binding = Params>
class SamplerCall : public DeclaredCall<Call, Args, Binding, Pointers> {
 protected:
  using DeclaredCall<Call, Args, Binding, Pointers>::DeclaredCall;

  void plan(Engine& engine, const FeatureValues& features, const Launch& launch, Nulls nulls) {
    Shape shape(engine, kDefinition, features, launch);
    check_operands(this->args_, nulls);
    const auto batch = static_cast<unsigned>(features[kBatch]);
    if (batch == 0) return;
    this->route(shape);
    // Rows take different times, so unless SMs are rationed, the GPU deals them out.
    if (this->device->sm_limit(launch) > 0) return this->use_blocks(batch, launch);
    this->grid = {batch * static_cast<unsigned>(this->kernel->build().cluster)};
  }
};

struct SampleCall : SamplerCall<SampleCall, SampleArgs, SamplePointers> {
  SampleCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused)
      : SamplerCall(args) {
    const Distribution& from = args.from;
    const std::int64_t batch = batch_of(args);
    if (args.index_count != 0) check_pointer("indices", args.indices, 1, Nulls::refused);
    if (from.rows == 0 && batch != 0) refuse("rows", "must be positive if there are indices");
    check_settings(from);
    check_random_state(args, batch);
    plan(engine,
         features_from(from.scores, batch, from.vocabulary, kind_of(from), from.input_type, Result::token),
         launch, nulls);
  }

  static std::int64_t batch_of(const Args& args) {
    return args.indices != nullptr ? args.index_count : args.from.rows;
  }

  static void bind(const Args& args, Params& p) {
    bind_rows(args.from, p);
    bind_random_state(args, p);
    p.outputs = static_cast<u32>(batch_of(args));
    p.result = Result::token;
    p.valid = args.valid;
    p.wide_ids = args.wide_ids;
    p.settings_per_token = args.settings_per_token;
    p.tolerate_spoilt_rows = args.tolerate_spoilt_rows;
    p.indices = args.indices;
    p.tokens = args.tokens;
    p.log_probabilities = args.log_probabilities;
  }
};

struct FilterCall : SamplerCall<FilterCall, FilterArgs, FilterPointers> {
  FilterCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused)
      : SamplerCall(args) {
    const Distribution& from = args.from;
    check_settings(from);
    if (args.output_scores == Scores::logits) {
      if (from.scores != Scores::logits) refuse("output_scores", "can be logits only if the input is");
      constexpr std::string_view kWhen = "when the output is logits";
      check_unused("temperature", from.temperature, 1, kWhen);
      check_unused("top_p", from.top_p, 1, kWhen);
      check_unused("min_p", from.min_p, 0, kWhen);
    }
    plan(engine,
         features_from(from.scores, from.rows, from.vocabulary, kind_of(from), from.input_type,
                       result_of(args)),
         launch, nulls);
  }

  static Result result_of(const Args& args) {
    return args.output_scores == Scores::logits ? Result::masked_logits : Result::probabilities;
  }

  static void bind(const Args& args, Params& p) {
    bind_rows(args.from, p);
    p.result = result_of(args);
    p.valid = args.valid;
    p.output = static_cast<u8*>(args.output);
    p.output_row_bytes = row_bytes(args.output_row_stride, args.output_type);
    p.output_type = static_cast<Element>(args.output_type);
  }
};

struct ChainCall : SamplerCall<ChainCall, ChainArgs, ChainPointers> {
  ChainCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused)
      : SamplerCall(args) {
    check_range("batch", args.batch, 0, (1 << 24) / (args.drafts + 1));
    check_random_state(args, args.batch);
    plan(engine,
         features_from(Input::drafts, args.batch, args.vocabulary, Kind::plain, args.input_type,
                       Result::token),
         launch, nulls);
  }

  static void bind(const Args& args, Params& p) {
    bind_random_state(args, p);
    p.input = static_cast<const u8*>(args.target_probabilities);
    p.input_row_bytes = row_bytes(args.target_row_stride, args.input_type);
    p.input_type = static_cast<Element>(args.input_type);
    p.vocabulary = static_cast<u32>(args.vocabulary);
    p.outputs = static_cast<u32>(args.batch);
    p.valid = args.valid;
    p.tokens = args.tokens;
    p.drafts = {.rows = static_cast<const u8*>(args.draft_probabilities),
                .row_bytes = row_bytes(args.draft_row_stride, args.input_type),
                .tokens = args.draft_tokens,
                .count = static_cast<u32>(args.drafts),
                .emitted = args.emitted_counts,
                .accepted = args.accepted_counts};
  }
};

void check_length(const char* name, const void* list, std::int64_t length) {
  if (list != nullptr && length == 0) refuse(name, "must be positive if its list is given");
}

void check_penalties(const LogitEdits& edits) {
  const float repetition = edits.repetition_penalty.value;
  if (repetition <= 0 || !std::isfinite(repetition))
    refuse("repetition_penalty", "must be finite and positive, but it is {}", repetition);
  for (const auto& [name, penalty] : {std::pair("frequency_penalty", edits.frequency_penalty),
                                      std::pair("presence_penalty", edits.presence_penalty)}) {
    if (!std::isfinite(penalty.value)) refuse(name, "must be finite, but it is {}", penalty.value);
    if (edits.output_counts == nullptr) check_unused(name, penalty, 0, "without 'output_counts'");
  }
  if (edits.output_counts == nullptr && edits.prompt_mask == nullptr)
    check_unused("repetition_penalty", edits.repetition_penalty, 1,
                 "without 'output_counts' or 'prompt_mask'");
}

void check_drafts(const DraftTokens& draft, std::int64_t rows, std::int64_t batch) {
  if (rows < batch || (draft.offsets == nullptr && rows % batch != 0))
    refuse("rows", "must be {} the batch of {}, but it is {}", rows < batch ? "at least" : "a multiple of",
           batch, rows);
  if ((draft.first_child == nullptr) != (draft.next_sibling == nullptr))
    refuse("draft.next_sibling", "must be given if and only if the first children are");
  if (draft.first_child != nullptr && draft.probabilities != nullptr)
    refuse("draft.probabilities", "cannot be used with a tree");
}

struct StepCall : SamplerCall<StepCall, StepArgs, StepPointers, StepParams> {
  StepCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused)
      : SamplerCall(args) {
    const Distribution& from = args.from;
    if (from.scores != Scores::logits) refuse("scores", "must be logits");
    check_settings(from, true);
    check_random_state(args, args.batch);
    if (args.batch == 0 && from.rows != 0) refuse("batch", "must be positive if there are rows");
    // The arrays of an empty call may be null.
    if (args.batch != 0) {
      check_length("max_banned", args.edits.banned_tokens, args.edits.max_banned);
      check_length("max_biases", args.edits.bias_tokens, args.edits.max_biases);
      check_length("top_count", args.top_tokens, args.top_count);
      check_penalties(args.edits);
      check_drafts(args.draft, from.rows, args.batch);
    }
    plan(engine,
         features_from(Input::step, args.batch, from.vocabulary, kind_of(from), from.input_type,
                       Result::token),
         launch, nulls);
  }

  static kernels::sampling::Edits bound_edits(const LogitEdits& edits, std::int64_t batch) {
    const auto table = []<class T>(const T* data, std::int64_t stride) {
      return kernels::sampling::Table<T>{data, static_cast<u64>(stride)};
    };
    return {.bitmask = table(edits.bitmask, edits.bitmask_stride),
            .banned_tokens = table(edits.banned_tokens, edits.max_banned),
            .slots = edits.slots,
            .slot_count = static_cast<u32>(edits.slots != nullptr ? edits.slot_count : batch),
            .bias_last = edits.penalty_order == PenaltyOrder::bias_last,
            .bias_tokens = table(edits.bias_tokens, edits.max_biases),
            .biases = table(edits.biases, edits.max_biases),
            .output_counts = table(edits.output_counts, edits.output_counts_stride),
            .prompt_mask = table(edits.prompt_mask, edits.prompt_mask_stride),
            .repetition = {edits.repetition_penalty.per_row, edits.repetition_penalty.value},
            .frequency = {edits.frequency_penalty.per_row, edits.frequency_penalty.value},
            .presence = {edits.presence_penalty.per_row, edits.presence_penalty.value}};
  }

  static void bind(const Args& args, StepParams& step) {
    Params& p = step.common;
    bind_rows(args.from, p);
    bind_random_state(args, p);
    p.outputs = static_cast<u32>(args.batch);
    p.valid = args.valid;
    p.tokens = args.tokens;
    p.log_probabilities = args.log_probabilities;
    p.drafts = {.rows = static_cast<const u8*>(args.draft.probabilities),
                .row_bytes = row_bytes(args.draft.row_stride, args.draft.type),
                .tokens = args.draft.tokens,
                .count = static_cast<u32>(args.max_tokens - 1),
                .emitted = nullptr,
                .accepted = args.accepted_counts};
    step.edits = bound_edits(args.edits, args.batch);
    step.reports = {.mode = static_cast<kernels::sampling::Logprobs>(args.logprobs_mode),
                    .top_count = static_cast<u32>(args.top_count),
                    .source_rows = args.source_rows,
                    .ranks = args.ranks,
                    .top_tokens = args.top_tokens,
                    .top_log_probabilities = args.top_log_probabilities};
    step.min_p_first = args.from.order == FilterOrder::min_p_first;
    step.row_offsets = args.draft.offsets;
    step.rows_each = args.batch != 0 ? static_cast<u32>(args.from.rows / args.batch) : 0;
    step.first_child = args.draft.first_child;
    step.next_sibling = args.draft.next_sibling;
    step.draft_type = static_cast<Element>(args.draft.type);
  }
};

}  // namespace
}  // namespace ingot::ops::sampling

namespace ingot {

void sample(Runtime& runtime, const SampleArgs& args, const Launch& launch) {
  ops::run<ops::sampling::SampleCall>(runtime, args, launch);
}

PreparedSample prepare_sample(Runtime& runtime, const SampleArgs& args, const Launch& launch) {
  return ops::prepare<ops::sampling::SampleCall>(runtime, args, launch);
}

void filter_tokens(Runtime& runtime, const FilterArgs& args, const Launch& launch) {
  ops::run<ops::sampling::FilterCall>(runtime, args, launch);
}

PreparedFilterTokens prepare_filter_tokens(Runtime& runtime, const FilterArgs& args, const Launch& launch) {
  return ops::prepare<ops::sampling::FilterCall>(runtime, args, launch);
}

void sample_chain(Runtime& runtime, const ChainArgs& args, const Launch& launch) {
  ops::run<ops::sampling::ChainCall>(runtime, args, launch);
}

PreparedSampleChain prepare_sample_chain(Runtime& runtime, const ChainArgs& args, const Launch& launch) {
  return ops::prepare<ops::sampling::ChainCall>(runtime, args, launch);
}

void sample_step(Runtime& runtime, const StepArgs& args, const Launch& launch) {
  ops::run<ops::sampling::StepCall>(runtime, args, launch);
}

PreparedSampleStep prepare_sample_step(Runtime& runtime, const StepArgs& args, const Launch& launch) {
  return ops::prepare<ops::sampling::StepCall>(runtime, args, launch);
}

}  // namespace ingot
