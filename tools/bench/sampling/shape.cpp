#include "tools/bench/sampling/shape.h"

#include "runtime/base/error.h"

namespace ingot::bench {
namespace {

using ops::sampling::FeatureIndex;
using ops::sampling::Kind;

class SamplingKeys {
 public:
  explicit SamplingKeys(const Shape& shape) : shape_(shape), values_(shape.values) {
    shape.op->check_and_complete(values_);
  }

  template <class T>
  [[nodiscard]] T get(FeatureIndex key) const {
    return static_cast<T>(static_cast<int>(values_[key]));
  }
  [[nodiscard]] bool has(FeatureIndex key) const { return !std::isnan(values_[key]); }
  [[nodiscard]] double value_or(FeatureIndex key, double usual) const {
    return has(key) ? values_[key] : usual;
  }

  // Unless they agree, refuses a key that is given.
  void require(bool agree, FeatureIndex key, FeatureIndex other, std::string_view why) const {
    if (agree || !has(key)) return;
    const Features& features = shape_.op->manifest.features;
    refuse(features[key].name, "is {} in shape '{}', which contradicts {} {}: {}",
           features[key].format(values_[key]), shape_.name, features[other].name,
           features[other].format(values_[other]), why);
  }

 private:
  const Shape& shape_;
  FeatureValues values_;
};

Filters filters_of(const SamplingKeys& keys, std::size_t vocabulary) {
  using namespace ops::sampling;
  const auto kind = keys.get<Kind>(kKind);
  const bool both = kind == Kind::top_k_top_p || kind == Kind::joint || kind == Kind::fused;
  const bool wants_k = both || kind == Kind::top_k;
  const bool wants_p = both || kind == Kind::top_p;
  const bool wants_min = kind == Kind::min_p || kind == Kind::fused;
  const double most_k = static_cast<double>(vocabulary) - 1;
  const Filters filters{static_cast<float>(keys.value_or(kTemperature, 1)),
                        static_cast<std::int32_t>(keys.value_or(kTopK, wants_k ? std::min(50.0, most_k) : 0)),
                        static_cast<float>(keys.value_or(kTopP, wants_p ? 0.9 : 1)),
                        static_cast<float>(keys.value_or(kMinP, wants_min ? 0.1 : 0))};

  const auto agree = [&](FeatureIndex key, bool wanted, bool used) {
    keys.require(wanted == used, key, kKind,
                 used ? "that kind has no such filter" : "it would keep every token");
  };
  const bool uses_k = filters.top_k > 0 && filters.top_k <= most_k;
  const bool uses_p = filters.top_p < 1;
  // Min-p is fused with either of the others.
  if (kind != Kind::fused || !(uses_k || uses_p)) {
    agree(kTopK, wants_k, uses_k);
    agree(kTopP, wants_p, uses_p);
  }
  agree(kMinP, wants_min, filters.min_p > 0);
  return filters;
}

}  // namespace

std::size_t SamplingShape::output_bytes() const {
  if (output == Output::token) return input_rows() * sizeof(std::int32_t);
  return batch * (output == Output::masked_logits ? row_bytes() : vocabulary * sizeof(float));
}

SamplingShape sampling_shape_of(const Shape& shape) {
  using namespace ops::sampling;
  using Output = SamplingShape::Output;
  const SamplingKeys keys(shape);
  const auto kind = keys.get<Kind>(kKind);
  const bool step = keys.get<Input>(kInput) == Input::step;
  const auto input = step ? Input::logits : keys.get<Input>(kInput);
  const auto output = keys.get<Output>(kOutput);
  const auto vocabulary = keys.get<std::size_t>(kVocabulary);
  const Filters filters = filters_of(keys, vocabulary);

  const bool chain = input == Input::drafts;
  keys.require(chain, kDrafts, kInput, "only a chain has drafts");
  keys.require(input == Input::logits || filters.temperature == 1, kTemperature, kInput,
               "it applies to logits");
  if (step) keys.require(output == Output::token, kOutput, kInput, "a step gives tokens");
  if (chain) {
    keys.require(kind == Kind::plain, kKind, kInput, "a chain has no filters");
    keys.require(output == Output::token, kOutput, kInput, "a chain gives tokens");
  }
  if (output == Output::masked_logits) {
    keys.require(input == Input::logits, kOutput, kInput, "only logits can be masked");
    keys.require(kind == Kind::plain || kind == Kind::top_k, kKind, kOutput, "only top-k masks logits");
    keys.require(filters.temperature == 1, kTemperature, kOutput, "masked logits keep their values");
  }
  return {input,
          output,
          keys.get<InputType>(kType),
          keys.get<std::size_t>(kBatch),
          vocabulary,
          chain ? static_cast<std::size_t>(keys.value_or(kDrafts, 4)) : 0,
          keys.value_or(kSigma, 4),
          filters,
          kind == Kind::joint,
          step};
}

}  // namespace ingot::bench
