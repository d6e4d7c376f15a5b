// A whole layer of experts: dispatch, the gate and up GEMM with SwiGLU, the down GEMM, and combine.
#pragma once

#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "runtime/ops/moe/routing.h"

namespace ingot::ops::moe {

// Where the steps' operands lie in the workspace, in bytes.
struct WorkspaceMap {
  // Checks all that it depends on. Throws Error(invalid_argument).
  explicit WorkspaceMap(const MoeLayerArgs& args);

  // The quantised tokens, and once they have been read, the down projection's result.
  std::int64_t wide_rows;
  std::int64_t token_scales;
  std::int64_t activated;
  std::int64_t activated_scales;
  std::int64_t m_indices;
  std::int64_t slot_rows;
  std::int64_t bytes = 0;
};

class LayerCall : public RoutedCall {
 public:
  using Pointers = MoeLayerPointers;

  struct Binding {
    grouped_fp8_gemm::Binding gate_up;
    grouped_fp8_gemm::Binding down;
    DispatchParams dispatch;
    CombineParams combine;
    Pointers pointers;
  };

  LayerCall(Engine& engine, const MoeLayerArgs& args, const Launch& launch, Nulls nulls = Nulls::refused);

  [[nodiscard]] Binding bound() const;
  void rebind(const Pointers& pointers, Binding& binding) const;
  void launch(const Binding& binding, const Launch& launch) const;
  static bool uses_prepared_workspace(const Pointers& pointers) { return pointers.workspace == nullptr; }

 private:
  struct Steps {  // NOLINT(clang-analyzer-optin.performance.Padding): checked in the order that they run
    DispatchCall dispatch;
    grouped_fp8_gemm::Call gate_up;
    grouped_fp8_gemm::Call down;
    CombineCall combine;
  };

  void check(const Pointers& pointers, Nulls nulls) const;
  void check_apart(const Pointers& pointers) const;
  // Gives each step its share of binding.pointers.
  void hand_out(Binding& binding) const;

  WorkspaceMap map_;
  Pointers pointers_;
  ExpertIdType id_type_;
  std::int64_t global_experts_;
  std::optional<Steps> steps_;
};

}  // namespace ingot::ops::moe
