#include "runtime/ops/fp4_scales.h"

#include "runtime/engine/argument_checks.h"

namespace ingot::ops {
namespace {

using kernels::Fp4Layout;
using kernels::Fp4ScaleMap;

std::string_view name_of(Fp4Format format) { return format == Fp4Format::mxfp4 ? "MXFP4" : "NVFP4"; }

std::string_view name_of(Fp4Layout layout) {
  if (layout == Fp4Layout::kLinear) return "linear";
  return layout == Fp4Layout::k128x4 ? "128x4" : "8x4";
}

}  // namespace

void check_whole_blocks(Fp4Format format, std::int64_t k) {
  if (k % block_of(format) != 0) {
    refuse("k", "must be a multiple of {}'s block size, {}, not {}", name_of(format), block_of(format), k);
  }
}

Fp4ScaleMap checked_scale_map(std::string_view name, Fp4Format format, Fp4ScaleLayout layout,
                              std::int64_t k) {
  if (layout == Fp4ScaleLayout::unstated) refuse(name, "must be stated: tiles_128x4, tiles_8x4 or linear");
  check_whole_blocks(format, k);
  return scale_map(format, layout, k);
}

void check_fp4_scales(std::string_view layout_name, std::string_view bytes_name, Fp4Format format,
                      Fp4ScaleLayout layout, std::int64_t rows, std::int64_t k, std::int64_t bytes) {
  const Fp4ScaleMap map = checked_scale_map(layout_name, format, layout, k);
  const auto length = [&](const Fp4ScaleMap& of) {
    return static_cast<std::int64_t>(of.bytes(static_cast<kernels::u32>(rows)));
  };
  if (bytes == length(map)) return;
  std::string suits;
  for (const Fp4Format other : {format, format == Fp4Format::mxfp4 ? Fp4Format::nvfp4 : Fp4Format::mxfp4}) {
    for (const Fp4Layout each : {map.layout, Fp4Layout::kLinear, Fp4Layout::k128x4, Fp4Layout::k8x4}) {
      if (suits.empty() && k % block_of(other) == 0 &&
          bytes == length({each, static_cast<kernels::u32>(k / block_of(other))})) {
        suits = fmt::format(", which would suit the {} layout with block size {}", name_of(each),
                            block_of(other));
      }
    }
  }
  refuse(bytes_name, "must be {} for {} rows of {} in the {} layout with block size {}, not {}{}",
         length(map), rows, k, name_of(map.layout), block_of(format), bytes, suits);
}

}  // namespace ingot::ops

std::int64_t ingot::fp4_scale_bytes(Fp4Format format, Fp4ScaleLayout layout, std::int64_t rows,
                                    std::int64_t k) {
  check_range("rows", rows, 0, 1 << 30);
  check_range("k", k, 0, 1 << 30);
  check_enum("format", format, Fp4Format::mxfp4, "nvfp4 or mxfp4");
  check_enum("layout", layout, Fp4ScaleLayout::linear, "tiles_128x4, tiles_8x4 or linear");
  const kernels::Fp4ScaleMap map = ops::checked_scale_map("layout", format, layout, k);
  return static_cast<std::int64_t>(map.bytes(static_cast<kernels::u32>(rows)));
}
