"""What each quantiser hands to its kernel, and what it refuses."""

import ctypes
import itertools
from ctypes import c_bool, c_float, c_uint32, c_uint64, c_void_p

import pytest
import torch
from fake_gpu import OnGpu1, empty, stream_of
from ingot_kernels import ArgumentError
from ingot_kernels import quantization as q

BF16, E4M3, INT32 = torch.bfloat16, torch.float8_e4m3fn, torch.int32


class TokenParams(ctypes.Structure):
    _fields_ = [
        ("pointers", c_void_p * 4),
        ("strides", c_uint32 * 4),
        ("sizes", c_uint32 * 2),
        ("floor", c_float),
        ("power_of_two", c_bool),
        ("packed", c_bool),
    ]


class BlockParams(ctypes.Structure):
    _fields_ = [
        ("pointers", c_void_p * 4),
        ("sizes", c_uint32 * 3),
        ("input", c_uint32),
        ("floor", c_float),
        ("power_of_two", c_bool),
    ]


class PackParams(ctypes.Structure):
    _fields_ = [
        ("pointers", c_void_p * 3),
        ("group_strides", c_uint64 * 2),
        ("strides", c_uint32 * 4),
        ("sizes", c_uint32 * 4),
    ]


def params(fake, kind):
    return kind.from_buffer_copy(fake.last, type(fake.last).gemm.offset)


def addresses(*tensors):
    return [None if each is None else each.data_ptr() for each in tensors]


def test_the_options_reach_the_launch_and_the_outputs_are_made(fake):
    x, labels = empty(5, 1408, dtype=BF16, on=OnGpu1)[:, :1280], empty(5, dtype=INT32, on=OnGpu1)
    options = {"amax_floor": 0.5, "swiglu": True, "m_indices": labels, "pdl": True}
    out, scale = q.quantize_fp8(x, scale_format="ue8m0", scale_layout="mn_major", **options)
    assert (out.dtype, out.shape, scale.dtype, scale.shape, scale.stride()) == (E4M3, (5, 640), INT32, (5, 2), (1, 8))
    launch, p = fake.last, params(fake, TokenParams)
    assert (launch.device, launch.stream, launch.pdl) == (1, stream_of(1), True)
    assert launch.kernel == b"ingot_fp8_quantize_tokens_swiglu"
    assert list(p.pointers) == addresses(x, out, scale, labels)
    assert (list(p.strides), list(p.sizes), p.floor, p.packed) == ([1408, 640, 1, 8], [5, 640], 0.5, True)


@pytest.mark.parametrize(("dtype", "name"), [(BF16, b"bf16"), (torch.float16, b"fp16"), (torch.float32, b"fp32")])
def test_given_outputs_decide_the_layout(fake, dtype, name):
    out, scale = empty(400, 512, dtype=E4M3)[:, :384], empty(400, 7)[:, :3]
    assert q.quantize_fp8(empty(400, 384, dtype=dtype), out, scale, max_sms=1)[1] is scale
    p = params(fake, TokenParams)
    assert (fake.last.kernel, fake.last.blocks) == (b"ingot_fp8_quantize_tokens_" + name, 8 if name == b"bf16" else 6)
    assert (list(p.strides), p.power_of_two, p.packed) == ([384, 512, 7, 1], False, False)


