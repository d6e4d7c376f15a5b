// A kernel, decoded once from its PTX.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tests/emulator/fault.h"

namespace ingot::emulator {

class Warp;

constexpr u32 kWarpSize = 32;

template <class T>
using Lanes = std::array<T, kWarpSize>;

// A register is a word for each lane. One of 64 bits has its high words in the next slot, and a predicate is
// its words' lowest bit.
struct alignas(64) Slot {
  Lanes<u32> words;
};

struct Operand {
  const Slot* constant = nullptr;
  u32 slot = 0;  // among the warp's, unless it is a constant
  bool wide = false;
  s64 offset = 0;  // of an address
};

// In the order written, without their braces and brackets.
using Operands = std::span<const Operand>;
using Action = std::function<void(Warp&, Operands)>;

struct Instruction {
  Action action;  // empty for a branch
  std::vector<Operand> operands;
  std::optional<Operand> guard;
  bool negated = false;
  u32 target = 0;
  u32 line = 0;
  std::string_view text;
};

// A register that is set before a warp starts: a special one, or the address of a shared variable.
using Preset = std::function<u64(const Warp&, u32 lane)>;

// Generic addresses that are not the host's. Those of shared memory hold a block's rank from bit 24 on.
constexpr u64 kSharedWindow = u64{1} << 60;
constexpr u64 kParamWindow = u64{2} << 60;
constexpr u64 kLocalWindow = u64{3} << 60;
constexpr u32 kRankShift = 24;
constexpr u32 kReservedSharedBytes = 1024;

struct Program {
  // Throws Fault for anything that the emulator does not know.
  Program(std::string text, std::string_view entry);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  struct Param {
    u32 offset;
    u32 bytes;
  };

  std::string ptx;
  std::string name;
  u32 target = 0;  // 103 for sm_103a, and 100 for sm_100f on any device
  std::vector<Instruction> code;
  std::vector<Param> params;
  std::vector<std::pair<Operand, Preset>> presets;
  std::map<u64, std::array<Slot, 2>> constants;
  u32 param_bytes = 0;
  u32 register_count = 0;
  u32 local_bytes = 0;
  u32 dynamic_shared_start = 0;
  u32 max_threads = 1024;
  u32 blocks_per_sm = 1;
};

}  // namespace ingot::emulator
