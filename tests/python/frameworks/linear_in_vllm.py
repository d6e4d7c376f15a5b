"""vLLM's dense layers, and its passes over a compiled graph. in_vllm.py and in_vllm_on_gpu.py take these tests."""

import copy
import functools
from unittest import mock

import expert_cases as cases
import ingot_kernels
import pytest
import torch
from ingot_kernels import gemm, moe
from vllm import env_override, envs
from vllm.compilation.passes.inductor_pass import pass_context
from vllm.compilation.passes.ir.inplace_functionalization import VllmIRInplaceFunctionalizationPass
from vllm.config.utils import Range
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.platforms import current_platform
from vllm.utils.import_utils import resolve_obj_by_qualname
from vllm_host import CASES, DEVICE, Block

HIDDEN = 256


def dense(n, k, fp8, bias=False):
    scheme = get_quantization_config("fp8").from_config(copy.deepcopy(cases.BLOCKS)) if fp8 else None
    with DEVICE:
        layer = ReplicatedLinear(k, n, bias, params_dtype=torch.bfloat16, quant_config=scheme, prefix=f"dense{n}")
    for name, parameter in layer.named_parameters():
        spread = 1 if fp8 else k**-0.5
        values = (
            (1 + torch.rand(parameter.shape)) / k**0.5 if "scale" in name else spread * torch.randn(parameter.shape)
        )
        parameter.data.copy_(values)
    return layer


def exact(layer, x):
    weight = layer.weight.float()
    if hasattr(layer, "weight_scale_inv"):
        weight *= layer.weight_scale_inv.repeat_interleave(128, 0).repeat_interleave(128, 1)
    return x.float() @ weight.T + (0 if layer.bias is None else layer.bias)


class BetweenAttentions(torch.nn.Module):
    """What vLLM compiles as one piece of a MoE model."""

    def __init__(self):
        super().__init__()
        self.output, self.gate, self.qkv = (
            dense(HIDDEN, 128, True),
            dense(4, HIDDEN, False),
            dense(384, HIDDEN, True, True),
        )
        self.block = Block(CASES["fp8_block"], gate=self.gate)
        self.experts = self.block.layer
        self.norms = torch.nn.ModuleList(RMSNorm(HIDDEN, dtype=torch.bfloat16).to(DEVICE) for _ in range(2))
        for norm in self.norms:
            norm.weight.data.uniform_(0.5, 2)

    def forward(self, attended, residual):
        x, residual = self.norms[0](self.output(attended)[0], residual)
        x, residual = self.norms[1](self.experts(x, x), residual)
        return self.qkv(x)[0], residual


def compiled(model, config, most_tokens):
    """With vLLM's passes and options, for a range of sizes that ends there."""
    getattr(env_override, "_apply_constrain_to_fx_strides_patch", lambda: None)()  # as 0.26's compiler does
    manager = resolve_obj_by_qualname(current_platform.get_pass_manager_cls())()
    manager.configure(config)
    options = {
        "post_grad_custom_post_pass": manager,
        "pre_grad_custom_pass": VllmIRInplaceFunctionalizationPass(config),
    }
    options |= {"enable_auto_functionalized_v2": False, "fx_graph_cache": False}
    torch.compiler.reset()
    function = torch.compile(model, fullgraph=True, dynamic=False, options=options)

    def run(*inputs):
        with pass_context(Range(1, most_tokens)):
            return function(*inputs)

    return run


@pytest.fixture
def calls(request, monkeypatch):
    """Ingot's, each with its `pdl`, and whether it normalises. Without a GPU, PyTorch stands for vLLM's FP8 kernel."""
    made = []
    if DEVICE.type == "cpu":
        request.getfixturevalue("emulator")
        kernel = type(dense(16, 128, True).quant_method.fp8_linear)
        monkeypatch.setattr(kernel, "apply_weights", lambda _, layer, x, bias=None: exact(layer, x).bfloat16())
        monkeypatch.setattr(torch.ops, "_C", mock.MagicMock())  # whose ops vLLM's passes name

    def record(name, call, *arguments, **options):
        made.append((name + " with norm" * ("gamma" in options), options["pdl"]))
        result = call(*arguments, **options)
        ingot_kernels.check()
        return result

    for module, name in ((gemm, "linear"), (moe, "moe_block")):
        monkeypatch.setattr(module, name, functools.partial(record, name, getattr(module, name)))
    torch.manual_seed(3)
    torch.set_default_dtype(torch.bfloat16)
    yield made
    torch.set_default_dtype(torch.float32)


def distance(found, wanted):
    return float(((found.float() - wanted.float()).norm(dim=1) / wanted.float().norm(dim=1)).max())


