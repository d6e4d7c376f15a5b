"""The plug-in in SGLang's own loader, layers and sampler. test_plugins.py runs this in a process of its own."""

import ingot_kernels
import pytest
import torch
import transformers
from hopper_host import spy
from sglang.srt.plugins import load_plugins

load_plugins()

from sglang.srt import distributed  # noqa: E402
from sglang.srt.configs.load_config import LoadConfig  # noqa: E402
from sglang.srt.configs.model_config import ModelConfig  # noqa: E402
from sglang.srt.layers.logits_processor import LogitsProcessorOutput  # noqa: E402
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE  # noqa: E402
from sglang.srt.layers.moe.moe_runner.triton_utils import fused_moe  # noqa: E402
from sglang.srt.layers.moe.topk import StandardTopKOutput  # noqa: E402
from sglang.srt.layers.sampler import create_sampler  # noqa: E402
from sglang.srt.model_executor import model_runner  # noqa: E402
from sglang.srt.models.registry import ModelRegistry  # noqa: E402
from sglang.srt.runtime_context import get_context, get_parallel  # noqa: E402
from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo, SamplingFacts  # noqa: E402
from sglang.srt.utils.torch_memory_saver_adapter import TorchMemorySaverAdapter  # noqa: E402

pytestmark = pytest.mark.usefixtures("fake", "server")
VOCABULARY = 1000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    ranks = {
        f"{group}_rank": 0 for group in ("tp", "pp", "attn_tp", "attn_cp", "attn_dp", "moe_tp", "moe_ep", "moe_dp")
    }
    with get_context().override_server_args(device="cpu"), get_parallel().override(**ranks):
        store = tmp_path_factory.mktemp("group") / "store"
        distributed.init_distributed_environment(1, 0, f"file://{store}", 0, "gloo")
        distributed.initialize_model_parallel()
        yield


@pytest.fixture
def load(tmp_path, capsys, monkeypatch):
    """Has SGLang load a model with a layer for each set of options. Returns the layers and the table's rows."""

    def load(*layers, block=128):
        class Model(torch.nn.ModuleList):
            def __init__(self, config, quant_config):
                sizes = {"num_experts": 8, "top_k": 2, "hidden_size": 256, "intermediate_size": 256, "layer_id": 0}
                super().__init__(FusedMoE(**{**sizes, "quant_config": quant_config, **each}) for each in layers)

        monkeypatch.setitem(ModelRegistry.models, "Qwen3MoeForCausalLM", Model)
        scheme = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [block, block]}
        transformers.Qwen3MoeConfig(
            vocab_size=VOCABULARY, architectures=["Qwen3MoeForCausalLM"], quantization_config=scheme
        ).save_pretrained(tmp_path)
        loaded = model_runner.load_model_with_memory_saver(
            model_config=ModelConfig(str(tmp_path), dtype="bfloat16"),
            load_config=LoadConfig(load_format="dummy"),
            device="cpu",
            gpu_id=0,
            memory_saver_adapter=TorchMemorySaverAdapter.create(enable=False),
            is_draft_worker=False,
        )
        table = capsys.readouterr().err.partition("Kernel\n")[2]
        return loaded.model, [" ".join(line.split()) for line in table.splitlines()]

    return load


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
