// Loads, stores, atomics, and conversions between addresses.
#include <atomic>
#include <cstring>

#include "tests/emulator/addresses.h"
#include "tests/emulator/lanewise.h"

namespace ingot::emulator {
namespace {

template <class T>
Action load_action(Space space, u32 count, bool polls) {
  return [=](Warp& warp, Operands operands) {
    const Lanes<u8*> places = locate(warp, space, operands[count], count * u32{sizeof(T)});
    for (u32 i = 0; i < count; ++i) {
      Lanes<T> values;
      for (u32 lane = 0; lane < kWarpSize; ++lane)
        std::memcpy(&values[lane], places[lane] + i * sizeof(T), sizeof(T));
      warp.write(operands[i], values);
    }
    if (polls) warp.note_poll();
  };
}

template <class T>
Action store_action(Space space, u32 count) {
  return [=](Warp& warp, Operands operands) {
    const Lanes<u8*> places = locate(warp, space, operands[0], count * u32{sizeof(T)});
    for (u32 i = 0; i < count; ++i) {
      const Lanes<T> values = warp.read<T>(operands[1 + i]);
      for (u32 lane = 0; lane < kWarpSize; ++lane)
        std::memcpy(places[lane] + i * sizeof(T), &values[lane], sizeof(T));
    }
  };
}

Action decode_transfer(Opcode& opcode) {
  const std::string_view type = opcode.take_type();
  const Space space = take_space(opcode);
  const bool polls = opcode.take_ordering();
  opcode.take_any({"ca", "cg", "cs", "nc"});
  opcode.take("L2::cache_hint");
  const u32 count = opcode.take("v4") ? 4 : opcode.take("v2") ? 2 : 1;
  if (opcode.name == "st")
    return for_type<u8, u16, u32, u64>(as_bits(type),
                                       [&]<class T>(T) { return store_action<T>(space, count); });
  return for_type<u8, s8, u16, s16, u32, s32, u64>(
      type.starts_with('s') && type != "s64" ? std::string(type) : as_bits(type),
      [&]<class T>(T) { return load_action<T>(space, count, polls); });
}

// One thread runs all kernels of a process, so nothing can come between the load and the store.
template <class T>
Action decode_atomic(Opcode& opcode) {
  const Space space = take_space(opcode);
  opcode.take_ordering();
  T (*combine)(T, T) = nullptr;
  if (opcode.take("add")) combine = [](T a, T b) { return a + b; };
  if constexpr (std::is_integral_v<T>) {
    if (opcode.take("or")) combine = [](T a, T b) { return a | b; };
    if (opcode.take("min")) combine = [](T a, T b) { return std::min(a, b); };
    if (opcode.take("max")) combine = [](T a, T b) { return std::max(a, b); };
  }
  if (combine == nullptr) return {};
  const u32 results = opcode.name == "atom" ? 1 : 0;
  return [=](Warp& warp, Operands operands) {
    const Lanes<u8*> places = locate(warp, space, operands[results], sizeof(T));
    Lanes<T> before{};
    for_each_bit(warp.active, [&](u32 lane) {
      std::memcpy(&before[lane], places[lane], sizeof(T));
      const T after = combine(before[lane], warp.read<T>(operands[results + 1], lane));
      std::memcpy(places[lane], &after, sizeof(T));
    });
    if (results != 0) warp.write(operands[0], before);
  };
}

// Lane l gives the address of row l % 8 of matrix l / 8, and holds two values of each matrix.
Action decode_matrix_transfer(Opcode& opcode) {
  const bool loads = opcode.name == "ldmatrix";
  const Space space = take_space(opcode);
  const bool transposed = opcode.take("trans");
  if (!opcode.take("sync") || !opcode.take("aligned") || !opcode.take("m8n8") || !opcode.take("x4") ||
      !opcode.take("b16"))
    return {};
  return [=](Warp& warp, Operands operands) {
    if (!warp.gather()) return;
    const Lanes<u8*> rows = locate(warp, space, operands[loads ? 4 : 0], 16);
    for (u32 matrix = 0; matrix < 4; ++matrix) {
      const auto& held = operands[matrix + (loads ? 0 : 1)];
      auto values = std::bit_cast<std::array<u16, 64>>(warp.read<u32>(held));
      for (u32 i = 0; i < values.size(); ++i) {
        void* const in_memory = rows[8 * matrix + i / 8] + i % 8 * sizeof(u16);
        void* const in_lane = &values[transposed ? i % 8 * 8 + i / 8 : i];
        std::memcpy(loads ? in_lane : in_memory, loads ? in_memory : in_lane, sizeof(u16));
      }
      if (loads) warp.write(held, std::bit_cast<Lanes<u32>>(values));
    }
  };
}

Action decode_address_conversion(Opcode& opcode) {
  const bool to_space = opcode.take("to");
  const Space space = take_space(opcode);
  if (!opcode.take("u64")) return {};
  if (space == Space::generic || space == Space::global)
    return lanewise(opcode, [](u64 address) { return address; });
  if (to_space) return lanewise(opcode, [](u64 address) { return address - kSharedWindow; });
  return lanewise(opcode, [](u32 address) { return address + kSharedWindow; });
}

}  // namespace

Action decode_access(Opcode& opcode) {
  const std::string_view name = opcode.name;
  if (name == "ld" || name == "st") return decode_transfer(opcode);
  if (name == "atom" || name == "red")
    return for_type<u32, u64, double>(opcode.take_type(),
                                      [&]<class T>(T) { return decode_atomic<T>(opcode); });
  if (name == "ldmatrix" || name == "stmatrix") return decode_matrix_transfer(opcode);
  if (name == "cvta") return decode_address_conversion(opcode);
  if (name == "mapa") {
    if (opcode.take("u64"))
      return lanewise(opcode, [](u32 address, u32 rank) { return kSharedWindow + in_block(rank, address); });
    if (!opcode.take("shared::cluster") || !opcode.take("u32")) return {};
    return lanewise(opcode, [](u32 address, u32 rank) { return in_block(rank, address); });
  }
  // Hints to caches, which may name any address.
  if (name == "prefetch" || name == "createpolicy") {
    while (!opcode.take_type().empty()) continue;
    return do_nothing;
  }
  if (name != "fence") return {};
  opcode.take_ordering();
  opcode.take_starting("sync_restrict::");
  opcode.take("mbarrier_init");
  if (opcode.take("proxy") && opcode.take("async")) take_space(opcode);
  // For the kernels of other processes.
  return [](Warp&, Operands) { std::atomic_thread_fence(std::memory_order_seq_cst); };
}

}  // namespace ingot::emulator
