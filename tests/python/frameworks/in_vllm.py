"""The plug-in in vLLM's own layers and samplers. test_plugins.py runs this, in a process for each release.

Only the hardware is stood in for: the GPU, and vLLM's compiled extensions, which link the real driver.
"""

import copy
import dataclasses
import functools
import importlib
import itertools
import sys
import types
from unittest import mock

import checkpoints
import expert_cases as cases
import ingot_kernels
import numpy as np
import pytest
import torch
from hopper_host import add_flashinfer, add_second_rank, spy

for extension in ("_C_stable_libtorch", "vllm_flash_attn._vllm_fa2_C", "vllm_flash_attn._vllm_fa3_C"):
    sys.modules[f"vllm.{extension}"] = types.ModuleType(extension)
torch.ops._C.cutlass_scaled_mm_supports_fp8 = torch.ops._C.cutlass_scaled_mm_supports_block_fp8 = lambda _: True
torch.ops._C.cutlass_scaled_mm_supports_fp4 = lambda _: False

from expert_cases import emulator as emulator  # noqa: E402
from expert_cases import format_of, int4  # noqa: E402
from linear_in_vllm import *  # noqa: E402, F403
from rope_in_vllm import *  # noqa: E402, F403
from step_in_vllm import *  # noqa: E402, F403
from vllm import SamplingParams, distributed, envs  # noqa: E402
from vllm.config import LoRAConfig, ModelConfig  # noqa: E402
from vllm.model_executor.layers.fused_moe.runner import moe_runner  # noqa: E402
from vllm.model_executor.layers.linear import MergedColumnParallelLinear, ReplicatedLinear  # noqa: E402
from vllm.model_executor.layers.quantization import get_quantization_config  # noqa: E402
from vllm.model_executor.layers.quantization.modelopt import ModelOptNvFp4Config  # noqa: E402
from vllm.model_executor.layers.quantization.utils import flashinfer_mxint4_moe  # noqa: E402
from vllm.model_executor.model_loader import base_loader, reload  # noqa: E402
from vllm.platforms import current_platform  # noqa: E402
from vllm.platforms.interface import DeviceCapability  # noqa: E402
from vllm_host import CASES, OLD, STOCK_FACTORS, VOCABULARY, Block  # noqa: E402
from vllm_host import config as config  # noqa: E402
from vllm_host import load as load  # noqa: E402
from vllm_host import model_config as model_config  # noqa: E402

CPU, BF16 = torch.device("cpu"), torch.bfloat16
STEP_ROW = "step 1 stock: the first model runner is in use" if OLD else "step 1 Ingot"
pytestmark = pytest.mark.usefixtures("fake")
# vLLM has registered its ops for CUDA tensors.
torch.library.impl("vllm::moe_forward", "cpu", moe_runner._moe_forward)
torch.library.impl("vllm::moe_forward_shared", "cpu", moe_runner._moe_forward_shared)


@pytest.fixture(autouse=True)
def ingot_routes(monkeypatch):
    """As by default in 0.26. vLLM's own routers are compiled kernels."""
    monkeypatch.setenv("VLLM_MOE_SKIP_PADDING", "0")


def test_compiled_graphs_are_kept_apart_from_the_stock_servers():
    assert envs.compile_factors() != STOCK_FACTORS


@pytest.mark.parametrize("name", CASES)
def test_each_format_and_activation_gives_the_checkpoints_result(emulator, load, name):
    block = Block(CASES[name])
    assert load(block.layer)[0] == "moe 1 Ingot"
    assert format_of(block.experts) == CASES[name].weights
    assert block.experts.quant_method.is_monolithic != ("custom_routing_function" in CASES[name].options)
    block.check()


@pytest.fixture
def blackwell(emulator, monkeypatch, request):
    """With FlashInfer, so that vLLM chooses its kernels, and sizes and lays out the tensors for them."""
    capability = getattr(request, "param", (10, 0))
    cases.pose_as(monkeypatch, capability)
    as_vllm_has_it = classmethod(lambda *_, **__: DeviceCapability(*capability))
    monkeypatch.setattr(type(current_platform), "get_device_capability", as_vllm_has_it)
    monkeypatch.setattr("ingot_plugins._allreduce.join", lambda *_, **__: [])  # which would head the table
    for module in [each for name, each in sys.modules.items() if name.startswith("vllm.")]:
        for probe in [each for each in vars(module) if each.startswith("has_flashinfer")]:
            monkeypatch.setattr(module, probe, lambda: True)


