#include "tools/bench/sampling/kept_set.h"

#include <algorithm>
#include <cmath>

namespace ingot::bench {
namespace {

// Smaller weights and probabilities may be flushed to zero.
constexpr double kNegligible = 0x1p-120;

// The relative error of a weight in FP32. That of an exponential grows with its argument.
double rounding_of(double weight) { return 0x1p-22 * (2 - std::log(std::max(weight, kNegligible))); }

// Weights from `sure` up are kept, and those under `possible` are not.
struct Cut {
  double sure;
  double possible;
};

Cut top_p_cut(const Ranking& ranking, const Filters& filters, bool joint, double slack) {
  if (filters.top_p >= 1) return {0, 0};
  const std::vector<float>& values = ranking.values();
  const double top = ranking.weight(values.front(), filters.temperature);
  const auto weight = [&](float value) { return ranking.weight(value, filters.temperature) / top; };
  const float lowest_sure = ranking.lowest_kept(filters, joint, -slack);
  Cut cut{weight(lowest_sure), weight(ranking.lowest_kept(filters, joint, slack))};
  if (!ranking.logits()) return cut;

  // Logits that differ may round to weights that tie, or that change places.
  const double margin = 2 * rounding_of(cut.sure) * cut.sure;
  const auto [first, end] = std::equal_range(values.begin(), values.end(), lowest_sure, std::greater{});
  const bool crowded = (first != values.begin() && weight(first[-1]) < cut.sure + margin) ||
                       (end != values.end() && weight(*end) > cut.sure - margin);
  return {crowded ? cut.sure + margin : cut.sure, cut.possible * (1 - 2 * rounding_of(cut.possible))};
}

}  // namespace

// Beside the weights' errors, each mass is rounded to a whole 2^-37 of the greatest, or less.
KeptSet::KeptSet(std::span<const float> row, const Ranking& ranking, const Filters& filters, bool joint)
    : slack_(2e-6 + 0x1p-38 * static_cast<double>(row.size())) {
  const float maximum = ranking.values().front();
  if (filters.temperature == 0) {
    add(static_cast<std::size_t>(std::ranges::find(row, maximum) - row.begin()), 1, true);
    return;
  }
  const float lowest = ranking.lowest_kept({.top_k = filters.top_k}, false);
  const Cut nucleus = top_p_cut(ranking, filters, joint, slack_);
  const double min_p = std::min(filters.min_p, 1.0F);
  const double sure = std::max(nucleus.sure, min_p * (1 + rounding_of(min_p)));
  const double possible = std::max(nucleus.possible, min_p * (1 - rounding_of(min_p)));
  const double top = ranking.weight(maximum, filters.temperature);
  for (std::size_t token = 0; token < row.size(); ++token) {
    if (!(row[token] >= lowest)) continue;
    const double weight = ranking.weight(row[token], filters.temperature) / top;
    if (weight >= possible) add(token, weight, weight >= sure || row[token] == maximum);
  }
}

void KeptSet::add(std::size_t token, double weight, bool sure) {
  entries_.push_back({static_cast<std::int32_t>(token), sure, weight, total_});
  (sure ? total_.sure : total_.doubtful) += weight;
}

bool KeptSet::may_keep(std::int32_t token) const {
  return std::ranges::binary_search(entries_, token, {}, &Entry::token);
}

bool KeptSet::allows_draw(std::int32_t token, double point) const {
  const auto entry = std::ranges::lower_bound(entries_, token, {}, &Entry::token);
  if (entry == entries_.end() || entry->token != token) return false;
  // It starts earliest if only later doubtful tokens are kept, and ends latest if only earlier ones are.
  const auto [sure, doubtful] = entry->before;
  const double start = sure / (total_.sure + total_.doubtful - doubtful);
  const double end =
      (sure + doubtful + entry->weight) / (total_.sure + doubtful + (entry->sure ? 0 : entry->weight));
  return point >= start - slack_ && point <= end + slack_;
}

bool KeptSet::allows_probabilities(std::span<const float> probabilities) const {
  // The result shows which doubtful tokens it kept, and so what it must have divided by.
  double total = 0;
  const auto written = [&](const Entry& entry) {
    return probabilities[static_cast<std::size_t>(entry.token)];
  };
  for (const Entry& entry : entries_) total += entry.sure || written(entry) != 0 ? entry.weight : 0;

  std::ptrdiff_t kept = 0;
  for (const Entry& entry : entries_) {
    kept += written(entry) != 0 ? 1 : 0;
    if (!entry.sure && written(entry) == 0) continue;
    const double wanted = entry.weight / total;
    const double tolerance = wanted * (rounding_of(entry.weight) + 2 * slack_) + kNegligible;
    if (!(std::abs(written(entry) - wanted) <= tolerance)) return false;
  }
  return kept == std::ranges::count_if(probabilities, [](float probability) { return probability != 0; });
}

std::int32_t KeptSet::token_at(double point) const {
  const auto before = [](const Entry& entry) { return entry.before.sure + entry.before.doubtful; };
  return std::ranges::upper_bound(entries_, point * (total_.sure + total_.doubtful), {}, before)[-1].token;
}

}  // namespace ingot::bench
