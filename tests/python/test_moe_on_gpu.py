"""The MoE layer against PyTorch, against its own steps, and in graphs."""

import pytest
import torch
from ingot_kernels import gemm, moe
from ingot_kernels import quantization as q
from places import ROOT

pytestmark = pytest.mark.usefixtures("gpu")
EXPERTS, HIDDEN, INTERMEDIATE, TOP_K = 12, 768, 256, 4


def values(codes, scales, tile_rows):
    return codes.float() * scales.repeat_interleave(tile_rows, -2).repeat_interleave(128, -1)


def rounded(x):
    scales = x.unflatten(1, (-1, 128)).abs().amax(2) / 448
    return values((x / scales.repeat_interleave(128, 1)).to(torch.float8_e4m3fn), scales, 1)


def new_weights(**options):
    shapes = (2 * INTERMEDIATE, HIDDEN), (HIDDEN, INTERMEDIATE)
    matrices = (torch.randn(EXPERTS, n, k, device="cuda") / k**0.5 for n, k in shapes)
    return [part for each in matrices for part in q.quantize_fp8_blocks(each, **options)]


def new_batch(tokens):
    weights, ids = torch.rand(tokens, EXPERTS, device="cuda").topk(TOP_K)
    ids[::3, 1] = -1
    return torch.randn(tokens, HIDDEN, device="cuda").bfloat16(), ids, weights


def check(out, x, ids, topk_weights, weights):
    gate_up, down = values(*weights[:2], 128), values(*weights[2:], 128)
    wanted = torch.zeros_like(x, dtype=torch.float32)
    for expert in range(len(down)):
        gate, up = (rounded(x.float()) @ gate_up[expert].T).bfloat16().float().chunk(2, 1)
        share = (topk_weights * (ids == expert)).sum(1, keepdim=True)
        wanted += share * (rounded(torch.nn.functional.silu(gate) * up) @ down[expert].T)
    # A few activations land across a step of E4M3. A wrong expert, row or weight gives about 1.
    assert ((out - wanted).norm(dim=1) / wanted.norm(dim=1)).max() < 0.04


@pytest.mark.parametrize("tokens", [1, 45, 700])
@pytest.mark.parametrize("alignment", [0, 64])
def test_the_layer_follows_its_definition(tokens, alignment):
    batch, weights = new_batch(tokens), new_weights()
    check(moe.moe_layer(*batch, *weights, alignment=alignment), *batch, weights)


def test_packed_scales_give_what_their_powers_of_two_give():
    batch, (gate_up, gate_up_scale, down, down_scale) = new_batch(45), new_weights(power_of_two=True)
    for options in ({}, {"layout": "mn_major"}):
        rows = [{"weight_rows": each.shape[1]} if options else {} for each in (gate_up, down)]
        first, second = (
            q.pack_ue8m0(gate_up_scale, **options, **rows[0]),
            q.pack_ue8m0(down_scale, **options, **rows[1]),
        )
        out = moe.moe_layer(*batch, gate_up, first, down, second).float()
        wanted = moe.moe_layer(*batch, gate_up, gate_up_scale, down, down_scale).float()
        # The activations' scales differ, so each side has its own two roundings to E4M3.
        assert ((out - wanted).norm(dim=1) / wanted.norm(dim=1)).max() < 0.125


def steps(x, ids, topk_weights, gate_up, gate_up_scale, down, down_scale):
    a, a_scale, labels, rows = moe.dispatch(x, ids, EXPERTS, scale_layout="mn_major")
    both = gemm.grouped_fp8_gemm(a, gate_up, a_scale, gate_up_scale, labels)
    activated, scale = q.quantize_fp8(both, swiglu=True, m_indices=labels)
    return moe.combine(gemm.grouped_fp8_gemm(activated, down, scale, down_scale, labels), rows, topk_weights)


def test_the_steps_apart_make_the_layer():
    batch, weights = new_batch(45), new_weights()
    check(steps(*batch, *weights), *batch, weights)


def test_an_expert_out_of_range_is_flagged_and_left_out():
    (x, ids, topk_weights), weights = new_batch(9), new_weights()
    ids[4, 0] = EXPERTS
    status = torch.zeros(1, dtype=torch.int32, device="cuda")
    check(moe.moe_layer(x, ids, topk_weights, *weights, status=status), x, ids, topk_weights, weights)
    assert status.item() == gemm.LABEL_OUT_OF_RANGE


def test_a_graph_follows_new_tokens_and_choices():
    batch, weights = new_batch(20), new_weights()
    moe.moe_layer(*batch, *weights)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = moe.moe_layer(*batch, *weights)
    for _ in range(3):
        for kept, new in zip(batch, new_batch(20), strict=True):
            kept.copy_(new)
        graph.replay()
        check(out, *batch, weights)


@pytest.mark.parametrize("call", [moe.moe_layer, steps])
def test_compiled_calls_give_the_same_bits(call):
    compiled, weights = torch.compile(call, fullgraph=True), new_weights()
    for tokens in (7, 90):
        batch = new_batch(tokens)
        assert torch.equal(compiled(*batch, *weights), call(*batch, *weights))


def test_the_example_in_the_manual_follows_the_definition():
    names = {}
    exec((ROOT / "docs/moe.md").read_text().split("```python")[1].split("```")[0], names)
    check(*(names[name] for name in ("out", "x", "topk_ids", "topk_weights")), [*names["gate_up"], *names["down"]])
