"""The dense layer, and the MoE block from the residual stream, on a GPU or the emulator."""

import ingot_kernels
import pytest
import torch
from ingot_kernels import ArgumentError, gemm, moe, quantization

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


@pytest.mark.parametrize("shape", [(), (1,), (208,), (208, 1)])
def test_fp8_takes_a_scale_for_each_row_or_one_for_all(place, shape):
    x, codes, scales = torch.randn(2, 384).to(BF16), torch.randn(208, 384).to(E4M3), torch.rand(shape) + 0.1
    out = gemm.linear(place(x), place(codes), place(scales.view(-1)).view(shape))
    assert distance(out, x.float() @ (codes.float() * scales.view(-1, 1)).T) < 0.04


@pytest.mark.parametrize("rows", [2, 20, 70])
def test_rows_that_come_quantised_give_the_same_bits(place, rows):
    x, codes, scales = torch.randn(rows, 384).to(BF16), torch.randn(200, 384).to(E4M3), torch.rand(2, 3)
    x, codes, scales, workspace = map(place, (x, codes, scales, torch.empty(1 << 16, dtype=torch.uint8)))
    q, q_scale = quantization.quantize_fp8(x)
    own = host(gemm.linear(x, codes, scales, workspace=workspace))
    assert torch.equal(host(gemm.linear(q, codes, scales, x_scale=q_scale, workspace=workspace)), own)


