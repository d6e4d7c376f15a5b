#include "runtime/ops/grouped_fp8_gemm/operator.h"

#include <algorithm>
#include <utility>

#include "runtime/driver/tensor_map.h"

namespace ingot::ops::grouped_fp8_gemm {
namespace {

using kernels::ceil_div;
using kernels::u32;
using kernels::u64;
using namespace kernels::grouped_fp8_gemm;

static_assert(kStatusLabelOutOfRange == kLabelOutOfRange && kStatusLabelMisplaced == kLabelMisplaced);

enum LaunchParam : std::size_t { kTileN, kABoxRows, kATallRows, kTmaStore };
constexpr std::array<std::string_view, 4> kLaunchParams = {"TILE_N", "A_BOX_ROWS", "A_TALL_ROWS",
                                                           "TMA_STORE"};

// A choice's index in the manifest is its enumerator's value.
template <class Enum>
constexpr double choice(Enum value) {
  return static_cast<int>(value);
}

void complete_features(FeatureValues& values) {
  const double m = values[kM];
  if (values[kEpilogue] == choice(Epilogue::swiglu) && std::fmod(values[kN], 2 * kScaleBlock) != 0) {
    refuse("n", "must be a multiple of 256 for SwiGLU, not {}", format_number(values[kN]));
  }
  if (values[kLayout] == choice(GroupLayout::masked) &&
      std::floor(m / values[kGroups]) * values[kGroups] != m) {
    refuse("m", "must be a multiple of the {} groups in the masked layout, not {}",
           format_number(values[kGroups]), format_number(m));
  }
  if (values[kLayout] != choice(GroupLayout::contiguous)) {
    // Each expert's first row is known, so any program that takes the layout can start a tile there.
    values[kAlignment] = kScaleBlock;
    if (std::isnan(values[kValidRows])) values[kValidRows] = m;
  } else if (std::isnan(values[kValidRows])) {
    // A caller that cannot ask the device sizes M for the worst case, in which each group wastes
    // alignment - 1 rows; undoing that recovers the rows. A tighter M has at least one per segment.
    const double after_worst_padding = m - values[kGroups] * (values[kAlignment] - 1);
    values[kValidRows] = std::max(after_worst_padding, std::ceil(m / values[kAlignment]));
  }
  values[kValidRows] = std::min(values[kValidRows], m);
  values[kRowsPerGroup] = values[kValidRows] / values[kGroups];
  values[kTiles] = std::min(values[kValidRows], values[kGroups]) * std::ceil(values[kRowsPerGroup] / 128) *
                   std::ceil(values[kN] / 128);
}

}  // namespace

const OperatorDefinition kDefinition = {"kernels/grouped_fp8_gemm/manifest.json",
                                        "routes/grouped_fp8_gemm.json", complete_features, kLaunchParams};

FeatureValues features_of(const GroupedFp8GemmArgs& args) {
  check_enumerations(args);
  FeatureValues values = unknown_features();
  values[kM] = static_cast<double>(args.m);
  values[kN] = static_cast<double>(args.n);
  values[kK] = static_cast<double>(args.k);
  values[kGroups] = static_cast<double>(args.groups);
  values[kAlignment] = static_cast<double>(args.alignment);
  values[kScales] = choice(args.scale_format);
  values[kLayout] = choice(args.layout);
  values[kEpilogue] = choice(args.epilogue);
  values[kBatchInvariant] = args.batch_invariant ? 1 : 0;
  if (args.valid_rows) values[kValidRows] = static_cast<double>(*args.valid_rows);
  return values;
}

Call::Call(Engine& engine, const GroupedFp8GemmArgs& args, const Launch& launch, Nulls nulls)
    : pointers_(pointers_of(args)), epilogue_(args.epilogue), k_(static_cast<u64>(args.k)) {
  const Operator& op = engine.registry().defined_by(kDefinition);
  const FeatureValues given = features_of(args);
  FeatureValues values = given;
  if (engine.settings().batch_invariant) values[kBatchInvariant] = 1;
  op.check_and_complete(values);
  check_launch(launch);
  if (args.m == 0) return;
  check_pointers(pointers_, epilogue_, nulls);
  layout_ = lay_out(args, unbound_);
  check_overlaps(pointers_, layout_);
  select(engine, op, given, values, launch);
  launch_params_ = op.launch_params[kernel->program().index].data();

  // No program cuts M finer than this, for aligned labels, but at each expert's first row.
  constexpr std::int64_t kFewestTileRows = 32;
  const std::int64_t most_row_tiles =
      ceil_div(args.m, kFewestTileRows) + (args.layout != GroupLayout::contiguous ? args.groups : 0);
  const std::int64_t cluster_columns = std::int64_t{launch_params_[kTileN]} * kernel->build().cluster;
  const std::int64_t most_clusters =
      std::min(most_row_tiles * ceil_div(args.n, cluster_columns), kernel->resident_clusters());
  grid = {device->persistent_blocks(kernel->build(), most_clusters, launch)};
}

Binding Call::bound() const {
  Binding binding{unbound_};
  bind(pointers_, binding);
  return binding;
}

void Call::bind(const GroupedFp8GemmPointers& pointers, Binding& binding) const {
  const auto replace = [](auto*& held, auto* given) {
    return given != nullptr && std::exchange(held, given) != given;
  };
  const auto param = [&](LaunchParam which) { return static_cast<u32>(launch_params_[which]); };
  const Driver& driver = device->driver();
  GroupedFp8GemmPointers& held = binding.pointers;
  Params& p = binding.params;

  if (replace(held.a, pointers.a)) {
    TensorView a{.base = held.a,
                 .sizes = {k_, p.m, 1},
                 .stride_bytes = {static_cast<u64>(layout_.a_row)},
                 .box = {kScaleBlock, param(kABoxRows), 1}};
    encode_tensor_map(driver, a, p.a);
    a.box[1] = param(kATallRows);
    if (a.box[1] != 0) encode_tensor_map(driver, a, p.a_tall);
  }
  if (replace(held.b, pointers.b)) {
    encode_tensor_map(driver,
                      {.base = held.b,
                       .sizes = {k_, p.n, p.groups},
                       .stride_bytes = {static_cast<u64>(layout_.b_row), static_cast<u64>(layout_.b_group)},
                       .box = {kScaleBlock, std::min(param(kTileN), kScaleBlock), 1}},
                      p.b);
  }
  if (replace(held.d, pointers.d) && param(kTmaStore) != 0) {
    encode_tensor_map(driver,
                      {.base = held.d,
                       .type = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                       .sizes = {p.n, p.m, 1},
                       .stride_bytes = {p.out_row_bytes},
                       .box = {kStoreColumns, kStoreRows, 1}},
                      p.d);
  }
  replace(held.a_scales, pointers.a_scales);
  replace(held.b_scales, pointers.b_scales);
  replace(held.d_scales, pointers.d_scales);
  replace(held.m_indices, pointers.m_indices);
  replace(held.status, pointers.status);
  p.labels = held.m_indices;
  p.status = held.status;
  p.out = static_cast<kernels::u8*>(held.d);
  p.a_scales.words = static_cast<const u32*>(held.a_scales);
  p.b_scales.words = static_cast<const u32*>(held.b_scales);
  p.out_scales.words = static_cast<u32*>(held.d_scales);
  const bool scales_aligned = reinterpret_cast<std::uintptr_t>(held.a_scales) % 16 == 0;
  p.a_scale_runs = scales_aligned ? unbound_.a_scale_runs : ScaleRuns::kNone;
}

}  // namespace ingot::ops::grouped_fp8_gemm
