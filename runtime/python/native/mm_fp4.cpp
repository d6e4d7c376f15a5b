// The FP4 GEMM on tensors, with FlashInfer's options.
#include "runtime/base/error.h"
#include "runtime/python/native/mm_fp4_tensors.h"
#include "runtime/python/native/origins.h"
#include "runtime/python/native/values.h"
#include "runtime/python/native/workspace.h"

namespace ingot::python {
namespace fp4_gemm {
namespace {

using Handle = nb::handle;

Fp4Format format_of(Handle block_size, Handle use_nvfp4) {
  const bool nvfp4 = integer_of("use_nvfp4", use_nvfp4) != 0;
  const std::int64_t block = integer_of("block_size", block_size);
  if (nvfp4 && block != 16)
    refuse("block_size", "must be 16 with use_nvfp4=True, not {}; MXFP4 has 32 and use_nvfp4=False", block);
  if (!nvfp4 && block != 32)
    refuse("block_size", "must be 32 with use_nvfp4=False, not {}; NVFP4 has 16 and use_nvfp4=True", block);
  return nvfp4 ? Fp4Format::nvfp4 : Fp4Format::mxfp4;
}

Fp4ScaleLayout layout_of(std::string_view argument, Handle layout) {
  const std::string_view name = view_of(argument, layout);
  if (name == "128x4") return Fp4ScaleLayout::tiles_128x4;
  if (name == "8x4") return Fp4ScaleLayout::tiles_8x4;
  if (name == "linear") return Fp4ScaleLayout::linear;
  refuse(argument, R"(must be "128x4", "8x4" or "linear", not "{}")", name);
}

Fp4ScaleLayout a_layout_of(Activations activations, Handle use_8x4_sf_layout, Handle layout) {
  const bool use_8x4 = integer_of("use_8x4_sf_layout", use_8x4_sf_layout) != 0;
  const bool fp4 = activations == Activations::fp4;
  if (use_8x4 && !fp4) refuse("use_8x4_sf_layout", "is only for FP4 activations");
  if (layout.is_none()) {
    if (!fp4) return Fp4ScaleLayout::unstated;
    return use_8x4 ? Fp4ScaleLayout::tiles_8x4 : Fp4ScaleLayout::tiles_128x4;
  }
  const Fp4ScaleLayout stated = layout_of("a_scale_layout", layout);
  if (use_8x4 && stated != Fp4ScaleLayout::tiles_8x4)
    refuse("a_scale_layout", "contradicts use_8x4_sf_layout");
  return stated;
}

Fp4Backend backend_of(Handle backend) {
  const std::string_view name = view_of("backend", backend);
  if (name == "auto") return Fp4Backend::automatic;
  if (name == "ingot" || name == "cutlass") return Fp4Backend::ingot;
  if (name == "cublaslt") return Fp4Backend::cublaslt;
  if (name == "cudnn") return Fp4Backend::cudnn;
  refuse("backend", R"(must be "auto", "ingot", "cutlass", "cublaslt" or "cudnn", not "{}": {})", name,
         name == "trtllm" ? "its weights and their scales have shuffled rows, which no program here reads"
                          : "Ingot has no such back end");
}

struct PreparedProduct {
  // Each launch reads every tensor afresh, since one may have been given other storage.
  void launch(Handle a, Handle b, Handle a_descale, Handle b_descale, Handle alpha, Handle out,
              Handle of_workspace, Handle prepared_workspace) const {
    Operands operands(device);
    const MmFp4Tensors given(operands, {a, b, a_descale, b_descale, alpha, out});
    given.require_like(tensors);
    const Workspace workspace(operands, of_workspace.is_none() ? prepared_workspace : of_workspace, a,
                              workspace_bytes);
    MmFp4Pointers pointers = given.pointers();
    // The runtime keeps launches apart only on the workspace that it was prepared with.
    if (!of_workspace.is_none() || workspace.data() != workspace_data) pointers.workspace = workspace.data();
    Launch where;
    operands.place(where);
    in_terms_of_tensors<rethrow_for_fp4_tensors>([&] { call.launch(where.stream, pointers); });
  }

  PreparedMmFp4 call;
  MmFp4Tensors tensors;
  void* workspace_data;
  std::int64_t workspace_bytes;
  int device;
};

template <bool kPrepare>
auto multiply(Runtime& runtime, Handle a, Handle b, Handle a_descale, Handle b_descale, Handle alpha,
              Handle out, Handle of_workspace, Handle block_size, Handle use_nvfp4, Handle use_8x4_sf_layout,
              Handle a_scale_layout, Handle b_scale_layout, Handle backend, Handle enable_pdl, Handle max_sms,
              Handle batch_invariant, Handle program) {
  Operands operands;
  const MmFp4Tensors tensors(operands, {a, b, a_descale, b_descale, alpha, out});
  MmFp4Args args = tensors.arguments(format_of(block_size, use_nvfp4));
  args.a.scale_layout = a_layout_of(args.activations, use_8x4_sf_layout, a_scale_layout);
  args.b.scale_layout = layout_of("b_scale_layout", b_scale_layout);
  args.backend = backend_of(backend);
  args.batch_invariant = integer_of("batch_invariant", batch_invariant) != 0;
  if (!enable_pdl.is_none()) (void)integer_of("enable_pdl", enable_pdl);  // to refuse it under that name
  Launch launch = launch_options(enable_pdl, max_sms, program);
  operands.place(launch);
  args.workspace_bytes = in_terms_of_tensors<rethrow_for_fp4_tensors>(
      [&] { return mm_fp4_workspace_bytes(runtime, args, launch); });
  if constexpr (kPrepare) {
    if (!of_workspace.is_none())
      args.workspace = read_workspace(operands, of_workspace, args.workspace_bytes).data;
    return PreparedProduct{
        in_terms_of_tensors<rethrow_for_fp4_tensors>([&] { return prepare_mm_fp4(runtime, args, launch); }),
        tensors, args.workspace, args.workspace_bytes, launch.device};
  } else {
    const Workspace workspace(operands, of_workspace, a, args.workspace_bytes);
    args.workspace = workspace.data();
    in_terms_of_tensors<rethrow_for_fp4_tensors>([&] { mm_fp4(runtime, args, launch); });
  }
}

}  // namespace
}  // namespace fp4_gemm

void bind_mm_fp4(nb::module_& module, nb::class_<Runtime>& runtime) {
  using fp4_gemm::PreparedProduct;
  nb::class_<PreparedProduct> prepared(module, "PreparedMmFp4");
  prepared.def_prop_ro("program",
                       [](const PreparedProduct& self) { return python_text(self.call.program()); });
  prepared.def_ro("workspace_bytes", &PreparedProduct::workspace_bytes);
  define_taking_none<8>(prepared, "launch", &PreparedProduct::launch);
  define_taking_none<17>(runtime, "mm_fp4", fp4_gemm::multiply<false>);
  define_taking_none<17>(runtime, "prepare_mm_fp4", fp4_gemm::multiply<true>);
}

}  // namespace ingot::python
