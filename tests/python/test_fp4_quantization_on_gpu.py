"""The FP4 quantisers against PyTorch on the CPU, and the way from a ModelOpt checkpoint to a product."""

import pytest
import torch
from ingot_kernels import Error, check, gemm
from ingot_kernels import quantization as q
from places import ROOT
from test_mm_fp4_on_gpu import E2M1, tiled

pytestmark = pytest.mark.usefixtures("gpu")


def nearest_codes(quotients):
    """Ties go to the even code, which is why those come first."""
    order = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])
    distances = (quotients.abs().clamp(max=6)[..., None] - torch.tensor(E2M1, dtype=torch.float64)[order]).abs()
    return order[distances.argmin(-1)] + 8 * quotients.signbit()


def reference(x, global_scale=None):
    """The data, its linear scales, and the values before the global scale is undone. MXFP4 has none."""
    if global_scale is None:
        blocks = x.cpu().double().unflatten(1, (-1, 32))
        exponents = (blocks.abs().amax(-1) / 6).log2().ceil()
        scales, factors = (exponents + 127).to(torch.uint8), exponents.exp2()
    else:
        blocks = (x.cpu().float() * global_scale.cpu()).double().unflatten(1, (-1, 16))
        rounded = (blocks.abs().amax(-1) / 6).clamp(max=448).to(torch.float8_e4m3fn)
        scales, factors = rounded.view(torch.uint8), rounded.double()
    codes = nearest_codes(blocks / factors[..., None])
    values = torch.tensor(E2M1 + [-v for v in E2M1], dtype=torch.float64)[codes] * factors[..., None]
    codes = codes.flatten(1).to(torch.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4, scales, values.flatten(1)


def rows(m=130, k=352, dtype=torch.bfloat16):
    x = torch.randn(m, k, device="cuda", dtype=dtype)
    return x, (448 * 6 / x.float().abs().max()).reshape(1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_flashinfers_quantisers_give_the_references_bytes(dtype):
    x, global_scale = rows(dtype=dtype)
    for (data, scales), wanted in [
        (q.nvfp4_quantize(x, global_scale), reference(x, global_scale)),
        (q.mxfp4_quantize(x), reference(x)),
    ]:
        assert torch.equal(data.cpu(), wanted[0])
        assert torch.equal(scales.cpu(), tiled(wanted[1]))
        assert torch.equal(q.block_scale_interleave(wanted[1].cuda()), scales.flatten())


@pytest.mark.parametrize("layout", ["128x4", "8x4", "linear"])
def test_a_compiled_round_trip_gives_the_references_values(layout):
    def round_trip(x, global_scale):
        data, scales = q.quantize_fp4(x, global_scale, scale_layout=layout)
        return q.dequantize_fp4(data, scales, global_scale, scale_layout=layout, dtype=torch.float32)

    x, global_scale = rows()[0], torch.tensor([256.0], device="cuda")
    got = torch.compile(round_trip, fullgraph=True, backend="aot_eager")(x, global_scale)
    assert torch.equal(got.cpu().double(), reference(x, global_scale)[2] / 256)


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
def test_a_nan_reaches_only_its_own_row_of_the_product_and_is_reported(format):
    (x, global_scale), w, nvfp4 = rows(5), rows(40)[0], format == "nvfp4"
    x[3, 77] = torch.nan
    (a, a_scales), (b, b_scales) = (
        q.quantize_fp4(each, global_scale if nvfp4 else None, scale_layout="128x4", format=format) for each in (x, w)
    )
    y = gemm.mm_fp4(a, b.T, a_scales, b_scales.T, block_size=16 if nvfp4 else 32, use_nvfp4=nvfp4)
    assert y.isnan().sum(1).tolist() == [0, 0, 0, 40, 0]
    with pytest.raises(Error, match=r"fp4_quantize met a value that is NaN or infinite \(count: 1\)"):
        check()


def checkpoint(n=200, k=352):
    """A linear layer's tensors as ModelOpt stores them, and the weights that they stand for."""
    w, global_scale = rows(n, k)
    data, scales, values = reference(w, global_scale)
    step = global_scale.reciprocal().squeeze()
    tensors = {"weight": data.cuda(), "weight_scale": scales.cuda().view(torch.float8_e4m3fn), "weight_scale_2": step}
    return tensors, values * step.item()


def assert_rounded(y, wanted):
    assert (y.cpu() - wanted).abs().le(wanted.abs() * 2**-8 + 2**-10).all()


@pytest.mark.parametrize("m", [3, 130])
def test_the_manuals_way_from_a_checkpoint(m):
    (tensors, w), (x, global_scale) = checkpoint(), rows(m)
    input_scale = global_scale.reciprocal()
    names = {**tensors, "x": x, "input_scale": input_scale.squeeze()}
    exec((ROOT / "docs/quantize.md").read_text().split("```python")[2].split("```")[0], names)
    assert_rounded(names["y"], reference(x, input_scale.reciprocal())[2] * input_scale.item() @ w.T)


def test_a_checkpoint_serves_bf16_activations():
    (tensors, w), x = checkpoint(256, 384), rows(5, 384)[0]
    layer = q.from_modelopt(**tensors)
    assert_rounded(gemm.mm_fp4(x, layer.weight.T, None, layer.weight_scale.T, layer.alpha), x.cpu().double() @ w.T)


def test_compressed_tensors_global_scales_are_divisors():
    (tensors, w), (x, global_scale) = checkpoint(), rows(3)
    layer = q.from_compressed_tensors(
        tensors["weight"], tensors["weight_scale"], tensors["weight_scale_2"].reciprocal(), global_scale
    )
    a, scales = q.nvfp4_quantize(x, layer.input_global_scale)
    y = gemm.mm_fp4(a, layer.weight.T, scales, layer.weight_scale.T, layer.alpha)
    assert_rounded(y, reference(x, global_scale)[2] / global_scale.item() @ w.T)
