"""The plug-in in SGLang's own loader, layers and sampler. test_plugins.py runs this in a process of its own."""

import re
import types

import checkpoints
import expert_cases as cases
import ingot_kernels
import pytest
import torch
from expert_cases import Case, Saved, format_of
from expert_cases import emulator as emulator
from hopper_host import add_flashinfer, add_second_rank, spy
from sglang_host import VOCABULARY
from sglang_host import load as load
from sglang_host import server as server

# isort: split
from linear_in_sglang import *  # noqa: F403
from sglang.srt import distributed
from sglang.srt.layers.linear import MergedColumnParallelLinear, ReplicatedLinear
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.layers.moe.moe_runner.triton_utils import fused_moe
from sglang.srt.layers.moe.topk import StandardTopKOutput
from sglang.srt.layers.moe.utils import MoeA2ABackend, MoeRunnerBackend
from sglang.srt.layers.quantization import (
    QUANTIZATION_METHODS,
    fp4_utils,
    fp8,
    marlin_utils_fp4,
    modelopt_quant,
    unquant,
)
from sglang.srt.layers.quantization.mxfp4 import Mxfp4Config
from sglang.srt.layers.sampler import create_sampler
from sglang.srt.model_executor.model_runner_components.weight_updater import _unsupported_derived_weight_cache_error
from sglang.srt.runtime_context import get_exec, get_flags, get_parallel, override_platform
from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo, SamplingFacts
from step_in_sglang import *  # noqa: F403

pytestmark = pytest.mark.usefixtures("fake", "server")


def deepseek_v4_fp4(n, k):
    fields, values = checkpoints.deepseek_v4_fp4(n, k)
    return {"weight": fields["weight"], "weight_scale_inv": fields["scale"]}, values


SCALED = {"routed_scaling_factor": 3.0}
GPT_OSS = cases.swiglu_oai(), {"gemm1_alpha": 1.702, "gemm1_clamp_limit": 7.0, "with_bias": True}
MINIMAX = {"gemm1_alpha": 1.3, "gemm1_beta": 1.0, "gemm1_clamp_limit": 2.0, "gate_up_interleaved": False}
NEMOTRON = cases.relu2, {"activation": "relu2", "is_gated": False}
LLAMA = {"apply_router_weight_on_input": True}
DEEPSEEK_V4 = cases.swiglu(1.5), SCALED | {"swiglu_limit": 1.5}
MXFP8 = {"quant_method": "mxfp8", "activation_scheme": "dynamic", "weight_block_size": [1, 32]}
NVFP4 = cases.modelopt("NVFP4") | {"quant_method": "modelopt_fp4"}
CASES = {
    "gemma4": Case(checkpoints.sixteen_bits, None, "bf16", cases.geglu, {"activation": "gelu_tanh"}),
    "fp8_block": Case(checkpoints.block_fp8, cases.BLOCKS, "w8a8", *DEEPSEEK_V4),
    "fp8_tensor": Case(cases.per_tensor_fp8, cases.PER_TENSOR | {"activation_scheme": "static"}, "fp8_channel"),
    "llama4": Case(checkpoints.compressed_channel_fp8, cases.CHANNELS, "fp8_channel", options=LLAMA),
    "nemotron_fp8": Case(cases.per_tensor_fp8, cases.modelopt("FP8"), "fp8_channel", *NEMOTRON),
    "minimax_m3": Case(checkpoints.mxfp8, MXFP8, "mxfp8", cases.swiglu_oai(2.0, 1.3), MINIMAX),
    "deep_gemm_minimax_m3": Case(checkpoints.mxfp8, MXFP8, "mxfp8", cases.swiglu_oai(2.0, 1.3), MINIMAX | SCALED),
    "gpt_oss_bf16": Case(checkpoints.sixteen_bits, None, "bf16", *GPT_OSS),
    "int4": Case(checkpoints.compressed_int4, cases.int4(), "int4", options=SCALED),
    "compressed_nvfp4": Case(checkpoints.compressed_nvfp4, cases.COMPRESSED_NVFP4, "nvfp4", options=SCALED),
    "compressed_mxfp4": Case(
        checkpoints.compressed_mxfp4, cases.COMPRESSED_MXFP4, "mxfp4", options=SCALED | {"serves_fused_mxfp4": False}
    ),
    "marlin_nvfp4": Case(checkpoints.modelopt_nvfp4, NVFP4, "nvfp4", options=SCALED),
    "marlin_gpt_oss": Case(cases.mxfp4, {"quant_method": "mxfp4"}, "mxfp4", *GPT_OSS, intermediate=96),
    "marlin_deepseek_v4": Case(
        deepseek_v4_fp4, cases.BLOCKS | {"routed_experts_quant_method": "mxfp4"}, "mxfp4", *DEEPSEEK_V4
    ),
}


