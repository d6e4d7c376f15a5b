#include "runtime/engine/overlap.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace ingot {
namespace {

bool overlap(const Region& x, const Region& y) {
  const auto distance = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(y.data) -
                                                  reinterpret_cast<std::uintptr_t>(x.data));
  if (distance >= x.footprint.extent || distance <= -y.footprint.extent) return false;
  if (x.data == nullptr || y.data == nullptr || x.footprint.extent == 0 || y.footprint.extent == 0)
    return false;
  const std::int64_t period = std::gcd(x.footprint.period, y.footprint.period);
  if (period == 0) return true;
  const std::int64_t phase = (distance % period + period) % period;
  return phase < x.footprint.width || phase + y.footprint.width > period;
}

bool may_be(const Region& x, const Region& y) {
  return x.aliases[0] == kAnyOperand ||
         std::find(x.aliases.begin(), x.aliases.end(), y.name) != x.aliases.end();
}

}  // namespace

void check_overlaps(std::span<const Region> regions) {
  for (const Region& output : regions) {
    if (!output.written) continue;
    for (const Region& other : regions) {
      if ((other.written && &other >= &output) || !overlap(output, other)) continue;
      const bool alias = may_be(output, other) || may_be(other, output);
      if (alias && output.data == other.data && output.footprint == other.footprint) continue;
      refuse(output.name, "must not overlap '{}'{}", other.name,
             alias ? ", unless it is the very same array" : "");
    }
  }
}

}  // namespace ingot
