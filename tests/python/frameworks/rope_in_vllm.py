"""vLLM's attention layers with the `rope` part. in_vllm.py and in_vllm_on_gpu.py take these tests."""

from unittest import mock

import ingot_kernels
import pytest
import torch
import transformers
from linear_in_vllm import compiled
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.layernorm import GemmaRMSNorm
from vllm.model_executor.models import glm4_moe, qwen3, qwen3_moe
from vllm.v1.attention.backends import flash_attn
from vllm_host import DEVICE

HEADS = {"hidden_size": 128, "num_heads": 4, "num_kv_heads": 2, "head_dim": 64, "prefix": "layers.0.self_attn"}
ROPE = {"rope_type": "default", "rope_theta": 10000}
YARN = ROPE | {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
GLM = transformers.Glm4MoeConfig(rope_parameters=ROPE | {"partial_rotary_factor": 0.5})
LAYERS = {
    "qwen3_moe": lambda: qwen3_moe.Qwen3MoeAttention(rope_parameters=ROPE, **HEADS),
    "qwen3_yarn": lambda: qwen3.Qwen3Attention(rope_parameters=YARN, **HEADS),
    "glm": lambda: glm4_moe.Glm4MoeAttention(GLM, use_qk_norm=True, **HEADS),
    "glm_air": lambda: glm4_moe.Glm4MoeAttention(GLM, use_qk_norm=False, **HEADS),
}


def _write_cache(key, value, keys, values, slots, *_):
    ingot_kernels.check()
    for cache, rows in ((keys, key), (values, value)):
        for slot, row in zip(slots.tolist(), rows, strict=False):
            if slot >= 0:
                cache[divmod(slot, cache.shape[1])] = row


def _query_for_attention(_impl, _layer, query, *_, output, **__):
    ingot_kernels.check()
    output.copy_(query)


@pytest.fixture
def attention_layer(calls, monkeypatch):
    """Its attention gives the query, so that an error there shows."""
    monkeypatch.setattr(flash_attn.FlashAttentionImpl, "forward", _query_for_attention)
    if DEVICE.type == "cpu":
        monkeypatch.setattr(flash_attn, "reshape_and_cache_flash", _write_cache, raising=False)
        monkeypatch.setattr(flash_attn, "get_flash_attn_version", lambda *_, **__: 3)
        monkeypatch.setattr(
            "vllm.model_executor.layers.attention.attention.get_attn_backend",
            lambda *_, **__: flash_attn.FlashAttentionBackend,
        )

    def make(name):
        with DEVICE:
            layer = LAYERS[name]()
        layer.attn.use_direct_call = True
        for parameter in layer.parameters():
            parameter.data.copy_(torch.randn(parameter.shape) / (8 if parameter.dim() == 2 else 1))
        return layer

    return make


def step(function, layer, config, order):
    """The output and the cache, for tokens of which one is padding and one has no slot."""
    torch.manual_seed(1)
    shape = {"NHD": (3, 16, 2, 128), "HND": (3, 2, 16, 128)}[order]
    cache = torch.zeros(shape, device=DEVICE)
    layer.attn.kv_cache = cache.transpose(1, 2) if order == "NHD" else cache
    slots = {layer.attn.layer_name: torch.tensor([35, -1, 2], device=DEVICE)}
    with set_forward_context(None, config, slot_mapping=slots):
        out = function(torch.tensor([5, 0, 200, 1], device=DEVICE), torch.randn(4, 128, device=DEVICE))
    return out, cache


@pytest.mark.parametrize(("name", "order"), [*((name, "NHD") for name in LAYERS), ("qwen3_moe", "HND")])
@torch.inference_mode()
def test_attention_gets_the_query_and_the_cache_that_vllm_gives_it(
    attention_layer, calls, config, load, monkeypatch, name, order
):
    layer = attention_layer(name)
    wanted = step(layer, layer, config, order)
    assert "rope 1 Ingot" in load(layer)
    fused = mock.Mock(wraps=ingot_kernels.attention.qk_norm_rope)
    monkeypatch.setattr(ingot_kernels.attention, "qk_norm_rope", fused)
    found = step(layer, layer, config, order)
    assert ["slots" in options for _, options in fused.call_args_list] == [order == "NHD"]
    assert calls == [("linear", True), ("linear", None)]
    assert torch.equal(found[1] != 0, wanted[1] != 0) and found[1].any(-1).sum() == 4
    # vLLM rounds after each of several steps.
    assert all(
        (own - stock).float().norm() < 2**-7 * stock.float().norm() for own, stock in zip(found, wanted, strict=True)
    )


@torch.inference_mode()
def test_a_compiled_attention_layer_gives_the_same_bits(attention_layer, calls, config, load):
    layer = attention_layer("qwen3_moe")
    load(layer)
    wanted = step(layer, layer, config, "NHD")
    assert all(map(torch.equal, step(compiled(layer, config, 4), layer, config, "NHD"), wanted))
    assert calls == [("linear", True), ("linear", None)] * 2


def test_graphs_are_split_at_ingots_attention_op_wherever_they_are_at_vllms(config):
    ops = config.compilation_config.splitting_ops
    assert "vllm::unified_attention_with_output" in ops and ops.count("ingot_vllm::attend") == 1


def test_an_attention_layer_that_ingot_cannot_serve_is_named(attention_layer, load):
    layer = attention_layer("qwen3_moe")
    layer.k_norm = GemmaRMSNorm(64)
    assert "rope 1 stock: the rotation or the norm is of another kind" in load(layer)
    layer.attn.kv_cache_dtype = "fp8"
    assert "rope 1 stock: the cache is quantised or shared" in load(layer) and not layer.ingot_rope
