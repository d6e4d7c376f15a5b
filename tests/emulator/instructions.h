// From an opcode to what it does. A decoder takes the modifiers that it understands, and an instruction with
// any left over is unknown, so none is ignored by accident.
#pragma once

#include <initializer_list>

#include "tests/emulator/program.h"

namespace ingot::emulator {

class Opcode {
 public:
  Opcode(std::string_view whole, std::vector<u32> of_groups);

  bool take(std::string_view modifier);
  // The first of these that it has, or "".
  std::string_view take_any(std::initializer_list<std::string_view> modifiers);
  // The first modifier that starts so, or "".
  std::string_view take_starting(std::string_view prefix);
  // The last modifier, or "".
  std::string_view take_type();
  // What orders an access to memory, and for whom. Each is seen by all at once here, which is legal.
  // Returns whether the access may be part of a wait.
  bool take_ordering();
  [[nodiscard]] bool understood() const { return modifiers_.empty(); }

  std::string_view text;
  std::string_view name;
  std::vector<u32> groups;  // how many operands stand between each two commas

 private:
  std::vector<std::string_view> modifiers_;
};

// Each gives an empty action for what is not its own.
Action decode_integer(Opcode& opcode);
Action decode_floating(Opcode& opcode);
Action decode_conversion(Opcode& opcode);
Action decode_access(Opcode& opcode);
Action decode_collective(Opcode& opcode);
Action decode_mbarrier(Opcode& opcode);
Action decode_copy(Opcode& opcode);
Action decode_hopper_mma(Opcode& opcode);
Action decode_tcgen05(Opcode& opcode);

// Throws Fault for an unknown instruction.
Action decode(const Opcode& opcode);

inline void do_nothing(Warp& /*warp*/, Operands /*operands*/) {}

}  // namespace ingot::emulator