@pytest.mark.parametrize("name", CASES)
def test_on_blackwell_each_format_and_activation_gives_the_checkpoints_result(blackwell, load, name):
    block = Block(CASES[name])
    assert (load(block.layer)[0], format_of(block.experts)) == ("moe 1 Ingot", CASES[name].weights)
    block.check()
    assert {each["target"] for each in ingot_kernels.loaded_programs()} == {"sm_100a"}


def test_int4_that_is_not_transposed_for_marlin_is_read_as_it_is(blackwell, load, monkeypatch):
    monkeypatch.setattr(flashinfer_mxint4_moe, "is_flashinfer_mxint4_moe_available", lambda: True)  # it is optional
    block = Block(CASES["int4"]._replace(options={}))
    assert block.experts.quant_method.experts_cls.__name__.startswith("TrtLlm")
    assert not block.experts.w13_weight_packed.is_transposed and load(block.layer)[0] == "moe 1 Ingot"
    block.check()


@pytest.mark.parametrize(
    ("blackwell", "name", "hidden", "intermediate"),
    [((10, 0), "gpt_oss", 160, 96), ((10, 3), "bf16", 256, 96), ((10, 7), "deepseek_v4_fp4", 384, 160)],
    indirect=["blackwell"],
)
def test_the_padding_for_blackwells_kernels_is_left_out(blackwell, load, monkeypatch, name, hidden, intermediate):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *sizes, **options: empty(*sizes, **options).fill_(100))
    block = Block(CASES[name], (4, 2, hidden, intermediate))
    assert block.experts.quant_method.experts_cls.__name__.startswith("TrtLlm")
    assert block.experts.w13_weight.shape[1] > 2 * intermediate or (OLD and name == "bf16")
    assert load(block.layer)[0] == "moe 1 Ingot"
    block.check()


def test_padding_does_not_make_up_a_size_that_ingot_refuses(blackwell, verdict):
    block = Block(CASES["bf16"]._replace(intermediate=48))
    assert verdict(block).startswith("'intermediate' must be a multiple of 32")


def test_on_blackwell_the_experts_must_be_named(blackwell, verdict, monkeypatch):
    named = envs.compile_factors()
    monkeypatch.setenv("INGOT_SERVE", "all")
    assert verdict(Block(CASES["fp8_block"])) == "on this GPU, INGOT_SERVE must name moe"
    assert envs.compile_factors() != named


@pytest.mark.skipif(OLD, reason="0.26 has no such models")
def test_models_that_count_on_blackwells_kernels_keep_them(blackwell, load, verdict):
    deferring = Block(CASES["nvfp4"])
    deferring.experts.moe_config.defer_moe_finalize()
    assert verdict(deferring) == "the model runs its experts in its own way"
    block, flint = Block(CASES["bf16"], prefix="b"), torch.nn.Module()
    flint.experts, flint.bf16_decode, block.layer = block.layer, torch.nn.Identity(), flint
    assert verdict(block) == "the model runs its experts in its own way"


@pytest.mark.parametrize(
    ("name", "products", "count"), [("fp8_block", "grouped_fp8_gemm", 5), ("int4", "moe_experts", 3)]
)
def test_experts_are_preloaded_held_once_and_compiled_with_no_other_kernel(fake, load, name, products, count):
    block = Block(CASES[name])
    before = sum(each.nbytes for each in block.layer.parameters())
    assert load(block.layer, Block(CASES[name], prefix="b").layer) == ["moe 2 Ingot", "sampling 1 Ingot", STEP_ROW]
    loaded = {each["op"] for each in ingot_kernels.loaded_programs()}
    assert loaded == {"moe_routing", "moe_decode", products, "sampling"}
    assert sum(each.nbytes for each in block.layer.parameters()) < 1.1 * before
    launches, loads = fake.launches, ingot_kernels.counters()["loads"]
    block.forward = torch.compile(block.layer, backend="aot_eager", fullgraph=True)
    block(*block.inputs())
    assert (fake.launches - launches, fake.last.kernel) == (count, b"ingot_moe_routing_combine")
    assert not fake.last.release_early and ingot_kernels.counters()["loads"] == loads


