"""Quantising to FP8 and FP4, under Ingot's own names and under DeepGEMM's and FlashInfer's."""

from ._deep_gemm import get_mn_major_tma_aligned_packed_ue8m0_tensor, per_block_cast_to_fp8, per_token_cast_to_fp8
from ._flashinfer import (
    SfLayout,
    block_scale_interleave,
    e2m1_and_ufp8sf_scale_to_float,
    fp4_quantize,
    mxfp4_dequantize,
    mxfp4_quantize,
    mxfp8_quantize,
    nvfp4_block_scale_interleave,
    nvfp4_quantize,
)
from ._flashinfer_experts import (
    mxfp8_grouped_quantize,
    nvfp4_batched_quantize,
    scaled_fp4_grouped_quantize,
    silu_and_mul_mxfp8_experts_quantize,
    silu_and_mul_nvfp4_quantize,
    silu_and_mul_scaled_nvfp4_experts_quantize,
)
from ._fp4 import convert_fp4_scales, dequantize_fp4, quantize_fp4, quantize_mxfp8
from ._fp8 import SCALE_NOT_POWER_OF_TWO, pack_ue8m0, quantize_fp8, quantize_fp8_blocks, requantize_fp8_blocks
from ._modelopt import Nvfp4Layer, from_compressed_tensors, from_modelopt
from ._recipes import NVFP44Over6Config

__all__ = [
    "SCALE_NOT_POWER_OF_TWO",
    "NVFP44Over6Config",
    "Nvfp4Layer",
    "SfLayout",
    "block_scale_interleave",
    "convert_fp4_scales",
    "dequantize_fp4",
    "e2m1_and_ufp8sf_scale_to_float",
    "fp4_quantize",
    "from_compressed_tensors",
    "from_modelopt",
    "get_mn_major_tma_aligned_packed_ue8m0_tensor",
    "mxfp4_dequantize",
    "mxfp4_quantize",
    "mxfp8_grouped_quantize",
    "mxfp8_quantize",
    "nvfp4_batched_quantize",
    "nvfp4_block_scale_interleave",
    "nvfp4_quantize",
    "pack_ue8m0",
    "per_block_cast_to_fp8",
    "per_token_cast_to_fp8",
    "quantize_fp4",
    "quantize_fp8",
    "quantize_fp8_blocks",
    "quantize_mxfp8",
    "requantize_fp8_blocks",
    "scaled_fp4_grouped_quantize",
    "silu_and_mul_mxfp8_experts_quantize",
    "silu_and_mul_nvfp4_quantize",
    "silu_and_mul_scaled_nvfp4_experts_quantize",
]
