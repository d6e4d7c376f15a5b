// The grouped GEMM on tensors.
#include <optional>

#include "ingot/grouped_fp8_gemm.h"
#include "runtime/base/error.h"
#include "runtime/python/native/gil.h"
#include "runtime/python/native/tensor.h"
#include "runtime/python/native/values.h"

namespace ingot::python {
namespace {

struct GemmTensors {
  GemmTensors(Operands& operands, nb::handle of_a, nb::handle of_b, nb::handle of_a_scale,
              nb::handle of_b_scale, nb::handle of_m_indices, nb::handle of_out, nb::handle of_status)
      : a(operands.read("a", of_a)),
        b(operands.read("b", of_b)),
        a_scale(operands.read("a_scale", of_a_scale)),
        b_scale(operands.read("b_scale", of_b_scale)),
        m_indices(operands.read("m_indices", of_m_indices)),
        out(operands.read("out", of_out)) {
    if (of_status.is_none()) return;
    const Tensor word = operands.read("status", of_status);
    word.require(kInt32, 1);
    word.require_shape({1}, "of one word");
    status = word.as<std::uint32_t>();
  }

  Tensor a, b, a_scale, b_scale, m_indices, out;
  std::uint32_t* status = nullptr;
};

std::int64_t scale_blocks(std::int64_t size) { return (size + 127) / 128; }

void set_a_scale_layout(const Tensor& scales, GroupedFp8GemmArgs& args) {
  const auto [row_stride, block_stride] = std::pair(scales.strides[0], scales.strides[1]);
  const bool along_m = row_stride == 1 || !scales.steps(0);
  const bool along_k = block_stride == 1 || !scales.steps(1);
  const bool mn_major = along_m && (!scales.steps(1) || block_stride >= args.m);
  const bool k_major = along_k && (!scales.steps(0) || row_stride >= scales.shape[1]);
  if (!mn_major && !k_major) {
    refuse(scales.name, "must be row-major or column-major, but its shape is {} and its strides are {}",
           scales.describe(scales.shape), scales.describe(scales.strides));
  }
  args.a_scale_layout = mn_major ? ScaleLayout::mn_major : ScaleLayout::k_major;
  args.a_scale_stride = mn_major ? block_stride : row_stride;
}

ScaleLayout b_scale_layout(const Tensor& scales) {
  const std::int64_t per_group = scales.shape[1] * scales.shape[2];
  if (scales.has_strides(std::array{per_group, scales.shape[2], std::int64_t{1}}))
    return ScaleLayout::k_major;
  if (scales.has_strides(std::array{per_group, std::int64_t{1}, scales.shape[1]}))
    return ScaleLayout::mn_major;
  refuse(scales.name,
         "must be contiguous, as it is or with its last two dimensions swapped, but its strides are {}",
         scales.describe(scales.strides));
}

GroupedFp8GemmArgs gemm_args(const GemmTensors& t, nb::handle alignment, nb::handle valid_rows) {
  t.a.require(kE4M3, 2);
  t.b.require(kE4M3, 3);
  t.a_scale.require(kFloat32, 2);
  t.b_scale.require(kFloat32, 3);
  t.m_indices.require(kInt32, 1);
  t.out.require(kBFloat16, 2);
  GroupedFp8GemmArgs args{.m = t.a.shape[0],
                          .n = t.b.shape[1],
                          .k = t.a.shape[1],
                          .groups = t.b.shape[0],
                          .a = t.a.data,
                          .a_scales = t.a_scale.as<float>(),
                          .b = t.b.data,
                          .b_scales = t.b_scale.as<float>(),
                          .m_indices = t.m_indices.as<std::int32_t>(),
                          .d = t.out.data,
                          .alignment = integer_of("alignment", alignment),
                          .a_row_stride = t.a.strides[0],
                          .b_row_stride = t.b.strides[1],
                          .b_group_stride = t.b.strides[0],
                          .d_row_stride = t.out.strides[0],
                          .status = t.status};
  t.b.require_shape({args.groups, args.n, args.k}, "[groups, n, k]");
  t.a_scale.require_shape({args.m, scale_blocks(args.k)}, "[m, ceil(k / 128)]");
  t.b_scale.require_shape({args.groups, scale_blocks(args.n), scale_blocks(args.k)},
                          "[groups, ceil(n / 128), ceil(k / 128)]");
  t.m_indices.require_shape({args.m}, "[m]");
  t.out.require_shape({args.m, args.n}, "[m, n]");
  t.a.require_rows();
  t.b.require_rows();
  t.out.require_rows();
  t.m_indices.require_contiguous();
  set_a_scale_layout(t.a_scale, args);
  args.b_scale_layout = b_scale_layout(t.b_scale);
  if (!valid_rows.is_none()) args.valid_rows = integer_of("valid_rows", valid_rows);
  return args;
}

// The runtime names sizes, strides and pointers, but the caller gave tensors.
template <class Action>
auto in_terms_of_tensors(Action action) {
  constexpr auto kOwners =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"m", "a"},
                                                                    {"k", "a"},
                                                                    {"a_row_stride", "a"},
                                                                    {"n", "b"},
                                                                    {"groups", "b"},
                                                                    {"b_row_stride", "b"},
                                                                    {"b_group_stride", "b"},
                                                                    {"a_scales", "a_scale"},
                                                                    {"a_scale_stride", "a_scale"},
                                                                    {"b_scales", "b_scale"},
                                                                    {"d", "out"},
                                                                    {"d_row_stride", "out"}});
  try {
    const GilRelease release;
    return action();
  } catch (const Error& error) {
    for (const auto& [field, tensor] : kOwners) {
      if (error.argument() != field) continue;
      const std::string_view rule = std::string_view(error.what()).substr(field.size() + 3);
      if (field == "d" || field.ends_with("scales")) refuse(tensor, "{}", rule);

      refuse(tensor, "does not suit: its {} {}", field.substr(field.ends_with("_stride") ? 2 : 0), rule);
    }
    throw;
  }
}

