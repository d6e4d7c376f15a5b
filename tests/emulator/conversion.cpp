// cvt.
#include <algorithm>
#include <limits>

#include "tests/emulator/formats.h"
#include "tests/emulator/lanewise.h"
#include "tests/emulator/rounding.h"

namespace ingot::emulator {
namespace {

template <class To>
To saturated(float whole) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(whole)) return 0;
  if (whole >= static_cast<float>(Limits::max())) return Limits::max();
  return whole <= static_cast<float>(Limits::min()) ? Limits::min() : static_cast<To>(whole);
}

Action decode_from_fp32(Opcode& opcode, std::string_view to) {
  if (to == "f64") return lanewise(opcode, [](float a) { return double{a}; });
  if (to == "f32" && opcode.take("sat"))
    return lanewise(opcode, [](float a) { return a > 0 ? std::min(a, 1.0F) : 0.0F; });
  if (!opcode.take("rn")) {
    return for_type<u32, s32, u64>(to, [&]<class To>(To) -> Action {
      if (opcode.take("rni"))
        return lanewise(opcode, [](float a) { return saturated<To>(std::nearbyint(a)); });
      if (opcode.take("rzi")) return lanewise(opcode, [](float a) { return saturated<To>(std::trunc(a)); });
      return {};
    });
  }
  if (to == "bf16") return lanewise(opcode, [](float a) { return Bf16::narrow(a); });
  if (to == "f16") return lanewise(opcode, [](float a) { return F16::narrow(a); });
  if (to == "bf16x2") return lanewise(opcode, [](float a, float b) { return Bf16::narrow_pair(a, b); });
  if (to == "f16x2") return lanewise(opcode, [](float a, float b) { return F16::narrow_pair(a, b); });
  if (!opcode.take("satfinite")) return {};
  if (to == "e4m3x2") return lanewise(opcode, [](float a, float b) { return E4m3::narrow_pair(a, b); });
  if (to == "e2m1x2") return lanewise(opcode, [](float a, float b) { return E2m1::narrow_pair(a, b); });
  return {};
}

Action decode_to_fp32(Opcode& opcode, std::string_view from) {
  if (from == "f16") return lanewise(opcode, [](u32 a) { return F16::widen(a); });
  if (from == "bf16") return lanewise(opcode, [](u32 a) { return Bf16::widen(a); });
  return with_rounding(opcode, for_type<u32, s32, u64, double>(from, [&]<class From>(From) {
                         return lanewise(opcode, [](From a) { return canonical(static_cast<float>(a)); });
                       }));
}

}  // namespace

Action decode_conversion(Opcode& opcode) {
  if (opcode.name != "cvt") return {};
  const std::string_view from = opcode.take_type();
  const std::string_view to = opcode.take_type();
  if (from == "f32") return decode_from_fp32(opcode, to);
  if (to == "f32") return decode_to_fp32(opcode, from);
  if (from == "e4m3x2" && to == "f16x2" && opcode.take("rn"))
    return lanewise(opcode, [](u32 a) { return F16::narrow_pair(E4m3::widen(a >> 8), E4m3::widen(a)); });
  if (from == "e2m1x2" && to == "f16x2" && opcode.take("rn"))
    return lanewise(opcode, [](u32 a) { return F16::narrow_pair(E2m1::widen(a >> 4), E2m1::widen(a)); });
  return for_type<u8, s8, u16, s16, u32, s32, u64, s64>(from, [&]<class From>(From) {
    return for_type<u16, u32, s32, u64, s64>(
        to, [&]<class To>(To) { return lanewise(opcode, [](From a) { return static_cast<To>(a); }); });
  });
}

}  // namespace ingot::emulator