@pytest.mark.parametrize(
    ("name", "intermediate", "ranks", "expert_parallel", "weights"),
    [
        ("fp8_block", 128, 2, True, "w8a8"),
        ("fp8_block", 384, 2, False, "fp8_block"),
        ("int4", 128, 2, True, "int4"),
        ("gpt_oss", 160, 2, False, "mxfp4"),
    ],
)
def test_the_ranks_shares_add_up(
    emulator, config, load, monkeypatch, name, intermediate, ranks, expert_parallel, weights
):
    config.parallel_config.enable_expert_parallel = expert_parallel
    case, total = CASES[name]._replace(intermediate=intermediate, weights=weights), 0
    monkeypatch.setattr(moe_runner, "tensor_model_parallel_all_reduce", lambda x: x)
    for rank in range(ranks):
        monkeypatch.setattr(
            "vllm.model_executor.layers.fused_moe.config.get_tensor_model_parallel_rank", lambda rank=rank: rank
        )
        block = Block(case, prefix=str(rank), tp_size=ranks)
        assert (load(block.layer)[0], format_of(block.experts)) == ("moe 1 Ingot", weights)
        total += block(*block.inputs()).float()
    block.check(total)


def test_vllms_shared_expert_is_added(emulator, load, monkeypatch):
    monkeypatch.setenv("VLLM_DISABLE_SHARED_EXPERTS_STREAM", "1")
    block = Block(CASES["int4"], shared_experts=torch.nn.Identity())
    load(block.layer)
    x, logits = block.inputs()
    together = block(x, logits)
    block.layer._shared_experts, block.layer._forward_entry = None, torch.ops.vllm.moe_forward
    assert torch.equal(together, block(x, logits) + x)


def test_vllm_routes_if_it_leaves_out_padding_returns_its_choices_or_hashes(config, load, monkeypatch):
    def routes(prefix, **options):
        block = Block(CASES["deepseek_v4_fp8"], prefix=prefix, **options)
        assert load(block.layer)[0] == "moe 1 Ingot"
        return not block.experts.quant_method.is_monolithic

    assert not routes("a") and routes("b", hash_indices_table=torch.zeros(9, 2, dtype=torch.int32))
    with monkeypatch.context() as patch:
        patch.setenv("VLLM_MOE_SKIP_PADDING", "1")
        assert routes("c")
    monkeypatch.setattr(config.model_config if OLD else config.aux_output_config, "enable_return_routed_experts", True)
    assert routes("d")


@pytest.mark.parametrize("name", ["fp8_block", "modelopt_nvfp4"])
def test_a_reload_layer_by_layer_gives_the_new_weights_at_the_old_addresses(emulator, config, load, name):
    block = Block(CASES[name], fill=lambda each: each.float().flip(0).to(each.dtype) if each.dim() else each * 2)
    model = torch.nn.ModuleList([block.layer])
    reload.record_metadata_for_reloading(model)
    load(block.layer)
    addresses = [each.data_ptr() for each in model.parameters()]
    reload.initialize_layerwise_reload(model)
    block.fill()
    reload.layerwise.finalize_layerwise_processing(model, config.model_config)
    assert [each.data_ptr() for each in model.parameters()] == addresses
    block.check()


def test_any_other_reload_of_packed_experts_fails(load):
    block = Block(CASES["bf16"])
    load(block.layer)
    with pytest.raises(RuntimeError, match="Ingot has packed these experts"):
        block.fill()


@pytest.fixture
def verdict(load, monkeypatch):
    """Of a layer that Ingot must leave as it was. vLLM's own next step would need its compiled kernels."""

    def verdict(block):
        method, before, given = type(block.experts.quant_method), dict(block.experts.named_parameters()), []
        monkeypatch.setattr(method, "process_weights_after_loading", lambda _, layer: given.append(layer))
        row = load(block.layer)[0]
        assert given == [block.experts] and type(block.experts.quant_method) is method
        assert all(getattr(block.experts, name) is each for name, each in before.items())
        return row.removeprefix("moe 1 stock: ")

    return verdict