def inputs(hidden=256):
    torch.manual_seed(1)
    weights, ids = torch.randn(5, 4).softmax(1).topk(2)
    return (2 * torch.randn(5, hidden)).bfloat16(), ids.int(), weights


def run(layer, x, ids, weights):
    return layer(x, StandardTopKOutput(weights, ids, None))


@pytest.fixture
def load_case(load):
    def load_case(case, hidden=256, **options):
        size, options = case.intermediate or 128, case.options | options
        saved = Saved(case, 4, hidden, size, options.get("with_bias", False))
        sizes = {"num_experts": 4, "hidden_size": hidden, "intermediate_size": size}
        fill = saved.fill_as_gpt_oss if "with_bias" in options else saved.fill
        (layer,), table = load(sizes | options, scheme=case.scheme, fill=fill)
        return saved, layer, table[:1]

    return load_case


@pytest.fixture
def blackwell(emulator, monkeypatch):
    cases.pose_as(monkeypatch, (10, 0))
    with override_platform(is_sm100=True, is_sm100_or_sm110=True, is_blackwell=True, has_flashinfer=True):
        yield


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("host", ["emulator", "blackwell"])
def test_each_format_and_activation_gives_the_checkpoints_result(request, load_case, monkeypatch, host, name):
    request.getfixturevalue(host)
    case, hidden = CASES[name], 160 if "gpt_oss" in name else 256
    if runner := re.match("marlin|deep_gemm", name):  # as SGLang chooses for the model, or as the user must
        monkeypatch.setattr(get_flags().moe, "runner_backend", MoeRunnerBackend(runner[0]))
    monkeypatch.setitem(QUANTIZATION_METHODS, "mxfp4", Mxfp4Config)  # as if it saw a GPU
    saved, layer, verdict = load_case(case, hidden)
    assert (verdict, format_of(layer)) == (["moe 1 Ingot"], case.weights)
    x, ids, weights = inputs(hidden)
    scaled = weights * case.options.get("routed_scaling_factor", 1)
    got = run(layer, x.clone(), ids, scaled if layer.should_fuse_routed_scaling_factor_in_topk else weights)
    saved.check(got, x, ids, scaled, on_input=case.options == LLAMA)
    assert {each["target"] for each in ingot_kernels.loaded_programs()} == {
        "sm_100a" if host == "blackwell" else "sm_90a"
    }


@pytest.mark.parametrize(
    ("name", "inplace", "writes_input", "launches"),
    [("fp8_block", False, False, 2), ("fp8_block", True, True, 2), ("int4", True, False, 3)],
)
def test_experts_are_preloaded_and_write_where_sglangs_would(fake, load_case, name, inplace, writes_input, launches):
    _, layer, _ = load_case(CASES[name], inplace=inplace)
    (x, *routing), before, loads = inputs(), fake.launches, ingot_kernels.counters()["loads"]
    assert (run(layer, x, *routing).data_ptr() == x.data_ptr()) == writes_input
    assert (fake.launches - before, ingot_kernels.counters()["loads"]) == (launches, loads)
    assert bool(_unsupported_derived_weight_cache_error(layer)) == (name == "int4")


