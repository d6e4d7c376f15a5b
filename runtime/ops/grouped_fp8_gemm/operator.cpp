#include "runtime/ops/grouped_fp8_gemm/operator.h"

#include <algorithm>
#include <utility>

#include "runtime/driver/tensor_map.h"
#include "runtime/ops/activation.h"
#include "runtime/ops/grouped_fp8_gemm/split_k.h"

namespace ingot::ops::grouped_fp8_gemm {
namespace {

using namespace kernels::grouped_fp8_gemm;

static_assert(kStatusLabelOutOfRange == kLabelOutOfRange && kStatusLabelMisplaced == kLabelMisplaced);
static_assert(static_cast<Layout>(GroupLayout::masked) == Layout::kMasked &&
              static_cast<Layout>(GroupLayout::indptr) == Layout::kIndptr);

enum LaunchParam : std::size_t { kTileN, kABoxRows, kATallRows, kTmaStore, kTileM, kSplitK };
constexpr std::array<std::string_view, 6> kLaunchParams = {"TILE_N",    "A_BOX_ROWS", "A_TALL_ROWS",
                                                           "TMA_STORE", "TILE_M",     "SPLIT_K"};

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

// Of the rows of A or of D.
template <class Word>
ScaleArray<Word> row_scales(const Params& p, Word* words, ScaleLayout layout, std::int64_t stride,
                            std::int64_t group_stride) {
  const WordStrides strides(layout, stride);
  return {words, p.layout == Layout::kMasked ? group_stride - std::int64_t{p.most_rows} * strides.row : 0,
          strides.row, strides.word};
}

void bind_weight_scales(const GroupedFp8GemmArgs& args, Params& p) {
  const u32 rows = args.b_scales_per_row ? p.n : ceil_div(p.n, kScaleBlock);
  const WordStrides strides(args.b_scale_layout,
                            args.b_scale_layout == ScaleLayout::k_major ? p.scale_words : rows);
  p.b_scales = {static_cast<const u32*>(args.b_scales), std::int64_t{rows} * p.scale_words,
                strides.row * (args.b_scales_per_row ? kScaleBlock : 1), strides.word};
  p.b_scale_row_step = args.b_scales_per_row ? strides.row : 0;
}

ScaleRuns scale_runs(const GroupedFp8GemmArgs& args, const Params& p) {
  if (reinterpret_cast<std::uintptr_t>(args.a_scales) % 16 != 0) return ScaleRuns::kNone;
  if (args.a_scale_layout == ScaleLayout::mn_major) {
    return p.a_scales.word_stride % 4 == 0 ? ScaleRuns::kAlongM : ScaleRuns::kNone;
  }
  const bool in_fours = p.packed == 0 && p.k_blocks % 4 == 0 && p.a_scales.row_stride % 4 == 0 &&
                        p.a_scales.expert_stride % 4 == 0;
  return in_fours ? ScaleRuns::kAlongK : ScaleRuns::kNone;
}

}  // namespace

const OperatorDefinition kDefinition = {"kernels/grouped_fp8_gemm/manifest.json",
                                        "routes/grouped_fp8_gemm.json",
                                        complete_features,
                                        kLaunchParams,
                                        false,
                                        nullptr,
                                        nullptr,
                                        kSplitCosts};

FeatureValues features_of(const GroupedFp8GemmArgs& args) {
  FeatureValues values = features_from(args.m, args.n, args.k, args.groups, args.alignment, args.scale_format,
                                       args.layout, args.epilogue, args.batch_invariant);
  if (args.valid_rows) values[kValidRows] = static_cast<double>(*args.valid_rows);
  return values;
}

Call::Call(Engine& engine, const Args& args, const Launch& launch, Nulls nulls) : DeclaredCall(args) {
  args_.batch_invariant |= engine.settings().batch_invariant;
  Shape shape(engine, kDefinition, features_of(args_), launch);
  check_activation(args.act);
  if (args.act.activation == Activation::relu2)
    refuse("activation", "must have a gate here, which relu2 lacks");
  if (args.epilogue != Epilogue::swiglu && activation_of(args.act) != Activation::swiglu)
    refuse(args.act.activation != Activation::swiglu ? "activation" : "swiglu_limit",
           "needs the SwiGLU epilogue");
  check(args_, nulls);
  if (args.m == 0) return;
  if (args.b_scales_per_row && args.n * scale_words(args.scale_format, args.k) > std::int64_t{1} << 31)
    refuse("b_scales_per_row", "gives an expert more than 2^31 words");
  route(shape);
  launch_params_ = shape.op.launch_params[kernel->program().index].data();
  tile_n_ = static_cast<u32>(launch_params_[kTileN]);
  if (launch_params_[kSplitK] != 0) {
    const SplitPlan plan = plan_split(*this, shape.values, costs_of(shape), launch_params_[kTileM], launch);
    build.cluster = plan.splits;
    tile_n_ = plan.tile_n;
  }

  // No program cuts M finer than this, for aligned labels, but at each expert's first row.
  constexpr std::int64_t kFewestTileRows = 32;
  const std::int64_t most_row_tiles =
      ceil_div(args.m, kFewestTileRows) + (args.layout != GroupLayout::contiguous ? args.groups : 0);
  // The blocks of a cluster have columns of their own only on Hopper.
  const std::int64_t cluster_columns =
      std::int64_t{tile_n_} * (build.target == Target::sm_90a ? build.cluster : 1);
  const std::int64_t most_tiles = most_row_tiles * ceil_div(args.n, cluster_columns);
  grid = {device->persistent_blocks(build, std::min(most_tiles, kernel->resident_clusters(build.cluster)),
                                    launch)};
}

void Call::bind(const Args& args, Binding& binding, const u32* a_rows) const {
  const bool masked = args.layout == GroupLayout::masked;
  const bool swiglu = args.epilogue == Epilogue::swiglu;
  Params& p = binding.params;
  p.m = static_cast<u32>(args.m);
  p.n = static_cast<u32>(args.n);
  p.k_blocks = ceil_div(static_cast<u32>(args.k), kScaleBlock);
  p.tile_n = tile_n_;
  p.groups = static_cast<u32>(args.groups);
  p.alignment = masked ? p.m / p.groups : static_cast<u32>(args.alignment);
  p.most_rows = masked ? p.alignment : p.m;
  p.layout = static_cast<Layout>(args.layout);
  p.labels = args.m_indices;
  p.label_count = args.layout == GroupLayout::contiguous ? p.m : masked ? p.groups : p.groups + 1;
  p.status = args.status;
  p.packed = args.scale_format == ScaleFormat::ue8m0 ? 1 : 0;
  p.scale_words = static_cast<u32>(scale_words(args.scale_format, args.k));
  p.a_scales = row_scales(p, static_cast<const u32*>(args.a_scales), args.a_scale_layout, args.a_scale_stride,
                          args.a_scale_group_stride);
  p.a_scale_runs = scale_runs(args, p);
  bind_weight_scales(args, p);
  p.out = static_cast<u8*>(args.d);
  p.out_row_bytes = static_cast<u64>(args.d_row_stride) * (swiglu ? 1 : 2);
  if (swiglu) {
    p.gating = gating_of(args.act);
    p.gather = {a_rows, static_cast<const u8*>(args.a), static_cast<u32>(args.k)};
    p.out_scales = row_scales(p, static_cast<u32*>(args.d_scales), args.d_scale_layout, args.d_scale_stride,
                              args.d_scale_group_stride);
  }
  encode_maps(args, binding);
}

void Call::encode_maps(const Args& args, Binding& binding) const {
  const auto changed = [](const void*& held, const void* given) {
    return std::exchange(held, given) != given;
  };
  const auto param = [&](LaunchParam which) { return static_cast<u32>(launch_params_[which]); };
  const Driver& driver = device->driver();
  const auto k = static_cast<u64>(args.k);
  Params& p = binding.params;
  if (changed(binding.a, args.a)) {
    TensorView a{.base = args.a,
                 .sizes = {k, p.m, 1},
                 .stride_bytes = {static_cast<u64>(args.a_row_stride)},
                 .box = {kScaleBlock, param(kABoxRows), 1}};
    TensorView tall = a;
    tall.box[1] = param(kATallRows);
    if (tall.box[1] != 0) encode_tensor_map(driver, tall, p.a_tall);
    if (p.gather.rows != nullptr) {
      a.rank = 2;
      a.box[1] = 1;
    }
    encode_tensor_map(driver, a, p.a);
  }
  if (changed(binding.b, args.b)) {
    encode_tensor_map(
        driver,
        {.base = args.b,
         .sizes = {k, p.n, p.groups},
         .stride_bytes = {static_cast<u64>(args.b_row_stride), static_cast<u64>(args.b_group_stride)},
         .box = {kScaleBlock, std::min(tile_n_, kScaleBlock), 1}},
        p.b);
  }
  if (changed(binding.d, args.d) && param(kTmaStore) != 0) {
    encode_tensor_map(driver,
                      {.base = args.d,
                       .type = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                       .sizes = {p.n, p.m, 1},
                       .stride_bytes = {p.out_row_bytes},
                       .box = {kStoreColumns, kStoreRows, 1}},
                      p.d);
  }
}

}  // namespace ingot::ops::grouped_fp8_gemm

namespace ingot {

void grouped_fp8_gemm(Runtime& runtime, const GroupedFp8GemmArgs& args, const Launch& launch) {
  ops::run<ops::grouped_fp8_gemm::Call>(runtime, args, launch);
}

PreparedGroupedFp8Gemm prepare_grouped_fp8_gemm(Runtime& runtime, const GroupedFp8GemmArgs& args,
                                                const Launch& launch) {
  return ops::prepare<ops::grouped_fp8_gemm::Call>(runtime, args, launch);
}

}  // namespace ingot
