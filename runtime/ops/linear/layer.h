// A dense layer's call, whichever form its weights have.
#pragma once

#include "kernels/linear/params.h"
#include "kernels/moe_experts/fp4_matrix.h"
#include "runtime/ops/declared_call.h"
#include "runtime/ops/workspace.h"

namespace ingot::ops::linear {

// What the prologue leaves for the product.
struct WorkspaceMap : WorkspaceParts {
  explicit WorkspaceMap(const LinearArgs& layer)
      : in_fp8(layer.weight_type == InputType::e4m3),
        quantizes(in_fp8 && !layer.x_in_fp8),
        normalised(!in_fp8 && layer.norm.gamma != nullptr && layer.norm.norm_out == nullptr),
        rows(take(layer.m * layer.k *
                  (quantizes    ? 1
                   : normalised ? 2
                                : 0))),
        scales(take_words(quantizes ? layer.m * parts_of(layer.k, 128) : 0)),
        indptr(take_words(in_fp8 && layer.m != 0 ? 2 : 0)) {}

  bool in_fp8;
  bool quantizes;
  bool normalised;  // whether the rows are those of the norm
  std::int64_t rows;
  std::int64_t scales;
  std::int64_t indptr;
};

// In the order of the manifest.
enum class Packing { off, on, fp4 };

// Packed weights have the `weight_type` of the input.
struct Layer : LinearArgs {
  explicit Layer(const LinearArgs& args)
      : LinearArgs(args),
        weights(weight_type != InputType::e4m3    ? WeightFormat::bf16
                : scaling == WeightScaling::block ? WeightFormat::fp8_block
                                                  : WeightFormat::fp8_channel) {}
  explicit Layer(const PackedLinearArgs& args);

  [[nodiscard]] bool quantized() const { return map.in_fp8; }
  [[nodiscard]] bool packed() const { return layout.panels != 0; }
  [[nodiscard]] Packing packing() const { return fp4 ? Packing::fp4 : packed() ? Packing::on : Packing::off; }
  // Of the output and its rows.
  [[nodiscard]] bool in_16_bits_aligned_to(std::uint64_t bytes) const;
  // Whether the output is as the grouped GEMM and mm_fp4 write one.
  [[nodiscard]] bool plain() const { return bias == nullptr && in_16_bits_aligned_to(16); }

  [[nodiscard]] kernels::linear::Norm kernel_norm() const;
  [[nodiscard]] kernels::linear::Output kernel_output() const;

  WeightFormat weights;
  kernels::gemm::PackedLayout layout{};
  std::optional<kernels::moe_experts::Fp4Matrix> fp4;
  WorkspaceMap map{*this};
};

}  // namespace ingot::ops::linear