@pytest.mark.parametrize(
    ("name", "changes", "options", "reason"),
    [
        ("bf16", {}, {"activation": "gelu"}, "Ingot does not have this activation"),
        ("minimax_m3", {}, {"swiglu_beta": 0.5}, "Ingot does not have this activation"),
        ("int4", {}, {"activation": "swigluoai"}, "Ingot does not have this activation"),
        ("bf16", {"intermediate": 48}, {}, "'intermediate' must be a multiple of 32"),
        ("int4", {"scheme": int4(num_bits=8)}, {"fill": None}, "the weights are integers of other than 4 bits"),
        ("int4", {"scheme": int4(symmetric=False)}, {}, "'experts.gate_up_proj.weight_zero_point' belongs"),
        ("bf16", {}, {"fill": lambda each: each * torch.nan}, "'weights' cannot be served"),
    ],
)
def test_other_experts_stay_on_vllms_kernel(emulator, verdict, name, changes, options, reason):
    assert verdict(Block(CASES[name]._replace(**changes), **options)).startswith(reason)


@pytest.mark.skipif(not OLD, reason="0.36 has no such layers")
def test_int4_with_permuted_columns_stays_on_vllms_kernel(verdict):
    assert verdict(Block(CASES["int4"]._replace(scheme=int4(actorder="group")))) == "the weights' columns are permuted"


@pytest.mark.parametrize(
    ("setting", "value", "reason", "even_unpacked"),
    [
        ("lora_config", LoRAConfig(), "LoRA is on", True),
        ("kernel_config.moe_backend", "triton", "--moe-backend names triton", True),
        ("parallel_config.enable_eplb", True, "EPLB moves the weights", False),
        ("offload_config.uva.cpu_offload_gb", 1, "weights are offloaded", False),
        ("model_config.enable_sleep_mode", True, "the weights may be replaced", False),
    ],
)
def test_settings_that_need_vllms_own_weights_keep_them(
    config, load, verdict, monkeypatch, setting, value, reason, even_unpacked
):
    *owners, name = setting.split(".")
    monkeypatch.setattr(functools.reduce(getattr, owners, config), name, value)
    assert verdict(Block(CASES["bf16"])) == reason
    unpacked = Block(CASES["fp8_block"], prefix="b")
    assert load(unpacked.layer)[0] == (f"moe 1 stock: {reason}" if even_unpacked else "moe 1 Ingot")


def test_another_gpu_keeps_all_of_vllms_kernels(load, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (8, 9))
    assert load(Block(CASES["fp8_block"]).layer) == [
        "allreduce 1 stock: this part serves only sm_90, not sm_89",
        "moe 1 stock: Ingot has no kernels for sm_89",
        "sampling 1 stock: this part serves only sm_90, not sm_89",
        "step 1 stock: this part serves only sm_90, not sm_89",
    ]
    assert not ingot_kernels.loaded_programs()


def fp4_linear():
    scheme = ModelOptNvFp4Config(is_checkpoint_nvfp4_serialized=True, kv_cache_quant_algo=None, exclude_modules=[])
    layer = ReplicatedLinear(512, 384, params_dtype=BF16, quant_config=scheme, prefix="a", return_bias=False)
    for parameter in layer.parameters():
        parameter.data.fill_(2)
    return layer


@pytest.mark.parametrize("traced", [False, True])
def test_an_nvfp4_layer_is_served_with_its_bias(fake, load, monkeypatch, traced):
    layer = fp4_linear()
    assert load(layer)[0] == "fp4 1 Ingot"
    assert layer.weight_global_scale.tolist() == [2]
    if traced:
        monkeypatch.delattr(torch.Tensor, "new_empty")  # the stand-in reads addresses, which a trace lacks
    forward = torch.compile(layer.forward, backend="eager", fullgraph=True) if traced else layer.forward
    launches = fake.launches
    out = forward(torch.ones(2, 3, 512, dtype=BF16))
    assert (out.shape, out.dtype, fake.launches - launches) == ((2, 3, 384), BF16, 1)
    assert fake.last.kernel.startswith(b"ingot_mm_fp4_few_nvfp4_bf16")
    assert traced or out.unique().item() == 2  # the fake kernel leaves its zeros


