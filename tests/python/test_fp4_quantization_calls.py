"""What each FP4 quantiser hands to its kernel, and what it refuses."""

import ctypes
from ctypes import c_bool, c_uint32, c_void_p

import pytest
import torch
from fake_gpu import OnGpu1, empty, stream_of
from ingot_kernels import ArgumentError
from ingot_kernels import quantization as q

BF16, E4M3, U8 = torch.bfloat16, torch.float8_e4m3fn, torch.uint8
TILES_128X4, TILES_8X4, LINEAR = 1, 2, 3


class RowParams(ctypes.Structure):
    _fields_ = [
        ("pointers", c_void_p * 4),
        ("map", c_uint32 * 2),
        ("strides", c_uint32 * 2),
        ("sizes", c_uint32 * 2),
        ("type", c_uint32),
        ("mx", c_uint32),
        ("inverse", c_bool),
    ]


class ConvertParams(ctypes.Structure):
    _fields_ = [("pointers", c_void_p * 2), ("maps", c_uint32 * 4), ("sizes", c_uint32 * 2)]


def params(fake, kind=RowParams):
    return kind.from_buffer_copy(fake.last, type(fake.last).gemm.offset)


def test_the_options_reach_the_launch_and_the_outputs_are_made(fake):
    x, factor = empty(130, 104, dtype=BF16, on=OnGpu1)[:, :96], empty(on=OnGpu1)
    out, scale = q.quantize_fp4(x, factor, scale_layout="8x4", inverse_global_scale=True, pdl=True)
    assert (out.dtype, out.shape, scale.dtype, scale.shape) == (U8, (130, 48), U8, (136, 8))
    launch, p = fake.last, params(fake)
    assert (launch.device, launch.stream, launch.pdl) == (1, stream_of(1), True)
    assert launch.kernel == b"ingot_fp4_quantize_quantize_bf16"
    assert list(p.pointers) == [each.data_ptr() for each in (x, out, scale, factor)]
    assert ([*p.map, *p.strides, *p.sizes], p.mx, p.inverse) == ([TILES_8X4, 6, 104, 48, 130, 96], False, True)

    back = q.dequantize_fp4(out, scale.view(E4M3), factor, scale_layout="8x4", dtype=torch.float16)
    assert (back.dtype, back.shape, params(fake).type) == (torch.float16, (130, 96), 1)
    assert list(params(fake).pointers) == [each.data_ptr() for each in (back, out, scale, factor)]


@pytest.mark.parametrize(
    ("call", "shape", "layout", "mx"),
    [
        (lambda x, g: q.fp4_quantize(x, g), (256, 8), TILES_128X4, False),
        (lambda x, g: q.fp4_quantize(x, g, is_sf_8x4_layout=True), (136, 8), TILES_8X4, False),
        (lambda x, g: q.fp4_quantize(x, g, 32, True, False, True), (130, 3), LINEAR, True),
        (lambda x, g: q.nvfp4_quantize(x, g.double(), q.SfLayout.layout_linear), (130, 6), LINEAR, False),
        (lambda x, g: q.mxfp4_quantize(x), (256, 4), TILES_128X4, True),
        (lambda x, g: q.mxfp4_quantize(x, sfLayout=1), (136, 4), TILES_8X4, True),
    ],
)
def test_flashinfers_names_return_its_shapes(fake, call, shape, layout, mx):
    out, scale = call(empty(2, 65, 96, dtype=BF16), empty(1))
    assert (out.shape, scale.shape, scale.dtype) == ((2, 65, 48), shape, U8)
    p = params(fake)
    assert (p.map[0], p.mx, p.pointers[3] is None, fake.last.pdl) == (layout, mx, mx, True)
    assert not fake.last.release_early


@pytest.mark.parametrize("asked", [False, True])
def test_enable_pdl_sets_both_halves_of_dependent_launch(fake, asked):
    q.mxfp4_quantize(empty(4, 32), enable_pdl=asked)
    assert (fake.last.pdl, fake.last.release_early) == (asked, asked)


def test_a_column_major_input_is_quantised_along_its_columns(fake):
    out, scale = q.fp4_quantize(empty(5, 96).T, empty(1))
    assert (out.shape, scale.shape, list(params(fake).sizes)) == ((48, 5), (8, 128), [5, 96])


