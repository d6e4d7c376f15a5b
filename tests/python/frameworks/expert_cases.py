"""Layers of experts as checkpoints save them, and what they should give, for any framework."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import accuracy
import checkpoints
import ingot_kernels
import pytest
import torch
from emulated import use_emulator
from torch.nn import functional


def swiglu(limit=torch.inf):
    return lambda gate, up: functional.silu(gate.clamp(max=limit)) * up.clamp(-limit, limit)


def swiglu_oai(limit=7.0, alpha=1.702):
    return lambda gate, up: functional.silu(alpha * gate.clamp(max=limit)) / alpha * (up.clamp(-limit, limit) + 1)


def geglu(gate, up):
    return functional.gelu(gate, approximate="tanh") * up


def relu2(up):
    return up.relu().square()


def compressed(form, weights, inputs=None):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": {"all": group}, "ignore": []}


def modelopt(algorithm):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "group_size": 16, "ignore": []}


FP8, FP4 = {"type": "float", "num_bits": 8}, {"type": "float", "num_bits": 4}
IN_32S = {"strategy": "group", "group_size": 32}
PER_TENSOR = {"quant_method": "fp8", "activation_scheme": "dynamic"}
BLOCKS = PER_TENSOR | {"weight_block_size": [128, 128]}
CHANNELS = compressed("float-quantized", FP8 | {"strategy": "channel"}, FP8 | {"strategy": "token", "dynamic": True})
COMPRESSED_BLOCKS = compressed(
    "float-quantized",
    FP8 | {"strategy": "block", "block_structure": [128, 128]},
    FP8 | {"strategy": "group", "group_size": 128, "dynamic": True},
)
COMPRESSED_MXFP4 = compressed("mxfp4-pack-quantized", FP4 | IN_32S | {"scale_dtype": "torch.uint8"})
COMPRESSED_MXFP8 = compressed("mxfp8-quantized", FP8 | IN_32S | {"scale_dtype": "torch.uint8"})
COMPRESSED_NVFP4 = compressed("nvfp4-pack-quantized", FP4 | {"strategy": "tensor_group", "group_size": 16})


def int4(**changes):
    return compressed("pack-quantized", {"type": "int", "num_bits": 4} | IN_32S | changes)


def mxfp8(n, k):
    fields, values = checkpoints.mxfp8(n, k)
    return {"weight": fields["weight"], "weight_scale": fields["weight_scale_inv"]}, values


def mxfp4(n, k):
    fields, values = checkpoints.compressed_mxfp4(n, k)
    return {"weight": fields["weight_packed"], "weight_scale": fields["weight_scale"]}, values


def nvfp4_with_one_global_scale(n, k):
    """Which the servers' own kernels need for the gate and up."""
    fields, values = checkpoints.modelopt_nvfp4(n, k)
    factor = torch.tensor(1 / 800 / k**0.5)
    return fields | {"weight_scale_2": factor}, values / fields["weight_scale_2"] * factor


def per_tensor_fp8(n, k):
    """With a static scale that suits the activations."""
    fields, values = checkpoints.modelopt_fp8(n, k)
    return fields | {"input_scale": torch.tensor(0.25)}, values


class Case(NamedTuple):
    """`weights` is Ingot's name for the format, or "w8a8". `options` are for the framework's layer."""

    save: Callable
    scheme: dict | None
    weights: str
    activation: Callable = swiglu()
    options: dict = {}  # noqa: RUF012
    dtype: torch.dtype = torch.bfloat16
    intermediate: int | None = None