@pytest.mark.parametrize(
    ("capability", "verdict"),
    [((10, 0), "Ingot"), ((10, 7), "Ingot"), ((12, 0), "stock: Ingot has no kernels for sm_120")],
)
def test_blackwells_weight_only_kernel_gives_way_to_ingot(load, monkeypatch, capability, verdict):
    from vllm.model_executor.kernels import linear
    from vllm.model_executor.kernels.linear.nvfp4 import flashinfer, marlin

    layer, stock = fp4_linear(), []
    layer.quant_method.kernel = object.__new__(
        linear.MarlinNvFp4LinearKernel if OLD else linear.FlashInferCuteDslNvFp4W4A16LinearKernel
    )
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
    # These are compiled kernels.
    monkeypatch.setattr(marlin, "prepare_fp4_layer_for_marlin", stock.append)
    monkeypatch.setattr(flashinfer, "swizzle_blockscale", lambda scales: stock.append(layer) or scales)
    monkeypatch.setattr(flashinfer, "flashinfer_prepare_bf16_fp4_weights", lambda *given, **_: given, raising=False)
    assert f"fp4 1 {verdict}" in load(layer)
    assert stock == ([] if verdict == "Ingot" else [layer])
    assert stock or layer(torch.ones(3, 512, dtype=BF16)).shape == (3, 384)


@pytest.mark.parametrize(
    ("scheme", "save", "launches"),
    [
        (CASES["nvfp4"].scheme, cases.nvfp4_with_one_global_scale, 1),
        (CASES["nvfp4"].scheme, checkpoints.modelopt_nvfp4, 2),
        (CASES["nvfp4"].scheme | {"quant_algo": "W4A16_NVFP4"}, checkpoints.modelopt_nvfp4, 2),
        (cases.COMPRESSED_NVFP4, checkpoints.compressed_nvfp4, 2),
    ],
)
def test_a_fused_nvfp4_layers_parts_keep_their_own_global_scales(emulator, load, scheme, save, launches):
    scheme = get_quantization_config(scheme["quant_method"]).from_config(copy.deepcopy(scheme))
    options = {"bias": False, "params_dtype": BF16, "quant_config": scheme, "prefix": "a", "return_bias": False}
    layer = MergedColumnParallelLinear(256, [192, 64], **options)
    weights = cases.fill_fused_linear(layer, save)
    assert (load(layer)[0], len(layer.weight_global_scale)) == ("fp4 1 Ingot", launches)
    cases.check_linear(layer, weights)


def test_an_nvfp4_layer_that_ingot_refuses_goes_to_marlin(load, monkeypatch):
    from vllm.model_executor.kernels.linear.nvfp4 import marlin

    repacked, layer = [], fp4_linear()
    monkeypatch.setattr(marlin, "prepare_fp4_layer_for_marlin", repacked.append)  # it is a compiled kernel
    layer.weight_scale.data.fill_(-1)
    assert load(layer)[0] == "fp4 1 stock: Ingot refuses the layer's weight_scale"
    assert repacked == [layer] and layer.weight_scale.shape == (384, 32)


@pytest.fixture
def group(monkeypatch):
    """The tensor-parallel group, whose own all-reduce is NCCL's, and here gives ones."""
    from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator

    group = distributed.get_tp_group()
    communicator = CudaCommunicator(group.cpu_group, CPU)
    communicator.pynccl_comm = types.SimpleNamespace(world_size=2, disabled=False, all_reduce=torch.ones_like)
    monkeypatch.setattr(group, "device_communicator", communicator)
    return group


