"""SGLang with its plug-ins loaded, and fixtures that stand for its server.

It is never shown a GPU, or it would import its compiled extensions. Its layers and its sampler follow their tensors.
"""

import pytest
import torch
import transformers
from expert_cases import BLOCKS
from safetensors.torch import save_file

torch.cuda.is_available = lambda: False

from sglang.srt.plugins import load_plugins  # noqa: E402

load_plugins()

from sglang.srt import distributed  # noqa: E402
from sglang.srt.configs.load_config import LoadConfig  # noqa: E402
from sglang.srt.configs.model_config import ModelConfig  # noqa: E402
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE  # noqa: E402
from sglang.srt.model_executor import model_runner  # noqa: E402
from sglang.srt.models.registry import ModelRegistry  # noqa: E402
from sglang.srt.runtime_context import get_context, get_parallel  # noqa: E402
from sglang.srt.utils.torch_memory_saver_adapter import TorchMemorySaverAdapter  # noqa: E402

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
def load(tmp_path_factory, capsys, monkeypatch):
    """Has SGLang load a model with a layer for each set of options. Returns the layers and the table's rows.

    `fill` takes each layer in place of a checkpoint.
    """

    def load(*layers, scheme=BLOCKS, fill=None, others=list):
        class Model(torch.nn.ModuleList):
            def __init__(self, config, quant_config):
                sizes = {"num_experts": 8, "top_k": 2, "hidden_size": 256, "intermediate_size": 256, "layer_id": 0}
                super().__init__(FusedMoE(**{**sizes, "quant_config": quant_config, **each}) for each in layers)
                self.extend(others())

            def load_weights(self, _):
                for layer in list(self)[: len(layers)]:
                    fill(layer)

        monkeypatch.setitem(ModelRegistry.models, "Qwen3MoeForCausalLM", Model)
        folder = tmp_path_factory.mktemp("model")  # SGLang remembers each one's configuration
        save_file({"unused": torch.zeros(1)}, folder / "model.safetensors")
        quantization = {"quantization_config": scheme} if scheme else {}
        transformers.Qwen3MoeConfig(
            vocab_size=VOCABULARY, architectures=["Qwen3MoeForCausalLM"], **quantization
        ).save_pretrained(folder)
        loaded = model_runner.load_model_with_memory_saver(
            model_config=ModelConfig(str(folder), dtype="bfloat16"),
            load_config=LoadConfig(load_format="auto" if fill else "dummy"),
            device="cpu",
            gpu_id=0,
            memory_saver_adapter=TorchMemorySaverAdapter.create(enable=False),
            is_draft_worker=False,
        )
        table = capsys.readouterr().err.partition("Kernel\n")[2]
        return loaded.model, [" ".join(line.split()) for line in table.splitlines() if "size, 1," not in line]

    return load