def test_scales_are_interleaved_for_each_expert(fake):
    assert q.nvfp4_block_scale_interleave(empty(3, 130, 6, dtype=U8)).shape == (3 * 2048,)
    p = params(fake, ConvertParams)
    assert [*p.maps, *p.sizes] == [LINEAR, 6, TILES_128X4, 6, 3, 130]


def test_a_modelopt_layer_has_alpha_and_the_reciprocal_of_the_input_scale(fake):
    tensors = empty(130, 48, dtype=U8), empty(130, 6, dtype=E4M3), torch.tensor(0.5)
    layer = q.from_modelopt(*tensors, torch.tensor(0.125))
    assert (layer.weight is tensors[0], layer.weight_scale.shape, layer.weight_scale.dtype) == (True, (256, 8), U8)
    assert (layer.alpha.tolist(), layer.input_global_scale.tolist()) == ([0.0625], [8])
    layer = q.from_modelopt(*tensors)
    assert (layer.alpha.tolist(), layer.input_global_scale) == ([0.5], None)


@pytest.mark.parametrize("name", ["weight_scale_2", "input_scale"])
@pytest.mark.parametrize("value", [0, -1, float("inf"), float("nan"), 1e-40, 1e39])
def test_a_modelopt_layer_with_a_bad_number_is_refused(fake, name, value):
    numbers = {"weight_scale_2": torch.tensor(0.5), name: torch.tensor(value, dtype=torch.float64)}
    with pytest.raises(ArgumentError, match=f"'{name}' must be positive"):
        q.from_modelopt(empty(4, 16, dtype=U8), empty(4, 2, dtype=E4M3), **numbers)


def modelopt(code=0, numbers=(1.0, 1.0)):
    scales = empty(4, 2, dtype=U8)
    scales[3, 1] = code
    return q.from_modelopt(empty(4, 16, dtype=U8), scales.view(E4M3), *map(torch.tensor, numbers))