def test_the_all_reduce_takes_what_fits_eagerly_and_compiled(fake, load, group, monkeypatch):
    calls = add_second_rank(monkeypatch, group)
    assert load()[:2] == load()[:2] == ["allreduce 1 Ingot", "allreduce 1 stock: messages over 1 MiB"]
    # vLLM has registered its op for CUDA tensors.
    torch.library.impl("vllm::all_reduce", "cpu", distributed.parallel_state.all_reduce)
    monkeypatch.setattr(group, "use_custom_op_call", True)
    compiled = torch.compile(distributed.tensor_model_parallel_all_reduce, backend="aot_eager", fullgraph=True)
    launches, loads = fake.launches, ingot_kernels.counters()["loads"]
    for reduce in (group.all_reduce, compiled):
        out = reduce(torch.zeros(2, 3, 256, dtype=BF16))
        assert (out.shape, calls[-1][0][0].shape) == ((2, 3, 256), (6, 256))
        assert (fake.last.kernel, fake.last.release_early) == (b"ingot_allreduce_fusion_oneshot_bf16", False)
        assert reduce(torch.zeros(2, 1025, 256, dtype=BF16)).all()
    for other in (torch.zeros(4, 12, dtype=BF16), torch.zeros(4, 8).int(), torch.zeros(8, 8).T, torch.zeros(())):
        assert group.all_reduce(other).all()
    assert (fake.launches - launches, ingot_kernels.counters()["loads"]) == (2, loads)


def test_ranks_that_cannot_share_memory_keep_vllms_all_reduce(load, group, monkeypatch):
    calls = add_second_rank(monkeypatch, group, no_peer_memory=True)
    assert load()[0].startswith("allreduce 1 stock: the ranks have no way to communicate")
    assert group.all_reduce(torch.zeros(4, 256)).all() and not calls


def test_the_fused_all_reduce_of_vllms_compiler_goes_to_ingot(fake, load, group, monkeypatch):
    calls, (_, stock_calls) = add_second_rank(monkeypatch, group), add_flashinfer(monkeypatch)
    load()
    name = "vllm.compilation.passes.fusion.allreduce_rms_fusion"
    monkeypatch.delitem(sys.modules, name, raising=False)  # it looks for FlashInfer when it is imported
    with mock.patch.object(torch.ops, "_C"):  # the compiler's passes name compiled kernels
        fusion = importlib.import_module(name)

    workspace = types.SimpleNamespace(backend="trtllm", world_size=2)
    monkeypatch.setattr(fusion, "get_fi_ar_workspace", lambda **_: workspace)
    launches = fake.launches
    for tokens in (5, 2049):
        x, residual = torch.ones(2, tokens, 256, dtype=BF16)
        fusion.call_trtllm_fused_allreduce_norm(x, residual, x[0].clone(), 1e-5, 2, True, True, 4096, 1)
    ((_, call),) = calls
    assert (fake.launches - launches, fake.last.pdl, fake.last.release_early) == (1, True, False)
    assert (len(call["norm_out"]), call["rms_eps"], [len(each["input"]) for each in stock_calls]) == (5, 1e-5, [2049])


class CudaGenerator:
    """PyTorch's needs a GPU, and its CPU's has no offset."""

    def __init__(self, seed, offset):
        self.seed, self.offset = seed, offset

    def initial_seed(self):
        return self.seed

    def get_offset(self):
        return self.offset

    def set_offset(self, offset):
        self.offset = offset


@pytest.fixture
def draws(monkeypatch):
    return spy(monkeypatch, ingot_kernels.sampling, "sample")


def sample_v1(temperatures, generators, **sampler):
    from vllm.v1.sample.logits_processor import LogitsProcessors
    from vllm.v1.sample.metadata import SamplingMetadata
    from vllm.v1.sample.sampler import Sampler

    batch = SamplingMetadata(**dict.fromkeys(field.name for field in dataclasses.fields(SamplingMetadata)))
    batch.temperature, batch.all_random, batch.all_greedy = (
        torch.tensor(temperatures),
        all(temperatures),
        not any(temperatures),
    )
    batch.generators, batch.logitsprocs, batch.no_penalties = generators, LogitsProcessors(), True
    batch.top_k = torch.full((len(temperatures),), 7, dtype=torch.int32)
    return Sampler(**sampler)(torch.ones(len(temperatures), VOCABULARY), batch).sampled_token_ids


@pytest.mark.skipif(not OLD, reason="only 0.26 has the first model runner")
def test_the_first_runner_draws_greedy_seeded_and_other_requests_in_one_launch(fake, draws, monkeypatch):
    monkeypatch.setattr("vllm.utils.torch_utils.PIN_MEMORY", False)
    generator, launches = CudaGenerator(2**64 - 3, 8), fake.launches
    assert sample_v1([0.0, 0.5, 2.0], {1: generator}).shape == (3, 1)
    (((logits,), call),) = draws
    assert (logits[:, 0].tolist(), call["temperature"].tolist(), call["top_k"].tolist()) == (
        [1, 2, 0.5],
        [0, 1, 1],
        [7] * 3,
    )
    assert (call["seed"][1], call["offset"][1], generator.offset) == (-3, 2, 12)
    assert call["seed"][0] != call["seed"][2] and call["return_valid"] and fake.launches - launches == 1
    sample_v1([0.0, 0.0], {})
    assert draws[1][1]["temperature"] == 0
    sample_v1([0.0], {}, logprobs_mode="processed_logits")
    assert len(draws) == 2


