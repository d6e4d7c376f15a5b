#include "tools/bench/grouped_fp8_gemm/problem.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>

#include "tools/bench/grouped_fp8_gemm/labels.h"

namespace ingot::bench {
namespace {

// An element may miss by half a BF16 step of its value, plus this share of the root of the sum of its squared
// products: Hopper's FP8 tensor cores keep only about 14 bits while they sum a block of K.
constexpr double kValueTolerance = 1.0 / 256;
constexpr double kNormTolerance = 1.0 / 64;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// A NaN that no kernel makes.
constexpr std::uint16_t kNeverWritten = 0xFFA5;
constexpr std::uint8_t kE4m3Nan = 0x7F;

const std::array<double, 256> kE4m3 = [] {
  std::array<double, 256> values{};
  for (std::uint32_t code = 0; code < values.size(); ++code) values[code] = value_of(InputType::e4m3, code);
  return values;
}();

// Quantising normal values puts a block's largest at 448. That is about 2.8 deviations among a token's 128
// values, and about 4 among the weights' 128 x 128.
Bytes normal_codes(double deviations_of_largest) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal(0, 448 / deviations_of_largest);
  Floats values(4096);
  for (float& value : values) value = nearest(InputType::e4m3, normal(random));
  return encode(InputType::e4m3, values);
}

void upload_with_nan_at(const Buffer& buffer, ScaleArray scales, std::size_t row, std::size_t block) {
  scales.set(row, block, kNan);
  buffer.upload(scales.words);
}

}  // namespace

ScaleArray row_scales_of(const GemmSpec& spec, std::size_t blocks) {
  const std::size_t groups = spec.layout == GroupLayout::masked ? to_size(spec.groups) : 1;
  return {spec.scale_format, spec.a_scale_layout, groups, spec.labels.size() / groups, blocks, spec.gaps};
}

GemmProblem::GemmProblem(const Gpu& gpu, GemmSpec spec)
    : gpu_(gpu),
      spec_(std::move(spec)),
      m_(spec_.labels.size()),
      n_(to_size(spec_.n)),
      k_(to_size(spec_.k)),
      k_blocks_((k_ + 127) / 128),
      n_blocks_((n_ + 127) / 128),
      a_scales_(row_scales_of(spec_, k_blocks_)),
      b_scales_(spec_.scale_format, spec_.b_scale_layout, to_size(spec_.groups),
                spec_.b_scales_per_row ? n_ : n_blocks_, k_blocks_, false) {
  const std::int64_t m = std::ssize(spec_.labels);
  const std::int64_t gap = spec_.gaps ? 16 : 0;
  args = {.m = m,
          .n = spec_.n,
          .k = spec_.k,
          .groups = spec_.groups,
          .alignment = spec_.alignment,
          .a_scale_layout = spec_.a_scale_layout,
          .b_scale_layout = spec_.b_scale_layout};
  args.scale_format = spec_.scale_format;
  args.b_scales_per_row = spec_.b_scales_per_row;
  args.layout = spec_.layout;
  args.a_scale_stride = static_cast<std::int64_t>(a_scales_.stride);
  if (spec_.layout == GroupLayout::masked)
    args.a_scale_group_stride = static_cast<std::int64_t>(a_scales_.group_stride);
  args.a_row_stride = spec_.k + gap;
  args.b_row_stride = spec_.k + 2 * gap;
  args.b_group_stride = spec_.n * args.b_row_stride + 3 * gap;
  args.d_row_stride = spec_.n + gap / 2;
  make_operands();
  compute_reference();

  labels_on_device_ = std::make_unique<Buffer>(
      gpu, spec_.indices.empty() ? indices_of(spec_.labels, spec_.layout, spec_.groups) : spec_.indices);
  a_on_device_ = std::make_unique<Buffer>(gpu, a_);
  b_on_device_ = std::make_unique<Buffer>(gpu, b_);
  a_scales_on_device_ = std::make_unique<Buffer>(gpu, a_scales_.words);
  b_scales_on_device_ = std::make_unique<Buffer>(gpu, b_scales_.words);
  out_ = std::make_unique<Buffer>(gpu, m_ * to_size(args.d_row_stride) * sizeof(std::uint16_t));
  args.m_indices = labels_on_device_->data<std::int32_t>();
  args.a = a_on_device_->data();
  args.b = b_on_device_->data();
  args.a_scales = a_scales_on_device_->data<float>();
  args.b_scales = b_scales_on_device_->data<float>();
  args.d = out_->data();
}

bool GemmProblem::is_live(std::size_t row) const {
  return spec_.labels[row] >= 0 && spec_.labels[row] < spec_.groups;
}

std::size_t GemmProblem::b_scale_row(std::size_t expert, std::size_t column) const {
  return expert * b_scales_.rows + (spec_.b_scales_per_row ? column : column / 128);
}

