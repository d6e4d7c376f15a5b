#include "tests/emulator/registers.h"

#include <algorithm>
#include <utility>

namespace ingot::emulator {

Operand Registers::declare(bool wide, Preset preset) {
  registers_.push_back({wide, std::move(preset)});
  return {.slot = static_cast<u32>(registers_.size() - 1), .wide = wide};
}

void Registers::mention(const Operand& operand, std::size_t instruction, bool defines) {
  if (operand.constant != nullptr) return;
  Register& each = registers_[operand.slot];
  if (!each.first) {
    each.first = instruction;
    each.temporary = !each.preset;
  }
  if (each.first == instruction && !defines) each.temporary = false;
  each.last = instruction;
}

// A register is temporary if the only way into its stretch is through the instruction that defines it. The
// stretch takes in any loop that it ends within.
void Registers::find_lifetimes(const Program& program) {
  std::vector<std::size_t> earliest_source(program.code.size(), program.code.size());
  std::vector<std::size_t> latest_source(program.code.size());
  for (std::size_t index = 0; index < program.code.size(); ++index) {
    if (program.code[index].action) continue;
    const u32 target = program.code[index].target;
    earliest_source[target] = std::min(earliest_source[target], index);
    latest_source[target] = index;
  }
  for (Register& each : registers_) {
    for (std::size_t index = each.first.value_or(0) + 1; each.temporary && index <= each.last; ++index) {
      each.temporary = earliest_source[index] > each.first;
      each.last = std::max(each.last, latest_source[index]);
    }
  }
}

void Registers::place(Program& program) {
  find_lifetimes(program);
  std::array<std::vector<u32>, 2> spare;
  std::vector<std::vector<const Register*>> ending(program.code.size());
  for (const Register& each : registers_) {
    if (each.temporary) ending[each.last].push_back(&each);
  }
  for (std::size_t index = 0; index < program.code.size(); ++index) {
    const auto assign = [&](Operand& operand) {
      if (operand.constant != nullptr) return;
      Register& each = registers_[operand.slot];
      std::vector<u32>& slots = spare[each.wide ? 1 : 0];
      if (!each.slot && each.temporary && !slots.empty()) {
        each.slot = slots.back();
        slots.pop_back();
      } else if (!each.slot) {
        each.slot = program.register_count;
        program.register_count += each.wide ? 2 : 1;
        if (each.preset)
          program.presets.emplace_back(Operand{.slot = *each.slot, .wide = each.wide}, each.preset);
      }
      operand.slot = *each.slot;
    };
    Instruction& instruction = program.code[index];
    for (Operand& operand : instruction.operands) assign(operand);
    if (instruction.guard) assign(*instruction.guard);
    for (const Register* each : ending[index]) spare[each->wide ? 1 : 0].push_back(*each->slot);
  }
}

}  // namespace ingot::emulator