using Handle = nb::handle;

void run_gemm(Runtime& runtime, Handle a, Handle b, Handle a_scale, Handle b_scale, Handle m_indices,
              Handle out, Handle status, Handle alignment, Handle valid_rows, Handle pdl, Handle max_sms,
              Handle program) {
  Operands operands;
  const GroupedFp8GemmArgs args =
      gemm_args({operands, a, b, a_scale, b_scale, m_indices, out, status}, alignment, valid_rows);
  Launch launch = launch_options(pdl, max_sms, program);
  operands.place(launch);
  in_terms_of_tensors([&] { grouped_fp8_gemm(runtime, args, launch); });
}

struct PreparedGemm {
  // Each launch reads every tensor afresh, since one may have been given other storage.
  void launch(Handle a, Handle b, Handle a_scale, Handle b_scale, Handle m_indices, Handle out,
              Handle status) const {
    Operands operands(device);
    const GemmTensors t(operands, a, b, a_scale, b_scale, m_indices, out, status);
    for (const auto which : {&GemmTensors::a, &GemmTensors::b, &GemmTensors::a_scale, &GemmTensors::b_scale,
                             &GemmTensors::m_indices, &GemmTensors::out}) {
      (t.*which).require_like(tensors.*which);
    }
    Launch where;
    operands.place(where);
    in_terms_of_tensors([&] {
      call.launch(where.stream, {t.a.data, t.a_scale.as<float>(), t.b.data, t.b_scale.as<float>(),
                                 t.m_indices.as<std::int32_t>(), t.out.data, t.status});
    });
  }

  PreparedGroupedFp8Gemm call;
  GemmTensors tensors;
  int device;
};

PreparedGemm prepare_gemm(Runtime& runtime, Handle a, Handle b, Handle a_scale, Handle b_scale,
                          Handle m_indices, Handle out, Handle status, Handle alignment, Handle valid_rows,
                          Handle pdl, Handle max_sms, Handle program) {
  Operands operands;
  const GemmTensors tensors(operands, a, b, a_scale, b_scale, m_indices, out, status);
  const GroupedFp8GemmArgs args = gemm_args(tensors, alignment, valid_rows);
  Launch launch = launch_options(pdl, max_sms, program);
  operands.place(launch);
  return {in_terms_of_tensors([&] { return prepare_grouped_fp8_gemm(runtime, args, launch); }), tensors,
          launch.device};
}

}  // namespace

void bind_gemm(nb::module_& module, nb::class_<Runtime>& runtime) {
  nb::class_<PreparedGemm> prepared(module, "PreparedGemm");
  prepared.def_prop_ro("program", [](const PreparedGemm& self) { return python_text(self.call.program()); });
  define_taking_none<7>(prepared, "launch", &PreparedGemm::launch);
  define_taking_none<12>(runtime, "grouped_fp8_gemm", run_gemm);
  define_taking_none<12>(runtime, "prepare_grouped_fp8_gemm", prepare_gemm);
}

}  // namespace ingot::python
