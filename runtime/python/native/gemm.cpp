// The grouped GEMM on tensors.
#include "runtime/base/error.h"
#include "runtime/python/native/gemm_tensors.h"
#include "runtime/python/native/layouts.h"
#include "runtime/python/native/origins.h"
#include "runtime/python/native/values.h"

namespace ingot::python {
namespace {

using Handle = nb::handle;

struct PreparedGemm {
  // Each launch reads every tensor afresh, since one may have been given other storage.
  void launch(Handle a, Handle b, Handle a_scale, Handle b_scale, Handle m_indices, Handle out,
              Handle out_scale, Handle status) const {
    Operands operands(device);
    const GemmTensors given(operands, {a, b, a_scale, b_scale, m_indices, out, out_scale, status});
    given.require_like(tensors);
    Launch where;
    operands.place(where);
    in_terms_of_tensors<rethrow_for_tensors>([&] { call.launch(where.stream, given.pointers()); });
  }

  PreparedGroupedFp8Gemm call;
  GemmTensors tensors;
  int device;
};

template <bool kPrepare>
auto call_gemm(Runtime& runtime, Handle a, Handle b, Handle a_scale, Handle b_scale, Handle m_indices,
               Handle out, Handle out_scale, Handle status, Handle layout, Handle alignment,
               Handle valid_rows, Handle pdl, Handle max_sms, Handle batch_invariant, Handle program) {
  Operands operands;
  const GemmTensors tensors(operands, {a, b, a_scale, b_scale, m_indices, out, out_scale, status});
  GroupedFp8GemmArgs args = tensors.arguments(group_layout_of(layout));
  args.alignment = integer_of("alignment", alignment);
  if (!valid_rows.is_none()) args.valid_rows = integer_of("valid_rows", valid_rows);
  args.batch_invariant = integer_of("batch_invariant", batch_invariant) != 0;
  Launch launch = launch_options(pdl, max_sms, program);
  operands.place(launch);
  if constexpr (kPrepare) {
    return PreparedGemm{in_terms_of_tensors<rethrow_for_tensors>(
                            [&] { return prepare_grouped_fp8_gemm(runtime, args, launch); }),
                        tensors, launch.device};
  } else {
    in_terms_of_tensors<rethrow_for_tensors>([&] { grouped_fp8_gemm(runtime, args, launch); });
  }
}

}  // namespace

void bind_gemm(nb::module_& module, nb::class_<Runtime>& runtime) {
  nb::class_<PreparedGemm> prepared(module, "PreparedGemm");
  prepared.def_prop_ro("program", [](const PreparedGemm& self) { return python_text(self.call.program()); });
  define_taking_none<8>(prepared, "launch", &PreparedGemm::launch);
  define_taking_none<15>(runtime, "grouped_fp8_gemm", call_gemm<false>);
  define_taking_none<15>(runtime, "prepare_grouped_fp8_gemm", call_gemm<true>);
}

}  // namespace ingot::python