def test_the_second_runner_draws_by_each_requests_seed_and_position(config, fake, draws, monkeypatch):
    from vllm.v1.worker.gpu import buffer_utils
    from vllm.v1.worker.gpu.sample.sampler import Sampler
    from vllm.v1.worker.gpu.states import RequestState

    def host_memory(buffer, size, dtype):
        buffer.cpu = buffer._uva = torch.zeros(size, dtype=dtype)
        buffer.np = buffer.cpu.numpy()
        if OLD:
            buffer.uva = buffer.cpu

    monkeypatch.setattr(buffer_utils.UvaBuffer, "__init__", host_memory)
    sizes = {"max_num_reqs": 4, "vocab_size": VOCABULARY, "device": CPU}
    requests = RequestState(max_model_len=16, max_num_batched_tokens=16, num_speculative_steps=0, **sizes)
    sampler = Sampler(*([] if OLD else [config]), req_states=requests, **sizes)
    states = sampler.sampling_states
    for slot, request in enumerate([{"temperature": 0}, {"seed": -3, "top_k": 7}, {"top_p": 0.5}]):
        states.add_request(slot, SamplingParams(**request))
    states.apply_staged_writes()
    slots, positions, launches = torch.tensor([2, 0, 1], dtype=torch.int32), torch.tensor([9, 4, 6]), fake.launches
    batch = [slots.numpy(), positions, slots, slots]
    batch = [slots, *batch] if OLD else [slots, slots, *batch, np.ones(3)]
    tokens, _ = sampler.sample(torch.ones(3, VOCABULARY, dtype=BF16), *batch)
    ((_, call),) = draws
    assert call["out"] is tokens and call["return_valid"] and fake.launches - launches == 1
    assert [call[name].tolist() for name in ("temperature", "top_k", "top_p", "offset")] == [
        [1, 0, 1],
        [VOCABULARY, VOCABULARY, 7],
        [0.5, 1, 1],
        [9, 4, 6],
    ]
    assert call["seed"].tolist() == [states.seeds.np[2], states.seeds.np[0], -3]


def test_the_table_says_why_sampling_stays_vllms(config, load, monkeypatch):
    monkeypatch.setattr(config.model_config, "logprobs_mode", "processed_logprobs")
    assert load() == [
        "sampling 1 stock: --logprobs-mode asks for the filtered logits",
        STEP_ROW,
    ]


def test_the_worker_looks_for_bad_data_at_each_step(fake, load, caplog):
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.worker.gpu_worker import Worker

    block = Block(CASES["fp8_block"])
    load(block.layer)
    block(*block.inputs())
    fake.last.invalid[0] += 1
    with pytest.raises(AttributeError):  # from the stock step, since this worker has no GPU to start on
        Worker.__new__(Worker).execute_model(SchedulerOutput.make_empty())
    assert "some outputs are invalid" in caplog.text


