// Drawing tokens from rows of logits or probabilities, and writing those rows filtered. docs/sampling.md has
// the exact rules.
//
// Each function enqueues one kernel, or none if there are no rows, and throws Error before launching
// anything. Bad data on the device gives a token of -1 or a row of NaN, and Runtime::check() names it.
#pragma once

#include <cstdint>
#include <optional>

#include "ingot/input_type.h"
#include "ingot/prepared.h"

namespace ingot {

enum class Scores { probabilities = 0, logits = 1 };

enum class FilterOrder {
  top_k_first = 0,  // top-p is a share of what top-k has kept
  joint = 1,        // top-p is a share of the whole row
  min_p_first = 2,  // top-p is a share of what top-k and min-p have kept, as in vLLM; only for sample_step
};

// One value for all rows, or an array with one for each row of the input.
template <class T>
struct RowSetting {
  T value{};
  const T* per_row = nullptr;  //: [settings]; optional
};

// The rows, and which of their tokens are kept. All ties at a cut-off are kept, but a draw with a top_k of 1
// takes the first maximum.
struct Distribution {
  std::int64_t rows = 0;        //: 0..2^24
  std::int64_t vocabulary = 0;  //: 1..2^20
  // Probabilities need not sum to 1.
  const void* input = nullptr;  //: input_type[rows, vocabulary]; stride row_stride
  Scores scores = Scores::probabilities;
  InputType input_type = InputType::fp32;  //: bf16, fp16 or fp32
  std::int64_t row_stride = 0;             //: 0..2^36

  RowSetting<float> temperature{1};  // of logits; 0 is greedy
  RowSetting<std::int32_t> top_k{};  // 0 or less keeps all
  RowSetting<float> top_p{1};        // 0 or less keeps the maxima
  RowSetting<float> min_p{};         // a share of the greatest probability
  FilterOrder order = FilterOrder::top_k_first;
};

// A seed or an offset.
struct RandomState {
  std::uint64_t value = 0;
  // Replaces `value` with one word, or with one for each token.
  std::uint64_t* words = nullptr;  //: [per_token ? batch : 1]; optional; written if advanced
  bool per_token = false;
};

struct SampleArgs {
  //: batch = (indices != nullptr || index_count != 0 ? index_count : rows); empty if batch == 0
  //: settings = settings_per_token ? batch : rows; id_type = wide_ids ? int64 : int32

  Distribution from{};
  void* tokens = nullptr;  //: id_type[batch]

  // With a seed for each token, a token does not depend on its place in the batch.
  RandomState seed{};            //: advanced = false
  RandomState offset{};          //: advanced = advance_offsets
  bool advance_offsets = false;  // adds 1 to each token's offset, so that a graph's replays draw afresh

  // The row that each token is drawn from.
  const void* indices = nullptr;  //: id_type[index_count]; optional
  std::int64_t index_count = 0;   //: 0..2^24
  bool wide_ids = false;

  // 0 for bad data; with it, a token stands in for the -1.
  std::uint8_t* valid = nullptr;  //: [batch]; optional
  // After the temperature, and before the filters.
  float* log_probabilities = nullptr;  //: [batch]; optional

  bool settings_per_token = false;  // arrays of settings have one for each index, not for each row
  // As in FlashInfer, a token stands in for an invalid row's even with no `valid`. It is still counted.
  bool tolerate_spoilt_rows = false;
};

INGOT_API void sample(Runtime& runtime, const SampleArgs& args, const Launch& launch = {});

// What a prepared call may change at each launch. Null or empty keeps what was prepared.
struct SamplePointers {
  const void* input = nullptr;
  void* tokens = nullptr;
  std::uint8_t* valid = nullptr;
  float* log_probabilities = nullptr;
  std::optional<std::uint64_t> seed{};  // replace a `value`, so they are refused where there are `words`
  std::optional<std::uint64_t> offset{};
};

using PreparedSample = Prepared<SamplePointers>;

// Checks and routes the call, and loads its program. What a launch can give may be left null until then.
[[nodiscard]] INGOT_API PreparedSample prepare_sample(Runtime& runtime, const SampleArgs& args,
                                                      const Launch& launch = {});

struct FilterArgs {
  //: settings = rows; empty if rows == 0

  Distribution from{};
  //: output_type[rows, vocabulary]; stride output_row_stride; may be input if output_type == input_type
  void* output = nullptr;
  InputType output_type = InputType::fp32;  //: bf16, fp16 or fp32
  std::int64_t output_row_stride = 0;       //: 0..2^36

