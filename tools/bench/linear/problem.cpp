#include "tools/bench/linear/problem.h"

#include <cmath>
#include <numeric>

#include "tools/bench/fp8_quantize/reference.h"

namespace ingot::bench::linear {
namespace {

using kernels::ceil_div;

constexpr std::size_t kRowPeriod = 7;
constexpr std::size_t kColumnPeriod = 61;

std::size_t bytes_of(InputType type) { return type == InputType::fp32 ? 4 : type == InputType::e4m3 ? 1 : 2; }

double half_step(InputType type) {
  return type == InputType::bf16 ? 0x1p-8 : type == InputType::fp16 ? 0x1p-11 : 0x1p-24;
}

Floats draw(InputType type, std::size_t count, unsigned seed) {
  return random_values(type, count, {.block = 48, .lowest = -2, .binades = 3}, seed);
}

Floats decoded(InputType type, const Buffer& buffer) {
  if (type == InputType::fp32) return buffer.download<float>();
  Floats values;
  for (const std::uint16_t bits : buffer.download<std::uint16_t>()) values.push_back(value_of(type, bits));
  return values;
}

// Turns a row into its codes' values, and gives their scales.
Floats quantize(std::span<float> row) {
  Floats scales = moe::scales_of(row, ScaleFormat::fp32);
  for (std::size_t i = 0; i < row.size(); ++i)
    row[i] = value_of(InputType::e4m3, fp8::code_of(row[i], scales[i / 128]));
  return scales;
}

}  // namespace

Problem::Problem(const Gpu& gpu, Runtime& runtime, const Recipe& recipe)
    : args(recipe.sizes),
      gpu_(gpu),
      runtime_(runtime),
      m_(to_size(args.m)),
      n_(to_size(args.n)),
      k_(to_size(args.k)),
      distinct_rows_(std::min(m_, recipe.periodic ? kRowPeriod : m_)),
      distinct_columns_(std::min(n_, recipe.periodic ? kColumnPeriod : n_)),
      out_(gpu, m_ * to_size(args.n + recipe.out_gap) * bytes_of(args.out_type)),
      sum_(gpu, (recipe.normalises ? m_ * k_ : 1) * 2),
      normalised_(gpu, sum_.bytes()) {
  x = draw(args.type, distinct_rows_ * (k_ + kInputGap), 1);
  for (std::size_t row = 0; row < distinct_rows_; ++row)
    std::fill_n(&x[row * (k_ + kInputGap) + k_], kInputGap, NAN);
  args.x_row_stride = args.k + std::int64_t{kInputGap};
  args.out = out_.data();
  args.out_row_stride = args.n + recipe.out_gap;
  if (recipe.packed) {
    pack(recipe);
  } else {
    args.weight =
        upload(args.weight_type, weight_ = draw(args.weight_type, distinct_columns_ * k_, 2), n_ * k_);
    if (recipe.biased) args.bias = upload(args.type, bias_ = draw(args.type, n_, 4), n_);
  }
  if (args.weight_type == InputType::e4m3) {
    scales_ = draw(InputType::fp32, scale_index(n_ - 1, (k_ - 1) / 128) + 1, 3);
    args.weight_scales = static_cast<const float*>(upload(InputType::fp32, scales_, scales_.size()));
  }
  if (recipe.normalises) {
    args.norm.gamma = upload(args.type, gamma_ = draw(args.type, k_, 5), k_);
    args.norm.residual_out = sum_.data();
  }
  if (recipe.adds)
    args.norm.residual = upload(args.type, residual_ = draw(args.type, distinct_rows_ * k_, 6), m_ * k_);
  // Enough with `norm_out` or without.
  reserve(linear_workspace_bytes(args));
  if (recipe.normalises) args.norm.norm_out = normalised_.data();
}

const void* Problem::upload(InputType type, const Floats& values, std::size_t count) {
  const Buffer& buffer = buffers_.emplace_back(gpu_, count * bytes_of(type));
  buffer.upload_repeated(encode(type, values));
  return buffer.data();
}

std::size_t Problem::scale_index(std::size_t column, std::size_t block) const {
  if (args.scaling == WeightScaling::block) return column / 128 * ceil_div<std::size_t>(k_, 128) + block;
  return args.scaling == WeightScaling::channel ? column : 0;
}

void Problem::pack(const Recipe& recipe) {
  const WeightFormat format = recipe.packed.value();
  const std::int64_t group = format == WeightFormat::fp8_block ? 128 : format == WeightFormat::int4 ? 32 : 0;
  packed_ = {.weights = format,
             .type = args.type,
             .n = args.n,
             .k = args.k,
             .group_size = group,
             .biased = recipe.biased,
             .several_factors = recipe.several_factors};
  packed_.data_bytes = packed_matrix_bytes(packed_);
  packed_.data = buffers_.emplace_back(gpu_, to_size(packed_.data_bytes)).data();
  matrix_.emplace(PackedExperts{.weights = format,
                                .token_type = args.type,
                                .experts = 1,
                                .group_size = group,
                                .biased = recipe.biased},
                  n_, k_,
                  moe::Saving{.period = distinct_columns_, .factors = recipe.several_factors ? 2U : 1U}, 2);
  std::deque<Buffer> saved;
  linear_pack(runtime_, {.packed = packed_, .matrix = matrix_->upload(gpu_, saved)}, gpu_.launch());
  gpu_.synchronize();
}

void Problem::load() {
  out_.fill(0xFF);
  Floats rows = x;
  if (args.x_in_fp8) {
    Floats scales;
    for (std::size_t first = 0; first < rows.size(); first += k_ + kInputGap)
      std::ranges::copy(quantize({&rows[first], k_}), std::back_inserter(scales));
    args.x_scales =
        static_cast<const float*>(upload(InputType::fp32, scales, scales.size() / distinct_rows_ * m_));
  }
  args.x = upload(args.x_in_fp8 ? InputType::e4m3 : args.type, rows, m_ * (k_ + kInputGap));
}

void Problem::run(const Launch& launch) {
  if (!matrix_) return ingot::linear(runtime_, args, launch);
  PackedLinearArgs call{args.m,
                        args.x,
                        args.out,
                        packed_,
                        args.norm,
                        args.x_row_stride,
                        args.out_row_stride,
                        args.constant_weights,
                        args.batch_invariant};
  call.workspace_bytes = packed_linear_workspace_bytes(runtime_, call, launch);
  reserve(call.workspace_bytes);
  call.workspace = args.workspace;
  packed_linear(runtime_, call, launch);
}

void Problem::reserve(std::int64_t bytes) {
  if (bytes <= args.workspace_bytes) return;
  args.workspace = buffers_.emplace_back(gpu_, to_size(bytes)).data();
  args.workspace_bytes = bytes;
}

Floats Problem::out() const { return decoded(args.out_type, out_); }

std::size_t Problem::weight_bytes() const {
  return matrix_ ? to_size(packed_.data_bytes) : n_ * k_ * bytes_of(args.weight_type);
}

// With `short_sums`, the bound is the grouped GEMM's for the 14 bits that FP8 tensor cores keep.
std::vector<Problem::Expected> Problem::product(std::span<const float> row, bool short_sums) const {
  std::vector<Expected> all;
  if (matrix_) {
    // Its rows have norms of about 1, so this is about the sum of the terms' magnitudes.
    const double magnitude = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    for (const double sum : matrix_->times(0, {row.begin(), row.end()}, false))
      all.push_back({sum, (magnitude + std::abs(sum)) * 0x1p-20});
    return all;
  }
  Floats input(row.begin(), row.end());
  const Floats row_scales = scales_.empty() ? Floats() : quantize(input);
  struct Terms {
    double sum = 0, magnitudes = 0, squares = 0;
  };
  const std::size_t blocks = ceil_div<std::size_t>(k_, 128);
  std::vector<Terms> unscaled(distinct_columns_ * blocks);
  for (std::size_t index = 0; index < unscaled.size(); ++index) {
    const float* const weights = &weight_[index / blocks * k_];
    const std::size_t first = index % blocks * 128;
    Terms terms;
    for (std::size_t i = first; i < std::min(first + 128, k_); ++i) {
      const double term = double{input[i]} * weights[i];
      terms = {terms.sum + term, terms.magnitudes + std::abs(term), terms.squares + term * term};
    }
    unscaled[index] = terms;
  }
  for (std::size_t column = 0; column < n_; ++column) {
    const double bias = bias_.empty() ? 0 : bias_[column];
    Terms total{bias, std::abs(bias)};
    for (std::size_t block = 0; block < blocks; ++block) {
      const double scale =
          scales_.empty() ? 1 : double{row_scales[block]} * scales_[scale_index(column, block)];
      const Terms& terms = unscaled[column % distinct_columns_ * blocks + block];
      total = {total.sum + terms.sum * scale, total.magnitudes + terms.magnitudes * std::abs(scale),
               total.squares + terms.squares * scale * scale};
    }
    all.push_back({total.sum, short_sums ? std::sqrt(total.squares) / 64 : total.magnitudes * 0x1p-20});
  }
  return all;
}

std::size_t Problem::wrong_in_norm(const Floats& found) const {
  const Floats sums = decoded(args.type, sum_);
  std::size_t wrong = 0;
  for (std::size_t row = 0; row < m_; ++row) {
    const std::size_t own = row % distinct_rows_;
    double squares = 0;
    for (std::size_t i = 0; i < k_; ++i) {
      const double sum = nearest(args.type, double{x[own * (k_ + kInputGap) + i]} +
                                                (residual_.empty() ? 0 : residual_[own * k_ + i]));
      wrong += sums[row * k_ + i] == sum ? 0U : 1U;
      squares += sum * sum;
    }
    const double factor = 1 / std::sqrt(squares / static_cast<double>(k_) + args.norm.eps);
    for (std::size_t i = 0; i < k_; ++i) {
      const double wanted = sums[row * k_ + i] * factor * (double{args.norm.weight_bias} + gamma_[i]);
      const double bound = std::abs(wanted) * (half_step(args.type) + 0x1p-18) + 0x1p-25;
      wrong += std::abs(found[row * k_ + i] - wanted) <= bound ? 0U : 1U;
    }
  }
  return wrong;
}

std::size_t Problem::wrong_values(std::string_view program) const {
  const Floats found = out();
  const Floats normalised = gamma_.empty() ? Floats() : decoded(args.type, normalised_);
  std::size_t wrong = gamma_.empty() ? 0 : wrong_in_norm(normalised);
  const std::size_t stride = to_size(args.out_row_stride);
  for (std::size_t own = 0; own < distinct_rows_; ++own) {
    const std::vector<Expected> expected =
        product({gamma_.empty() ? &x[own * (k_ + kInputGap)] : &normalised[own * k_], k_},
                !scales_.empty() && !program.starts_with("few_rows"));
    for (std::size_t first = own * stride; first < found.size(); first += distinct_rows_ * stride) {
      for (std::size_t column = 0; column < n_; ++column) {
        const auto [value, bound] = expected[column];
        wrong += std::abs(found[first + column] - value) <= std::abs(value) * half_step(args.out_type) + bound
                     ? 0U
                     : 1U;
      }
      for (std::size_t gap = n_; gap < stride; ++gap) wrong += std::isnan(found[first + gap]) ? 0U : 1U;
    }
  }
  return wrong;
}

}  // namespace ingot::bench::linear