def convert(scale, rows=4, k=32, **options):
    return q.convert_fp4_scales(scale, rows, k, **{"from_layout": "linear", "to_layout": "8x4", **options})


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("x", lambda: q.quantize_fp4(empty(4, 24), scale_layout="linear")),
        ("x", lambda: q.quantize_fp4(empty(4, 48), scale_layout="linear", format="mxfp4")),
        ("x", lambda: q.quantize_fp4(empty(4, 34)[:, :32], scale_layout="linear")),
        ("format", lambda: q.quantize_fp4(empty(4, 32), scale_layout="linear", format="fp4")),
        ("scale_layout", lambda: q.quantize_fp4(empty(4, 32), scale_layout=None)),
        ("global_scale", lambda: q.quantize_fp4(empty(4, 32), empty(4), scale_layout="linear")),
        ("global_scale", lambda: q.quantize_fp4(empty(4, 32), 1.0, scale_layout="linear")),
        ("global_scale", lambda: q.quantize_fp4(empty(4, 32), empty(1), scale_layout="linear", format="mxfp4")),
        ("global_scale", lambda: q.quantize_fp4(empty(4, 32), scale_layout="linear")),
        ("global_scale", lambda: q.fp4_quantize(empty(4, 32))),
        ("a_global_sf", lambda: q.nvfp4_quantize(empty(4, 32), None)),
        ("out", lambda: q.quantize_fp4(x := empty(4, 32), empty(1), x.view(U8)[:, 16:32], scale_layout="linear")),
        ("weight_scale", lambda: modelopt(0x7F)),
        ("weight_scale", lambda: modelopt(0xB8)),
        ("input_scale", lambda: modelopt(numbers=(1e-30, 1e-30))),
        ("out", lambda: q.quantize_fp4(empty(4, 32), out=empty(4, 32, dtype=U8), scale_layout="linear")),
        ("out_scale", lambda: q.quantize_fp4(empty(4, 32), out_scale=empty(4, 2, dtype=U8), scale_layout="8x4")),
        ("scale", lambda: q.dequantize_fp4(empty(4, 16, dtype=U8), empty(4, 2), scale_layout="linear")),
        ("dtype", lambda: q.dequantize_fp4(empty(4, 16, dtype=U8), empty(8), scale_layout="linear", dtype=U8)),
        ("scale", lambda: convert(empty(4, 2, dtype=U8), from_layout="128x4")),
        ("scale", lambda: convert(empty(2, 4, dtype=U8).T)),
        ("from_layout", lambda: convert(empty(4, 2, dtype=U8), from_layout="swizzled")),
        ("rows", lambda: convert(empty(4, 2, dtype=U8), rows=-4)),
        ("a", lambda: q.mxfp4_quantize(empty(4, 32, dtype=E4M3))),
        ("sf_vec_size", lambda: q.fp4_quantize(empty(4, 32), sf_vec_size=32)),
        ("backend", lambda: q.mxfp4_quantize(empty(4, 32), "cute")),
        ("sfLayout", lambda: q.mxfp4_quantize(empty(4, 32), sfLayout=3)),
        ("a_global_sf", lambda: q.nvfp4_quantize(empty(4, 32), empty(4))),
        ("do_shuffle", lambda: q.nvfp4_quantize(empty(4, 32), empty(1), do_shuffle=True)),
        ("a_global_sf", lambda: q.nvfp4_quantize(empty(4, 32), empty(4), per_token_activation=True)),
        ("out_scale", lambda: q.nvfp4_quantize(empty(4, 32), empty(1), out_scale=empty(1))),
        ("nvfp4_4over6", lambda: q.fp4_quantize(empty(4, 32), empty(1), nvfp4_4over6="mse")),
        ("out", lambda: q.block_scale_interleave(empty(4, 2, dtype=U8), out=empty(8, dtype=U8))),
        ("unswizzled_sf", lambda: q.block_scale_interleave(empty(4, 2, dtype=BF16))),
        ("weight_scale", lambda: q.from_modelopt(empty(4, 16, dtype=U8), empty(128, 4, dtype=E4M3), empty(1))),
        ("weight_scale_2", lambda: q.from_modelopt(empty(4, 16, dtype=U8), empty(4, 2, dtype=E4M3), empty(0))),
    ],
)
def test_a_bad_argument_is_refused_by_name(fake, argument, call):
    before = fake.launches
    with pytest.raises(ArgumentError, match=f"'{argument}'") as caught:
        call()
    assert (caught.value.argument, fake.launches) == (argument, before)


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_call_traces_into_one_graph(dynamic):
    def calls(x, factor):
        out, scale = q.nvfp4_quantize(x, factor, q.SfLayout.layout_linear)
        back = q.dequantize_fp4(out, q.block_scale_interleave(scale), factor, scale_layout="128x4")
        return q.mxfp4_quantize(back), q.fp4_quantize(back[None], factor)

    ops = []

    def backend(graph, _):
        ops.extend(str(node.target) for node in graph.graph.nodes if str(node.target).startswith("ingot."))
        return graph

    torch.compiler.reset()
    tensors = torch.empty(130, 96, dtype=BF16, device="meta"), torch.empty(1, device="meta")
    torch.compile(calls, backend=backend, fullgraph=True, dynamic=dynamic)(*tensors)
    names = [op.split(".")[1] for op in ops]
    assert names == ["quantize_fp4", "convert_fp4_scales", "dequantize_fp4", "quantize_fp4", "quantize_fp4"]


def test_mxfp8_and_the_quantisers_of_groups_trace_without_a_break():
    def calls(x, mask, factors):
        return (
            q.mxfp8_quantize(x, alignment=128),
            q.silu_and_mul_scaled_nvfp4_experts_quantize(x, mask, factors),
            q.silu_and_mul_nvfp4_quantize(x, factors[0]),
            q.nvfp4_quantize(x[0], 1 / 2688, per_token_activation=True, nvfp4_4over6=q.NVFP44Over6Config())[:2],
        )

    torch.compiler.reset()
    x, factors = torch.empty(2, 130, 96, dtype=BF16, device="meta"), torch.empty(2, device="meta")
    results = torch.compile(calls, backend="eager", fullgraph=True)(x, factors.int(), factors)
    assert [codes.shape for codes, _ in results] == [(2, 130, 128), (130, 24, 2), (260, 24), (130, 48)]