@pytest.mark.parametrize(("split", "intermediate", "weights"), [("ep", 128, "w8a8"), ("tp", 384, "fp8_block")])
def test_the_ranks_shares_add_up(emulator, load_case, monkeypatch, split, intermediate, weights):
    monkeypatch.setattr("sglang.srt.layers.moe.token_dispatcher.standard.get_device", lambda: "cpu")
    monkeypatch.setattr("ingot_plugins._allreduce.join", lambda *_, **__: [])  # these ranks have no group
    case, total = Case(checkpoints.block_fp8_in_bf16, cases.BLOCKS, weights, intermediate=intermediate), 0
    groups = dict.fromkeys(("tp_group", "attn_tp_group", "moe_ep_group", "moe_tp_group"))
    for rank in range(2):
        place = {
            f"{each}_{key}": value
            for each in ("tp", "attn_tp", f"moe_{split}")
            for key, value in (("size", 2), ("rank", rank))
        }
        with get_parallel().override(**place, **groups):
            saved, layer, _ = load_case(case)
            assert (layer.ingot_moe_reason or format_of(layer)) == weights
            total += run(layer, *inputs()).float()
    saved.check(total, *inputs())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"gemm1_clamp_limit": 10.0}, "Ingot does not have this activation"),
        ({"gemm1_alpha": 1.702, "gemm1_clamp_limit": 7.0}, "Ingot does not have this activation"),
        ({"activation": "gelu"}, "Ingot does not have this activation"),
        ({"with_bias": True, **LLAMA}, "the model runs its experts in its own way"),
    ],
)
def test_other_experts_stay_on_sglangs_kernel(fake, load, monkeypatch, options, reason):
    (layer,), table = load(options)
    assert table[0] == f"moe 1 stock: {reason}"
    stock_calls, launches = [], fake.launches
    monkeypatch.setattr(fused_moe, "inplace_fused_experts", lambda *call, **_: stock_calls.append(call))  # Triton's
    run(layer, *inputs())
    assert (len(stock_calls), fake.launches) == (1, launches)


@pytest.mark.parametrize(
    ("name", "setting", "value", "reason"),
    [
        ("fp8_block", "runner_backend", "flashinfer_trtllm", "the runner is flashinfer_trtllm, not triton or marlin"),
        ("fp8_block", "runner_backend", "deep_gemm", "the runner is deep_gemm, not triton or marlin"),
        ("gemma4", "runner_backend", "flashinfer_trtllm_routed", "the runner is flashinfer_trtllm_routed, not triton"),
        ("minimax_m3", "runner_backend", "flashinfer_trtllm", "the runner is flashinfer_trtllm, not deep_gemm"),
        ("marlin_nvfp4", "runner_backend", "flashinfer_trtllm", "the runner is flashinfer_trtllm, not triton"),
        ("fp8_block", "a2a_backend", "megamoe", "ranks exchange tokens"),
        ("fp8_block", "INGOT_SERVE", "all", "on this GPU, INGOT_SERVE must name moe"),
    ],
)
def test_on_blackwell_other_experts_reach_sglang_as_loaded(
    blackwell, load_case, monkeypatch, name, setting, value, reason
):
    if setting == "INGOT_SERVE":
        monkeypatch.setenv(setting, value)
    else:
        monkeypatch.setattr(get_flags().moe, setting, (MoeA2ABackend if "a2a" in setting else MoeRunnerBackend)(value))
    given = []
    for method in (fp8.Fp8MoEMethod, unquant.UnquantizedFusedMoEMethod, modelopt_quant.ModelOptNvFp4FusedMoEMethod):
        monkeypatch.setattr(method, "process_weights_after_loading", lambda _, layer: given.append(layer))
    _, layer, (verdict,) = load_case(CASES[name])
    assert verdict.startswith(f"moe 1 stock: {reason}")
    assert given == [layer] and layer.w13_weight.numel()


def test_with_eplb_only_experts_that_need_no_packing_are_served(load_case):
    with get_exec().moe.override(enable_eplb=True):
        verdicts = [load_case(CASES[name])[2][0] for name in ("fp8_block", "gemma4")]
    assert verdicts == ["moe 1 Ingot", "moe 1 stock: EPLB moves the weights"]


