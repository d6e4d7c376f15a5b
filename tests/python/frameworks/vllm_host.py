"""vLLM with its plug-ins loaded, fixtures that stand for its server, and its MoE layer for each kind of checkpoint."""

import copy
import types

import checkpoints
import expert_cases as cases
import pytest
import torch
import transformers
import vllm.platforms
from expert_cases import Case, Saved
from vllm import distributed, envs
from vllm.config import DeviceConfig, ModelConfig, VllmConfig, get_current_vllm_config, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.fused_moe import layer as moe_layers
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.model_executor.model_loader import base_loader
from vllm.plugins import load_general_plugins
from vllm.v1.worker.workspace import init_workspace_manager

STOCK_FACTORS = envs.compile_factors()
load_general_plugins()

OLD = vllm.__version__.startswith("0.26")
DEVICE, VOCABULARY = torch.device("cuda:0" if torch.cuda.is_available() else "cpu"), 1000


@pytest.fixture(scope="module")
def model_config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    transformers.Qwen3MoeConfig(vocab_size=VOCABULARY, architectures=["Qwen3MoeForCausalLM"]).save_pretrained(folder)
    from vllm.model_executor.models import ModelRegistry, qwen3_moe

    # As a class, so that vLLM starts no process to inspect it.
    ModelRegistry.register_model("Qwen3MoeForCausalLM", qwen3_moe.Qwen3MoeForCausalLM)
    with set_current_vllm_config(VllmConfig(device_config=DeviceConfig("cpu"))), pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(vllm.platforms.current_platform), "is_cuda_alike", lambda _: False)
        patch.setattr(type(vllm.platforms.current_platform), "use_custom_op_collectives", lambda _: False)
        distributed.init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
        distributed.initialize_model_parallel(1, 1)
    init_workspace_manager(DEVICE)
    return ModelConfig(str(folder), skip_tokenizer_init=True, dtype=torch.bfloat16)


@pytest.fixture(autouse=True)
def config(model_config):
    config = VllmConfig(device_config=DeviceConfig(DEVICE.type))
    config.model_config = copy.copy(model_config)
    with set_current_vllm_config(config):
        yield config


@pytest.fixture
def load(config, capsys):
    """Takes layers through the loader's last step, and returns the table's rows, but that for a lone rank."""

    def load(*layers):
        base_loader.process_weights_after_loading(torch.nn.ModuleList(layers), config.model_config, DEVICE)
        table = capsys.readouterr().err.partition("Kernel\n")[2]
        return [" ".join(line.split()) for line in table.splitlines() if "tensor-parallel size, 1" not in line]

    return load


def _with_own_factors(hidden_states, gating_output, topk, renormalize):
    """As Gemma's, which Ingot's router cannot express."""
    weights, ids = gating_output.float().softmax(1).topk(topk)
    return weights * (1 + ids / 8), ids.int()


def _e8m0_block_fp8(n, k):
    return checkpoints.block_fp8(n, k, dtype=torch.float8_e8m0fnu)


_BIASED = {"scoring_func": "sigmoid", "e_score_correction_bias": True, "routed_scaling_factor": 2.5}
_GROUPED = {"use_grouped_topk": True, "num_expert_group": 2, "topk_group": 1}
_DEEPSEEK_V4 = cases.swiglu(1.5), _BIASED | {"scoring_func": "sqrtsoftplus", "swiglu_limit": 1.5}
_GPT_OSS = cases.swiglu_oai(), {"activation": "swigluoai", "has_bias": True}
_MINIMAX = {"activation": "swigluoai_uninterleave", "swiglu_limit": 2.0, "swiglu_alpha": 1.3, "swiglu_beta": 1.0}
_OWN_ROUTER = {"custom_routing_function": _with_own_factors}
_LLAMA = _OWN_ROUTER | {"top_k": 1, "apply_router_weight_on_input": True}
_NEMOTRON = cases.relu2, {"activation": "relu2_no_mul", "ckpt_names": ("up_proj", "down_proj", "" if OLD else None)}
_NVFP4 = cases.modelopt("NVFP4") | {"quant_method": "modelopt_fp4"}
_MXFP8 = cases.modelopt("MXFP8") | {"quant_method": "modelopt_mxfp8"}
CASES = {
    "bf16": Case(checkpoints.sixteen_bits, None, "bf16"),
    "fp16": Case(checkpoints.sixteen_bits, None, "bf16", options={"renormalize": False}, dtype=torch.float16),
    "gemma4": Case(checkpoints.sixteen_bits, None, "bf16", cases.geglu, _OWN_ROUTER | {"activation": "gelu_tanh"}),
    "fp8_block": Case(checkpoints.block_fp8_in_bf16, cases.BLOCKS, "w8a8"),
    "fp8_block_fp16": Case(checkpoints.compressed_block_fp8, cases.COMPRESSED_BLOCKS, "fp8_block", dtype=torch.float16),
    "fp8_block_on_input": Case(checkpoints.compressed_block_fp8, cases.COMPRESSED_BLOCKS, "w8a8", options=_LLAMA),
    "deepseek_v3": Case(checkpoints.block_fp8, cases.BLOCKS, "w8a8", options=_BIASED | _GROUPED),
    "deepseek_v4_fp8": Case(_e8m0_block_fp8, cases.BLOCKS, "w8a8", *_DEEPSEEK_V4),
    "deepseek_v4_fp4": Case(cases.mxfp4, cases.BLOCKS | {"store_dtype": "mxfp4"}, "mxfp4", *_DEEPSEEK_V4),
    "fp8_tensor": Case(cases.per_tensor_fp8, cases.PER_TENSOR | {"activation_scheme": "static"}, "fp8_channel"),
    "fp8_channel": Case(checkpoints.compressed_channel_fp8, cases.CHANNELS, "fp8_channel", options=_BIASED),
    "llama4": Case(checkpoints.compressed_channel_fp8, cases.CHANNELS, "fp8_channel", options=_LLAMA),
    "nemotron_fp8": Case(cases.per_tensor_fp8, cases.modelopt("FP8"), "fp8_channel", *_NEMOTRON),
    "nemotron_nvfp4": Case(checkpoints.modelopt_nvfp4, _NVFP4, "nvfp4", *_NEMOTRON),
    "minimax_m3": Case(cases.mxfp8, _MXFP8, "mxfp8", cases.swiglu_oai(2.0, 1.3), _MINIMAX),
    "compressed_mxfp8": Case(cases.mxfp8, cases.COMPRESSED_MXFP8, "mxfp8"),
    "compressed_mxfp4": Case(checkpoints.compressed_mxfp4, cases.COMPRESSED_MXFP4, "mxfp4"),
    "gpt_oss": Case(cases.mxfp4, {"quant_method": "gpt_oss_mxfp4"}, "mxfp4", *_GPT_OSS),
    "gpt_oss_bf16": Case(checkpoints.sixteen_bits, None, "bf16", *_GPT_OSS),
    "nvfp4": Case(cases.nvfp4_with_one_global_scale, _NVFP4, "nvfp4"),
    "modelopt_nvfp4": Case(checkpoints.modelopt_nvfp4, _NVFP4, "nvfp4"),
    "compressed_nvfp4": Case(checkpoints.compressed_nvfp4, cases.COMPRESSED_NVFP4, "nvfp4"),
    "int4": Case(checkpoints.compressed_int4, cases.int4(), "int4", options=_GROUPED),
}