  // Probabilities: those of the kept tokens, which sum to 1, and zeros. With no filter, that is softmax.
  // Logits: those that top-k keeps, and -inf. No other setting may then be used.
  Scores output_scores = Scores::probabilities;
  std::uint8_t* valid = nullptr;  //: [rows]; optional
};

INGOT_API void filter_tokens(Runtime& runtime, const FilterArgs& args, const Launch& launch = {});

struct FilterPointers {
  const void* input = nullptr;
  void* output = nullptr;
  std::uint8_t* valid = nullptr;
};

using PreparedFilterTokens = Prepared<FilterPointers>;

[[nodiscard]] INGOT_API PreparedFilterTokens prepare_filter_tokens(Runtime& runtime, const FilterArgs& args,
                                                                   const Launch& launch = {});

// Chain speculative sampling. Draft token t is accepted with probability min(1, target[t] / draft[t]). After
// the first rejection a token is drawn from max(target - draft, 0); if there is none, from the last target.
struct ChainArgs {
  //: empty if batch == 0

  std::int64_t batch = 0;       //: 0..2^24  // with drafts + 1 rows each, at most 2^24 rows
  std::int64_t drafts = 0;      //: 0..1024
  std::int64_t vocabulary = 0;  //: 1..2^20

  //: input_type[batch, drafts, vocabulary]; stride draft_row_stride
  const void* draft_probabilities = nullptr;   // each row sums to 1
  const std::int32_t* draft_tokens = nullptr;  //: [batch, drafts]  // a negative one ends a shorter chain
  //: input_type[batch, drafts + 1, vocabulary]; stride target_row_stride
  const void* target_probabilities = nullptr;
  std::int32_t* tokens = nullptr;  //: [batch, drafts + 1]  // those accepted, one more, and then -1

  InputType input_type = InputType::fp32;  //: bf16, fp16 or fp32
  std::int64_t draft_row_stride = 0;       //: 0..2^36
  std::int64_t target_row_stride = 0;      //: 0..2^36

  // Here `per_token` means one for each request.
  RandomState seed{};    //: advanced = false
  RandomState offset{};  //: advanced = advance_offsets
  bool advance_offsets = false;

  // Both counts are added to: the draft tokens before the first rejection, and those together with the rest
  // that pass a test of their own.
  std::int32_t* emitted_counts = nullptr;   //: [batch]; optional
  std::int32_t* accepted_counts = nullptr;  //: [batch]; optional
  // 0 if the last token met bad data; with it, a token stands in for the -1.
  std::uint8_t* valid = nullptr;  //: [batch]; optional
};

INGOT_API void sample_chain(Runtime& runtime, const ChainArgs& args, const Launch& launch = {});

struct ChainPointers {
  const void* draft_probabilities = nullptr;
  const std::int32_t* draft_tokens = nullptr;
  const void* target_probabilities = nullptr;
  std::int32_t* tokens = nullptr;
  std::optional<std::uint64_t> seed{};
  std::optional<std::uint64_t> offset{};
};

using PreparedSampleChain = Prepared<ChainPointers>;

[[nodiscard]] INGOT_API PreparedSampleChain prepare_sample_chain(Runtime& runtime, const ChainArgs& args,
                                                                 const Launch& launch = {});

// Where the servers differ in the order of biases and penalties, and in how they round.
enum class PenaltyOrder {
  bias_first = 0,  // vLLM: biases, repetition, frequency, presence
  bias_last = 1,   // SGLang: frequency and presence, repetition, biases
};

// Changes to the logits, before the temperature and the filters. The input is not written. In a list of
// tokens, -1 is padding.
struct LogitEdits {
  //: tables = (slots != nullptr ? slot_count : batch)

  // As in xgrammar, token t is allowed if bit t % 32 of word t / 32 is set.
  const std::int32_t* bitmask = nullptr;  //: [rows, ceil(vocabulary / 32)]; stride bitmask_stride; optional
  std::int64_t bitmask_stride = 0;        //: 0..2^36
  const std::int32_t* banned_tokens = nullptr;  //: [rows, max_banned]; optional if max_banned == 0
  std::int64_t max_banned = 0;                  //: 0..2^20

  // Each request's row in all of the arrays below, or -1 for no biases or penalties. By default, its index.
  const std::int32_t* slots = nullptr;  //: [batch]; optional
  std::int64_t slot_count = 0;          //: 0..2^24

  const std::int32_t* bias_tokens = nullptr;  //: [tables, max_biases]; optional if max_biases == 0
  const float* biases = nullptr;              //: [tables, max_biases]; optional if max_biases == 0
  std::int64_t max_biases = 0;                //: 0..2^20

