"""Released names that do not follow from the C++ ones. Anything new has one name in every language."""

import re

# Headers that declare no call.
HAND_WRITTEN = {"c_api", "communicator", "error", "export", "ingot", "log", "prepared", "runtime", "user_operator"}

_C_STRUCTS = {"Filter": "filter_tokens", "Chain": "sample_chain", "Step": "sample_step"}
# Nested structs that C keeps; it spells out the fields of all others.
C_NESTED = {
    "Distribution": "const ingot_distribution*",
    "PackedExperts": "const ingot_packed_experts*",
    "PackedMatrix": "const ingot_packed_matrix*",
    "RandomState": "ingot_random_state",
}
# Of those, the fields that may be null.
C_OPTIONAL = {"shared"}
_C_PREFIXES = {
    **dict.fromkeys(("GroupLayout", "Epilogue", "ScaleFormat", "ScaleLayout", "Scores", "FilterOrder"), ""),
    "AllreduceAlgorithm": "algorithm_",
    "AllreducePattern": "allreduce_",
    "ExpertIdType": "expert_ids_",
    "Fp4Format": "fp4_",
    "Fp4ScaleLayout": "fp4_scales_",
    "InputType": "input_",
}

_QUANTIZED = {"q": "out", "scales": "out_scale"}
PYTHON_NAMES = {
    "grouped_fp8_gemm": {"a_scales": "a_scale", "b_scales": "b_scale", "d": "out", "d_scales": "out_scale"},
    "quantize_fp8": _QUANTIZED,
    "quantize_fp8_blocks": {**_QUANTIZED, "x_scales": "x_scale"},
    "pack_ue8m0": {"scales": "scale", "packed": "out"},
    "quantize_fp4": _QUANTIZED,
    "quantize_mxfp8": _QUANTIZED,
    "dequantize_fp4": {"x": "out", "scales": "scale"},
    "convert_fp4_scales": {"from": "scale", "to": "out"},
    "mm_fp4": {"a_scales": "a_descale", "b_scales": "b_descale", "d": "out", "pdl": "enable_pdl"},
    "moe_layer": {"gate_up_scales": "gate_up_scale", "down_scales": "down_scale", "x_scales": "x_scale"},
    "moe_dispatch": {"a_scales": "a_scale", "x_scales": "x_scale"},
    "linear": {"weight_scales": "weight_scale", "x_scales": "x_scale"},
    "linear_pack": {"data": "out", "matrix_codes": "weight", "matrix_scales": "weight_scale"},
    "packed_linear": {"data": "weight"},
    "moe_pack": {"data": "out", "gate_up_codes": "gate_up", "down_codes": "down"},
    "moe_block": {"data": "routed", "x_scales": "x_scale"},
    "sample": {"input": "logits", "tokens": "out", "log_probabilities": "logprobs", "order": "filter_apply_order"},
    "filter_tokens": {"input": "logits", "output": "out"},
    "sample_chain": {
        "draft_probabilities": "draft_probs",
        "draft_tokens": "draft_token_ids",
        "target_probabilities": "target_probs",
        "tokens": "out",
        "emitted_counts": "maybe_output_emitted_draft_token_num",
        "accepted_counts": "maybe_output_accepted_token_num",
    },
    "sample_step": {
        "input": "logits",
        "order": "filter_apply_order",
        "draft_probabilities": "draft_probs",
        "log_probabilities": "logprobs",
        "top_log_probabilities": "top_logprobs",
    },
    "allreduce_fusion": {
        "gamma": "rms_gamma",
        "eps": "rms_eps",
        "allreduce_out": "output",
        "group_size": "block_quant_group_size",
    },
}

# Python takes a size or a type from the first tensor whose declaration has it, unless another is named here.
# Where that one's declaration lacks it, runtime/python/native/conventions.cpp works it out.
_PER_TOKEN = {"seed_per_token": "seed_words", "offset_per_token": "offset_words"}
# No tensor may decide these, since the weights were packed for them.
_AS_PACKED = dict.fromkeys(("hidden", "intermediate", "token_type", "type", "n", "k"), "")
PYTHON_SOURCES = {
    "grouped_fp8_gemm": {"m": "a", "epilogue": "d_scales", "b_scales_per_row": "b_scales"},
    "dequantize_fp4": {"m": "q", "k": "q"},
    "mm_fp4": {"k": "b"},
    "moe_layer": {"experts": "down", "intermediate": "down", "weight_scales_per_row": "gate_up_scales"},
    "linear": {"type": "x"},
    "qk_norm_rope": {"kv_heads": "", "head_size": ""},
    "linear_pack": _AS_PACKED,
    "packed_linear": _AS_PACKED,
    "moe_pack": _AS_PACKED,
    "moe_block": _AS_PACKED,
    "sample": {**_PER_TOKEN, "wide_ids": "tokens"},
    "sample_chain": _PER_TOKEN,
    "sample_step": {**_PER_TOKEN, "batch": "tokens", "slot_count": ""},
}
# Sizes that are options too, for calls that lack their tensor.
PYTHON_FALLBACKS = {"moe_layer": {"top_k"}, "moe_block": {"top_k"}}
PYTHON_PREPARED = {"grouped_fp8_gemm", "mm_fp4", "sample", "sample_step"}


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def c_struct(struct: str) -> str:
    first, *rest = re.findall(r"[A-Z][^A-Z]*", struct)
    return "_".join(["ingot", _C_STRUCTS.get(first, first), *rest]).lower()


def c_enumerator(enum: str, enumerator: str) -> str:
    name = "no_epilogue" if (enum, enumerator) == ("Epilogue", "none") else enumerator.removeprefix("tiles_")
    return f"ingot_{_C_PREFIXES.get(enum, snake_case(enum) + '_')}{name}".upper()


def python_enumerator(enumerator: str) -> str:
    return "auto" if enumerator == "automatic" else enumerator.removeprefix("tiles_")
