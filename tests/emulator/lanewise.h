// Instructions in which each lane computes a function of its own operands.
#pragma once

#include <utility>

#include "tests/emulator/instructions.h"
#include "tests/emulator/warp.h"

namespace ingot::emulator {

// The function runs on inactive lanes too, so that the loop becomes vector code. It must bear any values.
template <class Function, class Result, class... Source>
void run_lanewise(Warp& warp, Operands operands) {
  [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    Lanes<Result> results;
    for (u32 lane = 0; lane < kWarpSize; ++lane)
      results[lane] = Function{}(warp.read<Source>(operands[kIndex + 1], lane)...);
    warp.write(operands[0], results);
  }
  (std::index_sequence_for<Source...>{});
}

template <class Function, class Result, class... Source>
Action action_of(const Opcode& opcode, Result (Function::* /*call*/)(Source...) const) {
  if (opcode.groups != std::vector<u32>(1 + sizeof...(Source), 1)) return {};
  return &run_lanewise<Function, Result, Source...>;
}

// Of a lambda that captures nothing, whose parameters and result have the operands' types.
template <class Function>
Action lanewise(const Opcode& opcode, Function /*function*/) {
  return action_of(opcode, &Function::operator());
}

template <class T>
bool is_named(std::string_view type) {
  if (type.empty() || type.substr(1) != std::to_string(8 * sizeof(T))) return false;
  if (std::is_floating_point_v<T>) return type[0] == 'f';
  return std::is_signed_v<T> ? type[0] == 's' : type[0] == 'u' || type[0] == 'b';
}

// What `make` gives for the one of these types that has the name.
template <class... T, class Make>
Action for_type(std::string_view type, Make make) {
  Action action;
  (void)((is_named<T>(type) && (action = make(T{}), true)) || ...);
  return action;
}

// For where only the size matters.
inline std::string as_bits(std::string_view type) {
  return type == "pred" ? "b32" : type.empty() ? "" : "b" + std::string(type.substr(1));
}

}  // namespace ingot::emulator