@pytest.mark.parametrize(("fp8", "n", "most"), [(False, 640, 8), (False, 128, 128), (True, 640, 128)])
@torch.inference_mode()
def test_a_dense_layer_takes_ingots_kernel_for_a_small_batch(calls, load, fp8, n, most):
    layer = dense(n, 256, fp8, bias=True)
    assert load(layer)[0] == "linear 1 Ingot"
    for tokens, served in ((1, 1), (most, 1), (most + 1, 0)):
        x = torch.randn(tokens, 2 * 256, device=DEVICE)[:, ::2] if served else torch.randn(tokens, 256, device=DEVICE)
        assert distance(layer(x)[0], exact(layer, x)) < (0.04 if fp8 else 2**-8)
        assert calls == [("linear", None)] * served
        calls.clear()


@pytest.mark.parametrize("scheme", [cases.PER_TENSOR, cases.CHANNELS])
@torch.inference_mode()
def test_fp8_with_a_scale_for_each_channel_or_tensor_is_read_as_cutlass_has_it(
    calls, config, load, monkeypatch, scheme
):
    quantization = get_quantization_config(scheme["quant_method"]).from_config(copy.deepcopy(scheme))
    with DEVICE:
        layer, padded = (
            ReplicatedLinear(256, n, False, params_dtype=torch.bfloat16, quant_config=quantization, prefix=f"dense{n}")
            for n in (256, 24 if scheme is cases.PER_TENSOR else 32)
        )
    for each in (layer, padded):
        each.weight_scale.data.uniform_(0.1, 1)
    load(layer, padded)
    assert layer.ingot_linear and padded.ingot_linear == (padded.output_size == 32)
    layer.weight.data.copy_(torch.randn(256, 256))
    x, weight = torch.randn(3, 256, device=DEVICE), layer.weight.T.float() * layer.weight_scale.view(-1, 1)
    if DEVICE.type == "cpu":
        kernel = type(getattr(layer, "scheme", layer.quant_method).fp8_linear)
        monkeypatch.setattr(kernel, "apply_weights", lambda _, layer, x, bias=None: torch.zeros_like(x))
    for function in (layer, compiled(layer, config, 4)):
        assert distance(function(x)[0], x.float() @ weight.T) < 0.04


@pytest.mark.parametrize("most_tokens", [8, 128])
@torch.inference_mode()
def test_a_wide_layer_in_16_bits_is_compiled_in_only_for_a_few_tokens(calls, config, load, most_tokens):
    layer, x = dense(640, 256, False), torch.randn(3, 256, device=DEVICE)
    load(layer)
    assert distance(compiled(layer, config, most_tokens)(x)[0], exact(layer, x)) < 2**-8
    assert len(calls) == (most_tokens == 8)


def test_a_dense_layer_that_ingot_cannot_serve_is_named(calls, load, monkeypatch):
    assert load(dense(16, 40, False))[0] == "linear 1 stock: the sizes are beyond Ingot's limits"
    transposed = dense(32, 32, False)
    transposed.weight.data = transposed.weight.data.T
    assert load(transposed)[0] == "linear 1 stock: the weights are in another format or order"


def test_a_gate_of_another_method_stays_in_vllms_op(calls, load):
    model = BetweenAttentions()
    model.gate.quant_method.__class__ = type("Online", (type(model.gate.quant_method),), {})
    assert load(model)[:2] == ["linear 2 Ingot", "moe 1 Ingot"] and not model.experts.ingot_gate


def test_a_graph_is_not_reused_where_other_layers_are_served(calls, config, load, monkeypatch):
    monkeypatch.setattr("ingot_plugins._vllm._verdicts", set())
    load(dense(16, 32, False))
    served = envs.compile_factors()
    monkeypatch.setattr("ingot_plugins._vllm._verdicts", set())
    monkeypatch.setattr(config.offload_config.uva, "cpu_offload_gb", 1)
    assert load(dense(16, 32, False))[0] == "linear 1 stock: weights are offloaded"
    assert envs.compile_factors() != served


@pytest.mark.parametrize("most_tokens", [128, 129])
@torch.inference_mode()
def test_a_compiled_graph_for_few_tokens_is_a_chain_of_ingots_kernels(calls, config, load, most_tokens):
    assert {8, 128} <= set(config.compilation_config.compile_ranges_endpoints)
    model = BetweenAttentions()
    assert load(model)[:2] == ["linear 3 Ingot", "moe 1 Ingot"]
    attended, residual = torch.randn(3, 128, device=DEVICE), torch.randn(3, HIDDEN, device=DEVICE)
    with set_forward_context(None, config):
        wanted = model(attended, residual.clone())
        assert [name for name, _ in calls] == ["linear", "linear", "moe_block", "linear"]
        calls.clear()
        found = compiled(model, config, most_tokens)(attended, residual.clone())
    routes = not envs.VLLM_MOE_SKIP_PADDING  # or else vLLM's top-k kernel reads the logits
    chain = [("linear", True), ("linear with norm", routes or None), ("moe_block", True), ("linear with norm", None)]
    assert calls == (chain if most_tokens == 128 else [("moe_block", None)])
    # A last bit of a norm tips some roundings to E4M3, and the stand-in does not round at all.
    assert all(distance(*pair) < 0.08 for pair in zip(found, wanted, strict=True))
