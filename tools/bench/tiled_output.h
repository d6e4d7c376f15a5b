// The output of a large GEMM whose operands repeat those of a small one. The small one's reference is made on
// the host, and every element of the large one is compared with it on the GPU.
#pragma once

#include "ingot/input_type.h"
#include "runtime/inspect/report.h"
#include "tools/bench/gpu.h"
#include "tools/bench/kernels/params.h"

namespace ingot::bench {

using kernels::bench::Expected;

// Of the activations. A prime, so that no stride of a kernel matches it.
inline constexpr std::int64_t kRowPeriod = 13;

struct Verdict {
  std::uint64_t wrong_elements = 0;
  std::uint64_t written_padding = 0;
  double relative_error = 0;  // of all live elements together

  [[nodiscard]] bool elements_right() const { return wrong_elements == 0 && written_padding == 0; }
  // Rounding to BF16 alone gives a relative error of 0.0017.
  [[nodiscard]] bool correct() const { return elements_right() && relative_error <= 0.003; }
  [[nodiscard]] Report report() const;
};

class TiledOutput {
 public:
  // `expected` has kRowPeriod rows, and a column for each row of the weights in their period, which runs on
  // from one expert to the next. `labels` is on the GPU; null means one expert and no padding.
  TiledOutput(Gpu& gpu, std::int64_t m, std::int64_t n, InputType type, const std::vector<Expected>& expected,
              const std::int32_t* labels = nullptr);

  [[nodiscard]] void* data() const { return out_.data(); }

  // Call before each run that check() is to judge.
  void poison() const { out_.fill(kernels::bench::kPoison & 0xFF); }
  [[nodiscard]] Verdict check() const;

 private:
  Gpu& gpu_;
  Buffer out_;
  Buffer expected_;
  Buffer result_;
  kernels::bench::CompareParams params_;
};

}  // namespace ingot::bench
