// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), for kernels and for the host.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels::sampling {

// Four words, least significant first.
struct PhiloxBlock {
  u64 low;
  u64 high;
};

constexpr PhiloxBlock philox(u64 key, PhiloxBlock counter) {
  u32 key0 = static_cast<u32>(key);
  u32 key1 = static_cast<u32>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const u64 first = u64{0xD2511F53} * static_cast<u32>(counter.low);
    const u64 second = u64{0xCD9E8D57} * static_cast<u32>(counter.high);
    counter = {second << 32 | ((second ^ counter.low) >> 32 ^ key0),
               first << 32 | ((first ^ counter.high) >> 32 ^ key1)};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return counter;
}

}  // namespace ingot::kernels::sampling
