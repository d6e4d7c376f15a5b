// The emulator's words, and how it stops a kernel that breaks a rule.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace ingot::emulator {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s8 = std::int8_t;
using s16 = std::int16_t;
using s32 = std::int32_t;
using s64 = std::int64_t;

struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throws Fault. Whoever runs the instruction adds its place.
[[noreturn, gnu::cold, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

// Both ends are included, as in the specification's tables.
constexpr u32 bits(u64 word, u32 first, u32 last) {
  return static_cast<u32>(word >> first & ((u64{2} << (last - first)) - 1));
}

constexpr u32 round_up(u32 value, u32 multiple) { return (value + multiple - 1) / multiple * multiple; }

}  // namespace ingot::emulator
