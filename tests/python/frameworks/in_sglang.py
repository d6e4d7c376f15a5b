"""The plug-in in SGLang's own loader, layers and sampler. test_plugins.py runs this in a process of its own."""

import types

import ingot_kernels
import pytest
import torch
from hopper_host import add_flashinfer, add_second_rank, spy
from sglang_host import VOCABULARY
from sglang_host import load as load
from sglang_host import server as server

# isort: split
from sglang.srt import distributed
from sglang.srt.layers.linear import ReplicatedLinear
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.layers.moe.moe_runner.triton_utils import fused_moe
from sglang.srt.layers.moe.topk import StandardTopKOutput
from sglang.srt.layers.quantization import fp4_utils, marlin_utils_fp4, modelopt_quant
from sglang.srt.layers.sampler import create_sampler
from sglang.srt.runtime_context import get_parallel
from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo, SamplingFacts

pytestmark = pytest.mark.usefixtures("fake", "server")


def run(layer, x):
    return layer(x, StandardTopKOutput(torch.full((5, 2), 0.5), torch.tensor([[1, 6]] * 5, dtype=torch.int32), None))


@pytest.mark.parametrize("inplace", [False, True])
def test_experts_write_sglangs_output_with_the_routed_factor(fake, load, monkeypatch, inplace):
    (layer,), table = load({"routed_scaling_factor": 3.0, "inplace": inplace})
    assert table == ["moe 1 Ingot", "sampling 1 Ingot"]
    calls, launches = spy(monkeypatch, ingot_kernels.moe, "moe_layer"), fake.launches
    x, loads = torch.ones(5, 256, dtype=torch.bfloat16), ingot_kernels.counters()["loads"]
    out = run(layer, x)
    ((arguments, keywords),) = calls
    wanted = layer.w13_weight, layer.w13_weight_scale_inv, layer.w2_weight, layer.w2_weight_scale_inv
    assert [each.data_ptr() for each in arguments[3:7]] == [each.data_ptr() for each in wanted]
    assert (arguments[2].unique().item(), keywords["valid_rows"], out.data_ptr() == x.data_ptr()) == (1.5, 10, inplace)
    assert (fake.launches - launches, ingot_kernels.counters()["loads"]) == (4, loads)


def test_a_rank_of_two_gets_its_own_experts_ids(load, monkeypatch):
    monkeypatch.setattr("sglang.srt.layers.moe.token_dispatcher.standard.get_device", lambda: "cpu")
    monkeypatch.setattr("ingot_plugins._allreduce.join", lambda *_, **__: [])  # this rank has no group
    with get_parallel().override(
        tp_size=2, attn_tp_size=2, moe_ep_size=2, tp_group=None, attn_tp_group=None, moe_ep_group=None
    ):
        (layer,), table = load({})
        calls = spy(monkeypatch, ingot_kernels.moe, "moe_layer")
        run(layer, torch.ones(5, 256, dtype=torch.bfloat16))
    ((arguments, keywords),) = calls
    assert (table[0], len(arguments[3]), arguments[1][0].tolist(), keywords["valid_rows"]) == (
        "moe 1 Ingot",
        4,
        [1, -1],
        5,
    )


@pytest.mark.parametrize(
    ("options", "block", "reason"),
    [
        ({"swiglu_limit": 10.0}, 128, "the activation is clamped or scaled"),
        ({"activation": "gelu"}, 128, "the activation is not SwiGLU"),
        ({"with_bias": True}, 128, "the experts have biases"),
        ({"apply_router_weight_on_input": True}, 128, "the model weighs the experts in its own way"),
        ({}, 64, "the weights are not FP8 in blocks of 128 x 128"),
    ],
)
def test_other_experts_stay_on_sglangs_kernel(fake, load, monkeypatch, options, block, reason):
    (layer,), table = load(options, block=block)
    assert table[0] == f"moe 1 stock: {reason}"
    stock_calls, launches = [], fake.launches
    monkeypatch.setattr(fused_moe, "inplace_fused_experts", lambda *call, **_: stock_calls.append(call))  # Triton's
    run(layer, torch.ones(5, 256, dtype=torch.bfloat16))
    assert (len(stock_calls), fake.launches) == (1, launches)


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
    assert table[1:] == ["fp4 1 Ingot", "fp4 1 stock: Ingot refuses the layer's weight_scale"]
    x, launches = torch.ones(2, 3, 512, dtype=torch.bfloat16), fake.launches
    out, _ = served(x)
    assert (out.shape, out.unique().item(), served.weight_global_scale.tolist()) == ((2, 3, 384), 2, [2])
    assert (refused(x)[0], refused.weight.dtype) == ("Marlin's", torch.int32)
    monkeypatch.delattr(torch.Tensor, "new_empty")  # the stand-in reads addresses, which a trace lacks
    torch.compile(served.forward, backend="eager", fullgraph=True)(x)
    assert fake.launches - launches == 2 and fake.last.kernel.startswith(b"ingot_mm_fp4_few_nvfp4_bf16")


@pytest.mark.parametrize(("capability", "takes_flashinfer"), [((10, 0), False), ((12, 0), True)])
def test_on_blackwell_weight_only_layers_come_to_ingot(load, monkeypatch, capability, takes_flashinfer):
    from sglang.srt.layers.quantization.compressed_tensors.schemes import compressed_tensors_w4a16_nvfp4 as scheme

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
    monkeypatch.setattr(fp4_utils, "FP4_GEMM_RUNNER_BACKEND", fp4_utils.Fp4GemmRunnerBackend.FLASHINFER_CUTEDSL)
    monkeypatch.setattr(scheme, "get_platform", lambda: types.SimpleNamespace(is_blackwell=True))
    assert scheme._use_flashinfer_bf16_fp4(torch.bfloat16) == takes_flashinfer
    if not takes_flashinfer:
        _, table = load(others=lambda: [fp4_linear(modelopt_quant.ModelOptNvFp4A16LinearMethod, 2)])
        assert table[:2] == ["sampling 1 stock: this part serves only sm_90, not sm_100", "fp4 1 Ingot"]


def test_the_all_reduce_takes_what_fits_in_place_and_out_of_place(fake, load, monkeypatch):
    group = get_parallel().tp_group
    calls = add_second_rank(monkeypatch, group)
    assert load()[1][1:] == ["allreduce 1 Ingot", "allreduce 1 stock: messages over 1 MiB"]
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