def saved(weights, n, k):
    """A layer's tensors under a checkpoint's names, and its weights."""
    codes, nibbles = torch.randn(n, k).to(E4M3), torch.randint(0, 16, (n, k), dtype=torch.uint8)
    pairs = nibbles[:, ::2] | nibbles[:, 1::2] << 4
    e2m1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[nibbles.long() % 8] * (1 - 2 * (nibbles // 8).float())
    powers, factor = torch.randint(120, 127, (n, k // 32), dtype=torch.uint8), torch.rand(()) + 0.5
    mx = (2.0 ** (powers.float() - 127)).repeat_interleave(32, 1)
    small, blocks = (torch.rand(n, k // 16) + 0.5).to(E4M3), 2.0 ** -torch.randint(0, 4, (-(-n // 128), k // 128))
    return {
        "fp8_block": (
            {"weight": codes, "weight_scale_inv": blocks},
            codes.float() * blocks.repeat_interleave(128, 0).repeat_interleave(128, 1)[:n],
        ),
        "fp8_channel": ({"weight": codes, "weight_scale": mx[:, :1]}, codes.float() * mx[:, :1]),
        "mxfp8": ({"weight": codes, "weight_scale": powers}, codes.float() * mx),
        "mxfp4": ({"weight_packed": pairs, "weight_scale": powers}, e2m1 * mx),
        "nvfp4": (
            {"weight": pairs, "weight_scale": small, "weight_scale_2": factor},
            e2m1 * small.float().repeat_interleave(16, 1) * factor,
        ),
        "int4": ({"weight_packed": pairs.view(torch.int32), "weight_scale": mx[:, ::32]}, (nibbles - 8.0) * mx),
        "bf16": ({"weight": codes.to(BF16)}, codes.float()),
    }[weights]


@pytest.mark.parametrize("weights", ["fp8_block", "fp8_channel", "mxfp8", "mxfp4", "nvfp4", "int4", "bf16"])
def test_a_checkpoints_layers_are_packed_side_by_side(place, weights):
    (q, q_weight), (k, k_weight) = saved(weights, 160, 256), saved(weights, 32, 256)
    q["bias"], k["bias"] = torch.randn(160), torch.randn(32)
    parts = {"q": q, "k": k, "k_norm": {"weight": torch.ones(8)}}
    tensors = {f"attn.{part}.{name}": place(each) for part in parts for name, each in parts[part].items()}
    packed = gemm.pack_weight(tensors, "attn.q.", "attn.k", device=place(torch.zeros(1)).device)
    assert (packed.weights, packed.n, packed.k) == (weights, 192, 256)
    for rows in (3, 40):
        x = torch.randn(rows, 256).to(BF16)
        wanted = x.float() @ torch.cat([q_weight, k_weight]).T + torch.cat([q["bias"], k["bias"]])
        assert distance(gemm.linear(place(x), packed), wanted) < 2**-8
    with pytest.raises(ArgumentError, match="'bias' is not for packed weights"):
        gemm.linear(place(x), packed, bias=place(q["bias"]))
    with pytest.raises(ArgumentError, match="'x'"):
        gemm.linear(place(x.half()), packed)


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
@pytest.mark.parametrize("weights", ["mxfp4", "nvfp4", "nvfp4 with two factors"])
def test_fp4_runs_on_the_fp4_gemm_if_its_parts_have_one_factor(place, weights, dtype):
    (q, q_weight), (k, k_weight) = saved(weights[:5], 160, 384), saved(weights[:5], 32, 384)
    if weights == "nvfp4":
        k_weight *= q["weight_scale_2"] / k["weight_scale_2"]
        k["weight_scale_2"] = q["weight_scale_2"]
    tensors = {f"{part}.{name}": place(each) for part, fields in (("q", q), ("k", k)) for name, each in fields.items()}
    packed = gemm.pack_weight(tensors, "q", "k", dtype=dtype, device=place(torch.zeros(1)).device)
    assert packed.several_factors == weights.endswith("factors")
    program = None if packed.several_factors else "fp4_bf16" if dtype is BF16 else "fp4_fp16"
    workspace = place(torch.empty(8 << 20, dtype=torch.uint8))
    for rows in (3, 40):
        x, gamma = torch.randn(rows, 384).to(dtype), torch.randn(384).to(dtype)
        y = torch.nn.functional.rms_norm(x.float(), (384,), gamma.float(), 1e-6).to(dtype)
        out = gemm.linear(place(x), packed, gamma=place(gamma), program=program, workspace=workspace)
        assert distance(out, y.float() @ torch.cat([q_weight, k_weight]).T) < torch.finfo(dtype).eps / 2


@pytest.mark.parametrize(
    ("weights", "scale_type", "codes"), [("nvfp4", E4M3, 127), ("mxfp4", torch.float8_e8m0fnu, 255)]
)
def test_packing_fp4_keeps_every_scale(place, weights, scale_type, codes):
    scales = (torch.arange(256) % codes).to(torch.uint8)[:, None]
    tensors = {"weight": torch.full((256, 16), 0x22, dtype=torch.uint8), "weight_scale": scales}  # ones
    if weights == "nvfp4":
        tensors |= {"weight_scale": scales.repeat(1, 2), "weight_scale_2": torch.tensor(1.0)}
    x = place(torch.eye(1, 32, dtype=BF16))
    packed = gemm.pack_weight({name: place(each) for name, each in tensors.items()}, device=x.device)
    out = gemm.linear(x, packed, workspace=place(torch.empty(1 << 20, dtype=torch.uint8)))
    assert torch.equal(host(out).float(), scales.view(scale_type).float().T)


@pytest.mark.parametrize(("plain", "program"), [("on", "fp4_bf16"), ("off", "few_rows_packed_bf16")])
def test_an_fp4_shape_is_routed_to_the_fp4_gemm_if_that_can_write_its_output(place, plain, program):
    shape = {"m": 4, "n": 4096, "k": 4096, "weights": "nvfp4", "plain": plain}
    assert ingot_kernels.explain_route("linear", shape)["program"] == program


@pytest.mark.parametrize(
    ("shape", "program"),
    [
        ({"m": 4, "k": 14336}, "few_rows_packed_bf16"),
        ({"m": 16}, "few_rows_packed_bf16"),
        ({"m": 8, "norm": "on"}, "few_rows_packed_bf16"),
        ({"m": 8, "norm": "on", "n": 2048}, "tiles_bf16"),
        ({"m": 16, "k": 8192}, "tiles_bf16"),
        ({"m": 16, "batch_invariant": "on"}, "tiles_bf16"),
        ({"m": 16, "weights": "bf16"}, "tiles_bf16"),
    ],
)
def test_packed_weights_keep_to_the_kernel_of_a_few_rows_for_longer(place, shape, program):
    shape = {"n": 8192, "k": 4096, "weights": "int4"} | shape
    assert ingot_kernels.explain_route("linear", shape)["program"] == program


@pytest.mark.parametrize(("weights", "bad"), [("nvfp4", 0x7F), ("nvfp4", 0xB8), ("mxfp4", 0xFF)])
def test_an_fp4_scale_that_is_nan_or_negative_is_refused(place, weights, bad):
    tensors, _ = saved(weights, 32, 128)
    tensors["weight_scale"].view(torch.uint8)[17, 3] = bad
    with pytest.raises(ArgumentError, match="NaN"):
        gemm.pack_weight({name: place(each) for name, each in tensors.items()}, device=place(torch.zeros(1)).device)


def test_a_layer_packs_with_its_caches_scales_and_with_modelopts_blocks(place):
    tensors, weight = saved("fp8_block", 256, 256)
    tensors = {"weight": tensors["weight"], "weight_scale": tensors["weight_scale_inv"].view(2, 1, 2, 1)}
    tensors |= {"k_scale": torch.tensor(3.0), "output_scale": torch.tensor(5.0)}
    x = torch.randn(1, 256).to(BF16)
    packed = gemm.pack_weight(
        {name: place(each.view(-1)).view(each.shape) for name, each in tensors.items()}, device=place(x).device
    )
    assert distance(gemm.linear(place(x), packed), x.float() @ weight.T) < 2**-8


@pytest.mark.parametrize(("field", "count"), [("weight_scale", 2), ("weight_scale", 3), ("weight_scale_inv", 6)])
def test_scales_that_may_be_for_unequal_parts_of_a_fused_layer_are_refused(field, count):
    with pytest.raises(ArgumentError, match=f"has {count} values for 384 rows"):
        gemm.pack_weight({"weight": torch.zeros(384, 256, dtype=E4M3), field: torch.ones(count)})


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
    packed = gemm.pack_weight({"weight": weight[:32]})

    def layer(x):
        summed = torch.empty_like(x)
        y = gemm.linear(x, weight, gamma=gamma, residual=2 * x, residual_out=summed)
        return y + 1, summed, gemm.linear(x.repeat(5, 1), packed)

    assert all(map(torch.equal, layer(x), torch.compile(layer, fullgraph=True)(x)))
