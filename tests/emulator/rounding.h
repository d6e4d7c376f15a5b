// Directed rounding, by the host's own.
#pragma once

#include <cfenv>
#include <utility>

#include "tests/emulator/instructions.h"

namespace ingot::emulator {

// For an action that rounds only by the host's floating-point arithmetic.
inline Action with_rounding(Opcode& opcode, Action action) {
  const std::string_view name = opcode.take_any({"rn", "rz", "rm", "rp"});
  if (!action || name.empty() || name == "rn") return action;
  const int mode = name == "rz" ? FE_TOWARDZERO : name == "rm" ? FE_DOWNWARD : FE_UPWARD;
  return [mode, action = std::move(action)](Warp& warp, Operands operands) {
    std::fesetround(mode);
    action(warp, operands);
    std::fesetround(FE_TONEAREST);
  };
}

}  // namespace ingot::emulator
