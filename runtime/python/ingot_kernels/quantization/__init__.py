"""Quantising to FP8 and packing scales, under Ingot's own names and under DeepGEMM's. See docs/quantize.md."""

from ._deep_gemm import get_mn_major_tma_aligned_packed_ue8m0_tensor, per_block_cast_to_fp8, per_token_cast_to_fp8
from ._fp8 import SCALE_NOT_POWER_OF_TWO, pack_ue8m0, quantize_fp8, quantize_fp8_blocks, requantize_fp8_blocks

__all__ = [
    "SCALE_NOT_POWER_OF_TWO",
    "get_mn_major_tma_aligned_packed_ue8m0_tensor",
    "pack_ue8m0",
    "per_block_cast_to_fp8",
    "per_token_cast_to_fp8",
    "quantize_fp8",
    "quantize_fp8_blocks",
    "requantize_fp8_blocks",
]
