"""The dense layer, and the MoE block from the residual stream, on a GPU or the emulator."""

import ingot_kernels
import pytest
import torch
from ingot_kernels import ArgumentError, gemm, moe

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn


def host(tensor):
    ingot_kernels.check()
    return tensor.cpu().as_subclass(torch.Tensor).clone()


def distance(found, wanted):
    return ((host(found).float() - wanted).norm(dim=1) / wanted.norm(dim=1)).max()


@pytest.mark.parametrize(("dtype", "out_dtype"), [(BF16, None), (torch.float16, None), (BF16, torch.float32)])
def test_a_product_with_a_bias_and_strided_rows(place, dtype, out_dtype):
    x, weight, bias = (torch.randn(shape).to(dtype) for shape in ((3, 96), (37, 80), (37,)))
    out = gemm.linear(place(x)[:, 16:], place(weight), bias=place(bias), out_dtype=out_dtype)
    assert out.dtype == (out_dtype or dtype)
    assert distance(out, x[:, 16:].float() @ weight.float().T + bias) < max(torch.finfo(out.dtype).eps / 2, 1e-6)


@pytest.mark.parametrize("scale_type", [torch.float32, BF16, torch.float8_e8m0fnu])
def test_block_fp8_takes_scales_as_checkpoints_save_them(place, scale_type):
    x, codes, scales = torch.randn(2, 384).to(BF16), torch.randn(200, 384).to(E4M3), 2.0 ** torch.randint(-4, 0, (2, 3))
    if scale_type is not torch.float32 and not torch.cuda.is_available():
        pytest.skip("the emulator runs the kernel after the widened copy is gone")
    out = gemm.linear(place(x), place(codes), place(scales.to(scale_type)))
    weight = codes.float() * scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:200]
    assert distance(out, x.float() @ weight.T) < 0.04


def test_what_cannot_be_multiplied_is_refused_by_name(place):
    x, weight = place(torch.zeros(2, 64, dtype=BF16)), place(torch.zeros(8, 64, dtype=BF16))
    for argument, call in {
        "weight": lambda: gemm.linear(x, place(torch.zeros(8, 32, dtype=BF16))),
        "weight_scale": lambda: gemm.linear(x, place(torch.zeros(8, 64, dtype=E4M3))),
        "gamma": lambda: gemm.linear(x, weight, residual=x),
        "residual_out": lambda: gemm.linear(x, weight, gamma=weight[0], residual_out=x),
        "out_dtype": lambda: gemm.linear(x, weight, out=place(torch.zeros(2, 8, dtype=BF16)), out_dtype=torch.float32),
    }.items():
        with pytest.raises(ArgumentError) as refusal:
            call()
        assert refusal.value.argument == argument


@pytest.mark.parametrize("tokens", [1, 11])
def test_the_block_from_the_residual_stream_is_its_steps(place, tokens):
    gate_up, down = (place((torch.randn(shape) / 8).to(BF16)) for shape in ((6, 64, 128), (6, 128, 32)))
    experts = moe.from_tensors(moe.Matrices(gate_up), moe.Matrices(down), "bf16", activation="swiglu")
    x, residual, gamma, weight = (
        torch.randn(shape).to(BF16) for shape in ((tokens, 128), (tokens, 128), (128,), (6, 128))
    )
    router = moe.Router(top_k=2, renormalize=True)
    out, summed = moe.moe_block_from_residual(
        place(x),
        place(residual),
        experts,
        gamma=place(gamma),
        router_weight=place(weight / 8),
        router=router,
        weight_bias=1,
        logit_dtype=torch.float32,
    )
    assert torch.equal(host(summed), x + residual)
    normalised = torch.nn.functional.rms_norm((x + residual).float(), (128,), 1 + gamma.float(), 1e-6).to(BF16)
    logits = normalised.float() @ weight.float().T / 8
    wanted = moe.moe_block(place(normalised), experts, logits=place(logits), router=router)
    assert distance(out, host(wanted).float()) < 2**-7


def test_a_compiled_graph_gives_the_same_bits(gpu):
    x, weight, gamma = (torch.randn(shape, device="cuda", dtype=BF16) for shape in ((4, 256), (48, 256), (256,)))

    def layer(x):
        summed = torch.empty_like(x)
        return gemm.linear(x, weight, gamma=gamma, residual=2 * x, residual_out=summed) + 1, summed

    assert all(map(torch.equal, layer(x), torch.compile(layer, fullgraph=True)(x)))
