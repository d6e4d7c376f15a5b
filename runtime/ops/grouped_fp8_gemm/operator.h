// The host side of grouped_fp8_gemm.
#pragma once

#include "ingot/grouped_fp8_gemm.h"
#include "kernels/grouped_fp8_gemm/params.h"
#include "runtime/ops/grouped_fp8_gemm/arguments.h"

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

// As the call gives them. Throws Error(invalid_argument).
FeatureValues features_of(const GroupedFp8GemmArgs& args);

// The kernel's argument, and the pointers that it holds.
struct Binding {
  kernels::grouped_fp8_gemm::Params params{};
  GroupedFp8GemmPointers pointers{};
};

class Call : public RoutedCall {
 public:
  using Pointers = GroupedFp8GemmPointers;

  Call(Engine& engine, const GroupedFp8GemmArgs& args, const Launch& launch, Nulls nulls = Nulls::refused);

  [[nodiscard]] Binding bound() const;
  void rebind(const Pointers& pointers, Binding& binding) const {
    check_pointers(pointers, epilogue_, Nulls::allowed);
    bind(pointers, binding);
    check_pointers(binding.pointers, epilogue_, Nulls::refused);
    check_overlaps(binding.pointers, layout_);
  }
  [[nodiscard]] const OperandLayout& layout() const { return layout_; }
  // Checks nothing, and encodes only the tensor maps whose pointer changes.
  void bind(const Pointers& pointers, Binding& binding) const;

 private:
  kernels::grouped_fp8_gemm::Params unbound_{};
  Pointers pointers_;
  Epilogue epilogue_;
  kernels::u64 k_;
  OperandLayout layout_;
  const int* launch_params_ = nullptr;
};

}  // namespace ingot::ops::grouped_fp8_gemm
