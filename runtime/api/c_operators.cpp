// The C API of the operators.
#include <array>

#include "runtime/api/c_boundary.h"
#include "runtime/catalog/signature.h"

namespace ingot::c_api {
namespace {

static_assert(INGOT_CURRENT_DEVICE == kCurrentDevice &&
              INGOT_MN_MAJOR == static_cast<int>(ScaleLayout::mn_major) &&
              INGOT_UE8M0 == static_cast<int>(ScaleFormat::ue8m0) &&
              INGOT_INDPTR == static_cast<int>(GroupLayout::indptr) &&
              INGOT_SWIGLU == static_cast<int>(Epilogue::swiglu) &&
              INGOT_LABEL_OUT_OF_RANGE == kStatusLabelOutOfRange &&
              INGOT_LABEL_MISPLACED == kStatusLabelMisplaced);

GroupedFp8GemmArgs gemm_args_of(const ingot_grouped_fp8_gemm_args* given) {
  const auto c = read_struct("args", given, kFirstGemmArgsSize);
  GroupedFp8GemmArgs args{.m = c.m,
                          .n = c.n,
                          .k = c.k,
                          .groups = c.groups,
                          .a = c.a,
                          .a_scales = c.a_scales,
                          .b = c.b,
                          .b_scales = c.b_scales,
                          .m_indices = c.m_indices,
                          .d = c.d,
                          .a_scale_layout = static_cast<ScaleLayout>(c.a_scale_layout),
                          .b_scale_layout = static_cast<ScaleLayout>(c.b_scale_layout),
                          .a_scale_stride = c.a_scale_stride,
                          .a_row_stride = c.a_row_stride,
                          .b_row_stride = c.b_row_stride,
                          .b_group_stride = c.b_group_stride,
                          .d_row_stride = c.d_row_stride,
                          .status = c.status,
                          .scale_format = static_cast<ScaleFormat>(c.scale_format),
                          .b_scales_per_row = c.b_scales_per_row != 0,
                          .layout = static_cast<GroupLayout>(c.layout),
                          .epilogue = static_cast<Epilogue>(c.epilogue),
                          .d_scales = c.d_scales,
                          .d_scale_layout = static_cast<ScaleLayout>(
                              std::clamp<std::int64_t>(c.d_scale_layout, INT32_MIN, INT32_MAX)),
                          .d_scale_stride = c.d_scale_stride,
                          .a_scale_group_stride = c.a_scale_group_stride,
                          .d_scale_group_stride = c.d_scale_group_stride,
                          .batch_invariant = c.batch_invariant != 0};
  if (c.alignment != 0) args.alignment = c.alignment;
  if (c.valid_rows != 0) args.valid_rows = c.valid_rows;
  return args;
}

GroupedFp8GemmPointers gemm_pointers_of(const ingot_grouped_fp8_gemm_pointers* given) {
  if (given == nullptr) return {};
  const auto c = read_struct("pointers", given, kFirstGemmPointersSize);
  return {c.a, c.a_scales, c.b, c.b_scales, c.m_indices, c.d, c.status, c.d_scales};
}

// On the stack, since a warm call allocates nothing.
class ConvertedArguments {
 public:
  ConvertedArguments(const ingot_argument* given, std::size_t count) : count_(count) {
    if (count > kMaxParameters) refuse("count", "must be at most {}, not {}", kMaxParameters, count);
    if (count > 0) std::transform(&required("arguments", given), given + count, arguments_.begin(), convert);
  }

  [[nodiscard]] ArgumentList list() const { return ArgumentList(arguments_.data(), count_); }

 private:
  static Argument convert(const ingot_argument& c) {
    const std::string_view name = text_or_empty(c.name);
    switch (c.kind) {
      case INGOT_POINTER: return {name, c.value.pointer};
      case INGOT_INTEGER: return {name, c.value.integer};
      case INGOT_REAL: return {name, c.value.real};
      case INGOT_CHOICE: return {name, text_or_empty(c.value.choice)};
      default:
        refuse(name.empty() ? "arguments" : name,
               "has the kind {}, which is none of INGOT_POINTER to INGOT_CHOICE", c.kind);
    }
  }

  std::array<Argument, kMaxParameters> arguments_;
  std::size_t count_;
};

}  // namespace
}  // namespace ingot::c_api

using namespace ingot::c_api;

const char* ingot_prepared_program(const ingot_prepared* prepared) {
  if (prepared == nullptr) return "";
  return std::visit([](const ingot::PreparedCall& call) { return call.program().data(); }, prepared->call);
}

void ingot_prepared_destroy(ingot_prepared* prepared) { delete prepared; }

ingot_status ingot_grouped_fp8_gemm(ingot_runtime* runtime, int32_t device, CUstream_st* stream,
                                    const ingot_grouped_fp8_gemm_args* args,
                                    const ingot_launch_options* options) {
  return guarded(
      [&] { grouped_fp8_gemm(runtime_of(runtime), gemm_args_of(args), launch_of(device, stream, options)); });
}

ingot_status ingot_prepare_grouped_fp8_gemm(ingot_runtime* runtime, int32_t device,
                                            const ingot_grouped_fp8_gemm_args* args,
                                            const ingot_launch_options* options, ingot_prepared** prepared) {
  return give_prepared(prepared, [&] {
    return prepare_grouped_fp8_gemm(runtime_of(runtime), gemm_args_of(args),
                                    launch_of(device, nullptr, options));
  });
}

ingot_status ingot_launch_grouped_fp8_gemm(const ingot_prepared* prepared, CUstream_st* stream,
                                           const ingot_grouped_fp8_gemm_pointers* pointers) {
  return guarded([&] {
    prepared_as<ingot::PreparedGroupedFp8Gemm>(prepared).launch(stream, gemm_pointers_of(pointers));
  });
}

ingot_status ingot_call_operator(ingot_runtime* runtime, int32_t device, CUstream_st* stream, const char* op,
                                 const ingot_argument* arguments, size_t count,
                                 const ingot_launch_options* options) {
  return guarded([&] {
    call_operator(runtime_of(runtime), text_or_empty(op), ConvertedArguments(arguments, count).list(),
                  launch_of(device, stream, options));
  });
}

ingot_status ingot_prepare_operator(ingot_runtime* runtime, int32_t device, const char* op,
                                    const ingot_argument* arguments, size_t count,
                                    const ingot_launch_options* options, ingot_prepared** prepared) {
  return give_prepared(prepared, [&] {
    return prepare_operator(runtime_of(runtime), text_or_empty(op),
                            ConvertedArguments(arguments, count).list(), launch_of(device, nullptr, options));
  });
}

ingot_status ingot_launch_operator(const ingot_prepared* prepared, CUstream_st* stream,
                                   const ingot_argument* arguments, size_t count) {
  return guarded([&] {
    prepared_as<ingot::PreparedOperator>(prepared).launch(stream,
                                                          ConvertedArguments(arguments, count).list());
  });
}
