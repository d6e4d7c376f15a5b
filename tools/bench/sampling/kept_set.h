// Judges a sampler's result for one row. FP32 rounding can put a top-p or min-p cut on either side of a
// token, so those within rounding of a cut are doubtful: a right result may keep them or not.
#pragma once

#include "tools/bench/sampling/reference.h"

namespace ingot::bench {

class KeptSet {
 public:
  // `ranking` is that of `row`. A temperature of 0 is greedy.
  KeptSet(std::span<const float> row, const Ranking& ranking, const Filters& filters = {},
          bool joint = false);

  [[nodiscard]] bool may_keep(std::int32_t token) const;
  // Whether the running mass can pass `point`, a share of the total, at that token.
  [[nodiscard]] bool allows_draw(std::int32_t token, double point) const;
  // Whether these can be the row's probabilities after the filters.
  [[nodiscard]] bool allows_probabilities(std::span<const float> probabilities) const;

  // A token that allows_draw accepts.
  [[nodiscard]] std::int32_t token_at(double point) const;

 private:
  struct Mass {
    double sure = 0;
    double doubtful = 0;
  };
  struct Entry {
    std::int32_t token;
    bool sure;
    double weight;  // 1 for the greatest
    Mass before;
  };

  void add(std::size_t token, double weight, bool sure);

  double slack_;  // how far rounding can move a share of the total
  std::vector<Entry> entries_;
  Mass total_;
};

}  // namespace ingot::bench
