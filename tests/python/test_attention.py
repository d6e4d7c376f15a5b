"""The heads' norm, the rotation and the cache write, on a GPU or the emulator."""

import ingot_kernels
import pytest
import torch
from ingot_kernels import ArgumentError, attention
from transformers.models.qwen3.modeling_qwen3 import apply_rotary_pos_emb

SIZES = {"q_heads": 4, "kv_heads": 2, "head_size": 64}


def test_the_result_is_transformers_and_the_cache_gets_it(place):
    qkv, gamma, angles = torch.randn(3, 8 * 64).bfloat16(), torch.rand(64).bfloat16(), torch.rand(10, 32) * 6
    positions, cos_sin = torch.tensor([7, 0, 9]), torch.cat([angles.cos(), angles.sin()], 1).bfloat16()
    rows, keys, values = place(qkv), *(place(torch.zeros(5, 2, 64).bfloat16()) for _ in range(2))
    cache = {"slots": place(torch.tensor([4, -1, 1])), "key_cache": keys, "value_cache": values}
    gammas = {"q_gamma": place(gamma), "k_gamma": place(2 * gamma)}
    attention.qk_norm_rope(rows, place(positions), place(cos_sin), **SIZES, **gammas, **cache)
    ingot_kernels.check()
    rows, keys, values = (each.cpu().as_subclass(torch.Tensor).float() for each in (rows, keys, values))

    q, k, v = qkv.float().view(3, 8, 64).split([4, 2, 2], 1)
    q, k = (torch.rms_norm(each, (64,), gamma.float() * factor, 1e-6) for each, factor in ((q, 1), (k, 2)))
    q, k = apply_rotary_pos_emb(q, k, *(each.repeat(1, 2) for each in cos_sin[positions].float().chunk(2, 1)))
    torch.testing.assert_close(rows.view(3, 8, 64), torch.cat([q, k, v], 1), rtol=2**-8, atol=1e-5)
    assert torch.equal(torch.cat([keys, values], 1)[[4, 1]], rows.view(3, 8, 64)[[0, 2], 4:])
    assert not keys[[0, 2, 3]].any() and not values[[0, 2, 3]].any()


def test_what_does_not_fit_is_refused_by_name(place):
    def zeros(*shape, dtype=torch.bfloat16):
        return place(torch.zeros(shape, dtype=dtype))

    cache = zeros(5, 2, 64)
    good = {"qkv": zeros(3, 512), "positions": zeros(3, dtype=torch.int64), "cos_sin": zeros(10, 64), **SIZES}
    good |= {"slots": place(torch.arange(3)), "key_cache": cache, "value_cache": zeros(5, 2, 64)}
    attention.qk_norm_rope(**good)
    for argument, change in (
        ("qkv", {"q_heads": 5}),
        ("head_size", {"head_size": 96, "qkv": zeros(3, 768), "slots": None, "key_cache": None, "value_cache": None}),
        ("positions", {"positions": zeros(3, dtype=torch.int32)}),
        ("cos_sin", {"cos_sin": zeros(10, 128)}),
        ("cos_sin", {"cos_sin": zeros(10, 64, dtype=torch.float32)}),
        ("slots", {"slots": zeros(4, dtype=torch.int64)}),
        ("slots", {"slots": None}),
        ("value_cache", {"value_cache": cache}),
        ("value_cache", {"value_cache": zeros(4, 2, 64)}),
        ("value_cache", {"value_cache": None}),
        ("eps", {"eps": -1.0}),
    ):
        with pytest.raises(ArgumentError) as refusal:
            attention.qk_norm_rope(**good | change)
        assert refusal.value.argument == argument