def fp4_linear(method, scale):
    scheme = modelopt_quant.ModelOptFp4Config(is_checkpoint_nvfp4_serialized=True, group_size=16, exclude_modules=[])
    scheme.get_quant_method = lambda *_, **__: method(scheme)
    layer = ReplicatedLinear(512, 384, params_dtype=torch.bfloat16, quant_config=scheme)
    process = layer.quant_method.process_weights_after_loading

    def fill_and_process(_):
        for name, parameter in layer.named_parameters():
            parameter.data.fill_(scale if name == "weight_scale" else 2)
        process(layer)

    layer.quant_method.process_weights_after_loading = fill_and_process
    return layer


@pytest.mark.parametrize(
    "method", [modelopt_quant.ModelOptFp4LinearMethod, modelopt_quant.ModelOptNvFp4A16LinearMethod]
)
def test_nvfp4_layers_are_served_and_one_that_ingot_refuses_goes_to_marlin(fake, load, monkeypatch, method):
    monkeypatch.setattr(fp4_utils, "FP4_GEMM_RUNNER_BACKEND", fp4_utils.Fp4GemmRunnerBackend.MARLIN)  # as on Hopper
    marlins = {"marlin_make_workspace": lambda _: None, "gptq_marlin_repack": lambda b_q_weight, **_: b_q_weight}
    for name, function in marlins.items():
        monkeypatch.setattr(marlin_utils_fp4, name, function, raising=False)
    monkeypatch.setattr(marlin_utils_fp4, "nvfp4_marlin_process_scales", lambda scales: scales)
    monkeypatch.setattr(modelopt_quant, "apply_fp4_marlin_linear", lambda **_: "Marlin's")
    (served, refused), table = load(others=lambda: [fp4_linear(method, 2), fp4_linear(method, -1)])
    assert table[2:] == ["fp4 1 Ingot", "fp4 1 stock: Ingot refuses the layer's weight_scale"]
    x, launches = torch.ones(2, 3, 512, dtype=torch.bfloat16), fake.launches
    out, _ = served(x)
    assert (out.shape, out.unique().item(), served.weight_global_scale.tolist()) == ((2, 3, 384), 2, [2])
    assert (refused(x)[0], refused.weight.dtype) == ("Marlin's", torch.int32)
    monkeypatch.delattr(torch.Tensor, "new_empty")  # the stand-in reads addresses, which a trace lacks
    torch.compile(served.forward, backend="eager", fullgraph=True)(x)
    assert fake.launches - launches == 2 and fake.last.kernel.startswith(b"ingot_mm_fp4_few_nvfp4_bf16")


@pytest.mark.parametrize(
    "method", [modelopt_quant.ModelOptFp4LinearMethod, modelopt_quant.ModelOptNvFp4A16LinearMethod]
)
def test_a_fused_nvfp4_layers_parts_keep_their_own_global_scales(emulator, monkeypatch, method):
    monkeypatch.setattr(fp4_utils, "FP4_GEMM_RUNNER_BACKEND", fp4_utils.Fp4GemmRunnerBackend.MARLIN)
    scheme = modelopt_quant.ModelOptFp4Config(is_checkpoint_nvfp4_serialized=True, group_size=16, exclude_modules=[])
    scheme.get_quant_method = lambda *_, **__: method(scheme)
    layer = MergedColumnParallelLinear(256, [192, 64], bias=False, params_dtype=torch.bfloat16, quant_config=scheme)
    weights = cases.fill_fused_linear(layer, checkpoints.modelopt_nvfp4)
    layer.quant_method.process_weights_after_loading(layer)
    cases.check_linear(lambda x: layer(x)[0], weights)


@pytest.mark.parametrize(("capability", "takes_flashinfer"), [((10, 0), False), ((12, 0), True)])
def test_on_blackwell_weight_only_layers_come_to_ingot(load, monkeypatch, capability, takes_flashinfer):
    from sglang.srt.layers.quantization.compressed_tensors.schemes import compressed_tensors_w4a16_nvfp4 as scheme

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
    monkeypatch.setattr(fp4_utils, "FP4_GEMM_RUNNER_BACKEND", fp4_utils.Fp4GemmRunnerBackend.FLASHINFER_CUTEDSL)
    monkeypatch.setattr(scheme, "get_platform", lambda: types.SimpleNamespace(is_blackwell=True))
    assert scheme._use_flashinfer_bf16_fp4(torch.bfloat16) == takes_flashinfer
    if not takes_flashinfer:
        _, table = load(others=lambda: [fp4_linear(modelopt_quant.ModelOptNvFp4A16LinearMethod, 2)])
        refusal = "1 stock: this part serves only sm_90, not sm_100"
        assert table[:3] == [f"sampling {refusal}", f"step {refusal}", "fp4 1 Ingot"]


