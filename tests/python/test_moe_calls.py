"""What the MoE calls hand to their kernels, and what they refuse."""

import ctypes
from ctypes import c_bool, c_uint32, c_void_p

import pytest
import torch
from fake_gpu import OnGpu1, aligned, empty, stream_of
from ingot_kernels import ArgumentError, moe

pytestmark = pytest.mark.usefixtures("allocated")
BF16, E4M3, INT32 = torch.bfloat16, torch.float8_e4m3fn, torch.int32
SIZES = {"tokens": 9, "hidden": 640, "intermediate": 256, "experts": 4, "top_k": 3}


class DispatchParams(ctypes.Structure):
    _fields_ = [
        ("pointers", c_void_p * 7),
        ("strides", c_uint32 * 3),
        ("sizes", c_uint32 * 6),
        ("flags", c_bool * 2),
        ("global_experts", c_uint32),
        ("expert_map", c_void_p),
    ]


class CombineParams(ctypes.Structure):
    _fields_ = [("pointers", c_void_p * 4), ("out_row_stride", c_uint32), ("sizes", c_uint32 * 4)]


def params(fake, kind):
    return kind.from_buffer_copy(fake.last, type(fake.last).gemm.offset)


def layer(**where):
    return {
        "x": empty(9, 640, dtype=BF16, **where),
        "topk_ids": empty(9, 3, dtype=torch.int64, **where),
        "topk_weights": empty(9, 3, **where),
        "gate_up": empty(4, 512, 640, dtype=E4M3, **where),
        "gate_up_scale": empty(4, 4, 5, **where),
        "down": empty(4, 640, 256, dtype=E4M3, **where),
        "down_scale": empty(4, 5, 2, **where),
    }


def test_the_layer_is_four_launches_that_end_in_its_output(fake):
    tensors = layer(on=OnGpu1)
    before = fake.launches
    out = moe.moe_layer(**tensors)
    assert (out.dtype, out.shape, fake.launches - before) == (BF16, (9, 640), 4)
    assert (fake.last.device, fake.last.stream, fake.last.pdl) == (1, stream_of(1), True)
    p = params(fake, CombineParams)
    assert list(p.pointers)[2:] == [tensors["topk_weights"].data_ptr(), out.data_ptr()]
    assert list(p.sizes) == [9, 640, 3, 27]


def test_few_tokens_take_two_launches(fake):
    tensors = {name: each[:4] if each.dim() == 2 else each for name, each in layer().items()}
    before = fake.launches
    assert moe.moe_layer(**tensors).shape == (4, 640)
    assert fake.launches - before == 2 and b"moe_decode" in fake.last.kernel


def test_no_tokens_launch_nothing_but_to_write_the_offsets(fake):
    tensors = {name: each[:0] if each.dim() == 2 else each for name, each in layer().items()}
    before = fake.launches
    assert moe.moe_layer(**tensors).shape == (0, 640)
    moe.dispatch(tensors["x"], tensors["topk_ids"], 4)
    assert fake.launches == before
    offsets = moe.dispatch(tensors["x"], tensors["topk_ids"], 4, layout="indptr").m_indices
    assert (len(offsets), params(fake, DispatchParams).pointers[4]) == (5, offsets.data_ptr())


@pytest.mark.parametrize("alignment", [0, 64])
def test_the_stated_workspace_is_used_and_a_smaller_one_is_refused(fake, alignment):
    given = aligned(moe.workspace_bytes(**SIZES, alignment=alignment))
    moe.moe_layer(**layer(), workspace=given, alignment=alignment)
    assert params(fake, CombineParams).pointers[0] == given.data_ptr()
    with pytest.raises(ArgumentError, match="'workspace'"):
        moe.moe_layer(**layer(), workspace=given[:-1], alignment=alignment)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x", empty(9, 640, dtype=torch.float16)),
        ("topk_ids", empty(9, 3)),
        ("topk_ids", empty(4, 3, dtype=INT32)),
        ("topk_weights", empty(9, 3, dtype=BF16)),
        ("topk_weights", empty(3, 5).T),
        ("gate_up", empty(4, 256, 640, dtype=E4M3)),
        ("gate_up_scale", empty(4, 5, 4)),
        ("down", empty(4, 640, 256, dtype=E4M3, on=OnGpu1)),
        ("down_scale", empty(4, 5, 1, dtype=INT32)),
        ("down_scale", None),
        ("out", empty(9, 512, dtype=BF16)),
        ("status", empty(2, dtype=INT32)),
        ("expert_map", empty(16, dtype=torch.int64)),
        ("expert_map", empty(0, dtype=INT32)),
        ("alignment", 48),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_launched(fake, name, value):
    before = fake.launches
    with pytest.raises(ArgumentError, match=f"'{name}'"):
        moe.moe_layer(**{**layer(), name: value})
    assert fake.launches == before


