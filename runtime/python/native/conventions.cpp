#include "runtime/python/native/conventions.h"

namespace ingot::python {
namespace {

// DeepGEMM packs words for each of the weights' rows.
bool has_words_for_each_row(const Tensor& scales, const Tensor& weights) {
  return scales.dtype == kInt32 && scales.shape[1] == weights.shape[1];
}

void check_expert_map(const Tensor& map) {
  if (map.given && map.empty) refuse(map.name, "must not be empty");
}

// The layout decides where each FP4 scale lies, so any shape will do.
void flatten(Tensor& tensor) { tensor.reshape({tensor.elements()}); }

void adapt_fp4_rows(Reader& tensors) {
  flatten(tensors["scales"]);
  tensors["global_scale"].reshape({1});
}

// FlashInfer takes `weight.T` and `scales.T`. A contiguous matrix could be either the scales or a copy of
// their transpose, which has other bytes.
void transpose_fp4_weights(Tensor& b, Tensor& scales) {
  b.require_dimensions(2);
  if ((b.steps(0) && b.strides[0] != 1) || (b.steps(1) && b.strides[1] < b.shape[0]))
    b.refuse_strides("must be the transposed view, weight.T, of rows [n, k / 2]");
  b.transpose();
  if (scales.dimensions != 2) return;
  if (!scales.has_strides(std::array{std::int64_t{1}, scales.shape[0]}))
    scales.refuse_strides("must be flat, or the transposed view, scales.T, of contiguous scales");
  scales.transpose();
}

// In a batch of one, a single word counts as the token's own. The draw is the same, and it can be advanced.
void adapt_random_state(Reader& tensors, std::int64_t batch, auto& args) {
  const auto per_token = [&](const Tensor& words) {
    return words.given && (words.shape[0] != 1 || batch == 1);
  };
  args.seed.per_token = per_token(tensors["seed"]);
  args.offset.per_token = per_token(tensors["offset"]);
  if (args.advance_offsets && !args.offset.per_token)
    refuse("advance_offsets", "needs 'offset' to be a tensor of the shape [batch] = [{}]", batch);
}

// Any type will do, unless it would give the codes another meaning.
void view_as_bytes(Tensor& tensor) {
  if (!tensor.given) return;
  if (tensor.dtype.code >= kDLFloat8_e3m4 && tensor.dtype.code <= kDLFloat8_e8m0fnu)
    tensor.require(kE4M3, tensor.dimensions);
  flatten(tensor);
  tensor.shape[0] *= tensor.dtype.bits * tensor.dtype.lanes / 8;
  tensor.strides[0] = 1;
  tensor.dtype = kBytes;
}

// FlashInfer's callers may give a buffer of bytes that is longer than the call needs.
void trim(Tensor& bytes, std::int64_t needed) { bytes.shape[0] = std::min(bytes.shape[0], needed); }

// From an int32 tensor's first element to the end of its storage; 0 if its framework does not say.
std::int64_t room_of(nb::handle words) {
  if (!nb::hasattr(words, "untyped_storage")) return 0;
  return nb::cast<std::int64_t>(words.attr("untyped_storage")().attr("nbytes")()) -
         4 * nb::cast<std::int64_t>(words.attr("storage_offset")());
}

// DeepGEMM's layout of packed scales, as a flat array. The last column's padding is left out if the storage
// ends before it, as that of empty_strided() does.
void flatten_packed_words(Tensor& words, nb::handle object, std::int64_t tokens) {
  const std::int64_t padded = ops::parts_of(tokens, 4) * 4;
  words.require(kInt32, 2);
  if (words.shape[0] != tokens)
    refuse(words.name, "must have the shape [tokens, ceil(groups / 4)], not {}", describe(words.sizes()));
  if (!words.has_strides(std::array<std::int64_t, 2>{1, padded}))
    words.refuse_strides(fmt::format("must have the strides [1, {}]", padded));
  std::int64_t length = padded * words.shape[1];
  if (padded != tokens && room_of(object) < length * 4) length -= padded - tokens;
  words.dimensions = 1;
  words.shape = {length};
  words.strides = {1};
}

}  // namespace

void adapt(Reader& tensors, GroupedFp8GemmArgs& args) {
  const Tensor& a = tensors["a"];
  const Tensor& b = tensors["b"];
  args.m = args.layout == GroupLayout::masked ? b.shape[0] * a.shape[1] : a.shape[0];
  args.epilogue = tensors["d_scales"].given ? Epilogue::swiglu : Epilogue::none;
  args.b_scales_per_row = has_words_for_each_row(tensors["b_scales"], b);
}

void adapt(Reader& tensors, MoeLayerArgs& args) {
  check_expert_map(tensors["expert_map"]);
  args.weight_scales_per_row = has_words_for_each_row(tensors["gate_up_scales"], tensors["gate_up"]);
}

void adapt(Reader& tensors, LinearArgs& args) {
  if (!args.x_in_fp8) tensors.type(0, args.type, {InputType::bf16, InputType::fp16});
}

void adapt(Reader& tensors, MoeBlockArgs& /*args*/) { check_expert_map(tensors["expert_map"]); }
void adapt(Reader& tensors, MoeDispatchArgs& /*args*/) { check_expert_map(tensors["expert_map"]); }

// Quantising and quantising again are two functions in Python, so it is `x` that is at fault.
void adapt(Reader& tensors, QuantizeFp8BlocksArgs& /*args*/) {
  const Tensor& x = tensors["x"];
  if (tensors["x_scales"].given) return x.require(kE4M3, x.dimensions);
  if (x.dtype == kE4M3) refuse("x", "must be bfloat16, float16 or float32, not {}", name_of(kE4M3));
}

void adapt(Reader& tensors, QuantizeFp4Args& /*args*/) { adapt_fp4_rows(tensors); }
void adapt(Reader& tensors, QuantizeMxfp8Args& /*args*/) { flatten(tensors["scales"]); }
void adapt(Reader& tensors, DequantizeFp4Args& /*args*/) { adapt_fp4_rows(tensors); }

void adapt(Reader& tensors, ConvertFp4ScalesArgs& /*args*/) {
  const std::int64_t groups = tensors["from"].dimensions == 3 ? tensors["from"].shape[0] : 1;
  if (groups == 0) refuse("from", "must have at least one group");
  for (Tensor* scales : {&tensors["from"], &tensors["to"]})
    scales->reshape({groups, scales->elements() / groups});
}

void adapt(Reader& tensors, MmFp4Args& args) {
  transpose_fp4_weights(tensors["b"], tensors["b.scales"]);
  for (Tensor* scales : {&tensors["a.scales"], &tensors["b.scales"]}) {
    flatten(*scales);
    // FlashInfer lets MXFP4's scales be typed as E4M3 too.
    if (scales->dtype == kE4M3) scales->dtype = kBytes;
  }
  tensors["alpha"].reshape({1});
  if (tensors["a.scales"].given && args.a.scale_layout == Fp4ScaleLayout::unstated)
    args.a.scale_layout = Fp4ScaleLayout::tiles_128x4;
}

void adapt(Reader& tensors, SampleArgs& args) {
  Tensor& indices = tensors["indices"];
  const Tensor& ids = indices.given ? indices : tensors["tokens"];
  if (ids.dtype != kInt32 && ids.dtype != kInt64)
    refuse(ids.name, "must be int32 or int64, not {}", name_of(ids.dtype));
  args.wide_ids = ids.dtype == kInt64;
  // An empty tensor's pointer is null, which the runtime would take for a draw from every row.
  static std::int64_t no_indices;
  if (indices.given && indices.empty) indices.data = &no_indices;
  adapt_random_state(tensors, (indices.given ? indices : tensors["input"]).shape[0], args);
}

void adapt(Reader& tensors, ChainArgs& args) {
  adapt_random_state(tensors, tensors["draft_probabilities"].shape[0], args);
}

void adapt(Reader& tensors, StepArgs& args) { adapt_random_state(tensors, tensors["tokens"].shape[0], args); }

// As in FlashInfer, only the input's shape matters.
void adapt(Reader& tensors, AllreduceFusionArgs& args) {
  using enum AllreducePattern;
  const Tensor& input = tensors["input"];
  input.require_dimensions(2);
  const std::int64_t tokens = input.shape[0];
  const std::int64_t hidden = input.shape[1];
  for (const std::string_view name : {"residual_in", "allreduce_out", "residual_out", "norm_out"})
    tensors[name].reshape({tokens, hidden});
  tensors["gamma"].reshape({hidden});
  tensors["scale_factor"].reshape({1});

  const bool fp4 = args.pattern == nvfp4 || args.pattern == norm_and_nvfp4;
  view_as_bytes(tensors["quant_out"]);
  const std::int64_t row_bytes = fp4 ? hidden / 2 : hidden;
  trim(tensors["quant_out"], tokens * row_bytes);
  tensors["quant_out"].reshape({tokens, row_bytes});
  Tensor& scales = tensors["scale_out"];
  if (!scales.given) return;
  if (args.pattern == group_fp8 || args.pattern == norm_and_group_fp8) {
    flatten_packed_words(scales, tensors.object("scale_out"), tokens);
  } else if (!fp4) {
    scales.require(kFloat32, scales.dimensions);
  }
  view_as_bytes(scales);
  if (args.pattern == token_fp8 || args.pattern == norm_and_token_fp8) trim(scales, 4 * tokens);
  // Other sizes are refused later, under their own names.
  if (fp4 && hidden > 0 && hidden % 16 == 0 && hidden <= 1 << 20 && tokens <= 1 << 24)
    trim(scales, fp4_scale_bytes(Fp4Format::nvfp4, args.scale_layout, tokens, hidden));
}

}  // namespace ingot::python
