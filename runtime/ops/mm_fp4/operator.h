// The host side of mm_fp4.
#pragma once

#include <variant>

#include "runtime/ops/mm_fp4/blackwell.h"
#include "runtime/ops/mm_fp4/conversion.h"
#include "runtime/ops/mm_fp4/hopper.h"
#include "runtime/ops/mm_fp4/library.h"
#include "runtime/ops/mm_fp4/weight_only.h"

namespace ingot::ops::mm_fp4 {

extern const OperatorDefinition kDefinition;

// In the order of the manifest.
enum FeatureIndex : std::size_t {
  kM = Features::kFirstOfCall,
  kN,
  kK,
  kFormat,
  kActivations,
  kOutput,
  kBackend,
  kBatchInvariant,
  kTiles
};

// The helper kernels count an array's pieces in 32 bits.
void check_size(std::string_view name, std::int64_t rows, std::int64_t columns);

FeatureValues features_of(const MmFp4Args& args);

class Call : public DeclaredCall<Call, MmFp4Args, Operands, MmFp4Pointers> {
 public:
  // With `sizing`, the workspace need not be given, so that its size can be asked for.
  Call(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused,
       bool sizing = false);

  static void bind(const Args& args, Operands& operands);
  void launch(const Operands& operands, const Launch& launch) const;
  [[nodiscard]] std::int64_t workspace_bytes() const { return static_cast<std::int64_t>(parts_.bytes()); }
  [[nodiscard]] bool uses_prepared_workspace(const Pointers& pointers) const {
    return pointers.workspace == nullptr && parts_.bytes() != 0;
  }

 private:
  using Design = std::variant<FewRows, SomeRows, ManyRows, BlockScaled, WeightOnly, LibraryMatmul>;

  struct Steps {
    Design design;
    Conversion a;
    Conversion b;
  };

  [[nodiscard]] Design design_of(const Shape& shape) const;

  Problem problem_;
  Parts parts_;
  std::optional<Steps> steps_;
};

}  // namespace ingot::ops::mm_fp4
