"""The MoE layer against PyTorch, against its own steps, and in graphs."""

import ingot_kernels
import pytest
import torch
from ingot_kernels import gemm, moe
from ingot_kernels import quantization as q
from places import ROOT

pytestmark = pytest.mark.usefixtures("gpu")
EXPERTS, HIDDEN, INTERMEDIATE, TOP_K = 12, 768, 256, 4


def values(codes, scales, tile_rows):
    return codes.float() * scales.repeat_interleave(tile_rows, -2).repeat_interleave(128, -1)


def rounded(x, power_of_two):
    scales = x.unflatten(1, (-1, 128)).abs().amax(2).clamp(1e-10) / 448
    scales = scales.double().log2().sub(1e-6).ceil().exp2().float() if power_of_two else scales
    return values((x / scales.repeat_interleave(128, 1)).to(torch.float8_e4m3fn), scales, 1)


def whole_numbers(largest, *shape):
    """With these and powers of two the first product is exact, so no last bit can tip a rounding to E4M3."""
    return torch.randint(-largest, largest + 1, shape, device="cuda").float()


def new_weights():
    parts = []
    for n, k in (2 * INTERMEDIATE, HIDDEN), (HIDDEN, INTERMEDIATE):
        parts.append(whole_numbers(2, EXPERTS, n, k).to(torch.float8_e4m3fn))
        parts.append(whole_numbers(1, EXPERTS, n // 128, k // 128).exp2() / 128)
    return parts


def new_batch(tokens):
    weights, ids = torch.rand(tokens, EXPERTS, device="cuda").topk(TOP_K)
    ids[::3, 1] = -1
    x = whole_numbers(7, tokens, HIDDEN // 128, 128)
    x[..., 0] = 7
    return (x * whole_numbers(1, tokens, HIDDEN // 128, 1).exp2()).flatten(1).bfloat16(), ids, weights


def errors(out, x, ids, topk_weights, weights, power_of_two=False):
    gate_up, down = values(*weights[:2], 128), values(*weights[2:], 128)
    wanted = torch.zeros_like(x, dtype=torch.float32)
    for expert in range(len(down)):
        gate, up = (rounded(x.float(), power_of_two) @ gate_up[expert].T).bfloat16().float().chunk(2, 1)
        activated = rounded((torch.nn.functional.silu(gate) * up).bfloat16().float(), power_of_two)
        wanted += (topk_weights * (ids == expert)).sum(1, keepdim=True) * (activated @ down[expert].T)
    return (out - wanted).norm(dim=1) / wanted.norm(dim=1)


def check(*arguments, **options):
    # Two roundings to BF16; and the GPU's approximate sigmoid puts a rare activation across a step of E4M3.
    each = errors(*arguments, **options)
    assert each.median() < 2**-8 and each.max() < 0.04


@pytest.mark.parametrize("tokens", [1, 45, 700])
@pytest.mark.parametrize("alignment", [0, 64])
def test_the_layer_follows_its_definition(tokens, alignment):
    batch, weights = new_batch(tokens), new_weights()
    check(moe.moe_layer(*batch, *weights, alignment=alignment), *batch, weights)


@pytest.mark.parametrize("per_row", [False, True])
def test_packed_scales_make_the_activations_scales_powers_of_two(per_row):
    batch, weights = new_batch(45), new_weights()
    packed = list(weights)
    for i in (1, 3):
        options = {"layout": "mn_major", "weight_rows": weights[i - 1].shape[1]} if per_row else {}
        packed[i] = q.pack_ue8m0(weights[i], **options)
    check(moe.moe_layer(*batch, *packed), *batch, weights, power_of_two=True)


def steps(x, ids, topk_weights, gate_up, gate_up_scale, down, down_scale):
    a, a_scale, labels, rows = moe.dispatch(x, ids, EXPERTS, scale_layout="mn_major")
    both = gemm.grouped_fp8_gemm(a, gate_up, a_scale, gate_up_scale, labels)
    activated, scale = q.quantize_fp8(both, swiglu=True, m_indices=labels)
    return moe.combine(gemm.grouped_fp8_gemm(activated, down, scale, down_scale, labels), rows, topk_weights)


def test_the_steps_apart_make_the_layer():
    batch, weights = new_batch(45), new_weights()
    check(steps(*batch, *weights), *batch, weights)


def test_an_expert_out_of_range_makes_just_its_token_nan():
    (x, ids, topk_weights), weights = new_batch(9), new_weights()
    sound = moe.moe_layer(x, ids, topk_weights, *weights)
    ingot_kernels.check()
    ids[4, 0], ids[7, 3] = EXPERTS, -2
    sound[4] = sound[7] = torch.nan
    status = torch.zeros(1, dtype=torch.int32, device="cuda")
    out = moe.moe_layer(x, ids, topk_weights, *weights, status=status)
    torch.testing.assert_close(out, sound, rtol=0, atol=0, equal_nan=True)
    assert status.item() == gemm.LABEL_OUT_OF_RANGE
    with pytest.raises(ingot_kernels.Error, match=r"an expert id in topk_ids .*? \(count: 2\)"):
        ingot_kernels.check()


@pytest.mark.parametrize("tokens", [9, 700])
def test_an_expert_map_gives_the_bits_of_ids_that_were_mapped_beforehand(tokens):
    (x, _, topk_weights), weights = new_batch(tokens), new_weights()
    expert_map = torch.randperm(3 * EXPERTS, dtype=torch.int32, device="cuda")
    expert_map[expert_map >= EXPERTS] = -1
    ids = torch.randint(-1, 3 * EXPERTS, (tokens, TOP_K), device="cuda")
    wanted = moe.moe_layer(x, expert_map[ids].masked_fill(ids == -1, -1), topk_weights, *weights)
    ids[2, 1], ids[5, 0], wanted[2], wanted[5] = 3 * EXPERTS, -2, torch.nan, torch.nan
    out = moe.moe_layer(x, ids, topk_weights, *weights, expert_map=expert_map)
    torch.testing.assert_close(out, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_spoils_just_its_token(value):
    (x, ids, topk_weights), weights = new_batch(9), new_weights()
    sound = moe.moe_layer(x, ids, topk_weights, *weights)
    x[5, 300], sound[5] = value, torch.nan
    torch.testing.assert_close(moe.moe_layer(x, ids, topk_weights, *weights), sound, rtol=0, atol=0, equal_nan=True)


def test_a_batch_whose_size_is_unknown_compiles_once():
    compiled, weights = torch.compile(steps, fullgraph=True), new_weights()
    for tokens in (7, 1, 90):
        batch = new_batch(tokens)
        for tensor in batch:
            torch._dynamo.decorators.mark_unbacked(tensor, 0)
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert torch.equal(compiled(*batch, *weights), steps(*batch, *weights))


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
    examples = (ROOT / "docs/moe.md").read_text().split("```python")[1:]
    given, routed, from_residual = (each.split("```")[0] for each in examples)
    exec(given, names)
    tensors = (names[name] for name in ("out", "x", "topk_ids", "topk_weights"))
    assert errors(*tensors, [*names["gate_up"], *names["down"]]).max() < 0.04
    exec(routed, names)
    choices = moe.route(names["logits"], names["router"])
    assert errors(names["out"], names["x"], *choices, [*names["gate_up"], *names["down"]]).max() < 0.04
    exec(from_residual, names)
    assert names["out"].isfinite().all() and names["out"].any(1).all()
