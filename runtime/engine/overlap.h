// The one check that what a call writes lies apart from all else that it touches.
#pragma once

#include <array>
#include <cstdint>
#include <numeric>
#include <span>
#include <string_view>

namespace ingot {

// The bytes of a strided array, from its first: runs of `width`, each at a multiple of `period`.
struct Footprint {
  std::int64_t width = 0;
  std::int64_t extent = width;  // to the end of the last run
  std::int64_t period = 0;      // 0 for a single run

  // `count` of these, `stride` bytes apart.
  [[nodiscard]] constexpr Footprint times(std::int64_t count, std::int64_t stride) const {
    if (count == 0 || extent == 0) return {};
    if (count == 1 || stride == 0) return *this;
    // Sizes and strides that are each within their limits can together pass all memory.
    constexpr std::int64_t kAllMemory = std::int64_t{1} << 60;
    std::int64_t span = 0;
    const bool overflows = __builtin_mul_overflow(count - 1, stride, &span) || span > kAllMemory;
    const std::int64_t longer = extent + (overflows ? kAllMemory : span);
    if (period == 0 && stride <= width) return {longer};
    return {width, longer, std::gcd(period, stride)};
  }

  constexpr bool operator==(const Footprint&) const = default;
};

// One that is null or empty overlaps nothing.
struct Region {
  std::string_view name;
  const void* data = nullptr;
  Footprint footprint{};
  bool written = false;
  std::array<std::string_view, 2> aliases{};  // the operands that it may be, at the same address and strides
};

inline constexpr std::string_view kAnyOperand = "*";  // as an alias

constexpr Region reads(std::string_view name, const void* data, Footprint footprint) {
  return {name, data, footprint};
}

constexpr Region writes(std::string_view name, const void* data, Footprint footprint,
                        std::array<std::string_view, 2> aliases = {}) {
  return {name, data, footprint, true, aliases};
}

// Throws Error(invalid_argument), naming the written one of a pair, or else the later. Arrays that interleave
// pass if their strides keep them apart throughout, as those of two column slices of one matrix do.
void check_overlaps(std::span<const Region> regions);

inline void check_overlaps(std::initializer_list<Region> regions) { check_overlaps(std::span(regions)); }

}  // namespace ingot