class Saved:
    """`tensors` has each expert's fields, by its number and by w1 (the gate), w3 (up) or w2 (down)."""

    def __init__(self, case, experts, hidden, intermediate, biased=False):
        torch.manual_seed(0)
        shapes = {"w1": (intermediate, hidden), "w3": (intermediate, hidden), "w2": (hidden, intermediate)}
        if case.activation is relu2:
            del shapes["w3"]
        self.case, self.shards, self.tensors, self.values = case, list(shapes), {}, {}
        for key in ((expert, shard) for expert in range(experts) for shard in shapes):
            fields, values = case.save(*shapes[key[1]])
            self.tensors[key], self.values[key] = fields, values
            if biased:
                fields["bias"] = torch.randn(len(values)).bfloat16()

    def fill(self, layer, change=lambda each: each):
        """Through the loader of either server's layer."""
        for (expert, shard), fields in self.tensors.items():
            for field, tensor in fields.items():
                name = f"{'w2' if shard == 'w2' else 'w13'}_{field}"
                parameter = getattr(layer, name)
                parameter.weight_loader(parameter, change(tensor), name, shard_id=shard, expert_id=expert)

    def fill_as_gpt_oss(self, layer, rank=0, ranks=1):
        """Its model interleaves the gate and up, and gives each rank whole groups of 32, ahead of any padding."""
        size = len(self.values[0, "w1"])
        share = -(-size // 32 // ranks) * 32
        first, end = rank * share, min(size, (rank + 1) * share)
        for expert in {each for each, _ in self.tensors}:
            gate, up, down = (self.tensors[expert, shard] for shard in self.shards)
            for field, each in down.items():
                width = each.shape[-1]
                own = each * (rank == 0) if field == "bias" else each[:, first * width // size : end * width // size]
                fused = torch.stack([gate[field][first:end], up[field][first:end]], 1).flatten(0, 1)
                for prefix, tensor in (("w13", fused), ("w2", own)):
                    name = f"{prefix}_{field}" if hasattr(layer, f"{prefix}_{field}") else f"{prefix}_weight_{field}"
                    getattr(layer, name).data[expert][tuple(map(slice, tensor.shape))] = tensor

    def result(self, x, ids, weights, *, on_input=False, rounded=False):
        """In FP32, or `rounded` as a kernel of this format would. Experts that are not here add nothing."""

        def stored(values):
            return values.to(self.case.dtype).float() if rounded else values

        def operand(rows):
            if rounded and self.case.weights == "w8a8":
                return accuracy.round_to_fp8(rows)
            # Packed FP8 experts quantise whole rows, once each has many.
            if rounded and self.case.weights.startswith("fp8") and ids.numel() >= 96 * len(experts):
                scales = stored(rows).abs().amax(1, keepdim=True).clamp(1e-10) / 448
                return (stored(rows) / scales).to(torch.float8_e4m3fn).float() * scales
            return stored(rows)

        def product(rows, *key):
            bias = self.tensors[key].get("bias", torch.zeros(())).to(x.device)
            return stored(operand(rows) @ stored(self.values[key].to(x.device)).T + bias)

        out, experts = torch.zeros_like(x, dtype=torch.float32), {each for each, _ in self.values}
        for expert in experts:
            tokens, choices = torch.where(ids == expert)
            factors = weights[tokens, choices, None].float()
            rows = x[tokens].float() * (factors if on_input else 1)
            activated = self.case.activation(*(product(rows, expert, shard) for shard in self.shards[:-1]))
            out.index_add_(0, tokens, product(activated, expert, "w2") * (1 if on_input else factors))
        return stored(out)

    def errors(self, got, *inputs, **options):
        """Against FP32: that of `got`, and that of the format's roundings alone."""
        exact = self.result(*inputs, **options)
        results = got.float(), self.result(*inputs, rounded=True, **options)
        return [float((each - exact).norm() / exact.norm()) for each in results]

    def check(self, got, *inputs, **options):
        error, of_rounding = self.errors(got, *inputs, **options)
        assert error <= accuracy.MOST_ERROR * of_rounding, (error, of_rounding)


def fill_fused_linear(layer, save):
    """Returns the weights that the parts mean together."""
    torch.manual_seed(0)
    parts = [save(rows, layer.input_size) for rows in layer.output_sizes]
    for shard, (fields, _) in enumerate(parts):
        for name, parameter in layer.named_parameters():
            parameter.weight_loader(parameter, fields.get(name, torch.ones(())), shard)
    return torch.cat([values for _, values in parts])


def check_linear(forward, weights):
    x = torch.randn(3, weights.shape[1]).bfloat16()
    out, wanted = forward(x), x.float() @ weights.T
    assert (out - wanted).norm() < 2**-8 * wanted.norm()


def format_of(layer):
    return layer.ingot_layout.packed[0] if layer.ingot_layout.packed else "w8a8"


@pytest.fixture
def emulator(fake, monkeypatch):
    """For a process with hopper_host. The kernels compute."""
    use_emulator(monkeypatch)
    compute_at_once(monkeypatch)


def pose_as(monkeypatch, capability):
    """After `emulator`: another GPU, on which the switch names the experts."""
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
    monkeypatch.setenv("INGOT_SERVE", "all,moe")
    use_emulator(monkeypatch, capability)


def compute_at_once(monkeypatch):
    """On the emulator, where each program is compiled only if it is called."""
    monkeypatch.setattr(ingot_kernels, "preload", lambda *_, **__: None)
    block = ingot_kernels.moe.moe_block

    def at_once(x, experts, *arguments, **options):
        """The emulator runs kernels at `check`, by when the call's temporaries would be gone."""
        workspace = x.new_empty(experts.workspace_bytes(len(x), 4), dtype=torch.uint8)
        return then_check(block, x, experts, *arguments, workspace=workspace, **options)

    def then_check(call, *arguments, **options):
        result = call(*arguments, **options)
        ingot_kernels.check()
        return result

    monkeypatch.setattr(ingot_kernels.moe, "moe_block", at_once)
    for module, name in ((ingot_kernels.quantization, "from_modelopt"), (ingot_kernels.gemm, "mm_fp4")):
        monkeypatch.setattr(module, name, functools.partial(then_check, getattr(module, name)))
