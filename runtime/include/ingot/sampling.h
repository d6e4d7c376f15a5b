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

}  // namespace ingot
