#include "tools/bench/tiled_output.h"

#include <cmath>

namespace ingot::bench {

using kernels::bench::Comparison;

Report Verdict::report() const {
  return {{"relative_error", rounded(relative_error, 6)},
          {"wrong_elements", wrong_elements},
          {"written_padding", written_padding}};
}

TiledOutput::TiledOutput(Gpu& gpu, std::int64_t m, std::int64_t n, InputType type,
                         const std::vector<Expected>& expected, const std::int32_t* labels)
    : gpu_(gpu),
      out_(gpu, to_size(m * n + kernels::bench::kGuardElements) * sizeof(kernels::u16)),
      expected_(gpu, expected),
      result_(gpu, sizeof(Comparison)),
      params_{.out = out_.data<kernels::u16>(),
              .expected = expected_.data<Expected>(),
              .labels = labels,
              .result = result_.data<Comparison>(),
              .m = static_cast<kernels::u32>(m),
              .n = static_cast<kernels::u32>(n),
              .row_period = kRowPeriod,
              .column_period = static_cast<kernels::u32>(std::ssize(expected) / kRowPeriod),
              .fp16 = type == InputType::fp16} {}

Verdict TiledOutput::check() const {
  result_.fill(0);
  gpu_.run_helper("compare", &params_);
  const Comparison found = result_.download<Comparison>().front();
  return {found.wrong_elements, found.written_padding,
          found.squared_error == 0 ? 0 : std::sqrt(found.squared_error / found.squared_value)};
}

}  // namespace ingot::bench
