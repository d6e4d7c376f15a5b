// A grouped GEMM whose operands and float64 reference are made on the host, independently of any kernel.
#pragma once

#include <vector>

#include "tests/gpu/scale_array.h"
#include "tests/gpu/subject.h"

namespace ingot::test {

using Labels = std::vector<std::int32_t>;
using Output = std::vector<std::uint16_t>;

inline double from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

struct ProblemSpec {
  Labels labels;  // one for each row, whatever the layout
  std::int64_t n = 256;
  std::int64_t k = 384;
  std::int64_t groups = 4;
  std::int64_t alignment = 128;
  ScaleLayout a_scale_layout = ScaleLayout::k_major;
  ScaleLayout b_scale_layout = ScaleLayout::k_major;
  bool gaps = false;            // strides are longer than the rows, with NaN between
  bool small_integers = false;  // with powers of two for scales, so that FP32 is exact
  bool nan_padding = true;      // or zeros
  std::uint32_t seed = 1;
  ScaleFormat scale_format = ScaleFormat::fp32;
  bool b_scales_per_row = false;
  GroupLayout layout = GroupLayout::contiguous;
  int scale_exponent = 0;  // of the largest scales
  Labels indices{};        // for the device, if they are not those that the labels imply
};

// Laid out as those of the spec's activations, and all unused.
ScaleArray row_scales_of(const ProblemSpec& spec, std::size_t blocks);

// Each row of an output falls in one class.
struct RowCounts {
  std::int64_t right = 0;  // NaN, if the label is neither an expert nor -1
  std::int64_t untouched_padding = 0;
  std::int64_t untouched_live = 0;
  std::int64_t wrong = 0;  // written padding and written gaps included

  [[nodiscard]] bool all_right() const { return wrong == 0 && untouched_live == 0; }
};

// Each device array is an allocation of exactly its size, so that a memory checker sees any overrun.
class HostProblem {
 public:
  HostProblem(const bench::Gpu& gpu, ProblemSpec spec);

  GroupedFp8GemmArgs args;

  // Poisons the output, calls, and fetches it.
  Output run(Runtime& runtime, const Launch& launch) const;
  Output run(const Subject& subject, int max_sms = 0) const;
  void poison() const;
  [[nodiscard]] Output output() const { return out_->download<std::uint16_t>(); }
  [[nodiscard]] RowCounts judge(const Output& output) const;

  // New labels for the same operands, which must have been made with no padding.
  void relabel(Labels labels);
  // Of one row of the weights, which must each have their own.
  void double_b_scale(std::size_t expert, std::size_t row, std::size_t block);
  // These change only the device's copy.
  void upload_indices(const Labels& indices) const { labels_on_device_->upload(indices); }
  void spoil_a_scale(std::size_t row, std::size_t block) const;
  void spoil_b_scale(std::size_t expert, std::size_t n_block, std::size_t block) const;

 private:
  [[nodiscard]] bool is_live(std::size_t row) const;
  [[nodiscard]] std::size_t b_scale_row(std::size_t expert, std::size_t column) const;
  void make_operands();
  void compute_reference();

  const bench::Gpu& gpu_;
  ProblemSpec spec_;
  std::size_t m_;
  std::size_t n_;
  std::size_t k_;
  std::size_t k_blocks_;
  std::size_t n_blocks_;
  std::vector<std::uint8_t> a_;
  std::vector<std::uint8_t> b_;
  ScaleArray a_scales_;
  ScaleArray b_scales_;
  std::vector<double> expected_;
  std::vector<double> tolerance_;
  std::unique_ptr<bench::Buffer> labels_on_device_;
  std::unique_ptr<bench::Buffer> a_on_device_;
  std::unique_ptr<bench::Buffer> b_on_device_;
  std::unique_ptr<bench::Buffer> a_scales_on_device_;
  std::unique_ptr<bench::Buffer> b_scales_on_device_;
  std::unique_ptr<bench::Buffer> out_;
};

}  // namespace ingot::test
