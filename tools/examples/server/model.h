// A model whose answers are known, so that every one can be checked. Token t is a vector with one value at t.
// Expert e moves that value by a distance of its own, and the FP4 head reads the result as logits.
#pragma once

#include <ingot/ingot.h>

#include <array>
#include <cmath>

#include "cuda_handles.h"

// The hidden size, the experts' intermediate size and the vocabulary.
constexpr std::int64_t kWidth = 512;
constexpr std::int64_t kExperts = 16;
constexpr std::int64_t kTopK = 2;

// Every format on the way holds these values exactly: an expert gives silu(16) * (16 / 16) = 16.
constexpr std::uint16_t kBf16Sixteen = 0x4180;
constexpr std::uint8_t kE4m3One = 0x38;
constexpr std::uint8_t kE4m3Sixteenth = 0x18;
constexpr std::uint8_t kE2m1One = 2;
constexpr std::array<float, kTopK> kRouterWeights = {0.75F, 0.375F};
constexpr float kTemperature = 4;

// Far enough apart that two experts' values never share an FP4 scale.
constexpr std::int64_t moved(std::int64_t token, std::int64_t expert) {
  return (token + 17 * (expert + 1)) % kWidth;
}

// Of the token that comes from a request's first or second expert. All other logits are 0.
inline float log_probability_of(std::size_t choice) {
  const auto logit = [](std::size_t of) { return 16 * kRouterWeights.at(of) / kTemperature; };
  return logit(choice) - std::log(std::exp(logit(0)) + std::exp(logit(1)) + (kWidth - kTopK));
}

struct Model {
  using Bytes = std::vector<std::uint8_t>;

  static Bytes make_gate_up() {
    Bytes weights(kExperts * 2 * kWidth * kWidth);
    for (std::int64_t row = 0; row < kExperts * 2 * kWidth; ++row)
      weights[row * kWidth + row % kWidth] = row / kWidth % 2 == 0 ? kE4m3One : kE4m3Sixteenth;
    return weights;
  }

  static Bytes make_down() {
    Bytes weights(kExperts * kWidth * kWidth);
    for (std::int64_t expert = 0; expert < kExperts; ++expert) {
      for (std::int64_t i = 0; i < kWidth; ++i)
        weights[(expert * kWidth + moved(i, expert)) * kWidth + i] = kE4m3One;
    }
    return weights;
  }

  static Bytes make_head() {
    Bytes weights(kWidth * kWidth / 2);
    for (std::int64_t i = 0; i < kWidth; ++i) weights[(i * kWidth + i) / 2] = kE2m1One << (i % 2 * 4);
    return weights;
  }

  static constexpr auto kLayout = ingot::Fp4ScaleLayout::tiles_128x4;
  static std::int64_t scale_bytes(std::int64_t rows) {
    return ingot::fp4_scale_bytes(ingot::Fp4Format::nvfp4, kLayout, rows, kWidth);
  }

  DeviceArray<std::uint8_t> gate_up{make_gate_up()};
  DeviceArray<std::uint8_t> down{make_down()};
  DeviceArray<float> expert_scales{std::vector<float>(kExperts * 2 * (kWidth / 128) * (kWidth / 128), 1)};
  DeviceArray<std::uint8_t> head{make_head()};
  DeviceArray<std::uint8_t> head_scales{Bytes(scale_bytes(kWidth), kE4m3One)};
  // Of the head's input. A real model's is calibrated, and the head's alpha undoes it.
  DeviceArray<float> global_scale{std::vector<float>{1}};
};
