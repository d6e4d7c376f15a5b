#include "runtime/python/native/sampling_tensors.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "runtime/base/error.h"
#include "runtime/python/native/values.h"

namespace ingot::python::sampling {
namespace {

Tensor read_rows(Operands& operands, std::string_view name, nb::handle object, std::size_t dimensions) {
  const Tensor rows = operands.read(name, object);
  rows.require(rows.dtype, dimensions);
  rows.require_rows();
  return rows;
}

template <class T>
T* vector_of(const Tensor& tensor, Dtype dtype, std::int64_t length, std::string_view meaning) {
  tensor.require(dtype, 1);
  tensor.require_shape({length}, meaning);
  tensor.require_contiguous();
  return tensor.as<T>();
}

// Of an array of settings.
struct Length {
  std::int64_t count;
  std::string_view meaning;
};

// Never rounds to 0, which as a temperature has a meaning of its own.
float narrowed(double value) {
  constexpr double kLeast = std::numeric_limits<float>::denorm_min();
  return static_cast<float>(value != 0 && std::abs(value) < kLeast ? std::copysign(kLeast, value) : value);
}

RowSetting<float> real_setting(Operands& operands, std::string_view name, nb::handle object,
                               const Length& length, float neutral) {
  if (!is_tensor(object)) return {narrowed(real_of(name, object))};
  return {neutral, vector_of<float>(operands.read(name, object), kFloat32, length.count, length.meaning)};
}

RowSetting<std::int32_t> top_k_setting(Operands& operands, nb::handle object, const Length& length) {
  if (is_tensor(object))
    return {0, vector_of<std::int32_t>(operands.read("top_k", object), kInt32, length.count, length.meaning)};
  return {static_cast<std::int32_t>(std::clamp<std::int64_t>(integer_of("top_k", object), 0, INT32_MAX))};
}

FilterOrder filter_order_of(nb::handle order) {
  const std::string_view name = view_of("filter_apply_order", order);
  if (name == "top_k_first") return FilterOrder::top_k_first;
  if (name == "joint") return FilterOrder::joint;
  refuse("filter_apply_order", "must be \"top_k_first\" or \"joint\", not \"{}\"", name);
}

// With a batch, settings follow its tokens.
Distribution distribution_of(Operands& operands, const DistributionObjects& objects,
                             std::optional<std::int64_t> batch = {}) {
  const Scores scores =
      integer_of("from_logits", objects.from_logits) != 0 ? Scores::logits : Scores::probabilities;
  const Tensor input = read_rows(operands, input_name(scores), objects.input, 2);
  const std::int64_t rows = input.shape[0];
  const Length length = batch ? Length{*batch, "[batch]"} : Length{rows, "[rows]"};
  return {.rows = rows,
          .vocabulary = input.shape[1],
          .input = input.data,
          .scores = scores,
          .input_type = wide_type_of(input),
          .row_stride = input.strides[0],
          .temperature = real_setting(operands, "temperature", objects.temperature, length, 1),
          .top_k = top_k_setting(operands, objects.top_k, length),
          .top_p = real_setting(operands, "top_p", objects.top_p, length, 1),
          .min_p = real_setting(operands, "min_p", objects.min_p, length, 0),
          .order = filter_order_of(objects.order)};
}

// In a batch of one, a single word counts as the token's own. The draw is the same, and it can be advanced.
RandomState random_state_of(Operands& operands, std::string_view name, nb::handle object,
                            std::int64_t batch) {
  if (!is_tensor(object)) return {word_of(name, object)};
  const Tensor words = operands.read(name, object);
  if (words.dtype != kInt64 && words.dtype != kUInt64) {
    refuse(name, "must be int64 or uint64, not {}", name_of(words.dtype));
  }
  const bool per_token = words.shape[0] != 1 || batch == 1;
  return {.words = vector_of<std::uint64_t>(words, words.dtype, per_token ? batch : 1, "[1] or [batch]"),
          .per_token = per_token};
}

template <class Args, class Objects>
void add_random_state(Operands& operands, const Objects& objects, std::int64_t batch, Args& args) {
  args.seed = random_state_of(operands, "seed", objects.seed, batch);
  args.offset = random_state_of(operands, "offset", objects.offset, batch);
  args.advance_offsets = integer_of("advance_offsets", objects.advance_offsets) != 0;
  if (args.advance_offsets && !args.offset.per_token) {
    refuse("advance_offsets", "needs 'offset' to be a tensor of the shape [batch] = [{}]", batch);
  }
}

Dtype id_type_of(const Tensor& ids) {
  if (ids.dtype != kInt32 && ids.dtype != kInt64) {
    refuse(ids.name, "must be int32 or int64, not {}", name_of(ids.dtype));
  }
  return ids.dtype;
}

// The runtime takes one stride for all the rows of [batch, positions, vocabulary].
std::int64_t even_row_stride(const Tensor& rows) {
  if (!rows.steps(1)) return rows.strides[0];
  if (rows.steps(0) && rows.strides[0] != rows.shape[1] * rows.strides[1]) {
    refuse(rows.name, "must have evenly spaced rows, but its shape is {} and its strides are {}",
           rows.describe(rows.shape), rows.describe(rows.strides));
  }
  return rows.strides[1];
}

}  // namespace

SampleArgs sample_args(Operands& operands, const SampleObjects& objects) {
  SampleArgs args{
      .settings_per_token = integer_of("settings_per_token", objects.settings_per_token) != 0,
      .tolerate_spoilt_rows = integer_of("tolerate_spoilt_rows", objects.tolerate_spoilt_rows) != 0};
  std::optional<std::int64_t> settings;
  if (args.settings_per_token) settings = operands.read("indices", objects.indices).shape[0];
  args.from = distribution_of(operands, objects.from, settings);
  std::int64_t batch = args.from.rows;
  const Tensor out = operands.read("out", objects.out);
  Dtype id_type;
  if (objects.indices.is_none()) {
    id_type = id_type_of(out);
  } else {
    const Tensor indices = operands.read("indices", objects.indices);
    id_type = id_type_of(indices);
    batch = args.index_count = indices.shape[0];
    args.indices = vector_of<void>(indices, id_type, batch, "[batch]");
    // An empty tensor's pointer is null, which the runtime would take for a draw from every row.
    if (batch == 0) args.from.rows = 0;
  }
  args.wide_ids = id_type == kInt64;
  args.tokens = vector_of<void>(out, id_type, batch, "[batch]");
  if (!objects.valid.is_none()) {
    args.valid = vector_of<std::uint8_t>(operands.read("valid", objects.valid), kBool, batch, "[batch]");
  }
  if (!objects.logprobs.is_none()) {
    args.log_probabilities =
        vector_of<float>(operands.read("logprobs", objects.logprobs), kFloat32, batch, "[batch]");
  }
  add_random_state(operands, objects, batch, args);
  return args;
}

FilterArgs filter_args(Operands& operands, const DistributionObjects& from, nb::handle out,
                       nb::handle masks) {
  const Distribution distribution = distribution_of(operands, from);
  const Tensor output = read_rows(operands, "out", out, 2);
  output.require_shape({distribution.rows, distribution.vocabulary}, "[rows, vocabulary]");
  return {.from = distribution,
          .output = output.data,
          .output_type = wide_type_of(output),
          .output_row_stride = output.strides[0],
          .output_scores = integer_of("masks", masks) != 0 ? Scores::logits : Scores::probabilities};
}

ChainArgs chain_args(Operands& operands, const ChainObjects& objects) {
  const Tensor draft = read_rows(operands, "draft_probs", objects.draft_probs, 3);
  const InputType type = wide_type_of(draft);
  const std::int64_t batch = draft.shape[0];
  const std::int64_t drafts = draft.shape[1];
  const Tensor target = read_rows(operands, "target_probs", objects.target_probs, 3);
  target.require(draft.dtype, 3);
  target.require_shape({batch, drafts + 1, draft.shape[2]}, "[batch, drafts + 1, vocabulary]");
  const auto read_ids = [&](std::string_view name, nb::handle object, std::int64_t columns,
                            std::string_view meaning) {
    const Tensor ids = operands.read(name, object);
    ids.require(kInt32, 2);
    ids.require_shape({batch, columns}, meaning);
    ids.require_contiguous();
    return ids.as<std::int32_t>();
  };
  const auto read_counts = [&](std::string_view name, nb::handle object) {
    return vector_of<std::int32_t>(operands.read(name, object), kInt32, batch, "[batch]");
  };
  ChainArgs args{
      .batch = batch,
      .drafts = drafts,
      .vocabulary = draft.shape[2],
      .draft_probabilities = draft.data,
      .draft_tokens = read_ids("draft_token_ids", objects.draft_token_ids, drafts, "[batch, drafts]"),
      .target_probabilities = target.data,
      .tokens = read_ids("out", objects.out, drafts + 1, "[batch, drafts + 1]"),
      .input_type = type,
      .draft_row_stride = even_row_stride(draft),
      .target_row_stride = even_row_stride(target),
      .emitted_counts = read_counts("maybe_output_emitted_draft_token_num", objects.emitted),
      .accepted_counts = read_counts("maybe_output_accepted_token_num", objects.accepted)};
  add_random_state(operands, objects, batch, args);
  return args;
}

}  // namespace ingot::python::sampling
