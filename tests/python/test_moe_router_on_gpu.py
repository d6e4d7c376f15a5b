"""The router against each model's own in transformers, with the settings that docs/moe.md gives."""

import importlib

import pytest
import torch
from ingot_kernels import moe
from test_moe_on_gpu import EXPERTS, TOP_K, new_batch, new_weights

pytestmark = pytest.mark.usefixtures("gpu")
GROUPED = {"n_group": 8, "topk_group": 3, "routed_scaling_factor": 2.5}
MODELS = {
    "qwen3_moe.Qwen3MoeTopKRouter": ({"norm_topk_prob": False}, {}),
    "mixtral.MixtralTopKRouter": ({}, {"renormalize": True}),
    "gpt_oss.GptOssTopKRouter": ({}, {"renormalize": True}),
    "deepseek_v2.DeepseekV2TopkRouter": (
        {**GROUPED, "topk_method": "group_limited_greedy"},
        {"groups": 8, "top_groups": 3, "scaling_factor": 2.5},
    ),
    "deepseek_v3.DeepseekV3TopkRouter": (
        {**GROUPED, "norm_topk_prob": True},
        {"scoring": "sigmoid", "groups": 8, "top_groups": 3, "renormalize": True, "scaling_factor": 2.5},
    ),
    "deepseek_v4.DeepseekV4TopKRouter": (
        {"scoring_func": "sqrtsoftplus", "routed_scaling_factor": 1.5},
        {"scoring": "sqrt_softplus", "renormalize": True, "scaling_factor": 1.5},
    ),
    "minimax_m2.MiniMaxM2TopKRouter": ({}, {"scoring": "sigmoid", "renormalize": True}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_router_chooses_as_the_model_does(name):
    pytest.importorskip("transformers")
    (model, kind), (config, settings) = name.split("."), MODELS[name]
    sizes = {"num_experts": 64, "num_local_experts": 64, "num_experts_per_tok": 6, "hidden_size": 32}
    source = importlib.import_module(f"transformers.models.{model}.modeling_{model}")
    theirs = getattr(source, kind)(type("Config", (), sizes | config)).requires_grad_(False)
    torch.manual_seed(0)
    theirs.weight.normal_(std=0.3)
    x, bias = torch.randn(50, 32), torch.randn(64) / 8 if "scoring" in settings else None
    theirs.e_score_correction_bias = bias
    logits, weights, ids = theirs(x, bias) if model == "minimax_m2" else theirs(x)

    router = moe.Router(6, score_bias=None if bias is None else bias.cuda(), **settings)
    our_ids, our_weights = (each.cpu() for each in moe.route(logits.cuda(), router))
    ours = torch.zeros(50, 64).scatter(1, our_ids.long(), our_weights)
    torch.testing.assert_close(ours, torch.zeros(50, 64).scatter(1, ids, weights), rtol=1e-5, atol=0)


@pytest.mark.parametrize(("tokens", "quantize"), [(3, True), (90, True), (3, False), (90, False)])
def test_the_block_gives_the_bits_of_its_parts_eagerly_compiled_and_in_a_graph(tokens, quantize):
    (x, _, _), weights = new_batch(tokens), new_weights()
    logits = torch.randn(tokens, EXPERTS, device="cuda", dtype=torch.bfloat16)
    router = moe.Router(TOP_K, "sigmoid", torch.randn(EXPERTS, device="cuda") / 8, renormalize=True)

    matrices = moe.Matrices(*weights[:2]), moe.Matrices(*weights[2:])
    experts = moe.from_tensors(*matrices, "fp8_block", activation="swiglu", quantize_activations=quantize)

    def parts(x, logits):
        return moe.moe_block(x, experts, *moe.route(logits, router))

    def block(x, logits):
        return moe.moe_block(x, experts, logits=logits, router=router)

    for call in (block, torch.compile(block, fullgraph=True), torch.compile(parts, fullgraph=True)):
        assert torch.equal(call(x, logits), parts(x, logits))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = block(x, logits)
    logits.normal_()
    graph.replay()
    assert torch.equal(out, parts(x, logits))
