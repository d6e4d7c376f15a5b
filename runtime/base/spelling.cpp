#include "runtime/base/spelling.h"

#include <algorithm>
#include <numeric>

namespace ingot {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

const std::string* closest_name(std::string_view name, const Strings& known) {
  const std::string lowered = lower_case(name);
  const std::string* closest = nullptr;
  std::size_t limit = std::min<std::size_t>((name.size() + 2) / 3, 3) + (name.size() > 1 ? 1 : 0);
  for (const std::string& candidate : known) {
    // The distance is at least the difference in length, so a long text costs nothing.
    if (std::max(name.size(), candidate.size()) - std::min(name.size(), candidate.size()) >= limit) continue;
    if (const std::size_t distance = edit_distance(lowered, candidate); distance < limit) {
      limit = distance;
      closest = &candidate;
    }
  }
  return closest;
}

}  // namespace ingot