  // How often each token has been generated. Drafts that this call accepts count too, but are not stored.
  //: [tables, vocabulary]; stride output_counts_stride; optional
  const std::int32_t* output_counts = nullptr;
  std::int64_t output_counts_stride = 0;  //: 0..2^36
  // The prompt's tokens, in the layout of `bitmask`. Only the repetition penalty applies to them.
  //: [tables, ceil(vocabulary / 32)]; stride prompt_mask_stride; optional
  const std::int32_t* prompt_mask = nullptr;
  std::int64_t prompt_mask_stride = 0;  //: 0..2^36

  RowSetting<float> repetition_penalty{1};  //: settings = tables
  RowSetting<float> frequency_penalty{};    //: settings = tables
  RowSetting<float> presence_penalty{};     //: settings = tables
  PenaltyOrder penalty_order = PenaltyOrder::bias_first;
};

// A request's first row follows its last token. Each of its other rows follows a draft token.
struct DraftTokens {
  // The token that each row follows, which is not read for a first row. A negative one is no draft.
  const std::int32_t* tokens = nullptr;  //: [rows]; optional if rows == batch
  // Request i has the rows from offsets[i] up to offsets[i + 1], at least one. By default all have as many.
  const std::int32_t* offsets = nullptr;  //: [batch + 1]; optional

  // For a tree, the links from each row: places among the request's rows, or -1. A child comes after its
  // parent. By default it is a chain.
  const std::int32_t* first_child = nullptr;   //: [rows]; optional
  const std::int32_t* next_sibling = nullptr;  //: [rows]; optional

  // What a chain's drafts were drawn from, in order. Each row sums to 1. Without them, any drafts will do.
  const void* probabilities = nullptr;  //: type[rows - batch, vocabulary]; stride row_stride; optional
  InputType type = InputType::fp32;     //: bf16, fp16 or fp32
  std::int64_t row_stride = 0;          //: 0..2^36
};

enum class LogprobsMode {
  temperature = 0,  // after the edits and the temperature, and before the filters
  raw = 1,          // of the logits as given
  processed = 2,    // after the filters too, unless the temperature is 0
};

// All that a server does between the LM head and the tokens. With no drafts, `batch` is the number of rows.
struct StepArgs {
  //: settings = batch; empty if batch == 0

  Distribution from{};             // logits, with settings for each request
  std::int64_t batch = 0;          //: 0..2^20
  std::int64_t max_tokens = 1;     //: 1..33  // for each request: the drafts that it may accept, and one more
  std::int32_t* tokens = nullptr;  //: [batch, max_tokens]  // those accepted, one more, and then -1

  // Here `per_token` means one for each request. Its token i is drawn at offset + i.
  RandomState seed{};            //: advanced = false
  RandomState offset{};          //: advanced = advance_offsets
  bool advance_offsets = false;  // by the number of the request's tokens

  LogitEdits edits{};
  DraftTokens draft{};

  std::int32_t* accepted_counts = nullptr;  //: [batch]; optional  // of drafts
  std::int32_t* source_rows = nullptr;      //: [batch, max_tokens]; optional  // that gave each token
  // 0 if the last token met bad data; with it, a token stands in for the -1.
  std::uint8_t* valid = nullptr;  //: [batch]; optional

  LogprobsMode logprobs_mode = LogprobsMode::temperature;
  float* log_probabilities = nullptr;  //: [batch, max_tokens]; optional
  // The number of tokens that are at least as likely, so 1 for the likeliest.
  std::int32_t* ranks = nullptr;  //: [batch, max_tokens]; optional
  // The likeliest tokens, in order. If too few are possible, others follow with -inf.
  std::int64_t top_count = 0;              //: 0..20
  std::int32_t* top_tokens = nullptr;      //: [batch, max_tokens, top_count]; optional if top_count == 0
  float* top_log_probabilities = nullptr;  //: [batch, max_tokens, top_count]; optional if top_count == 0
};

INGOT_API void sample_step(Runtime& runtime, const StepArgs& args, const Launch& launch = {});

struct StepPointers {
  const void* input = nullptr;
  std::int32_t* tokens = nullptr;
  std::optional<std::uint64_t> seed{};
  std::optional<std::uint64_t> offset{};
};

using PreparedSampleStep = Prepared<StepPointers>;

[[nodiscard]] INGOT_API PreparedSampleStep prepare_sample_step(Runtime& runtime, const StepArgs& args,
                                                               const Launch& launch = {});

}  // namespace ingot
