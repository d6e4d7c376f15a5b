#include "tests/emulator/instructions.h"

#include <algorithm>
#include <utility>

namespace ingot::emulator {

Opcode::Opcode(std::string_view whole, std::vector<u32> of_groups)
    : text(whole), name(whole.substr(0, whole.find('.'))), groups(std::move(of_groups)) {
  for (std::string_view rest = whole.substr(name.size()); !rest.empty();) {
    modifiers_.push_back(rest.substr(1, rest.find('.', 1) - 1));
    rest.remove_prefix(1 + modifiers_.back().size());
  }
}

bool Opcode::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::string_view Opcode::take_any(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers) {
    if (take(modifier)) return modifier;
  }
  return {};
}

std::string_view Opcode::take_starting(std::string_view prefix) {
  const auto found = std::ranges::find_if(modifiers_, [&](auto each) { return each.starts_with(prefix); });
  return found == modifiers_.end() ? "" : take_any({*found});
}

std::string_view Opcode::take_type() {
  if (modifiers_.empty()) return {};
  const std::string_view type = modifiers_.back();
  modifiers_.pop_back();
  return type;
}

bool Opcode::take_ordering() {
  take("weak");
  take_any({"cta", "cluster", "gpu", "sys"});
  return !take_any({"volatile", "relaxed", "acquire", "release", "acq_rel", "sc"}).empty();
}

Action decode(const Opcode& opcode) {
  for (const auto decoder :
       {decode_integer, decode_floating, decode_conversion, decode_access, decode_collective, decode_mbarrier,
        decode_copy, decode_hopper_mma, decode_tcgen05}) {
    Opcode rest = opcode;
    if (Action action = decoder(rest); action && rest.understood()) return action;
  }
  fail("unknown instruction %s", std::string(opcode.text).c_str());
}

}  // namespace ingot::emulator
