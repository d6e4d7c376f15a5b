#include "tests/gpu/host_problem.h"

#include <algorithm>

#include <cmath>
#include <random>

#include "tests/gpu/quantize_reference.h"
#include "tools/bench/expert_routing.h"
#include "tools/bench/kernels/params.h"

namespace ingot::test {
namespace {

using bench::Buffer;
using namespace kernels::bench;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

std::size_t size(std::int64_t value) { return static_cast<std::size_t>(value); }

// A NaN that no kernel makes.
constexpr std::uint16_t kNeverWritten = 0xFFA5;
constexpr std::uint8_t kE4m3Nan = 0x7F;

// By code. That of NaN is given as 480.
const std::array<double, 256> kE4m3 = [] {
  std::array<double, 256> values{};
  for (std::size_t code = 0; code < values.size(); ++code) {
    const int exponent = static_cast<int>(code / 8 % 16);
    const auto mantissa = static_cast<double>(code % 8);
    const double magnitude =
        exponent == 0 ? std::ldexp(mantissa, -9) : std::ldexp(8 + mantissa, exponent - 10);
    values[code] = code >= 128 ? -magnitude : magnitude;
  }
  return values;
}();

void upload_with_nan_at(const Buffer& buffer, ScaleArray scales, std::size_t row, std::size_t block) {
  scales.set(row, block, kNan);
  buffer.upload(scales.words);
}

}  // namespace

ScaleArray row_scales_of(const ProblemSpec& spec, std::size_t blocks) {
  const std::size_t groups = spec.layout == GroupLayout::masked ? size(spec.groups) : 1;
  return {spec.scale_format, spec.a_scale_layout, groups, spec.labels.size() / groups, blocks, spec.gaps};
}

HostProblem::HostProblem(const bench::Gpu& gpu, ProblemSpec spec)
    : gpu_(gpu),
      spec_(std::move(spec)),
      m_(spec_.labels.size()),
      n_(size(spec_.n)),
      k_(size(spec_.k)),
      k_blocks_((k_ + 127) / 128),
      n_blocks_((n_ + 127) / 128),
      a_scales_(row_scales_of(spec_, k_blocks_)),
      b_scales_(spec_.scale_format, spec_.b_scale_layout, size(spec_.groups),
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
      gpu,
      spec_.indices.empty() ? bench::indices_of(spec_.labels, spec_.layout, spec_.groups) : spec_.indices);
  a_on_device_ = std::make_unique<Buffer>(gpu, a_);
  b_on_device_ = std::make_unique<Buffer>(gpu, b_);
  a_scales_on_device_ = std::make_unique<Buffer>(gpu, a_scales_.words);
  b_scales_on_device_ = std::make_unique<Buffer>(gpu, b_scales_.words);
  out_ = std::make_unique<Buffer>(gpu, m_ * size(args.d_row_stride) * sizeof(std::uint16_t));
  args.m_indices = labels_on_device_->data<std::int32_t>();
  args.a = a_on_device_->data();
  args.b = b_on_device_->data();
  args.a_scales = a_scales_on_device_->data<float>();
  args.b_scales = b_scales_on_device_->data<float>();
  args.d = out_->data();
}

bool HostProblem::is_live(std::size_t row) const {
  return spec_.labels[row] >= 0 && spec_.labels[row] < spec_.groups;
}

std::size_t HostProblem::b_scale_row(std::size_t expert, std::size_t column) const {
  return expert * b_scales_.rows + (spec_.b_scales_per_row ? column : column / 128);
}

