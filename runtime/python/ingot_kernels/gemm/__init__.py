"""Matrix products, under Ingot's own names and under those of DeepGEMM and FlashInfer."""

from ._deep_gemm import (
    get_m_alignment_for_contiguous_layout,
    get_mk_alignment_for_contiguous_layout,
    get_mn_major_tma_aligned_tensor,
    get_num_sms,
    get_pdl,
    get_tma_aligned_size,
    m_grouped_fp8_gemm_nt_contiguous,
    set_mk_alignment_for_contiguous_layout,
    set_num_sms,
    set_pdl,
)
from ._flashinfer import (
    group_deepgemm_fp8_nt_groupwise,
    group_gemm_fp8_nt_groupwise_contiguous,
    prepare_group_gemm_fp8_nt_groupwise_contiguous,
)
from ._grouped import (
    LABEL_MISPLACED,
    LABEL_OUT_OF_RANGE,
    PreparedGroupedFp8Gemm,
    grouped_fp8_gemm,
    prepare_grouped_fp8_gemm,
)

__all__ = [
    "LABEL_MISPLACED",
    "LABEL_OUT_OF_RANGE",
    "PreparedGroupedFp8Gemm",
    "get_m_alignment_for_contiguous_layout",
    "get_mk_alignment_for_contiguous_layout",
    "get_mn_major_tma_aligned_tensor",
    "get_num_sms",
    "get_pdl",
    "get_tma_aligned_size",
    "group_deepgemm_fp8_nt_groupwise",
    "group_gemm_fp8_nt_groupwise_contiguous",
    "grouped_fp8_gemm",
    "m_grouped_fp8_gemm_nt_contiguous",
    "prepare_group_gemm_fp8_nt_groupwise_contiguous",
    "prepare_grouped_fp8_gemm",
    "set_mk_alignment_for_contiguous_layout",
    "set_num_sms",
    "set_pdl",
]
