// Types that host code and kernels both compile. NVRTC has no standard headers.
#pragma once

namespace ingot::kernels {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

// The bytes of a CUtensorMap.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

template <class T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

}  // namespace ingot::kernels
