"""SGLang's dense layers. in_sglang.py and in_sglang_on_gpu.py take these tests."""

import copy
from unittest import mock

import expert_cases as cases
import ingot_kernels
import pytest
import torch
from sglang.srt.layers.linear import ReplicatedLinear
from sglang.srt.layers.quantization.fp8 import Fp8Config


def dense(n, k, scheme=None):
    config = scheme and Fp8Config.from_config(copy.deepcopy(scheme))
    return ReplicatedLinear(k, n, params_dtype=torch.bfloat16, quant_config=config)


@pytest.mark.parametrize("scheme", [None, cases.BLOCKS])
def test_a_dense_layer_takes_ingots_kernel_for_a_small_batch(request, load, monkeypatch, scheme):
    device = "cuda" if "on_gpu" in request.module.__name__ else "cpu"
    if device == "cpu":
        request.getfixturevalue("emulator")
    (layer,), table = load(others=lambda: [dense(384, 256, scheme)])
    assert table[0] == "linear 1 Ingot"
    torch.manual_seed(0)
    for parameter in layer.to(device).parameters():
        parameter.data.copy_(torch.randn(parameter.shape))
    x, weight = torch.randn(129, 512).bfloat16().to(device)[:, ::2], layer.weight.float()
    if scheme:
        weight *= layer.weight_scale_inv.repeat_interleave(128, 0).repeat_interleave(128, 1)
        layer.quant_method.w8a8_block_fp8_linear = mock.Mock()
    served, linear = [], ingot_kernels.gemm.linear

    def finish(rows, *arguments, **options):
        served.append(len(rows))
        out = linear(rows, *arguments, **options)
        ingot_kernels.check()  # the emulator runs it here, while its copy of the rows is still there
        return out

    monkeypatch.setattr(ingot_kernels.gemm, "linear", finish)
    found, wanted = layer(x[:128])[0], x[:128].float() @ weight.T + layer.bias
    assert (found.float() - wanted).norm() < (0.04 if scheme else 2**-8) * wanted.norm()
    layer(x)
    assert served == [128]


def test_a_dense_layer_that_ingot_cannot_serve_is_named(load):
    narrow_blocks = cases.BLOCKS | {"weight_block_size": [64, 64]}
    _, table = load(others=lambda: [dense(16, 40), dense(64, 64, narrow_blocks)])
    assert table[:2] == [
        "linear 1 stock: the sizes are beyond Ingot's limits",
        "linear 1 stock: the weights are in another format or order",
    ]
