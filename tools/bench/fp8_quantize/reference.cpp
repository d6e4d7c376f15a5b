#include "tools/bench/fp8_quantize/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "tools/bench/gpu.h"

namespace ingot::bench::fp8 {
namespace {

using std::size_t;

size_t parts(size_t size, size_t part) { return (size + part - 1) / part; }

// Of a power of two.
std::uint8_t exponent_code(float scale) {
  return static_cast<std::uint8_t>(std::isinf(scale) ? 255 : std::ilogb(scale) + 127);
}

}  // namespace

float scale_of(float largest, float floor, bool power_of_two) {
  const float scale = std::max(largest, floor) / 448;
  if (!power_of_two || std::isinf(scale)) return scale;
  return static_cast<float>(std::exp2(std::ceil(std::log2(double{std::max(scale, 1e-10F)}))));
}

std::uint8_t code_of(float value, float scale) {
  const float quotient = std::isinf(scale) ? NAN : value / scale;
  return static_cast<std::uint8_t>(bits_of(InputType::e4m3, nearest(InputType::e4m3, quotient)));
}

double exact_swiglu(double gate, double up) { return up * gate / (1 + std::exp(-gate)); }

Floats random_gates_and_ups(size_t m, size_t k, std::uint32_t seed) {
  std::mt19937 random(static_cast<std::uint32_t>(m + k) + seed);
  std::normal_distribution<double> normal(0, 3);
  Floats x(m * 2 * k);
  for (size_t i = 0; i < m * k; ++i) {
    float& gate = x[i / k * 2 * k + i % k];
    float& up = x[i / k * 2 * k + k + i % k];
    double h = 0;
    do {
      gate = nearest(InputType::bf16, normal(random));
      up = nearest(InputType::bf16, normal(random));
      h = exact_swiglu(gate, up);
    } while (nearest(InputType::bf16, h * (1 - 1e-5)) != nearest(InputType::bf16, h * (1 + 1e-5)));
  }
  return x;
}

Quantized quantized_tokens(const QuantizeFp8Args& args, const Floats& x,
                           const std::vector<std::int32_t>& labels) {
  const size_t m = to_size(args.m);
  const size_t k = to_size(args.k);
  const size_t stride = to_size(args.scale_stride);
  const bool packed = args.scale_format == ScaleFormat::ue8m0;
  const bool k_major = args.scale_layout == ScaleLayout::k_major;
  Quantized result{Bytes(m * to_size(args.q_row_stride), kPoisonByte),
                   Words((k_major ? m : parts(k, packed ? 512 : 128)) * stride, kPoisonWord)};
  for (size_t row = 0; row < m; ++row) {
    if (!labels.empty() && labels[row] == -1) continue;
    const float* in = &x[row * x.size() / m];
    for (size_t block = 0; block * 128 < k; ++block) {
      Floats group;
      float largest = 0;
      for (size_t i = block * 128; i < std::min(k, block * 128 + 128); ++i) {
        group.push_back(args.swiglu ? nearest(InputType::bf16, exact_swiglu(in[i], in[k + i])) : in[i]);
        largest = std::fmax(largest, std::fabs(group.back()));
      }
      const float scale = scale_of(largest, args.amax_floor, packed || args.power_of_two);
      for (size_t i = 0; i < group.size(); ++i) {
        result.q[row * to_size(args.q_row_stride) + block * 128 + i] = code_of(group[i], scale);
      }
      const size_t index = packed ? block / 4 : block;
      std::uint32_t& word = result.scales[k_major ? row * stride + index : index * stride + row];
      if (!packed || block % 4 == 0) word = 0;
      word |=
          packed ? std::uint32_t{exponent_code(scale)} << block % 4 * 8 : std::bit_cast<std::uint32_t>(scale);
    }
  }
  return result;
}

Quantized quantized_blocks(const QuantizeFp8BlocksArgs& args, const Floats& x, const Floats& x_scales) {
  const size_t n = to_size(args.n);
  const size_t k = to_size(args.k);
  const auto tile = [&](size_t i) {
    return (i / k / n * parts(n, 128) + i / k % n / 128) * parts(k, 128) + i % k / 128;
  };
  const auto value = [&](size_t i) { return x_scales.empty() ? x[i] : x[i] * x_scales[tile(i)]; };
  Floats tile_scales(tile(x.size() - 1) + 1);
  for (size_t i = 0; i < x.size(); ++i)
    tile_scales[tile(i)] = std::fmax(tile_scales[tile(i)], std::fabs(value(i)));
  Quantized wanted;
  for (float& scale : tile_scales) {
    scale = scale_of(scale, args.amax_floor, args.power_of_two);
    wanted.scales.push_back(std::bit_cast<std::uint32_t>(scale));
  }
  for (size_t i = 0; i < x.size(); ++i) wanted.q.push_back(code_of(value(i), tile_scales[tile(i)]));
  return wanted;
}

}  // namespace ingot::bench::fp8
