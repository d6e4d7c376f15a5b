#include "tools/bench/sampling/problem.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "kernels/sampling/philox.h"
#include "tools/bench/number_formats.h"

namespace ingot::bench {
namespace {

template <class T>
std::vector<T> elements_of(std::span<const std::uint8_t> bytes) {
  std::vector<T> elements(bytes.size() / sizeof(T));
  std::memcpy(elements.data(), bytes.data(), bytes.size());
  return elements;
}

// If the target nowhere exceeds the draft, the token comes from the target itself.
KeptSet residual_of(const RandomRow& target, const RandomRow& draft) {
  std::vector<float> excess(target.values.size());
  std::ranges::transform(target.values, draft.values, excess.begin(), std::minus{});
  if (std::ranges::max(excess) < 0x1p-89F) return {target.values, target.ranking};
  return {excess, Ranking(excess, false)};
}

bool is_masked(const RandomRow& row, const SamplingShape& shape, std::span<const std::uint8_t> bytes) {
  const float lowest = row.ranking.lowest_kept(shape.filters, false);
  const std::vector<std::uint8_t> mask = encode(shape.type, std::array{-INFINITY});
  for (std::size_t token = 0; token < shape.vocabulary; ++token) {
    const std::size_t at = token * mask.size();
    if (std::memcmp(&bytes[at], row.values[token] >= lowest ? &row.bytes[at] : mask.data(), mask.size()) !=
        0) {
      return false;
    }
  }
  return true;
}

}  // namespace

SamplingProblem::SamplingProblem(const SamplingShape& shape, RowSource& source)
    : shape_(shape), seed_(source.seed()), inputs_(source.inputs(shape)) {
  Filters filters = shape.filters;
  if (shape.output == SamplingShape::Output::token && filters.top_k == 1) filters.temperature = 0;
  kept_ = in_parallel(std::min(shape.input_rows(), kDistinctRows), [&](std::size_t row) {
    return KeptSet(input_row(row).values, input_row(row).ranking, filters, shape.joint);
  });
  if (shape.drafts > 0) set_up_chains(source);
}

void SamplingProblem::set_up_chains(RowSource& source) {
  drafts_ = source.drafts(shape_);
  const std::vector<RandomRow>& drafts = *drafts_;
  residuals_ =
      in_parallel(kept_.size(), [&](std::size_t row) { return residual_of(input_row(row), drafts[row]); });
  const std::vector<KeptSet> proposals = in_parallel(
      kept_.size(), [&](std::size_t row) { return KeptSet(drafts[row].values, drafts[row].ranking); });
  std::mt19937_64 random(~seed_);
  std::uniform_real_distribution<double> point;
  for (std::size_t row = 0; row < shape_.input_rows(); ++row) {
    if (row % (shape_.drafts + 1) == shape_.drafts) continue;
    draft_tokens_.push_back(proposals[row % kDistinctRows].token_at(point(random)));
  }
}

// Each request has one target more than it has drafts.
const RandomRow& SamplingProblem::draft_row(std::size_t index) const {
  return (*drafts_)[(index + index / shape_.drafts) % kDistinctRows];
}

double SamplingProblem::uniform(std::size_t request, std::size_t block) const {
  const auto [low, high] = kernels::sampling::philox(seed_, {0, block << 32 | request});
  return std::ldexp(
      static_cast<double>(block == 0 && shape_.input == SamplingShape::Input::drafts ? high : low), -64);
}

double SamplingProblem::rejection_ratio(std::size_t request, std::size_t position) const {
  const std::size_t draft = request * shape_.drafts + position;
  const auto token = static_cast<std::size_t>(draft_tokens_[draft]);
  return uniform(request, position + 1) * draft_row(draft).values[token] /
         input_row(draft + request).values[token];
}

bool SamplingProblem::allows_chain(std::size_t request, std::span<const std::int32_t> tokens) const {
  // A step draws otherwise, which the GPU tests check.
  if (shape_.step) return kept_[request % kDistinctRows].may_keep(tokens[0]);
  constexpr double kRounding = 0x1p-21;
  const auto end = std::ranges::find(tokens, -1);
  if (end == tokens.begin() ||
      std::any_of(end, tokens.end(), [](std::int32_t token) { return token != -1; })) {
    return false;
  }
  const auto accepted = static_cast<std::size_t>(end - tokens.begin()) - 1;
  for (std::size_t position = 0; position < accepted; ++position) {
    if (tokens[position] != draft_tokens_[request * shape_.drafts + position]) return false;
    if (rejection_ratio(request, position) > 1 + kRounding) return false;
  }
  const bool rejected = accepted < shape_.drafts;
  if (rejected && rejection_ratio(request, accepted) < 1 - kRounding) return false;
  const std::size_t row = (request * tokens.size() + accepted) % kDistinctRows;
  return (rejected ? residuals_ : kept_)[row].allows_draw(tokens[accepted], uniform(request, 0));
}

bool SamplingProblem::allows_row(std::size_t row, std::span<const std::uint8_t> bytes) const {
  if (shape_.output == SamplingShape::Output::masked_logits) return is_masked(input_row(row), shape_, bytes);
  return kept_[row].allows_probabilities(elements_of<float>(bytes));
}

std::size_t SamplingProblem::count_wrong(std::span<const std::uint8_t> output) const {
  const auto part = [&](std::size_t request) {
    const std::size_t bytes = shape_.output_bytes() / shape_.batch;
    return output.subspan(request * bytes, bytes);
  };
  std::size_t wrong = 0;
  if (shape_.output == SamplingShape::Output::token) {
    for (std::size_t request = 0; request < shape_.batch; ++request) {
      wrong += allows_chain(request, elements_of<std::int32_t>(part(request))) ? 0 : 1;
    }
    return wrong;
  }
  // A row gives the same bits anywhere in a batch, so its repeats need only be compared with it.
  const std::vector<bool> right =
      in_parallel(kept_.size(), [&](std::size_t row) { return allows_row(row, part(row)); });
  for (std::size_t row = 0; row < shape_.batch; ++row) {
    const std::size_t first = row % kDistinctRows;
    wrong += right[first] && std::memcmp(part(row).data(), part(first).data(), part(row).size()) == 0 ? 0 : 1;
  }
  return wrong;
}

std::size_t SamplingProblem::bytes_moved() const {
  std::size_t rows = shape_.batch;
  for (std::size_t request = 0; request < shape_.batch; ++request) {
    std::size_t accepted = 0;
    while (accepted < shape_.drafts && rejection_ratio(request, accepted) < 1) ++accepted;
    rows += accepted < shape_.drafts ? 1 : 0;
  }
  return rows * shape_.row_bytes() + shape_.output_bytes();
}

}  // namespace ingot::bench