def test_dispatch_makes_what_the_grouped_gemm_takes(fake):
    x, ids = empty(9, 704, dtype=BF16)[:, :640], empty(9, 3, dtype=INT32)
    result = moe.dispatch(x, ids, 4, alignment=32, scale_format="ue8m0", scale_layout="mn_major")
    assert [tuple(each.shape) for each in result] == [(128, 640), (128, 2), (128,), (9, 3)]
    p = params(fake, DispatchParams)
    assert list(p.pointers) == [each.data_ptr() for each in (x, ids, *result)] + [None]
    assert (list(p.strides), list(p.sizes), list(p.flags)) == ([704, 1, 128], [9, 640, 4, 3, 128, 32], [False, True])
    assert [len(each) for each in moe.dispatch(x, ids, 4, layout="indptr")] == [27, 27, 5, 9]
    with pytest.raises(ArgumentError, match="'layout'"):
        moe.dispatch(x, ids, 4, layout="masked")


def test_combine_takes_a_strided_output(fake):
    d, rows, weights = empty(40, 640, dtype=BF16), empty(9, 3, dtype=INT32), empty(9, 3)
    out = moe.combine(d, rows, weights, empty(9, 704, dtype=BF16)[:, :640])
    p = params(fake, CombineParams)
    assert list(p.pointers) == [each.data_ptr() for each in (d, rows, weights, out)]
    assert (p.out_row_stride, list(p.sizes)) == (704, [9, 640, 3, 40])


def test_an_expert_map_reaches_the_dispatch(fake):
    x, ids, expert_map = empty(9, 640, dtype=BF16), empty(9, 3, dtype=INT32), empty(16, dtype=INT32)
    moe.dispatch(x, ids, 4, expert_map=expert_map)
    p = params(fake, DispatchParams)
    assert (p.global_experts, p.expert_map) == (16, expert_map.data_ptr())


class RouterParams(ctypes.Structure):
    _fields_ = [
        ("pointers", c_void_p * 4),
        ("logit_row_bytes", ctypes.c_uint64),
        ("sizes", c_uint32 * 5),
        ("choices", c_uint32 * 3),
        ("scaling_factor", ctypes.c_float),
        ("flags", c_bool * 2),
    ]


def test_a_routers_settings_reach_its_kernel(fake):
    logits, bias = empty(9, 72, dtype=BF16)[:, :64], empty(64, dtype=torch.float16)
    ids, weights = moe.route(logits, moe.Router(3, "sigmoid", bias, 8, 2, True, 2.5))
    assert (ids.dtype, ids.shape, weights.dtype, weights.shape) == (INT32, (9, 3), torch.float32, (9, 3))
    p = params(fake, RouterParams)
    assert list(p.pointers) == [each.data_ptr() for each in (logits, bias, ids, weights)]
    assert (p.logit_row_bytes, list(p.sizes), list(p.choices)) == (144, [9, 64, 3, 8, 2], [0, 1, 2])
    assert (p.scaling_factor, list(p.flags)) == (2.5, [True, False])


def block(**changes):
    given = layer()
    matrices = (moe.Matrices(given[name], given[f"{name}_scale"]) for name in ("gate_up", "down"))
    experts = moe.from_tensors(*matrices, "fp8_block", activation="swiglu", quantize_activations=True)
    return {"x": given["x"], "experts": experts, "logits": empty(9, 4), "router": moe.Router(3), **changes}


def test_the_blocks_router_is_one_more_launch(fake):
    before = fake.launches
    assert moe.moe_block(**block()).shape == (9, 640)
    assert (fake.launches - before, list(params(fake, CombineParams).sizes)) == (5, [9, 640, 3, 27])
    moe.moe_block(**block(logits=empty(9, 16), expert_map=empty(16, dtype=INT32)))
    assert fake.launches - before == 10


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("logits", {"logits": empty(9, 8)}),
        ("logits", {"logits": empty(4, 4)}),
        ("logits", {"logits": empty(9, 4, dtype=torch.float64)}),
        ("logits", {"logits": None}),
        ("logits", {"expert_map": empty(16, dtype=INT32)}),
        ("router", {"router": 3}),
        ("top_k", {"router": moe.Router(5)}),
        ("top_k", {"router": moe.Router(0)}),
        ("scoring", {"router": moe.Router(3, "tanh")}),
        ("score_bias", {"router": moe.Router(3, score_bias=empty(5))}),
        ("top_groups", {"router": moe.Router(1, groups=2)}),
    ],
)
def test_a_wrong_router_is_named_and_nothing_is_launched(fake, name, changes):
    before = fake.launches
    with pytest.raises(ArgumentError, match=f"'{name}'"):
        moe.moe_block(**block(**changes))
    assert fake.launches == before


@pytest.mark.parametrize("name", ["topk_ids", "topk_weights"])
def test_a_layer_without_a_router_needs_the_choices(fake, name):
    with pytest.raises(ArgumentError, match=f"'{name}'"):
        moe.moe_layer(**{**layer(), name: None})