def test_the_all_reduce_takes_what_fits_in_place_and_out_of_place(fake, load, monkeypatch):
    group = get_parallel().tp_group
    calls = add_second_rank(monkeypatch, group)
    assert load()[1][2:] == ["allreduce 1 Ingot", "allreduce 1 stock: messages over 1 MiB"]
    stock_calls, launches = spy(monkeypatch, torch.distributed, "all_reduce"), fake.launches
    # SGLang has registered its ops for CUDA tensors, and has another way for the CPU's.
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(distributed.parallel_state, "inplace_all_reduce", lambda x, **_: group._all_reduce_in_place(x))
    x = torch.ones(5, 256, dtype=torch.bfloat16)
    assert group.all_reduce(x) is x and calls[0][1]["output"].data_ptr() == x.data_ptr()
    assert group._all_reduce_out_place(x, "auto").data_ptr() != x.data_ptr()  # as a compiled graph calls it
    group.all_reduce(torch.ones(1025, 256))
    assert (fake.launches - launches, len(stock_calls)) == (2, 1)


@pytest.mark.parametrize("ranks", [2, 4])
def test_the_fused_all_reduce_goes_to_ingot_if_it_spans_the_same_ranks(fake, load, monkeypatch, ranks):
    from sglang.srt.layers import flashinfer_comm_fusion as fusion

    add_second_rank(monkeypatch, get_parallel().tp_group)
    module, stock_calls = add_flashinfer(monkeypatch)
    load()
    manager = types.SimpleNamespace(workspace=types.SimpleNamespace(world_size=ranks), backend="trtllm")
    found = {"_get_workspace_manager": manager, "resolve_fusion_world_size": ranks}
    for name, value in (found | {"is_flashinfer_available": True, "ensure_workspace_initialized": True}).items():
        monkeypatch.setattr(fusion, name, lambda *_, value=value, **__: value)
    monkeypatch.setattr(fusion, "_flashinfer_comm", module)
    x, launches = torch.ones(5, 256, dtype=torch.bfloat16), fake.launches
    as_on_a_gpu = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    torch.ops.sglang.flashinfer_allreduce_residual_rmsnorm.default.redispatch(as_on_a_gpu, x, x.clone(), x[0].clone())
    assert (fake.launches - launches, len(stock_calls)) == ((1, 0) if ranks == 2 else (0, 1))


@pytest.mark.parametrize("seeds", [None, [5, 6]])
def test_a_batch_with_a_greedy_request_is_drawn_in_one_launch(fake, load, monkeypatch, seeds):
    load()
    batch = SamplingBatchInfo.greedy(2, vocab_size=VOCABULARY, device="cpu")
    batch.top_ks[1], batch.facts = 7, SamplingFacts.from_top_ks(1, 7, need_top_p=False, need_min_p=False)
    batch.sampling_seeds = seeds and torch.tensor(seeds)
    calls = spy(monkeypatch, ingot_kernels.sampling, "sample" if seeds else "top_k_top_p_sampling_from_probs")
    logits, launches = LogitsProcessorOutput(torch.ones(2, VOCABULARY)), fake.launches
    tokens = create_sampler()(logits, batch, False, [], [], torch.tensor([9, 4]))
    ((_, call),) = calls
    assert (tokens.shape, tokens.dtype, fake.launches - launches) == ((2,), torch.int32, 1)
    assert (call["top_k"].tolist(), call["filter_apply_order"], call["return_valid"]) == ([1, 7], "joint", True)
    assert not seeds or (call["seed"].tolist(), call["offset"].tolist()) == (seeds, [9, 4])
