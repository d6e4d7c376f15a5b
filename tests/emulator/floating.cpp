// Floating-point arithmetic. The approximate instructions are as exact as the host's library, and a product
// is never fused with a sum unless the PTX says so, though the assembler may do that.
#include <cfloat>

#include "tests/emulator/formats.h"
#include "tests/emulator/lanewise.h"
#include "tests/emulator/rounding.h"

namespace ingot::emulator {
namespace {

float flushed(float value) { return std::abs(value) < FLT_MIN ? std::copysign(0.0F, value) : value; }

template <class Function, class... T>
Action rounded_to(Opcode& opcode, float (Function::* /*call*/)(T...) const) {
  if (opcode.take("ftz"))
    return lanewise(opcode, [](T... x) { return canonical(flushed(Function{}(flushed(x)...))); });
  return lanewise(opcode, [](T... x) { return canonical(Function{}(x...)); });
}

template <class Function, class... T>
Action rounded_to(Opcode& opcode, double (Function::* /*call*/)(T...) const) {
  return lanewise(opcode, Function{});
}

template <class Function>
Action arithmetic(Opcode& opcode, Function /*function*/) {
  return with_rounding(opcode, rounded_to(opcode, &Function::operator()));
}

// The number, if only one is; and +0 is above -0.
template <class T>
T greater(T a, T b) {
  return std::isnan(a) || b > a || (a == b && std::signbit(a)) ? b : a;
}

template <class T>
Action decode_order(Opcode& opcode) {
  if (opcode.take("eq")) return lanewise(opcode, [](T a, T b) { return u32{a == b}; });
  if (opcode.take("lt")) return lanewise(opcode, [](T a, T b) { return u32{a < b}; });
  if (opcode.take("le")) return lanewise(opcode, [](T a, T b) { return u32{a <= b}; });
  if (opcode.take("gt")) return lanewise(opcode, [](T a, T b) { return u32{a > b}; });
  if (opcode.take("ge")) return lanewise(opcode, [](T a, T b) { return u32{a >= b}; });
  if (opcode.take("ne")) return lanewise(opcode, [](T a, T b) { return u32{std::islessgreater(a, b)}; });
  if (opcode.take("equ")) return lanewise(opcode, [](T a, T b) { return u32{!std::islessgreater(a, b)}; });
  if (opcode.take("neu")) return lanewise(opcode, [](T a, T b) { return u32{a != b}; });
  if (opcode.take("ltu")) return lanewise(opcode, [](T a, T b) { return u32{!(a >= b)}; });
  if (opcode.take("leu")) return lanewise(opcode, [](T a, T b) { return u32{!(a > b)}; });
  if (opcode.take("gtu")) return lanewise(opcode, [](T a, T b) { return u32{!(a <= b)}; });
  if (opcode.take("geu")) return lanewise(opcode, [](T a, T b) { return u32{!(a < b)}; });
  if (opcode.take("nan")) return lanewise(opcode, [](T a, T b) { return u32{std::isunordered(a, b)}; });
  if (opcode.take("num")) return lanewise(opcode, [](T a, T b) { return u32{!std::isunordered(a, b)}; });
  return {};
}

Action decode_approximate(Opcode& opcode) {
  const std::string_view name = opcode.name;
  if (name == "ex2") return arithmetic(opcode, [](float a) { return std::exp2(a); });
  if (name == "lg2") return arithmetic(opcode, [](float a) { return std::log2(a); });
  if (name == "sin") return arithmetic(opcode, [](float a) { return std::sin(a); });
  if (name == "cos") return arithmetic(opcode, [](float a) { return std::cos(a); });
  if (name == "rcp") return arithmetic(opcode, [](float a) { return 1 / a; });
  if (name == "rsqrt")
    return arithmetic(opcode, [](float a) { return static_cast<float>(1 / std::sqrt(double{a})); });
  if (name == "div")
    return arithmetic(opcode,
                      [](float a, float b) { return std::abs(b) > 0x1p126F ? a * flushed(1 / b) : a / b; });
  return {};
}

template <class T>
Action decode_scalar(Opcode& opcode) {
  const std::string_view name = opcode.name;
  if (name == "setp") return decode_order<T>(opcode);
  if (name == "add") return arithmetic(opcode, [](T a, T b) { return a + b; });
  if (name == "sub") return arithmetic(opcode, [](T a, T b) { return a - b; });
  if (name == "mul") return arithmetic(opcode, [](T a, T b) { return a * b; });
  if (name == "fma") return arithmetic(opcode, [](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "div") return arithmetic(opcode, [](T a, T b) { return a / b; });
  if (name == "rcp") return arithmetic(opcode, [](T a) { return 1 / a; });
  if (name == "sqrt") return arithmetic(opcode, [](T a) { return std::sqrt(a); });
  if (name == "abs") return arithmetic(opcode, [](T a) { return std::abs(a); });
  if (name == "neg") return arithmetic(opcode, [](T a) { return -a; });
  if (name == "copysign") return lanewise(opcode, [](T sign, T a) { return std::copysign(a, sign); });
  if (name == "min") return arithmetic(opcode, [](T a, T b) { return -greater(-a, -b); });
  if (name != "max") return {};
  if (opcode.take("NaN"))
    return arithmetic(opcode, [](T a, T b) { return std::isunordered(a, b) ? a + b : greater(a, b); });
  return arithmetic(opcode, [](T a, T b) { return greater(a, b); });
}

// FP32 has more than twice the digits of either format, so rounding a sum or product twice does no harm.
template <class Half, class Function>
Action pairwise(Opcode& opcode, Function /*function*/) {
  opcode.take("rn");
  return lanewise(opcode, [](u32 a, u32 b) {
    return Half::narrow_pair(Function{}(Half::widen(a >> 16), Half::widen(b >> 16)),
                             Function{}(Half::widen(a), Half::widen(b)));
  });
}

// Rounded to odd, so that only the rounding to 16 bits counts.
template <class Half>
float fused(u32 a, u32 b, u32 c) {
  const double exact = std::fma(double{Half::widen(a)}, double{Half::widen(b)}, double{Half::widen(c)});
  const auto near = static_cast<float>(exact);
  const u32 truncated = std::bit_cast<u32>(near) - (std::abs(near) > std::abs(exact) ? 1 : 0);
  return std::bit_cast<float>(truncated | (near < exact || near > exact ? 1 : 0));
}

template <class Half>
Action decode_pairs(Opcode& opcode) {
  if (opcode.name == "fma" && opcode.take("rn")) {
    return lanewise(opcode, [](u32 a, u32 b, u32 c) {
      return Half::narrow_pair(fused<Half>(a >> 16, b >> 16, c >> 16), fused<Half>(a, b, c));
    });
  }
  if (opcode.name == "add") return pairwise<Half>(opcode, std::plus{});
  if (opcode.name == "mul") return pairwise<Half>(opcode, std::multiplies{});
  if (opcode.name != "max" || !opcode.take("xorsign") || !opcode.take("abs")) return {};
  constexpr auto kLarger = [](float a, float b) {
    const float magnitude = greater(std::abs(a), std::abs(b));
    return std::signbit(a) != std::signbit(b) ? -magnitude : magnitude;
  };
  if (!opcode.take("NaN")) return pairwise<Half>(opcode, kLarger);
  return pairwise<Half>(
      opcode, [](float a, float b) { return std::isunordered(a, b) ? a + b : decltype(kLarger){}(a, b); });
}

template <class Function, class... Pair>
u64 on_both_halves(Function function, Pair... pairs) {
  const auto half = [&](u32 shift) {
    return u64{std::bit_cast<u32>(
               canonical(function(std::bit_cast<float>(static_cast<u32>(pairs >> shift))...)))}
           << shift;
  };
  return half(0) | half(32);
}

Action decode_fp32_pairs(Opcode& opcode) {
  if (opcode.name == "add")
    return lanewise(opcode, [](u64 a, u64 b) { return on_both_halves(std::plus{}, a, b); });
  if (opcode.name == "mul")
    return lanewise(opcode, [](u64 a, u64 b) { return on_both_halves(std::multiplies{}, a, b); });
  if (opcode.name != "fma") return {};
  return lanewise(opcode, [](u64 a, u64 b, u64 c) {
    return on_both_halves([](auto... x) { return std::fma(x...); }, a, b, c);
  });
}

}  // namespace

Action decode_floating(Opcode& opcode) {
  const std::string_view type = opcode.take_type();
  if (type == "bf16x2") return decode_pairs<Bf16>(opcode);
  if (type == "f16x2") return decode_pairs<F16>(opcode);
  if (type == "f32x2") return with_rounding(opcode, decode_fp32_pairs(opcode));
  if (type == "f32" && opcode.take("approx")) return decode_approximate(opcode);
  return for_type<float, double>(type, [&]<class T>(T) { return decode_scalar<T>(opcode); });
}

}  // namespace ingot::emulator
