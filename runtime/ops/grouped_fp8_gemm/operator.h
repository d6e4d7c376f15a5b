// The host side of grouped_fp8_gemm.
#pragma once

#include "kernels/grouped_fp8_gemm/params.h"
#include "runtime/ops/declared_call.h"

namespace ingot::ops::grouped_fp8_gemm {

extern const OperatorDefinition kDefinition;

// In the order of the manifest.
enum FeatureIndex : std::size_t {
  kM = Features::kFirstOfCall,
  kN,
  kK,
  kGroups,
  kAlignment,
  kScales,
  kLayout,
  kEpilogue,
  kBatchInvariant,
  kValidRows,
  kRowsPerGroup,
  kTiles,
};

// As the call gives them.
FeatureValues features_of(const GroupedFp8GemmArgs& args);

// The kernel's argument, and the arrays that its tensor maps were encoded for.
struct Binding {
  kernels::grouped_fp8_gemm::Params params{};
  const void* a = nullptr;
  const void* b = nullptr;
  const void* d = nullptr;
};

class Call : public DeclaredCall<Call, GroupedFp8GemmArgs, Binding, GroupedFp8GemmPointers> {
 public:
  Call(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused);

  [[nodiscard]] u32 tile_n() const { return tile_n_; }

  // Encodes only the tensor maps whose array has changed. With SwiGLU and a dense `a`, row i of the product
  // may take row `a_rows[i]` of it. Those indices are not checked, and a binding always has them or never.
  void bind(const Args& args, Binding& binding, const u32* a_rows = nullptr) const;

 private:
  void encode_maps(const Args& args, Binding& binding) const;

  const int* launch_params_ = nullptr;
  u32 tile_n_ = 0;
};

}  // namespace ingot::ops::grouped_fp8_gemm
