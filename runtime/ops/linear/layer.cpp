#include "runtime/ops/linear/layer.h"

#include "runtime/ops/moe/packed.h"

namespace ingot::ops::linear {

Layer::Layer(const PackedLinearArgs& args)
    : LinearArgs{.m = args.m,
                 .n = args.packed.n,
                 .k = args.packed.k,
                 .x = args.x,
                 .weight = args.packed.data,
                 .out = args.out,
                 .norm = args.norm,
                 .type = args.packed.type,
                 .weight_type = args.packed.type,
                 .out_type = args.packed.type,
                 .x_row_stride = args.x_row_stride,
                 .out_row_stride = args.out_row_stride,
                 .constant_weights = args.constant_weights,
                 .batch_invariant = args.batch_invariant,
                 .workspace = args.workspace,
                 .workspace_bytes = args.workspace_bytes},
      weights(args.packed.weights),
      layout(moe_experts::checked_layout(args.packed)),
      fp4(moe_experts::fp4_matrix_of(args.packed)) {}

kernels::linear::Norm Layer::kernel_norm() const {
  return {.gamma = static_cast<const u8*>(norm.gamma),
          .residual = static_cast<const u8*>(norm.residual),
          .residual_out = static_cast<u8*>(norm.residual_out),
          .norm_out = static_cast<u8*>(norm.norm_out),
          .eps = norm.eps,
          .weight_bias = norm.weight_bias};
}

kernels::linear::Output Layer::kernel_output() const {
  const bool in_fp32 = out_type == InputType::fp32;
  return {.bias = static_cast<const u8*>(bias),
          .rows = static_cast<u8*>(out),
          .row_bytes = static_cast<u64>(out_row_stride) * (in_fp32 ? 4 : 2),
          .m = static_cast<u32>(m),
          .n = static_cast<u32>(n),
          .in_fp32 = in_fp32,
          .in_pairs = n % 2 == 0 && in_16_bits_aligned_to(4)};
}

bool Layer::in_16_bits_aligned_to(std::uint64_t bytes) const {
  return out_type != InputType::fp32 &&
         (reinterpret_cast<std::uintptr_t>(out) | static_cast<u64>(out_row_stride) * 2) % bytes == 0;
}

}  // namespace ingot::ops::linear
