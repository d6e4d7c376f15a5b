// Places for a kernel's virtual registers. Those that live for a stretch of code share a few, which keeps a
// warp's working set in the host's cache.
#pragma once

#include "tests/emulator/program.h"

namespace ingot::emulator {

class Registers {
 public:
  // Until place(), an operand's `slot` is its register's number.
  Operand declare(bool wide, Preset preset = {});
  // `defines` if the instruction always overwrites it.
  void mention(const Operand& operand, std::size_t instruction, bool defines);
  void place(Program& program);

 private:
  struct Register {
    bool wide;
    Preset preset;
    std::optional<std::size_t> first{};
    std::size_t last = 0;
    bool temporary = false;
    std::optional<u32> slot{};
  };

  void find_lifetimes(const Program& program);

  std::vector<Register> registers_;
};

}  // namespace ingot::emulator
