// The C API of the FP4 GEMM.
#include "runtime/api/c_boundary.h"

namespace ingot::c_api {
namespace {

static_assert(INGOT_ACTIVATIONS_BF16 == static_cast<int>(Activations::bf16) &&
              INGOT_ACTIVATIONS_FP16 == static_cast<int>(Activations::fp16) &&
              INGOT_FP4_BACKEND_INGOT == static_cast<int>(Fp4Backend::ingot) &&
              INGOT_FP4_BACKEND_CUBLASLT == static_cast<int>(Fp4Backend::cublaslt) &&
              INGOT_FP4_BACKEND_CUDNN == static_cast<int>(Fp4Backend::cudnn));

MmFp4Args mm_fp4_args_of(const ingot_mm_fp4_args* given) {
  const auto c = read_struct("args", given, kFirstMmFp4ArgsSize);
  return {
      .m = c.m,
      .n = c.n,
      .k = c.k,
      .a = {c.a, c.a_scales, static_cast<Fp4ScaleLayout>(c.a_scale_layout), c.a_scale_bytes, c.a_row_bytes},
      .b = {c.b, c.b_scales, static_cast<Fp4ScaleLayout>(c.b_scale_layout), c.b_scale_bytes, c.b_row_bytes},
      .d = c.d,
      .alpha = c.alpha,
      .format = static_cast<Fp4Format>(c.format),
      .activations = static_cast<Activations>(c.activations),
      .output_type = static_cast<InputType>(c.output_type),
      .d_row_stride = c.d_row_stride,
      .backend = static_cast<Fp4Backend>(c.backend),
      .workspace = c.workspace,
      .workspace_bytes = c.workspace_bytes,
      .batch_invariant = c.batch_invariant != 0};
}

MmFp4Pointers mm_fp4_pointers_of(const ingot_mm_fp4_pointers* given) {
  if (given == nullptr) return {};
  const auto c = read_struct("pointers", given, kFirstMmFp4PointersSize);
  return {c.a, c.a_scales, c.b, c.b_scales, c.d, c.alpha, c.workspace};
}

// An operand's fields are flat in C, so that they can grow: "a.scales" is "a_scales".
template <class Action>
auto with_flat_names(Action action) {
  try {
    return action();
  } catch (const Error& error) {
    std::string field(error.argument());
    if (!field.starts_with("a.") && !field.starts_with("b.")) throw;
    field[1] = '_';
    refuse(field, "{}", std::string_view(error.what()).substr(field.size() + 3));
  }
}

}  // namespace
}  // namespace ingot::c_api

using namespace ingot::c_api;

ingot_status ingot_mm_fp4(ingot_runtime* runtime, int32_t device, CUstream_st* stream,
                          const ingot_mm_fp4_args* args, const ingot_launch_options* options) {
  return guarded([&] {
    with_flat_names(
        [&] { mm_fp4(runtime_of(runtime), mm_fp4_args_of(args), launch_of(device, stream, options)); });
  });
}

ingot_status ingot_mm_fp4_workspace_bytes(ingot_runtime* runtime, int32_t device,
                                          const ingot_mm_fp4_args* args, const ingot_launch_options* options,
                                          int64_t* bytes) {
  return guarded([&] {
    int64_t& result = required("bytes", bytes) = 0;
    result = with_flat_names([&] {
      return mm_fp4_workspace_bytes(runtime_of(runtime), mm_fp4_args_of(args),
                                    launch_of(device, nullptr, options));
    });
  });
}

ingot_status ingot_prepare_mm_fp4(ingot_runtime* runtime, int32_t device, const ingot_mm_fp4_args* args,
                                  const ingot_launch_options* options, ingot_prepared** prepared) {
  return give_prepared(prepared, [&] {
    return with_flat_names([&] {
      return prepare_mm_fp4(runtime_of(runtime), mm_fp4_args_of(args), launch_of(device, nullptr, options));
    });
  });
}

ingot_status ingot_launch_mm_fp4(const ingot_prepared* prepared, CUstream_st* stream,
                                 const ingot_mm_fp4_pointers* pointers) {
  return guarded([&] {
    with_flat_names(
        [&] { prepared_as<ingot::PreparedMmFp4>(prepared).launch(stream, mm_fp4_pointers_of(pointers)); });
  });
}