@pytest.mark.parametrize("transposed", [False, True])
def test_scales_are_written_where_pytorch_reads_them_even_with_one_row_or_one_word(fake, transposed):
    def padded(groups, rows, words, dtype):
        if transposed:
            return empty(groups, words + 1, rows + 3, dtype=dtype)[:, :words, :rows].mT
        return empty(groups, rows + 1, words + 3, dtype=dtype)[:, :rows, :words]

    def check(tensor, strides):
        pairs = zip(tensor.shape, tensor.stride(), strides, strict=True)
        assert all(size == 1 or wanted == given for size, wanted, given in pairs), (tensor.shape, strides)

    for groups, rows, words in itertools.product((1, 2), (1, 3), (1, 5)):
        scale = padded(groups, rows, words, torch.float32)
        q.quantize_fp8(empty(rows, 128 * words, dtype=BF16), out_scale=scale[0])
        check(scale[0], params(fake, TokenParams).strides[2:])
        out = padded(groups, rows, -(-words // 4), INT32)
        q.pack_ue8m0(scale, out)
        p = params(fake, PackParams)
        check(scale, [p.group_strides[0], *p.strides[:2]])
        check(out, [p.group_strides[1], *p.strides[2:]])


@pytest.mark.parametrize("inplace", [False, True])
def test_weights_are_requantized_in_place_only_if_asked(fake, inplace):
    x, x_scale = empty(2, 130, 272, dtype=E4M3), empty(2, 2, 3)
    out, scale = q.requantize_fp8_blocks(x, x_scale, inplace=inplace)
    p = params(fake, BlockParams)
    assert (out is x, scale is x_scale) == (inplace, inplace)
    assert list(p.pointers) == addresses(x, x_scale, out, scale)
    assert (list(p.sizes), p.input, p.power_of_two) == ([2, 130, 272], 3, True)


@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float8_e8m0fnu])
def test_a_checkpoints_narrow_scales_cannot_be_replaced_in_place(fake, dtype):
    x, scale = empty(128, 384, dtype=E4M3), empty(1, 3, dtype=dtype)
    with pytest.raises(ArgumentError, match="'x_scale'.*float32"):
        q.requantize_fp8_blocks(x, scale, inplace=True)


def test_block_scales_are_packed_for_each_row_of_the_weights(fake):
    scale, status = empty(2, 5, 3).transpose(1, 2), empty(1, dtype=INT32)
    out = q.pack_ue8m0(scale, layout="mn_major", weight_rows=301, status=status)
    p = params(fake, PackParams)
    assert (out.shape, out.stride()) == ((2, 301, 2), (608, 1, 304))
    assert list(p.pointers) == addresses(scale, out, status)
    assert (list(p.group_strides), list(p.strides), list(p.sizes)) == ([15, 608], [1, 3, 1, 304], [2, 301, 5, 128])


def test_deep_gemms_names_have_its_floor_and_its_shapes(fake):
    x = empty(130, 512, dtype=BF16)
    scale = q.per_token_cast_to_fp8(x, True)[1]
    p = params(fake, TokenParams)
    assert (scale.shape, p.floor, p.power_of_two, p.packed) == ((130, 4), c_float(1e-4).value, True, False)
    assert q.per_token_cast_to_fp8(x, True, use_packed_ue8m0=True)[1].shape == (130, 1)
    assert q.per_block_cast_to_fp8(x, False)[1].shape == (2, 4)
    p = params(fake, BlockParams)
    assert (p.floor, p.power_of_two) == (c_float(1e-4).value, False)
    assert q.get_mn_major_tma_aligned_packed_ue8m0_tensor(empty(5, 5)).stride() == (1, 8)


