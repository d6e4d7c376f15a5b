"""vLLM's own MoE layer with and without Ingot on a real GPU. test_plugins.py runs this in a process of its own."""

import accuracy
import pytest
import torch
from expert_cases import format_of
from linear_in_vllm import *  # noqa: F403
from rope_in_vllm import *  # noqa: F403
from vllm.model_executor.layers.fused_moe.experts import triton_moe
from vllm_host import CASES, Block
from vllm_host import config as config
from vllm_host import load as load
from vllm_host import model_config as model_config

# Experts, top-k, hidden and intermediate.
SIZES = 8, 4, 1024, 512
# In the decode kernel, with the router inside Ingot's first kernel, and apart.
TOKENS = 2, 16, 200
# vLLM takes the gate's global scale for up too, so it is no bound here. It is for "nvfp4", where they are equal.
UNEQUAL_GLOBAL_SCALES = "modelopt_nvfp4", "compressed_nvfp4"


def replayed(block, x, logits):
    """The graph is captured on other tokens, with other choices."""
    graph, captured = torch.cuda.CUDAGraph(), block.inputs(len(x), seed=2)
    with torch.cuda.graph(graph):
        out = block(*captured)
    for tensor, values in zip(captured, (x, logits), strict=True):
        tensor.copy_(values)
    graph.replay()
    return out.clone()


def stock_errors(case, config, monkeypatch):
    """Of a kernel of vLLM's that computes this layer, which its first choice may not."""
    if "apply_router_weight_on_input" in case.options:  # CUTLASS's applies them to the output as well
        monkeypatch.setattr(config.kernel_config, "moe_backend", "triton")
    if "swiglu_limit" in case.options:  # Triton's fused SwiGLU and quantiser has no clamp, and this turns it off
        monkeypatch.setattr(triton_moe, "is_deep_gemm_e8m0_used", lambda: True)
    block = Block(case, SIZES, prefix="stock")
    block.experts.quant_method.process_weights_after_loading(block.experts)
    with torch.compiler.set_stance("force_eager"):  # its grouped router would take long to compile
        return [block.errors(block(*block.inputs(tokens)), *block.inputs(tokens))[0] for tokens in TOKENS]


@pytest.mark.parametrize("name", CASES)
@torch.inference_mode()
def test_ingot_is_as_near_to_fp32_as_vllms_kernel_and_a_graph_gives_the_same(config, load, monkeypatch, name):
    block = Block(CASES[name], SIZES)
    assert (load(block.layer)[0], format_of(block.experts)) == ("moe 1 Ingot", CASES[name].weights)
    errors, same = [], []
    for tokens in TOKENS:
        inputs = block.inputs(tokens)
        out = block(*inputs)
        errors.append(block.errors(out, *inputs))
        same.append(torch.equal(out, replayed(block, *inputs)))
    try:
        stock, why_not = stock_errors(CASES[name], config, monkeypatch), None
    except Exception as error:
        stock, why_not = [torch.nan] * len(TOKENS), repr(error)[:300]
    rows = [(ours, of_rounding, theirs) for (ours, of_rounding), theirs in zip(errors, stock, strict=True)]
    line = "errors: {:20} {:3} tokens  Ingot {:.5f}  rounding {:.5f}  stock {:.5f}\n"
    report = "".join(line.format(name, tokens, *row) for tokens, row in zip(TOKENS, rows, strict=True))
    print(report)
    assert all(same)
    # The stock kernel is a loose bound where it quantises more.
    assert all(ours <= accuracy.MOST_ERROR * of_rounding for ours, of_rounding, _ in rows)
    if name in UNEQUAL_GLOBAL_SCALES:
        return
    if why_not or not all(each < 0.2 for each in stock):
        pytest.skip(f"{name}: Ingot is right, but vLLM's kernel fails or is far off: {why_not or ''}\n{report}")
    assert all(ours <= accuracy.MOST_ERROR * theirs for ours, _, theirs in rows)
