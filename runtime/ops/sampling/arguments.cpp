#include "runtime/ops/sampling/arguments.h"

#include <cmath>

#include "runtime/engine/overlap.h"

namespace ingot::ops::sampling {
namespace {

using kernels::u32;
using kernels::u64;
using kernels::u8;
using kernels::sampling::Element;
using kernels::sampling::Result;

constexpr std::int64_t kMostRows = 1 << 24;
constexpr std::int64_t kMostTokens = 1 << 20;
constexpr std::int64_t kMostDrafts = 1024;
constexpr std::int64_t kLongestStride = std::int64_t{1} << 36;

u32 checked_size(std::string_view name, std::int64_t size, std::int64_t least, std::int64_t most) {
  if (size < least || size > most) refuse(name, "must be from {} to {}, not {}", least, most, size);
  return static_cast<u32>(size);
}

// The enumerations agree on these three.
Element checked_element(std::string_view name, InputType type) {
  check_enum(name, type, InputType::fp32, "bf16, fp16 or fp32");
  return static_cast<Element>(type);
}

u64 bytes_of(Element type) { return type == Element::fp32 ? 4 : 2; }

u64 row_bytes(std::string_view name, std::int64_t stride, u32 vocabulary, Element type) {
  return static_cast<u64>(settled_stride(name, stride, vocabulary, 1, kLongestStride)) * bytes_of(type);
}

Nulls nulls_for(u32 count, Nulls otherwise) { return count == 0 ? Nulls::allowed : otherwise; }

template <class T, class Given>
void replace(T*& pointer, Given* given) {
  if (given != nullptr) pointer = static_cast<T*>(given);
}

void replace(std::string_view name, kernels::sampling::RandomWord& word, std::optional<std::uint64_t> given) {
  if (!given) return;
  if (word.words != nullptr) refuse(name, "was prepared with words, so a launch cannot give it a value");
  word.value = *given;
}

template <class T>
kernels::sampling::Setting<T> checked_setting(std::string_view name, const RowSetting<T>& setting) {
  check_pointer(name, setting.per_row, sizeof(T), Nulls::allowed);
  if (std::isnan(setting.value)) refuse(name, "must not be NaN");
  return {setting.per_row, setting.value};
}

void check_unused(std::string_view name, const RowSetting<float>& setting, float neutral,
                  std::string_view when) {
  if (setting.per_row != nullptr || setting.value != neutral) refuse(name, "cannot be used {}", when);
}

kernels::sampling::RandomWord checked_state(std::string_view name, const RandomState& state, u32 outputs) {
  check_pointer(name, state.words, 8, Nulls::allowed);
  if (state.per_token && state.words == nullptr && outputs != 0)
    refuse(name, "needs words if it is per_token");
  return {reinterpret_cast<const u64*>(state.words), state.value, state.per_token ? 1U : 0U};
}

template <class Args>
void add_random_state(const Args& args, Params& p) {
  p.seed = checked_state("seed", args.seed, p.outputs);
  p.offset = checked_state("offset", args.offset, p.outputs);
  if (!args.advance_offsets) return;
  // One cluster would advance a shared word while another had yet to read it.
  if (!args.offset.per_token) refuse("advance_offsets", "needs an offset that is per_token");
  p.advanced_offsets = reinterpret_cast<u64*>(args.offset.words);
}

Footprint rows_of(const Params& p, std::int64_t count, Element type, u64 stride_bytes) {
  return Footprint{static_cast<std::int64_t>(p.vocabulary * bytes_of(type))}.times(
      count, static_cast<std::int64_t>(stride_bytes));
}

// One element for each output.
Footprint column_of(const Params& p, std::int64_t element_bytes) { return {p.outputs * element_bytes}; }

template <class T>
Region region_of(std::string_view name, const kernels::sampling::Setting<T>& setting, const Params& p) {
  return reads(name, setting.per_row,
               {(p.settings_per_token ? p.outputs : p.input_rows) * std::int64_t{sizeof(T)}});
}

Region region_of(std::string_view name, const kernels::sampling::RandomWord& word, const Params& p,
                 bool advanced) {
  return {name, word.words, word.stride != 0 ? column_of(p, 8) : Footprint{8}, advanced};
}

Params params_of(const Distribution& from) {
  Params p{};
  p.outputs = p.input_rows = checked_size("rows", from.rows, 0, kMostRows);
  p.vocabulary = checked_size("vocabulary", from.vocabulary, 1, kMostTokens);
  check_enum("scores", from.scores, Scores::logits, "probabilities or logits");
  check_enum("order", from.order, FilterOrder::joint, "top_k_first or joint");
  p.joint = from.order == FilterOrder::joint;
  p.input_type = checked_element("input_type", from.input_type);
  p.input_row_bytes = row_bytes("row_stride", from.row_stride, p.vocabulary, p.input_type);

  p.temperature = checked_setting("temperature", from.temperature);
  if (from.temperature.value < 0 || std::isinf(from.temperature.value)) {
    refuse("temperature", "must be finite and not negative, but it is {}", from.temperature.value);
  }
  if (from.scores == Scores::probabilities)
    check_unused("temperature", from.temperature, 1, "on probabilities");
  p.top_k = checked_setting("top_k", from.top_k);
  p.top_p = checked_setting("top_p", from.top_p);
  p.min_p = checked_setting("min_p", from.min_p);
  return p;
}

}  // namespace

void bind_pointers(const SamplePointers& pointers, Params& p, Nulls nulls) {
  replace(p.input, pointers.input);
  replace(p.tokens, pointers.tokens);
  replace(p.valid, pointers.valid);
  replace(p.log_probabilities, pointers.log_probabilities);
  replace("seed", p.seed, pointers.seed);
  replace("offset", p.offset, pointers.offset);
  check_pointer("input", p.input, bytes_of(p.input_type), nulls_for(p.outputs, nulls));
  check_pointer("tokens", p.tokens, p.wide_ids ? 8 : 4, nulls_for(p.outputs, nulls));
  check_pointer("log_probabilities", p.log_probabilities, 4, Nulls::allowed);
  const Footprint ids = column_of(p, p.wide_ids ? 8 : 4);
  check_overlaps({reads("input", p.input, rows_of(p, p.input_rows, p.input_type, p.input_row_bytes)),
                  region_of("temperature", p.temperature, p), region_of("top_k", p.top_k, p),
                  region_of("top_p", p.top_p, p), region_of("min_p", p.min_p, p),
                  reads("indices", p.indices, ids), region_of("seed", p.seed, p, false),
                  region_of("offset", p.offset, p, p.advanced_offsets != nullptr),
                  writes("tokens", p.tokens, ids), writes("valid", p.valid, column_of(p, 1)),
                  writes("log_probabilities", p.log_probabilities, column_of(p, 4))});
}

Params checked_params(const SampleArgs& args, Nulls nulls) {
  Params p = params_of(args.from);
  p.result = Result::token;
  p.wide_ids = args.wide_ids;
  p.settings_per_token = args.settings_per_token;
  p.tolerate_spoilt_rows = args.tolerate_spoilt_rows;
  if (args.indices != nullptr || args.index_count != 0) {
    p.outputs = checked_size("index_count", args.index_count, 0, kMostRows);
    check_pointer("indices", args.indices, args.wide_ids ? 8 : 4, nulls_for(p.outputs, Nulls::refused));
    if (p.input_rows == 0 && p.outputs != 0) refuse("rows", "must be positive if there are indices");
    p.indices = args.indices;
  }
  add_random_state(args, p);
  bind_pointers(SamplePointers{args.from.input, args.tokens, args.valid, args.log_probabilities}, p, nulls);
  return p;
}

void bind_pointers(const FilterPointers& pointers, Params& p, Nulls nulls) {
  replace(p.input, pointers.input);
  replace(p.output, pointers.output);
  replace(p.valid, pointers.valid);
  check_pointer("input", p.input, bytes_of(p.input_type), nulls_for(p.outputs, nulls));
  check_pointer("output", p.output, bytes_of(p.output_type), nulls_for(p.outputs, nulls));
  check_overlaps({reads("input", p.input, rows_of(p, p.input_rows, p.input_type, p.input_row_bytes)),
                  region_of("temperature", p.temperature, p), region_of("top_k", p.top_k, p),
                  region_of("top_p", p.top_p, p), region_of("min_p", p.min_p, p),
                  writes("output", p.output, rows_of(p, p.outputs, p.output_type, p.output_row_bytes),
                         {p.output_type == p.input_type ? "input" : ""}),
                  writes("valid", p.valid, column_of(p, 1))});
}

Params checked_params(const FilterArgs& args, Nulls nulls) {
  Params p = params_of(args.from);
  check_enum("output_scores", args.output_scores, Scores::logits, "probabilities or logits");
  p.result = Result::probabilities;
  if (args.output_scores == Scores::logits) {
    p.result = Result::masked_logits;
    if (args.from.scores != Scores::logits) refuse("output_scores", "can be logits only if the input is");
    constexpr std::string_view kWhen = "when the output is logits";
    check_unused("temperature", args.from.temperature, 1, kWhen);
    check_unused("top_p", args.from.top_p, 1, kWhen);
    check_unused("min_p", args.from.min_p, 0, kWhen);
  }
  p.output_type = checked_element("output_type", args.output_type);
  p.output_row_bytes = row_bytes("output_row_stride", args.output_row_stride, p.vocabulary, p.output_type);
  bind_pointers(FilterPointers{args.from.input, args.output, args.valid}, p, nulls);
  return p;
}

void bind_pointers(const ChainPointers& pointers, Params& p, Nulls nulls) {
  replace(p.drafts.rows, pointers.draft_probabilities);
  replace(p.drafts.tokens, pointers.draft_tokens);
  replace(p.input, pointers.target_probabilities);
  replace(p.tokens, pointers.tokens);
  replace("seed", p.seed, pointers.seed);
  replace("offset", p.offset, pointers.offset);
  nulls = nulls_for(p.outputs, nulls);
  check_pointer("draft_probabilities", p.drafts.rows, bytes_of(p.input_type),
                nulls_for(p.drafts.count, nulls));
  check_pointer("draft_tokens", p.drafts.tokens, 4, nulls_for(p.drafts.count, nulls));
  check_pointer("target_probabilities", p.input, bytes_of(p.input_type), nulls);
  check_pointer("tokens", p.tokens, 4, nulls);
  const std::int64_t drafts = p.drafts.count;
  check_overlaps({reads("draft_probabilities", p.drafts.rows,
                        rows_of(p, p.outputs * drafts, p.input_type, p.drafts.row_bytes)),
                  reads("draft_tokens", p.drafts.tokens, column_of(p, drafts * 4)),
                  reads("target_probabilities", p.input,
                        rows_of(p, p.outputs * (drafts + 1), p.input_type, p.input_row_bytes)),
                  region_of("seed", p.seed, p, false),
                  region_of("offset", p.offset, p, p.advanced_offsets != nullptr),
                  writes("tokens", p.tokens, column_of(p, (drafts + 1) * 4)),
                  writes("emitted_counts", p.drafts.emitted, column_of(p, 4)),
                  writes("accepted_counts", p.drafts.accepted, column_of(p, 4)),
                  writes("valid", p.valid, column_of(p, 1))});
}

Params checked_params(const ChainArgs& args, Nulls nulls) {
  Params p{};
  p.drafts.count = checked_size("drafts", args.drafts, 0, kMostDrafts);
  p.outputs = checked_size("batch", args.batch, 0, kMostRows / (args.drafts + 1));
  p.vocabulary = checked_size("vocabulary", args.vocabulary, 1, kMostTokens);
  p.input_type = checked_element("input_type", args.input_type);
  p.drafts.row_bytes = row_bytes("draft_row_stride", args.draft_row_stride, p.vocabulary, p.input_type);
  p.input_row_bytes = row_bytes("target_row_stride", args.target_row_stride, p.vocabulary, p.input_type);
  check_pointer("emitted_counts", args.emitted_counts, 4, Nulls::allowed);
  check_pointer("accepted_counts", args.accepted_counts, 4, Nulls::allowed);
  p.drafts.emitted = args.emitted_counts;
  p.drafts.accepted = args.accepted_counts;
  p.valid = args.valid;
  add_random_state(args, p);
  bind_pointers(
      ChainPointers{args.draft_probabilities, args.draft_tokens, args.target_probabilities, args.tokens}, p,
      nulls);
  return p;
}

}  // namespace ingot::ops::sampling