class Block:
    """vLLM's whole layer, with its router. `fill` may change each tensor on its way in; None leaves them all out."""

    def __init__(self, case, sizes=(4, 2, 256, 128), fill=lambda each: each, prefix="a", **options):
        experts, top_k, hidden, intermediate = sizes
        intermediate = case.intermediate or intermediate
        options = {"top_k": top_k, **case.options, **options}
        self.saved = Saved(case, experts, hidden, intermediate, options.get("has_bias", False))
        if options.get("e_score_correction_bias"):
            options["e_score_correction_bias"] = torch.randn(experts).to(DEVICE) / 4
        self.config, self.options = get_current_vllm_config(), types.SimpleNamespace(**options)
        self.config.model_config.dtype = case.dtype
        scheme = case.scheme and get_quantization_config(case.scheme["quant_method"]).from_config(
            copy.deepcopy(case.scheme)
        )
        with DEVICE:
            self.forward = self.layer = (moe_layers.FusedMoE if OLD else moe_layers.FusedMoEFactory)(
                num_experts=experts,
                hidden_size=hidden,
                intermediate_size=intermediate,
                params_dtype=case.dtype,
                quant_config=scheme,
                prefix=f"layers.0.{prefix}.experts",
                **options,
            )
        self.experts, self.hidden = self.layer.routed_experts, hidden
        if fill:
            self.fill(fill)

    def fill(self, change=lambda each: each):
        config = self.experts.moe_config
        if config.activation.value == "swigluoai" and config.has_bias:
            self.saved.fill_as_gpt_oss(self.experts, config.tp_rank, config.tp_size)
        else:
            self.saved.fill(self.experts, change)

    def inputs(self, tokens=16, seed=1):
        """No two of a token's logits tie. With the weights' seed, 0, a token would be parallel to a row of them."""
        generator, experts = torch.Generator().manual_seed(seed), self.experts.global_num_experts
        x = 2 * torch.randn(tokens, self.hidden, generator=generator)
        logits = torch.rand(tokens, experts, generator=generator).argsort(1) * 4 / experts - 2
        return x.to(DEVICE, self.saved.case.dtype), logits.to(DEVICE, self.saved.case.dtype)

    def __call__(self, x, logits):
        with set_forward_context(None, self.config):
            return self.forward(x, logits)

    def choices(self, logits):
        options = vars(self.options)
        if "custom_routing_function" in options:
            return _with_own_factors(None, logits, self.options.top_k, False)[::-1]
        scores = {
            "softmax": logits.float().softmax(1),
            "sigmoid": logits.float().sigmoid(),
            "sqrtsoftplus": torch.nn.functional.softplus(logits.float()).sqrt(),
        }[options.get("scoring_func", "softmax")]
        keys = scores + options.get("e_score_correction_bias", 0)
        if "use_grouped_topk" in options:
            halves = keys.view(len(keys), 2, -1)
            merits = halves.topk(2 if "e_score_correction_bias" in options else 1).values.sum(2, keepdim=True)
            keys = halves.where(merits == merits.amax(1, keepdim=True), -torch.inf).flatten(1)
        ids = keys.topk(self.options.top_k).indices
        weights = scores.gather(1, ids)
        total = weights.sum(1, keepdim=True) if options.get("renormalize", True) else 1
        return ids, weights / total * options.get("routed_scaling_factor", 1)

    def errors(self, got, x, logits):
        return self.saved.errors(got, x, *self.choices(logits), on_input=self.experts.apply_router_weight_on_input)

    def check(self, got=None):
        x, logits = self.inputs()
        got = self(x, logits) if got is None else got
        self.saved.check(got, x, *self.choices(logits), on_input=self.experts.apply_router_weight_on_input)
