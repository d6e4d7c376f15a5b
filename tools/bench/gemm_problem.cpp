#include "tools/bench/gemm_problem.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "tools/bench/kernels/params.h"

namespace ingot::bench {
namespace {

using kernels::ceil_div;
using kernels::u32;
using kernels::u64;
using namespace kernels::bench;

// Quantising normal values puts a block's largest at 448. That is about 2.8 deviations among 128
// values, and about 4 among 128 x 128.
constexpr float kActivationDeviation = 448 / 2.8F;
constexpr float kWeightDeviation = 448 / 4.0F;

std::size_t product(std::int64_t left, std::int64_t right, std::int64_t third = 1) {
  return static_cast<std::size_t>(left) * static_cast<std::size_t>(right) * static_cast<std::size_t>(third);
}

std::int64_t blocks_of(std::int64_t size) { return ceil_div<std::int64_t>(size, 128); }

std::int64_t words_of(const GemmShape& shape) {
  return ceil_div<std::int64_t>(shape.k, shape.scale_format == ScaleFormat::ue8m0 ? 512 : 128);
}

std::int64_t count_experts(const std::vector<std::int32_t>& labels) {
  std::set<std::int32_t> experts(labels.begin(), labels.end());
  experts.erase(-1);
  return std::ssize(experts);
}

}  // namespace

bool Verdict::correct() const {
  return wrong_elements == 0 && written_padding == 0 && relative_error <= kRelativeErrorLimit;
}

GroupedFp8GemmArgs arguments_of(const GemmShape& shape) {
  return {.m = shape.m,
          .n = shape.n,
          .k = shape.k,
          .groups = shape.groups,
          .alignment = shape.alignment,
          .valid_rows = shape.hinted ? std::optional(shape.valid_rows) : std::nullopt,
          .scale_format = shape.scale_format,
          .layout = shape.layout,
          .epilogue = shape.epilogue,
          .batch_invariant = shape.batch_invariant};
}

GemmProblem::GemmProblem(Gpu& gpu, const GemmShape& shape, const std::vector<std::int32_t>& labels,
                         ScaleLayout scale_layout, std::uint64_t seed)
    : gpu_(gpu),
      shape_(shape),
      active_experts_(count_experts(labels)),
      labels_(gpu, labels),
      indices_(gpu, indices_of(labels, shape.layout, shape.groups)),
      a_(gpu, product(shape.m, shape.k)),
      b_(gpu, product(shape.groups, shape.n, shape.k)),
      a_scales_(gpu, product(shape.m, words_of(shape)) * sizeof(float)),
      b_scales_(gpu, product(shape.groups, blocks_of(shape.n), words_of(shape)) * sizeof(float)),
      out_(gpu, product(shape.m, shape.n) * sizeof(kernels::u16)),
      expected_(gpu, product(shape.m, shape.n) * sizeof(Expected)),
      arguments_(arguments_of(shape)) {
  arguments_.a = a_.data();
  arguments_.b = b_.data();
  arguments_.a_scales = a_scales_.data<float>();
  arguments_.b_scales = b_scales_.data<float>();
  arguments_.m_indices = indices_.data<std::int32_t>();
  arguments_.epilogue = Epilogue::none;
  arguments_.d = out_.data();
  arguments_.a_scale_layout = arguments_.b_scale_layout = scale_layout;
  if (shape.m == 0) return;

  const auto m = static_cast<u32>(shape.m);
  const auto n = static_cast<u32>(shape.n);
  const bool mn_major = scale_layout == ScaleLayout::mn_major;
  const bool packed = shape.scale_format == ScaleFormat::ue8m0;
  if (mn_major && shape.layout == GroupLayout::masked) {
    arguments_.a_scale_stride = shape.m;
    arguments_.a_scale_group_stride = shape.m / shape.groups;
  }
  u64 stream = seed * 4;
  const auto fill = [&](const Buffer& buffer, float deviation, std::int64_t row_words) {
    const FillParams params{buffer.data<u32>(),
                            buffer.bytes() / 4,
                            stream++,
                            row_words > 0 ? this->labels() : nullptr,
                            static_cast<u64>(row_words),
                            m,
                            deviation,
                            packed};
    gpu.run_helper("fill", &params);
  };
  fill(a_, kActivationDeviation, shape.k / 4);
  fill(b_, kWeightDeviation, 0);
  fill(a_scales_, 0, mn_major ? 1 : words_of(shape));
  fill(b_scales_, 0, 0);

  const ReferenceParams params{a_.data<kernels::u8>(),
                               b_.data<kernels::u8>(),
                               a_scales_.data<u32>(),
                               b_scales_.data<u32>(),
                               this->labels(),
                               expected_.data<Expected>(),
                               m,
                               n,
                               static_cast<u32>(shape.k),
                               mn_major,
                               packed};
  gpu.run_helper("gemm_reference", &params, ceil_div(m, kReferenceRows) * ceil_div(n, kReferenceColumns));
}

void GemmProblem::poison_output() const { out_.fill(kPoison & 0xFF); }

Verdict GemmProblem::check() const {
  const Buffer result(gpu_, sizeof(Comparison));
  result.fill(0);
  const CompareParams params{
      out_.data<kernels::u16>(), expected_.data<Expected>(), labels(),
      result.data<Comparison>(), static_cast<u32>(shape_.m), static_cast<u32>(shape_.n)};
  gpu_.run_helper("gemm_compare", &params);
  const Comparison found = result.download<Comparison>().front();
  return {found.wrong_elements, found.written_padding,
          found.squared_error == 0 ? 0 : std::sqrt(found.squared_error / found.squared_value)};
}

std::size_t GemmProblem::bytes_moved() const {
  return product(active_experts_, shape_.n, shape_.k) +
         product(shape_.valid_rows,
                 shape_.k + (shape_.epilogue == Epilogue::swiglu ? shape_.n / 2 : 2 * shape_.n));
}

double GemmProblem::operations() const {
  return 2 * static_cast<double>(product(shape_.valid_rows, shape_.n, shape_.k));
}

}  // namespace ingot::bench
