#include "runtime/ops/grouped_fp8_gemm/operator.h"

#include <algorithm>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/driver/tensor_map.h"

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

// What the layout allows, if the scales are aligned too.
ScaleRuns scale_runs(const GroupedFp8GemmArgs& args, u32 k_blocks) {
  if (args.a_scale_stride % 4 != 0) return ScaleRuns::kNone;
  if (args.a_scale_layout == ScaleLayout::mn_major) return ScaleRuns::kAlongM;
  return k_blocks % 4 == 0 ? ScaleRuns::kAlongK : ScaleRuns::kNone;
}

void fill_scalars(const GroupedFp8GemmArgs& args, Params& p) {
  p.out_row_stride = static_cast<u32>(args.d_row_stride);
  p.m = static_cast<u32>(args.m);
  p.n = static_cast<u32>(args.n);
  p.k_blocks = ceil_div(static_cast<u32>(args.k), kScaleBlock);
  p.groups = static_cast<u32>(args.groups);
  p.alignment = static_cast<u32>(args.alignment);

  const bool a_k_major = args.a_scale_layout == ScaleLayout::k_major;
  p.a_scale_row_stride = a_k_major ? static_cast<u32>(args.a_scale_stride) : 1;
  p.a_scale_k_stride = a_k_major ? 1 : static_cast<u32>(args.a_scale_stride);

  const u32 n_blocks = ceil_div(p.n, kScaleBlock);
  const bool b_k_major = args.b_scale_layout == ScaleLayout::k_major;
  p.b_scale_group_stride = n_blocks * p.k_blocks;
  p.b_scale_n_stride = b_k_major ? p.k_blocks : 1;
  p.b_scale_k_stride = b_k_major ? 1 : n_blocks;
}

}  // namespace

const OperatorDefinition kDefinition = {"kernels/grouped_fp8_gemm/manifest.json",
                                        "routes/grouped_fp8_gemm.json", complete_features, kLaunchParams};

Call::Call(Engine& engine, const GroupedFp8GemmArgs& args, const Launch& launch, Nulls nulls) {
  const Operator& op = engine.registry().defined_by(kDefinition);
  const FeatureValues given = features_of(args);
  FeatureValues values = given;
  op.check_and_complete(values);
  check_launch(launch);
  if (args.m == 0) return;
  check_pointers(pointers_of(args), nulls);
  args_ = checked_layout(args);
  engine.record(op, given, values);

  device = &engine.device(launch.device);
  kernel = &engine.select(*device, op, values, launch.program);
  launch_params_ = op.launch_params[kernel->program().index].data();

  // No program cuts M finer than this, whatever the labels are.
  constexpr std::int64_t kFewestTileRows = 32;
  const std::int64_t cluster_columns = std::int64_t{launch_params_[kTileN]} * kernel->build().cluster;
  const std::int64_t most_clusters = ceil_div(args.m, kFewestTileRows) * ceil_div(args.n, cluster_columns);
  grid = {device->persistent_blocks(kernel->build(), most_clusters, launch)};
}

Binding Call::bound() const {
  Binding binding;
  fill_scalars(args_, binding.params);
  bind(pointers_of(args_), binding);
  return binding;
}

void Call::bind(const GroupedFp8GemmPointers& pointers, Binding& binding) const {
  const auto replace = [](auto*& held, auto* given) {
    return given != nullptr && std::exchange(held, given) != given;
  };
  const auto box = [&](LaunchParam which) { return static_cast<u32>(launch_params_[which]); };
  const Driver& driver = device->driver();
  const auto k = static_cast<u64>(args_.k);
  const bool stores_by_tma = box(kStoreBuffers) != 0;
  GroupedFp8GemmPointers& held = binding.pointers;
  Params& p = binding.params;

  if (replace(held.a, pointers.a)) {
    TensorView a{.base = held.a,
                 .sizes = {k, p.m, 1},
                 .stride_bytes = {static_cast<u64>(args_.a_row_stride)},
                 .box = {kScaleBlock, box(kABoxRows), 1}};
    encode_tensor_map(driver, a, p.a);
    a.box[1] = kTallBoxRows;
    if (!stores_by_tma) encode_tensor_map(driver, a, p.a_tall);
  }
  if (replace(held.b, pointers.b)) {
    encode_tensor_map(
        driver,
        {.base = held.b,
         .sizes = {k, p.n, p.groups},
         .stride_bytes = {static_cast<u64>(args_.b_row_stride), static_cast<u64>(args_.b_group_stride)},
         .box = {kScaleBlock, box(kTileN), 1}},
        p.b);
  }
  if (replace(held.d, pointers.d) && stores_by_tma) {
    encode_tensor_map(driver,
                      {.base = held.d,
                       .type = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                       .sizes = {p.n, p.m, 1},
                       .stride_bytes = {static_cast<u64>(args_.d_row_stride) * sizeof(kernels::u16)},
                       .box = {kStoreColumns, kStoreRows, 1}},
                      p.d);
  }
  replace(held.a_scales, pointers.a_scales);
  replace(held.b_scales, pointers.b_scales);
  replace(held.m_indices, pointers.m_indices);
  replace(held.status, pointers.status);
  p.labels = held.m_indices;
  p.status = held.status;
  p.a_scales = held.a_scales;
  p.b_scales = held.b_scales;
  p.out = static_cast<kernels::u16*>(held.d);
  const bool scales_aligned = reinterpret_cast<std::uintptr_t>(held.a_scales) % 16 == 0;
  p.a_scale_runs = scales_aligned ? scale_runs(args_, p.k_blocks) : ScaleRuns::kNone;
}

}  // namespace ingot::ops::grouped_fp8_gemm
