// Moves, integer arithmetic, logic and bit fields.
#include <algorithm>
#include <limits>

#include "tests/emulator/lanewise.h"

namespace ingot::emulator {
namespace {

__extension__ using u128 = unsigned __int128;
__extension__ using s128 = __int128;

template <class T>
using Twice = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 2, s32, std::conditional_t<sizeof(T) == 4, s64, s128>>,
    std::conditional_t<sizeof(T) == 2, u32, std::conditional_t<sizeof(T) == 4, u64, u128>>>;

// mov between a register and the vector of its parts.
template <class T>
Action decode_packing(const Opcode& opcode) {
  const u32 parts = std::max(opcode.groups[0], opcode.groups[1]);
  const u32 width = 8 * static_cast<u32>(sizeof(T)) / parts;
  const auto mask = static_cast<u32>((u64{1} << width) - 1);
  if (opcode.groups[0] == 1) {
    return [=](Warp& warp, Operands operands) {
      Lanes<T> whole{};
      for (u32 part = 0; part < parts; ++part) {
        const Lanes<u32> values = warp.read<u32>(operands[1 + part]);
        for (u32 lane = 0; lane < kWarpSize; ++lane) whole[lane] |= T{values[lane] & mask} << part * width;
      }
      warp.write(operands[0], whole);
    };
  }
  return [=](Warp& warp, Operands operands) {
    const Lanes<T> whole = warp.read<T>(operands[parts]);
    for (u32 part = 0; part < parts; ++part) {
      Lanes<u32> values;
      for (u32 lane = 0; lane < kWarpSize; ++lane)
        values[lane] = static_cast<u32>(whole[lane] >> part * width) & mask;
      warp.write(operands[part], values);
    }
  };
}

// Half by half, which saves interleaving them.
void move_wide(Warp& warp, Operands operands) {
  for (u32 half = 0; half < 2; ++half) {
    const Operand& from = operands[1];
    warp.write({.slot = operands[0].slot + half},
               warp.read<u32>({from.constant != nullptr ? from.constant + half : nullptr, from.slot + half}));
  }
}

// What is the same for either sign. T is u32 also for narrower types, whose readers ignore the high bits.
template <class T>
Action decode_signless(Opcode& opcode, bool integer) {
  const std::string_view name = opcode.name;
  if (name == "mov" && sizeof(T) == 8 && opcode.groups.size() == 2) return move_wide;
  if (name == "mov") return lanewise(opcode, [](T a) { return a; });
  if (name == "selp") return lanewise(opcode, [](T a, T b, u32 p) { return b ^ ((a ^ b) & (0 - T{p & 1})); });
  if (!integer) return {};
  if (name == "and") return lanewise(opcode, [](T a, T b) { return a & b; });
  if (name == "or") return lanewise(opcode, [](T a, T b) { return a | b; });
  if (name == "xor") return lanewise(opcode, [](T a, T b) { return a ^ b; });
  if (name == "not") return lanewise(opcode, [](T a) { return ~a; });
  if (name == "add") return lanewise(opcode, [](T a, T b) { return a + b; });
  if (name == "sub") return lanewise(opcode, [](T a, T b) { return a - b; });
  if (name == "neg") return lanewise(opcode, [](T a) { return 0 - a; });
  if (name == "shl")
    return lanewise(opcode,
                    [](T a, u32 by) { return (a << by % (8 * sizeof(T))) & (0 - T{by < 8 * sizeof(T)}); });
  if (name == "mul" && opcode.take("lo")) return lanewise(opcode, [](T a, T b) { return a * b; });
  if (name == "mad" && opcode.take("lo")) return lanewise(opcode, [](T a, T b, T c) { return a * b + c; });
  return {};
}

template <class T>
Action decode_comparison(Opcode& opcode) {
  if (opcode.take("eq")) return lanewise(opcode, [](T a, T b) { return u32{a == b}; });
  if (opcode.take("ne")) return lanewise(opcode, [](T a, T b) { return u32{a != b}; });
  if (opcode.take("lt")) return lanewise(opcode, [](T a, T b) { return u32{a < b}; });
  if (opcode.take("le")) return lanewise(opcode, [](T a, T b) { return u32{a <= b}; });
  if (opcode.take("gt")) return lanewise(opcode, [](T a, T b) { return u32{a > b}; });
  if (opcode.take("ge")) return lanewise(opcode, [](T a, T b) { return u32{a >= b}; });
  return {};
}

// The result is unspecified otherwise, and the host would trap.
template <class T>
bool divides(T a, T b) {
  return b != 0 && !(std::is_signed_v<T> && a == std::numeric_limits<T>::min() && b == static_cast<T>(-1));
}

template <class T>
Action decode_signed_or_not(Opcode& opcode) {
  static constexpr u32 kBits = 8 * sizeof(T);
  using Wide = Twice<T>;
  const std::string_view name = opcode.name;
  if (name == "setp") return decode_comparison<T>(opcode);
  if (name == "min") return lanewise(opcode, [](T a, T b) { return a < b ? a : b; });
  if (name == "max") return lanewise(opcode, [](T a, T b) { return a > b ? a : b; });
  if (name == "div")
    return lanewise(opcode,
                    [](T a, T b) { return static_cast<T>(divides(a, b) ? a / b : static_cast<T>(-1)); });
  if (name == "rem")
    return lanewise(opcode, [](T a, T b) { return static_cast<T>(divides(a, b) ? a % b : a); });
  if (name == "shr") {
    return lanewise(opcode, [](T a, u32 by) {
      return static_cast<T>(a >> (by < kBits ? by : kBits - 1) >> u32{by >= kBits});
    });
  }
  if (name == "mul" && opcode.take("hi"))
    return lanewise(opcode, [](T a, T b) { return static_cast<T>(Wide{a} * b >> kBits); });
  if constexpr (sizeof(T) < 8) {
    using Sum = std::make_unsigned_t<Wide>;
    if (name == "mul" && opcode.take("wide")) return lanewise(opcode, [](T a, T b) { return Wide{a} * b; });
    if (name == "mad" && opcode.take("wide"))
      return lanewise(opcode, [](T a, T b, Sum c) { return static_cast<Sum>(Wide{a} * b) + c; });
  }
  return {};
}

u32 permute(u32 a, u32 b, u32 selectors) {
  u32 result = 0;
  for (u32 byte = 0; byte < 4; ++byte) {
    const u32 selector = selectors >> 4 * byte;
    const u32 value = ((selector & 4) != 0 ? b : a) >> 8 * (selector & 3) & 0xFF;
    result |= ((selector & 8) != 0 ? (value >> 7) * 0xFF : value) << 8 * byte;
  }
  return result;
}

u32 look_up(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (u32 row = 0; row < 8; ++row) {
    result |= (0 - (table >> row & 1)) & ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) &
              ((row & 1) != 0 ? c : ~c);
  }
  return result;
}

u32 reverse(u32 a) {
  a = (a >> 1 & 0x55555555) | (a & 0x55555555) << 1;
  a = (a >> 2 & 0x33333333) | (a & 0x33333333) << 2;
  return __builtin_bswap32((a >> 4 & 0x0F0F0F0F) | (a & 0x0F0F0F0F) << 4);
}

// Of `length` bits from `first` on, as far as they lie within the word.
template <class T>
T field_mask(u32 first, u32 length) {
  constexpr u32 kBits = 8 * sizeof(T);
  const T low = length % 256 < kBits ? (T{1} << length % kBits) - 1 : ~T{0};
  return first % 256 < kBits ? low << first % kBits : 0;
}

template <class T>
Action decode_field(Opcode& opcode) {
  static constexpr u32 kBits = 8 * sizeof(T);
  if (opcode.name == "bfe")
    return lanewise(opcode, [](T a, u32 first, u32 length) {
      return (a & field_mask<T>(first, length)) >> first % kBits;
    });
  if (opcode.name != "bfi") return {};
  return lanewise(opcode, [](T field, T into, u32 first, u32 length) {
    return into ^ ((into ^ field << first % kBits) & field_mask<T>(first, length));
  });
}

Action decode_word_bits(Opcode& opcode) {
  const std::string_view name = opcode.name;
  if (name == "popc") return lanewise(opcode, [](u32 a) { return std::popcount(a); });
  if (name == "clz") return lanewise(opcode, [](u32 a) { return std::countl_zero(a); });
  if (name == "brev") return lanewise(opcode, [](u32 a) { return reverse(a); });
  if (name == "prmt") return lanewise(opcode, [](u32 a, u32 b, u32 c) { return permute(a, b, c); });
  if (name == "lop3")
    return lanewise(opcode, [](u32 a, u32 b, u32 c, u32 table) { return look_up(a, b, c, table); });
  if (name == "bfind" && opcode.take("shiftamt"))
    return lanewise(opcode, [](u32 a) { return a == 0 ? -1 : std::countl_zero(a); });
  if (name != "shf" || !opcode.take("wrap")) return {};
  if (opcode.take("l"))
    return lanewise(opcode,
                    [](u32 low, u32 high, u32 by) { return high << by % 32 | low >> 1 >> (31 - by % 32); });
  if (opcode.take("r"))
    return lanewise(opcode,
                    [](u32 low, u32 high, u32 by) { return low >> by % 32 | high << 1 << (31 - by % 32); });
  return {};
}

}  // namespace

Action decode_integer(Opcode& opcode) {
  const std::string_view type = opcode.take_type();
  const std::string size = as_bits(type);
  Action action = for_type<u16, u32, u64>(size, [&]<class T>(T) {
    using Word = std::conditional_t<sizeof(T) == 8, u64, u32>;
    if (opcode.name == "mov" && opcode.groups.size() == 2 && opcode.groups[0] != opcode.groups[1])
      return sizeof(T) == sizeof(Word) ? decode_packing<Word>(opcode) : Action{};
    return decode_signless<Word>(opcode, type[0] != 'f');
  });
  if (!action)
    action = for_type<u16, s16, u32, s32, u64, s64>(
        type, [&]<class T>(T) { return decode_signed_or_not<T>(opcode); });
  if (!action) action = for_type<u32, u64>(type, [&]<class T>(T) { return decode_field<T>(opcode); });
  if (!action && is_named<u32>(type)) action = decode_word_bits(opcode);
  return action;
}

}  // namespace ingot::emulator
