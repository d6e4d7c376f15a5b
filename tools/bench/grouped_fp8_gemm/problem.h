// A grouped GEMM whose operands and float64 reference are made on the host, independently of any kernel.
#pragma once

#include <vector>

#include "ingot/grouped_fp8_gemm.h"
#include "tools/bench/gpu.h"
#include "tools/bench/kernels/params.h"
#include "tools/bench/number_formats.h"
#include "tools/bench/scale_array.h"

namespace ingot::bench {

using kernels::bench::Expected;
using Labels = std::vector<std::int32_t>;
using GemmOutput = std::vector<std::uint16_t>;

struct GemmSpec {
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
  int scale_exponent = 0;            // of the largest scales
  Labels indices{};                  // for the device, if they are not those that the labels imply
  bool normal = false;               // the codes of quantised normal values, in place of all codes equally
  bool one_row_of_b_scales = false;  // which all blocks of the weights share
};

// Laid out as those of the spec's activations, and all unused.
ScaleArray row_scales_of(const GemmSpec& spec, std::size_t blocks);

// Each row of an output falls in one class.
struct RowCounts {
  std::int64_t right = 0;  // NaN, if the label is neither an expert nor -1
  std::int64_t untouched_padding = 0;
  std::int64_t untouched_live = 0;
  std::int64_t wrong = 0;  // written padding and written gaps included

  [[nodiscard]] bool all_right() const { return wrong == 0 && untouched_live == 0; }
};

// Each device array is an allocation of exactly its size, so that a memory checker sees any overrun.
class GemmProblem {
 public:
  GemmProblem(const Gpu& gpu, GemmSpec spec);

  GroupedFp8GemmArgs args;

  // Poisons the output, calls, and fetches it.
  GemmOutput run(Runtime& runtime, const Launch& launch) const;
  template <class Subject>
  GemmOutput run(const Subject& subject, int max_sms = 0) const {
    poison();
    subject.run(args, max_sms);
    return output();
  }
  void poison() const;
  [[nodiscard]] GemmOutput output() const { return out_->download<std::uint16_t>(); }
  [[nodiscard]] RowCounts judge(const GemmOutput& output) const;

  [[nodiscard]] const Bytes& a() const { return a_; }
  [[nodiscard]] const Bytes& b() const { return b_; }
  [[nodiscard]] const ScaleArray& a_scales() const { return a_scales_; }
  [[nodiscard]] const ScaleArray& b_scales() const { return b_scales_; }
  [[nodiscard]] const std::vector<Expected>& expected() const { return expected_; }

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

  const Gpu& gpu_;
  GemmSpec spec_;
  std::size_t m_;
  std::size_t n_;
  std::size_t k_;
  std::size_t k_blocks_;
  std::size_t n_blocks_;
  Bytes a_;
  Bytes b_;
  ScaleArray a_scales_;
  ScaleArray b_scales_;
  std::vector<Expected> expected_;
  std::unique_ptr<Buffer> labels_on_device_;
  std::unique_ptr<Buffer> a_on_device_;
  std::unique_ptr<Buffer> b_on_device_;
  std::unique_ptr<Buffer> a_scales_on_device_;
  std::unique_ptr<Buffer> b_scales_on_device_;
  std::unique_ptr<Buffer> out_;
};

}  // namespace ingot::bench
