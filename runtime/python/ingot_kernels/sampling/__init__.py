"""Drawing tokens and filtering distributions, in one fused call and under FlashInfer's names. See docs/python.md."""

from ._flashinfer import (
    chain_speculative_sampling,
    min_p_sampling_from_probs,
    sampling_from_logits,
    sampling_from_probs,
    softmax,
    top_k_mask_logits,
    top_k_renorm_prob,
    top_k_renorm_probs,
    top_k_sampling_from_probs,
    top_k_top_p_sampling_from_logits,
    top_k_top_p_sampling_from_probs,
    top_p_renorm_prob,
    top_p_renorm_probs,
    top_p_sampling_from_probs,
)
from ._fused import PreparedSample, prepare_sample, sample
from ._step import PreparedSampleStep, Step, prepare_sample_step, sample_step

__all__ = [
    "PreparedSample",
    "PreparedSampleStep",
    "Step",
    "chain_speculative_sampling",
    "min_p_sampling_from_probs",
    "prepare_sample",
    "prepare_sample_step",
    "sample",
    "sample_step",
    "sampling_from_logits",
    "sampling_from_probs",
    "softmax",
    "top_k_mask_logits",
    "top_k_renorm_prob",
    "top_k_renorm_probs",
    "top_k_sampling_from_probs",
    "top_k_top_p_sampling_from_logits",
    "top_k_top_p_sampling_from_probs",
    "top_p_renorm_prob",
    "top_p_renorm_probs",
    "top_p_sampling_from_probs",
]
