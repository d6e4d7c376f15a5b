"""Quantising to FP8 and FP4, under Ingot's own names and under DeepGEMM's and FlashInfer's."""

from ._deep_gemm import get_mn_major_tma_aligned_packed_ue8m0_tensor, per_block_cast_to_fp8, per_token_cast_to_fp8
from ._flashinfer import (
    SfLayout,
    block_scale_interleave,
    fp4_quantize,
    mxfp4_quantize,
    nvfp4_block_scale_interleave,
    nvfp4_quantize,
)
from ._fp4 import convert_fp4_scales, dequantize_fp4, quantize_fp4
from ._fp8 import SCALE_NOT_POWER_OF_TWO, pack_ue8m0, quantize_fp8, quantize_fp8_blocks, requantize_fp8_blocks
from ._modelopt import Nvfp4Layer, from_compressed_tensors, from_modelopt

__all__ = [
    "SCALE_NOT_POWER_OF_TWO",
    "Nvfp4Layer",
    "SfLayout",
    "block_scale_interleave",
    "convert_fp4_scales",
    "dequantize_fp4",
    "fp4_quantize",
    "from_compressed_tensors",
    "from_modelopt",
    "get_mn_major_tma_aligned_packed_ue8m0_tensor",
    "mxfp4_quantize",
    "nvfp4_block_scale_interleave",
    "nvfp4_quantize",
    "pack_ue8m0",
    "per_block_cast_to_fp8",
    "per_token_cast_to_fp8",
    "quantize_fp4",
    "quantize_fp8",
    "quantize_fp8_blocks",
    "requantize_fp8_blocks",
]