void GemmProblem::make_operands() {
  std::mt19937 random(spec_.seed);
  Bytes pool = spec_.normal ? normal_codes(2.8) : Bytes();
  const auto element = [&]() -> std::uint8_t {
    constexpr std::array<std::uint8_t, 7> kSmallIntegers = {0x00, 0x38, 0x40, 0x44, 0xB8, 0xC0, 0xC4};
    if (spec_.small_integers) return kSmallIntegers[random() % kSmallIntegers.size()];
    if (spec_.normal) return pool[random() % pool.size()];
    // Every finite code, subnormals included.
    return static_cast<std::uint8_t>(random() % kE4m3Nan + random() % 2 * 128);
  };
  const auto scale = [&] {
    const bool power_of_two = spec_.small_integers || a_scales_.packed;
    const float mantissa = power_of_two ? 1.0F : std::uniform_real_distribution<float>(1, 2)(random);
    return std::ldexp(mantissa, spec_.scale_exponent - static_cast<int>(random() % 4));
  };

  a_.assign(m_ * to_size(args.a_row_stride), kE4m3Nan);

  for (std::size_t row = 0; row < m_; ++row) {
    std::uint8_t* const first = &a_[row * to_size(args.a_row_stride)];
    if (is_live(row)) std::generate_n(first, k_, element);
    if (!is_live(row) && !spec_.nan_padding) std::fill_n(first, k_, 0);
    for (std::size_t block = 0; block < k_blocks_; ++block) {
      a_scales_.set(row, block, is_live(row) ? scale() : spec_.nan_padding ? kNan : 0);
    }
  }
  if (spec_.normal) pool = normal_codes(4);
  b_.assign(to_size(spec_.groups * args.b_group_stride), kE4m3Nan);
  for (std::size_t row = 0; row < to_size(spec_.groups) * n_; ++row) {
    std::generate_n(&b_[row / n_ * to_size(args.b_group_stride) + row % n_ * to_size(args.b_row_stride)], k_,
                    element);
  }
  for (std::size_t i = 0; i < to_size(spec_.groups) * n_blocks_ * k_blocks_; ++i) {
    const float of_block =
        spec_.one_row_of_b_scales && i >= k_blocks_ ? b_scales_.get(0, i % k_blocks_) : scale();
    const std::size_t first = i / k_blocks_ % n_blocks_ * 128;
    for (std::size_t column = first; column < std::min(first + 128, n_); ++column)
      b_scales_.set(b_scale_row(i / k_blocks_ / n_blocks_, column), i % k_blocks_, of_block);
  }
}

void GemmProblem::compute_reference() {
  expected_.assign(m_ * n_, {});
  for (std::size_t i = 0; i < m_ * n_; ++i) {
    const std::size_t row = i / n_;
    const std::size_t column = i % n_;
    if (!is_live(row)) continue;
    const std::size_t expert = to_size(spec_.labels[row]);
    const std::uint8_t* a = &a_[row * to_size(args.a_row_stride)];
    const std::uint8_t* b = &b_[expert * to_size(args.b_group_stride) + column * to_size(args.b_row_stride)];
    double sum = 0;
    double squares = 0;
    for (std::size_t block = 0; block < k_blocks_; ++block) {
      const double scale =
          double{a_scales_.get(row, block)} * b_scales_.get(b_scale_row(expert, column), block);
      for (std::size_t x = block * 128; x < std::min(k_, block * 128 + 128); ++x) {
        const double product = scale * kE4m3[a[x]] * kE4m3[b[x]];
        sum += product;
        squares += product * product;
      }
    }
    expected_[i] = spec_.small_integers
                       ? Expected{nearest(InputType::bf16, sum), 0}
                       : Expected{sum, kValueTolerance * std::abs(sum) + kNormTolerance * std::sqrt(squares)};
  }
}

void GemmProblem::poison() const {
  INGOT_CUDA(gpu_, cuMemsetD32Async, out_->address(), kNeverWritten * 0x10001U, out_->bytes() / 4,
             gpu_.stream());
}

GemmOutput GemmProblem::run(Runtime& runtime, const Launch& launch) const {
  poison();
  grouped_fp8_gemm(runtime, args, launch);
  return output();
}

RowCounts GemmProblem::judge(const GemmOutput& output) const {
  RowCounts counts;
  const std::size_t stride = to_size(args.d_row_stride);
  for (std::size_t row = 0; row < m_; ++row) {
    bool untouched = true;
    const bool padding = spec_.labels[row] == -1;
    bool right = !padding;
    for (std::size_t column = 0; column < stride; ++column) {
      const std::uint16_t bits = output.at(row * stride + column);
      const std::size_t i = row * n_ + column;
      untouched = untouched && bits == kNeverWritten;
      right =
          right && (column >= n_   ? bits == kNeverWritten
                    : is_live(row) ? std::abs(from_bf16(bits) - expected_[i].value) <= expected_[i].tolerance
                                   : std::isnan(from_bf16(bits)) && bits != kNeverWritten);
    }
    ++(right        ? counts.right
       : !untouched ? counts.wrong
       : !padding   ? counts.untouched_live
                    : counts.untouched_padding);
  }
  return counts;
}

void GemmProblem::relabel(Labels labels) {
  spec_.labels = std::move(labels);
  labels_on_device_->upload(spec_.labels);
  compute_reference();
}

void GemmProblem::double_b_scale(std::size_t expert, std::size_t row, std::size_t block) {
  b_scales_.set(b_scale_row(expert, row), block, 2 * b_scales_.get(b_scale_row(expert, row), block));
  b_scales_on_device_->upload(b_scales_.words);
  compute_reference();
}

void GemmProblem::spoil_a_scale(std::size_t row, std::size_t block) const {
  upload_with_nan_at(*a_scales_on_device_, a_scales_, row, block);
}

void GemmProblem::spoil_b_scale(std::size_t expert, std::size_t n_block, std::size_t block) const {
  upload_with_nan_at(*b_scales_on_device_, b_scales_, b_scale_row(expert, n_block * 128), block);
}

}  // namespace ingot::bench