def test_no_rows_launch_nothing(fake):
    before = fake.launches
    assert q.pack_ue8m0(q.quantize_fp8(empty(0, 256))[1]).shape == (0, 1)
    assert fake.launches == before


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("x", lambda: q.quantize_fp8(None)),
        ("x", lambda: q.quantize_fp8(torch.zeros(4, 128))),
        ("x", lambda: q.quantize_fp8(empty(4, 128, dtype=INT32))),
        ("x", lambda: q.quantize_fp8(empty(4, 24))),
        ("x", lambda: q.quantize_fp8(empty(128, 4).T)),
        ("x", lambda: q.quantize_fp8(empty(4, 129)[:, :128])),
        ("x", lambda: q.quantize_fp8(empty(1, 33, dtype=BF16), swiglu=True)),
        ("swiglu", lambda: q.quantize_fp8(empty(4, 256), swiglu=True)),
        ("out", lambda: q.quantize_fp8(empty(4, 128), empty(3, 128, dtype=E4M3))),
        ("out_scale", lambda: q.quantize_fp8(empty(4, 256), None, empty(4, 2, dtype=INT32))),
        ("out_scale", lambda: q.quantize_fp8(empty(4, 256), None, empty(4, 4)[:, ::2])),
        ("out_scale", lambda: q.quantize_fp8(empty(4, 256), None, empty(4, 2, on=OnGpu1))),
        ("scale_format", lambda: q.quantize_fp8(empty(4, 256), None, empty(4, 2), scale_format="ue8m0")),
        ("scale_layout", lambda: q.quantize_fp8(empty(4, 256), scale_layout="rows")),
        ("m_indices", lambda: q.quantize_fp8(empty(4, 256), m_indices=empty(3, dtype=INT32))),
        ("amax_floor", lambda: q.quantize_fp8(empty(4, 256), amax_floor=0.0)),
        ("x", lambda: q.quantize_fp8_blocks(empty(4, 128, dtype=E4M3))),
        ("x", lambda: q.quantize_fp8_blocks(empty(4, 256)[:, :128])),
        ("x", lambda: q.requantize_fp8_blocks(empty(4, 128), empty(1, 1))),
        ("x_scale", lambda: q.requantize_fp8_blocks(empty(4, 128, dtype=E4M3), None)),
        ("x_scale", lambda: q.requantize_fp8_blocks(empty(4, 128, dtype=E4M3), empty(4, 1))),
        ("scale", lambda: q.pack_ue8m0(empty(1, 4).expand(3, 4))),
        ("weight_rows", lambda: q.pack_ue8m0(empty(2, 4), weight_rows=128)),
        ("out", lambda: q.pack_ue8m0(empty(2, 4), empty(200, 1, dtype=INT32), weight_rows=256)),
        ("layout", lambda: q.pack_ue8m0(empty(2, 4), empty(2, 1, dtype=INT32), layout="k_major")),
        ("status", lambda: q.pack_ue8m0(empty(2, 4), status=empty(2, dtype=INT32))),
        ("gran_k", lambda: q.per_token_cast_to_fp8(empty(4, 128), True, 32)),
        ("gran_k", lambda: q.per_block_cast_to_fp8(empty(4, 128), True, 32)),
        ("use_packed_ue8m0", lambda: q.per_token_cast_to_fp8(empty(4, 512), False, use_packed_ue8m0=True)),
        ("sf", lambda: q.get_mn_major_tma_aligned_packed_ue8m0_tensor(empty(4, 4, dtype=torch.float64))),
        ("psum_layout", lambda: q.get_mn_major_tma_aligned_packed_ue8m0_tensor(empty(4, 4), empty(1))),
    ],
)
def test_a_bad_argument_is_refused_by_name(fake, argument, call):
    before = fake.launches
    with pytest.raises(ArgumentError, match=f"'{argument}'") as caught:
        call()
    assert (caught.value.argument, fake.launches) == (argument, before)


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_call_traces_into_one_graph(dynamic):
    def calls(x):
        weights, scale = q.requantize_fp8_blocks(*q.per_block_cast_to_fp8(x, False), inplace=True)
        words = q.pack_ue8m0(scale, layout="mn_major", weight_rows=weights.shape[0])
        return words, q.quantize_fp8(x, scale_layout="mn_major", swiglu=True), q.per_token_cast_to_fp8(x, True)

    ops = []

    def backend(graph, _):
        ops.extend(str(node.target) for node in graph.graph.nodes if str(node.target).startswith("ingot."))
        return graph

    torch.compiler.reset()
    torch.compile(calls, backend=backend, fullgraph=True, dynamic=dynamic)(
        torch.empty(130, 512, dtype=BF16, device="meta")
    )
    assert [op.split(".")[1] for op in ops] == [*["quantize_fp8_blocks"] * 2, "pack_ue8m0", *["quantize_fp8"] * 2]