void HostProblem::make_operands() {
  std::mt19937 random(spec_.seed);
  const auto element = [&]() -> std::uint8_t {
    constexpr std::array<std::uint8_t, 7> kSmallIntegers = {0x00, 0x38, 0x40, 0x44, 0xB8, 0xC0, 0xC4};
    if (spec_.small_integers) return kSmallIntegers[random() % kSmallIntegers.size()];
    // Every finite code, subnormals included.
    return static_cast<std::uint8_t>(random() % kE4m3Nan + random() % 2 * 128);
  };
  const auto scale = [&] {
    const bool power_of_two = spec_.small_integers || a_scales_.packed;
    const float mantissa = power_of_two ? 1.0F : std::uniform_real_distribution<float>(1, 2)(random);
    return std::ldexp(mantissa, spec_.scale_exponent - static_cast<int>(random() % 4));
  };

  a_.assign(m_ * size(args.a_row_stride), kE4m3Nan);

  for (std::size_t row = 0; row < m_; ++row) {
    std::uint8_t* const first = &a_[row * size(args.a_row_stride)];
    if (is_live(row)) std::generate_n(first, k_, element);
    if (!is_live(row) && !spec_.nan_padding) std::fill_n(first, k_, 0);
    for (std::size_t block = 0; block < k_blocks_; ++block) {
      a_scales_.set(row, block, is_live(row) ? scale() : spec_.nan_padding ? kNan : 0);
    }
  }
  b_.assign(size(spec_.groups * args.b_group_stride), kE4m3Nan);
  for (std::size_t row = 0; row < size(spec_.groups) * n_; ++row) {
    std::generate_n(&b_[row / n_ * size(args.b_group_stride) + row % n_ * size(args.b_row_stride)], k_,
                    element);
  }
  for (std::size_t i = 0; i < size(spec_.groups) * n_blocks_ * k_blocks_; ++i) {
    const float of_block = scale();
    const std::size_t first = i / k_blocks_ % n_blocks_ * 128;
    for (std::size_t column = first; column < std::min(first + 128, n_); ++column)
      b_scales_.set(b_scale_row(i / k_blocks_ / n_blocks_, column), i % k_blocks_, of_block);
  }
}

void HostProblem::compute_reference() {
  expected_.assign(m_ * n_, 0);
  tolerance_.assign(m_ * n_, 0);
  for (std::size_t i = 0; i < m_ * n_; ++i) {
    const std::size_t row = i / n_;
    const std::size_t column = i % n_;
    if (!is_live(row)) continue;
    const std::size_t expert = size(spec_.labels[row]);
    const std::uint8_t* a = &a_[row * size(args.a_row_stride)];
    const std::uint8_t* b = &b_[expert * size(args.b_group_stride) + column * size(args.b_row_stride)];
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
    expected_[i] = spec_.small_integers ? quantize::nearest(InputType::bf16, sum) : sum;
    if (!spec_.small_integers) {
      tolerance_[i] = kValueTolerance * std::abs(sum) + kNormTolerance * std::sqrt(squares);
    }
  }
}

void HostProblem::poison() const {
  INGOT_CUDA(gpu_, cuMemsetD32Async, out_->address(), kNeverWritten * 0x10001U, out_->bytes() / 4,
             gpu_.stream());
}

Output HostProblem::run(Runtime& runtime, const Launch& launch) const {
  poison();
  grouped_fp8_gemm(runtime, args, launch);
  return output();
}

Output HostProblem::run(const Subject& subject, int max_sms) const {
  poison();
  subject.run(args, max_sms);
  return output();
}

RowCounts HostProblem::judge(const Output& output) const {
  RowCounts counts;
  const std::size_t stride = size(args.d_row_stride);
  for (std::size_t row = 0; row < m_; ++row) {
    bool untouched = true;
    const bool padding = spec_.labels[row] == -1;
    bool right = !padding;
    for (std::size_t column = 0; column < stride; ++column) {
      const std::uint16_t bits = output.at(row * stride + column);
      const std::size_t i = row * n_ + column;
      untouched = untouched && bits == kNeverWritten;
      right = right && (column >= n_   ? bits == kNeverWritten
                        : is_live(row) ? std::abs(from_bf16(bits) - expected_[i]) <= tolerance_[i]
                                       : std::isnan(from_bf16(bits)) && bits != kNeverWritten);
    }
    ++(right        ? counts.right
       : !untouched ? counts.wrong
       : !padding   ? counts.untouched_live
                    : counts.untouched_padding);
  }
  return counts;
}

void HostProblem::relabel(Labels labels) {
  spec_.labels = std::move(labels);
  labels_on_device_->upload(spec_.labels);
  compute_reference();
}

void HostProblem::double_b_scale(std::size_t expert, std::size_t row, std::size_t block) {
  b_scales_.set(b_scale_row(expert, row), block, 2 * b_scales_.get(b_scale_row(expert, row), block));
  b_scales_on_device_->upload(b_scales_.words);
  compute_reference();
}

void HostProblem::spoil_a_scale(std::size_t row, std::size_t block) const {
  upload_with_nan_at(*a_scales_on_device_, a_scales_, row, block);
}

void HostProblem::spoil_b_scale(std::size_t expert, std::size_t n_block, std::size_t block) const {
  upload_with_nan_at(*b_scales_on_device_, b_scales_, b_scale_row(expert, n_block * 128), block);
}

}  // namespace ingot::test