def test_the_benchmark_fills_vllms_model_changes_it_and_times_its_steps(config, monkeypatch):
    from ingot_bench_worker import Probes, RandomLoader
    from places import ROOT
    from vllm.config import CompilationMode
    from vllm.model_executor.model_loader.weight_utils import get_quant_config
    from vllm.model_executor.models import qwen3_moe
    from vllm.utils.torch_utils import set_default_torch_dtype
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.worker.gpu_worker import Worker

    small = {"num_hidden_layers": 1, "vocab_size": VOCABULARY, "hidden_size": 256, "num_experts": 8}
    config.model_config = ModelConfig(
        str(ROOT / "tools/vllm_bench/model"), skip_tokenizer_init=True, hf_overrides=small
    )
    config.compilation_config.mode = CompilationMode.NONE
    config.quant_config = get_quant_config(config.model_config, config.load_config)
    monkeypatch.setattr(qwen3_moe, "Attention", lambda *_, **__: None)  # which looks for its compiled kernels
    monkeypatch.setattr(qwen3_moe, "get_rope", lambda *_, **__: None)
    with set_default_torch_dtype(BF16):
        model = qwen3_moe.Qwen3MoeForCausalLM(vllm_config=config)
    for parameter in model.parameters():
        parameter.data.fill_(torch.nan)
    RandomLoader(config.load_config).load_weights(model, None)
    base_loader.process_weights_after_loading(model, config.model_config, CPU)

    def state():
        return [parameter.float().clone() for parameter in model.parameters()]

    before, mlp = state(), model.model.layers[0].mlp
    assert all(each.isfinite().all() and each.any() for each in before)
    assert mlp.gate.weight.dtype == BF16 and not mlp.gate.weight[:, 128:].any()
    assert not any(name in dir(Worker) for name in vars(Probes) if not name.startswith("__"))  # as vLLM demands
    worker = type("Extended", (Worker, Probes), {"__init__": lambda _: None})()
    worker.model_runner = types.SimpleNamespace(get_model=lambda: model)
    for change in ("harmless", "fault"):
        worker.begin_change(change)
        assert sum(not torch.equal(*pair) for pair in zip(before, state(), strict=True)) == 1
        worker.end_change()
        assert all(map(torch.equal, before, state()))
    assert worker.expert_errors("2")[0] > 0.9  # the fake kernels write nothing

    ticks = itertools.count()
    now = lambda: types.SimpleNamespace(tick=next(ticks), elapsed_time=lambda end: end.tick)  # noqa: E731
    monkeypatch.setattr("ingot_bench_worker._now_on_gpu", now)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(Worker, "execute_model", lambda *_: None)
    monkeypatch.setattr(Worker, "sample_tokens", lambda *_: "tokens")
    worker.begin_step_times()
    for tokens in ({"a": 5, "b": 1}, {}):
        counts = {"num_scheduled_tokens": tokens, "total_num_scheduled_tokens": sum(tokens.values())}
        worker.execute_model(dataclasses.replace(SchedulerOutput.make_empty(), **counts))
        assert worker.sample_tokens(None) == "tokens"
    assert worker.end_step_times() == [{"requests": 2, "tokens": 6, "start": 0, "end": 1}]


@pytest.mark.skipif(not OLD, reason="the peer benchmark takes 0.26")
def test_the_peer_benchmark_calls_tritons_experts_with_the_tuned_tiles(monkeypatch):
    import moe_vllm
    from moe_problems import Problem, Shape
    from vllm.model_executor.layers.fused_moe.experts import triton_moe

    own, *tuned = moe_vllm.triton_configurations(Shape("q30b", 4, 2048, 768, 128, 8))
    assert own == {"tiles": None} and tuned and all("BLOCK_SIZE_M" in each["tiles"] for each in tuned)
    problem, products, sums = Problem(Shape("small", 1, 512, 128, 8, 2), 1, "cpu"), [], []
    quantized = problem.x.to(torch.float8_e4m3fn), torch.ones(1, 4)
    monkeypatch.setattr(moe_vllm.fused_moe("utils"), "moe_kernel_quantize_input", lambda *_: quantized)
    monkeypatch.setattr(triton_moe, "invoke_fused_moe_triton_kernel", lambda *call, **_: products.append(call))
    monkeypatch.setattr(triton_moe.ops, "silu_and_mul_per_block_quant", lambda x, **_: (x, None))
    monkeypatch.setattr(triton_moe.ops, "moe_sum", lambda _, out: sums.append(out))
    layer = moe_vllm.triton(problem.shape, problem.checkpoint, **tuned[0])
    layer(problem.x, problem.topk_ids, problem.topk_weights, problem.x)
    for call, projection in zip(products, (problem.checkpoint.gate_up, problem.checkpoint.down), strict=True):
        codes, scales, *_ = projection.tensors
        assert torch.equal(call[1].float(), codes.float()) and torch.equal(call[4], scales)
        assert call[11] is tuned[0]["tiles"]
    assert products[1][5] is problem.topk_weights and sums[0] is problem.x
