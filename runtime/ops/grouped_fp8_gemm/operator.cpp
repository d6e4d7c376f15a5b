#include "runtime/ops/grouped_fp8_gemm/operator.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/driver/tensor_map.h"
#include "runtime/ops/grouped_fp8_gemm/arguments.h"

namespace ingot::ops::grouped_fp8_gemm {
namespace {

using kernels::ceil_div;
using kernels::u32;
using kernels::u64;
using namespace kernels::grouped_fp8_gemm;

static_assert(kStatusLabelOutOfRange == kLabelOutOfRange && kStatusLabelMisplaced == kLabelMisplaced);

enum LaunchParam : std::size_t { kTileN, kABoxRows, kStoreBuffers };
constexpr std::array<std::string_view, 3> kLaunchParams = {"TILE_N", "A_BOX_ROWS", "STORE_BUFFERS"};

void complete_features(FeatureValues& values) {
  if (std::isnan(values[kValidRows])) {
    // A caller that cannot ask the device sizes M for the worst case, in which each group wastes
    // alignment - 1 rows; undoing that recovers the rows. A tighter M has at least one per segment.
    const double after_worst_padding = values[kM] - values[kGroups] * (values[kAlignment] - 1);
    values[kValidRows] = std::max(after_worst_padding, std::ceil(values[kM] / values[kAlignment]));
  }
  values[kValidRows] = std::min(values[kValidRows], values[kM]);
  values[kRowsPerGroup] = values[kValidRows] / values[kGroups];
}

FeatureValues features_of(const GroupedFp8GemmArgs& args) {
  FeatureValues values = unknown_features();
  values[kM] = static_cast<double>(args.m);
  values[kN] = static_cast<double>(args.n);
  values[kK] = static_cast<double>(args.k);
  values[kGroups] = static_cast<double>(args.groups);
  values[kAlignment] = static_cast<double>(args.alignment);
  if (args.valid_rows) values[kValidRows] = static_cast<double>(*args.valid_rows);
  return values;
}

ScaleRuns scale_runs(const GroupedFp8GemmArgs& args, u32 k_blocks) {
  if (args.a_scale_stride % 4 != 0 || reinterpret_cast<std::uintptr_t>(args.a_scales) % 16 != 0) {
    return ScaleRuns::kNone;
  }
  if (args.a_scale_layout == ScaleLayout::mn_major) return ScaleRuns::kAlongM;
  return k_blocks % 4 == 0 ? ScaleRuns::kAlongK : ScaleRuns::kNone;
}

void fill_scalars(const GroupedFp8GemmArgs& args, Params& p) {
  p.labels = args.m_indices;
  p.status = args.status;
  p.a_scales = args.a_scales;
  p.b_scales = args.b_scales;
  p.out = static_cast<kernels::u16*>(args.d);
  p.out_row_stride = static_cast<u32>(args.d_row_stride);
  p.m = static_cast<u32>(args.m);
  p.n = static_cast<u32>(args.n);
  p.k_blocks = ceil_div(static_cast<u32>(args.k), kScaleBlock);
  p.groups = static_cast<u32>(args.groups);
  p.alignment = static_cast<u32>(args.alignment);

  const bool a_k_major = args.a_scale_layout == ScaleLayout::k_major;
  p.a_scale_row_stride = a_k_major ? static_cast<u32>(args.a_scale_stride) : 1;
  p.a_scale_k_stride = a_k_major ? 1 : static_cast<u32>(args.a_scale_stride);
  p.a_scale_runs = scale_runs(args, p.k_blocks);
  const u32 n_blocks = ceil_div(p.n, kScaleBlock);
  const bool b_k_major = args.b_scale_layout == ScaleLayout::k_major;
  p.b_scale_group_stride = n_blocks * p.k_blocks;
  p.b_scale_n_stride = b_k_major ? p.k_blocks : 1;
  p.b_scale_k_stride = b_k_major ? 1 : n_blocks;
}

void fill_tensor_maps(const Driver& driver, const GroupedFp8GemmArgs& args, const std::vector<int>& shape,
                      Params& p) {
  const auto k = static_cast<u64>(args.k);
  TensorView a{.base = args.a,
               .sizes = {k, p.m, 1},
               .stride_bytes = {static_cast<u64>(args.a_row_stride)},
               .box = {kScaleBlock, static_cast<u32>(shape[kABoxRows]), 1}};
  encode_tensor_map(driver, a, p.a);
  encode_tensor_map(
      driver,
      {.base = args.b,
       .sizes = {k, p.n, p.groups},
       .stride_bytes = {static_cast<u64>(args.b_row_stride), static_cast<u64>(args.b_group_stride)},
       .box = {kScaleBlock, static_cast<u32>(shape[kTileN]), 1}},
      p.b);
  if (shape[kStoreBuffers] == 0) {
    a.box[1] = kTallBoxRows;
    encode_tensor_map(driver, a, p.a_tall);
    return;
  }
  encode_tensor_map(driver,
                    {.base = args.d,
                     .type = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                     .sizes = {p.n, p.m, 1},
                     .stride_bytes = {static_cast<u64>(args.d_row_stride) * sizeof(kernels::u16)},
                     .box = {kStoreColumns, kStoreRows, 1}},
                    p.d);
}

}  // namespace

const OperatorDefinition kDefinition = {"kernels/grouped_fp8_gemm/manifest.json",
                                        "routes/grouped_fp8_gemm.json", complete_features, kLaunchParams};

Call::Call(Engine& engine, const GroupedFp8GemmArgs& args, const Launch& launch) {
  const Operator& op = engine.registry().defined_by(kDefinition);
  FeatureValues values = features_of(args);
  op.check_and_complete(values);
  if (launch.max_sms < 0) refuse("max_sms", "must not be negative, but it is {}", launch.max_sms);
  if (args.m == 0) return;
  const GroupedFp8GemmArgs operands = checked_operands(args);

  Device& device = engine.device(launch.device);
  kernel = &engine.select(device, op, values, launch.program);
  const Build& build = kernel->build();
  const std::vector<int>& shape = op.launch_params[kernel->program().index];
  fill_scalars(operands, params);
  scope.emplace(device.driver(), device.context());
  fill_tensor_maps(device.driver(), operands, shape, params);

  // No program cuts M finer than this, whatever the labels are.
  constexpr std::int64_t kFewestTileRows = 32;
  const std::int64_t most_tiles =
      ceil_div(args.m, kFewestTileRows) * ceil_div(args.n, std::int64_t{shape[kTileN]});
  blocks = device.persistent_blocks(build, most_tiles, launch);
}

}  // namespace ingot::ops::grouped_fp8_gemm
