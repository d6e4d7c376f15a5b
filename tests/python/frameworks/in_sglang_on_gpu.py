"""SGLang's own layer and sampler with Ingot on a real GPU. test_plugins.py runs this in a process of its own."""

import accuracy
import ingot_kernels
import pytest
import random_weights
import torch
from places import CACHE
from sglang_host import VOCABULARY
from sglang_host import load as load
from sglang_host import server as server

# isort: split
from linear_in_sglang import *  # noqa: F403
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.layers.moe.topk import StandardTopKOutput
from sglang.srt.layers.sampler import create_sampler
from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo, SamplingFacts
from step_in_sglang import *  # noqa: F403

# PyTorch would ask is_available(), which is made to deny the GPU for the sake of SGLang.
torch._utils._get_current_device_index = torch.cuda.current_device

pytestmark = pytest.mark.usefixtures("server")
ingot_kernels.configure(cache_dir=CACHE)


@pytest.mark.parametrize("tokens", [1, 64, 2048])
@pytest.mark.parametrize("inplace", [False, True])
def test_a_graph_of_the_layer_is_as_near_to_fp32_as_fp8_activations_allow(load, tokens, inplace):
    (layer,), table = load(
        {"num_experts": 32, "top_k": 8, "hidden_size": 2048, "intermediate_size": 768, "inplace": inplace}
    )
    assert table[0] == "moe 1 Ingot"
    random_weights.fill(layer.cuda())
    matrices = (layer.w13_weight, layer.w13_weight_scale_inv), (layer.w2_weight, layer.w2_weight_scale_inv)

    def replayed(x, ids, weights):
        graph, captured, routing = torch.cuda.CUDAGraph(), x.clone(), StandardTopKOutput(weights, ids.int(), None)
        layer(x.clone(), routing)
        with torch.cuda.graph(graph):
            out = layer(captured, routing)
        graph.replay()
        return out

    def rounded(*inputs):
        return accuracy.experts_in_fp32(*matrices, *inputs, accuracy.round_to_fp8)

    errors = [[accuracy.layer_error(each, *matrices, tokens, 8)] for each in (rounded, replayed)]
    assert accuracy.judge_layers(*errors)["verdict"] == "pass", errors


def test_a_greedy_request_takes_the_greatest_and_the_others_their_top_k(load):
    load()
    batch = SamplingBatchInfo.greedy(256, vocab_size=VOCABULARY, device="cuda")
    batch.top_ks[1:], batch.facts = 3, SamplingFacts.from_top_ks(1, 3, need_top_p=False, need_min_p=False)
    logits, positions = torch.randn(256, VOCABULARY, device="cuda"), torch.zeros(256, dtype=torch.long, device="cuda")
    tokens = create_sampler()(LogitsProcessorOutput(logits.clone()), batch, False, [], [], positions)
    ranks = (logits > logits.gather(1, tokens.long()[:, None])).sum(1)
    assert (ranks[0].item(), ranks.unique().tolist()) == (0, [0, 1, 2])
