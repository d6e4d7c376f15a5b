"""What lies between the QKV product and attention in vLLM: the heads' norms, the rotation and the cache write.

vLLM splits its graphs at attention, so one op stands for all of that and for the server's own attention kernel.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from ingot_kernels import attention as kernels
from torch import Tensor
from vllm.config import CompilationConfig, get_current_vllm_config
from vllm.model_executor.layers.attention import attention
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding
from vllm.utils.torch_utils import LayerNameType, _encode_layer_name, _resolve_layer_name, direct_register_custom_op

from .._choice import Verdict, first_reason, why_not_gpu
from .._hooks import wrap
from .moe import offloads

# Their `forward` does what `_forward` does. Each has the name of its switch for the norms.
_LAYERS = {"Qwen3Attention": "qk_norm", "Qwen3MoeAttention": "qk_norm", "Glm4MoeAttention": "use_qk_norm"}


def install(_: str) -> None:
    wrap(CompilationConfig, "set_splitting_ops_for_v1", _with_splitting_op)


def verdicts(model: torch.nn.Module, _: Any) -> Iterator[Verdict]:
    """It also readies the layers."""
    layer: Any
    for layer in model.modules():
        if type(layer).__name__ in _LAYERS and type(layer).__module__.startswith("vllm."):
            reason = _why_not(layer)
            layer.ingot_rope = layer.qkv_proj.ingot_releases = reason is None
            if reason is None:
                layer.attn.ingot_owner = (layer,)  # not a child module
                _hook(layer.__class__)
            yield "rope", reason


@functools.cache
def _hook(layer_class: Any) -> None:
    wrap(layer_class, "forward", _forward)


def _norms(layer: Any) -> tuple[Any, ...]:
    return (layer.q_norm, layer.k_norm) if getattr(layer, _LAYERS[type(layer).__name__], True) else ()


def _why_not(layer: Any) -> str | None:
    config, attn, rope, norms = get_current_vllm_config(), layer.attn, layer.rotary_emb, _norms(layer)
    if type(attn) is not attention.Attention or attn.attn_type != "decoder":
        return "attention is of another kind"
    rotates = all(
        getattr(type(rope), each, None) is getattr(RotaryEmbedding, each) for each in ("forward_native", "forward_cuda")
    )
    plain_norms = all(type(each) is RMSNorm and each.pass_weight and not each.variance_size_override for each in norms)
    return why_not_gpu() or first_reason(
        (type(attn.impl).__name__ != "FlashAttentionImpl", "the backend is not FlashAttention"),
        (attn.kv_cache_dtype != "auto" or attn.kv_sharing_target_layer_name, "the cache is quantised or shared"),
        (not rotates or not plain_norms, "the rotation or the norm is of another kind"),
        (attn.dtype not in (torch.bfloat16, torch.float16), "the model is not in 16 bits"),
        (
            layer.head_dim not in (32, 64, 128, 256) or getattr(rope, "rotary_dim", 1) % 16,
            "the sizes are beyond Ingot's limits",
        ),
        (offloads(config), "weights are offloaded"),
    )


def _with_splitting_op(stock: Any, config: Any, *arguments: Any, **named: Any) -> None:
    stock(config, *arguments, **named)
    ops = config.splitting_ops or []
    if "vllm::unified_attention_with_output" in ops and "ingot_vllm::attend" not in ops:
        config.splitting_ops = [*ops, "ingot_vllm::attend"]


def _forward(stock: Any, layer: Any, positions: Tensor, hidden_states: Tensor) -> Any:
    if not getattr(layer, "ingot_rope", False):
        return stock(layer, positions, hidden_states)
    qkv, _ = layer.qkv_proj(hidden_states)
    attended = torch.empty((qkv.shape[0], layer.q_size), dtype=qkv.dtype, device=qkv.device)
    torch.ops.ingot_vllm.attend(qkv, positions, attended, _encode_layer_name(layer.attn.layer_name))
    return layer.o_proj(attended)[0]


def _attend(qkv: Tensor, positions: Tensor, attended: Tensor, layer_name: LayerNameType) -> None:
    _, attn, cache, slots = attention.get_attention_context(_resolve_layer_name(layer_name))
    (layer,) = attn.ingot_owner
    size, options = layer.head_dim, {}
    if norms := _norms(layer):
        options = {"q_gamma": norms[0].weight.data, "k_gamma": norms[1].weight.data, "eps": norms[0].variance_epsilon}
    # [blocks, heads, a block's slots, key and value]. Unless all slots are evenly apart, vLLM writes it.
    writes = slots is not None and cache.stride(0) == cache.shape[2] * cache.stride(2)
    if writes:
        keys, values = cache.transpose(1, 2).view(-1, layer.num_kv_heads, 2 * size).split(size, -1)
        options |= {"slots": slots, "key_cache": keys, "value_cache": values}
    kernels.qk_norm_rope(
        qkv,
        positions,
        layer.rotary_emb._match_cos_sin_cache_dtype(qkv),
        q_heads=layer.num_heads,
        kv_heads=layer.num_kv_heads,
        head_size=size,
        interleaved=not layer.rotary_emb.is_neox_style,
        pdl=None,
        **options,
    )
    heads = qkv.view(len(qkv), layer.num_heads + 2 * layer.num_kv_heads, size)
    query, key, value = heads.split_with_sizes([layer.num_heads, layer.num_kv_heads, layer.num_kv_heads], 1)
    if not writes:
        attention.unified_kv_cache_update(key, value, layer_name)
    attention.unified_attention_with_output(query, key, value, attended.view(query.shape), layer_name)


_library = torch.library.Library("ingot_vllm", "FRAGMENT")  # type: ignore[no-untyped-call]
direct_register_custom_op(
    "attend",
    _attend,
    mutates_args=["qkv", "attended"],
    fake_impl=lambda *_, **__: None,
    target_lib=_library,
    dispatch_key="CompositeExplicitAutograd",
)
