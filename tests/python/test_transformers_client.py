"""The plug-in for transformers, and tools/examples/qwen3_moe, on a small model with random weights."""

import copy
import json
import runpy
import sys

import checkpoints
import pytest
import torch
from fake_gpu import OnGpu0
from places import ROOT
from test_moe_checkpoints import assert_as_near_as_the_module, batch, module_of, with_choices

transformers = pytest.importorskip("transformers")
CLIENT = ROOT / "tools/examples/qwen3_moe"
sys.path += [str(CLIENT), str(ROOT / "tests/python/frameworks")]
import accuracy  # noqa: E402
import comparing  # noqa: E402
from emulated import use_emulator  # noqa: E402
from expert_cases import Case, Saved, compute_at_once, format_of, swiglu, swiglu_oai  # noqa: E402
from ingot_plugins.transformers import IngotSampler, serve_experts  # noqa: E402
from loading import load, quantize_experts, round_experts  # noqa: E402
from measuring import Difference  # noqa: E402

SMALL = {
    "vocab_size": 1000,
    "hidden_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 256,
    "norm_topk_prob": True,
}
UE8M0 = {"block_size": (128, 128), "scale_fmt": "ue8m0"}
# Activations are rounded to E4M3 twice in each layer, by about 2.7% each time; the weights are the same.
MOST_MEDIAN_DIFFERENCE = 0.06


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    model = transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(**SMALL))
    model.bfloat16().save_pretrained(tmp_path)
    return tmp_path


def reconfigure(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


def save_in_fp8(folder, **scheme):
    """Only the experts, since transformers downloads its kernel for other FP8 layers. Returns the tensors."""
    from safetensors.torch import load_file, save_file

    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if ".experts." in name]:
        scales = 2.0 ** torch.randint(-11, -8, [side // 128 for side in tensors[name].shape])
        spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
        tensors[name + "_scale_inv"], tensors[name] = scales, (tensors[name] / spread).to(torch.float8_e4m3fn)
    save_file(tensors, folder / "model.safetensors")
    scheme = {"quant_method": "fp8", "weight_block_size": [128, 128], **scheme}
    reconfigure(folder, quantization_config={**scheme, "modules_to_not_convert": [".*self_attn", "lm_head"]})
    return tensors


def all_experts(model):
    return [layer.mlp.experts for layer in model.model.layers]


@pytest.fixture
def load_on_fake_gpu(fake, allocated, monkeypatch):
    def load_there(folder):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: True)  # or transformers dequantises
            model = load(str(folder), random_weights=False, device="cpu")
        monkeypatch.setattr(OnGpu0, "is_cuda", True, raising=False)
        monkeypatch.setattr("ingot_kernels.sampling._calls.reserve", lambda rows, generator: (0, 0))
        for experts in all_experts(model):
            for name, weights in list(experts.named_parameters()):
                setattr(experts, name, torch.nn.Parameter(weights.as_subclass(OnGpu0), requires_grad=False))
        return model

    return load_there


def generate_on_fake_gpu(model):
    prompts = torch.zeros(2, 5, dtype=torch.long).as_subclass(OnGpu0)
    options = {"min_new_tokens": 3, "max_new_tokens": 3, "logits_processor": [IngotSampler(0.6, 20, 0.9)]}
    model.generate(prompts, attention_mask=torch.ones_like(prompts), **options)


def test_the_example_refuses_another_type_of_model(tmp_path):
    transformers.LlamaConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="of the type llama"):
        load(str(tmp_path), random_weights=False, device="cpu")


@pytest.mark.parametrize("scale_fmt", ["float", "ue8m0"])
def test_an_fp8_checkpoint_generates_through_ingot_as_it_is(fake, load_on_fake_gpu, folder, capsys, scale_fmt):
    saved = save_in_fp8(folder, scale_fmt=scale_fmt)["model.layers.1.mlp.experts.5.up_proj.weight"]
    model = load_on_fake_gpu(folder)
    assert serve_experts(model) == 2 and "moe 2 Ingot" in " ".join(capsys.readouterr().err.split())
    assert torch.equal(all_experts(model)[1].gate_up_proj[5, 256:].view(torch.uint8), saved.view(torch.uint8))
    before = fake.launches
    generate_on_fake_gpu(model)
    assert fake.launches - before == SMALL["num_hidden_layers"] * (4 + 2 + 2) + 3
    with pytest.raises(RuntimeError, match="no gradients"):
        model.train()(torch.zeros(1, 1, dtype=torch.long).as_subclass(OnGpu0))


def test_the_example_quantises_16_bit_experts_for_the_plugin(fake, load_on_fake_gpu, folder):
    model = load_on_fake_gpu(folder)
    quantize_experts(model)
    assert serve_experts(model) == 2
    before = fake.launches
    generate_on_fake_gpu(model)
    assert fake.launches - before == SMALL["num_hidden_layers"] * (4 + 2 + 2) + 3


def test_packed_experts_generate_are_held_once_and_cannot_be_saved(fake, load_on_fake_gpu, folder):
    model = load_on_fake_gpu(folder)
    size = sum(each.nbytes for each in model.parameters())
    assert serve_experts(model) == serve_experts(model) == 2
    assert sum(each.nbytes for each in model.parameters()) < 1.02 * size
    before = fake.launches
    generate_on_fake_gpu(model)
    assert fake.launches - before == SMALL["num_hidden_layers"] * (3 + 2 + 2) + 3
    with pytest.raises(RuntimeError, match="Ingot has packed these experts"):
        model.save_pretrained(folder / "again")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"act_fn": torch.nn.GELU()}, "Ingot does not have this activation"),
        ({"act_fn": torch.nn.GELU("tanh"), "limit": 10.0}, "Ingot does not have this activation"),
        (
            {"down_proj_scale_inv": torch.nn.Parameter(torch.ones(8, 3, 3))},
            "'experts.down_proj' has scales of the shape",
        ),
    ],
)
def test_a_layer_that_ingot_cannot_serve_keeps_its_implementation(load_on_fake_gpu, folder, capsys, changes, reason):
    save_in_fp8(folder)
    model = load_on_fake_gpu(folder)
    for name, value in changes.items():
        setattr(all_experts(model)[1], name, value)
    assert serve_experts(model) == 1 and f"stock: {reason}" in capsys.readouterr().err
    assert [experts.config._experts_implementation for experts in all_experts(model)] == ["ingot", "grouped_mm"]


@pytest.fixture
def serve(place, monkeypatch):
    """Puts a block where kernels run, and has Ingot serve it."""
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
        monkeypatch.setattr(OnGpu0, "is_cuda", True, raising=False)
        compute_at_once(monkeypatch)

    def serve(block, layers=1):
        for module in block.modules():
            for name, each in list(module.named_parameters(recurse=False)):
                setattr(module, name, torch.nn.Parameter(place(each.data), requires_grad=False))
        block.dtype = torch.bfloat16
        assert serve_experts(block.eval()) == layers

    return serve


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("qwen3_moe.Qwen3MoeExperts", {}),
        ("deepseek_v4.DeepseekV4Experts", {"swiglu_limit": 1.0}),
        ("minimax_m3_vl.MiniMaxM3VLExperts", {"swiglu_limit": 2.0, "swiglu_alpha": 1.3}),
        ("gpt_oss.GptOssExperts", {}),
        ("gemma4.Gemma4TextExperts", {"hidden_activation": "gelu_pytorch_tanh"}),
        ("nemotron_h.NemotronHExperts", {"mlp_hidden_act": "relu2", "moe_latent_size": None}),
        ("llama4.Llama4TextMoe", {}),
    ],
)
def test_each_models_experts_in_16_bits_give_its_own_result(place, serve, name, config):
    module, whole = module_of(name, **config), "llama4" in name
    for parameter in module.parameters():
        parameter.copy_((torch.randn_like(parameter) / 12).bfloat16())
    served, inputs = copy.deepcopy(module).bfloat16(), batch()
    served.config = transformers.PreTrainedConfig()
    serve(served if whole else torch.nn.ModuleDict({"experts": served}))
    if whole:
        ours, forward = served(place(inputs[0]))[0], lambda module, dtype: module(inputs[0].to(dtype))[0]
    else:
        ours, forward = served(*map(place, inputs)), with_choices(*inputs)
    assert_as_near_as_the_module(ours.cpu().as_subclass(torch.Tensor), module, forward)


@pytest.mark.parametrize(("capability", "layers"), [((10, 0), 1), ((12, 0), 0)])
def test_blackwell_is_served_and_a_gpu_that_ingot_lacks_is_not(place, serve, monkeypatch, capability, layers):
    if torch.cuda.is_available():
        pytest.skip("the emulator poses as that GPU")
    use_emulator(monkeypatch, (10, 0))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
    module = module_of("qwen3_moe.Qwen3MoeExperts")
    for parameter in module.parameters():
        parameter.copy_((torch.randn_like(parameter) / 12).bfloat16())
    served, inputs = copy.deepcopy(module).bfloat16(), batch()
    served.config = transformers.PreTrainedConfig()
    serve(torch.nn.ModuleDict({"experts": served}), layers)
    if layers:
        ours = served(*map(place, inputs)).cpu().as_subclass(torch.Tensor)
        assert_as_near_as_the_module(ours, module, with_choices(*inputs))


@pytest.mark.parametrize(
    ("case", "options", "config"),
    [
        (Case(checkpoints.block_fp8, None, "w8a8"), {"block_size": (128, 128)}, {}),
        (Case(checkpoints.deepseek_v4_fp8, None, "w8a8", swiglu(1.5)), UE8M0, {"swiglu_limit": 1.5}),
        (
            Case(checkpoints.deepseek_v4_fp4, None, "mxfp4", swiglu(1.5)),
            UE8M0,
            {"swiglu_limit": 1.5, "expert_dtype": "fp4"},
        ),
        (
            Case(checkpoints.mxfp8, None, "mxfp8", swiglu_oai(2.0, 1.3)),
            UE8M0 | {"block_size": (1, 32)},
            {"swiglu_limit": 2.0, "swiglu_alpha": 1.3},
        ),
        (Case(checkpoints.modelopt_fp8, None, "fp8_channel"), {"activation_scheme": "static"}, {}),
    ],
)
def test_each_kind_of_fp8_experts_gives_the_checkpoints_result(place, serve, case, options, config):
    from transformers.integrations import finegrained_fp8, moe

    kind = type("Experts", (finegrained_fp8.FP8Experts,), {})
    moe.use_experts_implementation(kind, experts_interface=finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS)
    sizes = {"hidden_size": 256, "moe_intermediate_size": 128, "num_experts": 3}
    experts, saved = kind(transformers.Qwen3MoeConfig(**sizes, **config), **options), Saved(case, 3, 256, 128)
    for name, shards in (("gate_up_proj", ("w1", "w3")), ("down_proj", ("w2",))):
        for field, parameter in enumerate((getattr(experts, name), getattr(experts, f"{name}_scale_inv"))):
            parts = [list(saved.tensors[each, shard].values())[field] for each in range(3) for shard in shards]
            parameter.data = torch.stack(parts).view(parameter.dtype).view(parameter.shape)
    serve(torch.nn.ModuleDict({"experts": experts}))
    inputs = batch(256)
    assert format_of(experts) == case.weights
    saved.check(experts(*map(place, inputs)).cpu().as_subclass(torch.Tensor), *inputs)


def test_on_random_weights_a_rounding_passes_and_a_lost_expert_fails(tmp_path, monkeypatch):
    sizes = {"hidden_size": 256, "moe_intermediate_size": 128, "num_hidden_layers": 8, "num_experts": 32}
    transformers.Qwen3MoeConfig(**SMALL | sizes | {"num_experts_per_tok": 8}).save_pretrained(tmp_path)
    model, chosen = load(str(tmp_path), random_weights=True, device="cpu"), []
    all_experts(model)[-1].register_forward_pre_hook(lambda _, inputs: chosen.append(inputs[1]))
    prompts = torch.randint(SMALL["vocab_size"], (4, 128), generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(comparing, "TOKENS_FOR_LAYERS", [16])
    judge = comparing.measure_stock(model, prompts)
    loads = chosen[-1].flatten().bincount(minlength=32) / (prompts.numel() * 8 / 32)
    assert loads.min() > 0.5 and loads.max() < 1.5

    def verdicts(choices):
        """Of a kernel that rounds in its own way, and takes so many of each token's experts."""

        def forward(experts, x, ids, weights):
            kept = weights.float() * (torch.arange(8) < choices) * (1 + 2**-9)
            return comparing._with_fp8_activations(experts, x, ids, kept)

        monkeypatch.setattr(type(all_experts(model)[0]), "forward", forward)
        return judge()

    right, wrong = verdicts(8), verdicts(7)
    assert 0 < right["log-probabilities"]["distances"]["ingot"] < 0.05
    assert [each["verdict"] for report in (right, wrong) for each in report.values()] == ["pass"] * 2 + ["fail"] * 2


@pytest.mark.parametrize(
    ("control", "faulty", "ingot", "verdict"),
    [
        (1, 2, 1.2, "pass"),
        (1, 2, 1.3, "fail"),
        (1, 2, torch.nan, "fail"),
        (1, 1.2, 1, "inconclusive"),
        (0, 2, 0, "inconclusive"),
    ],
)
def test_log_probabilities_pass_only_if_the_run_could_have_seen_a_fault(control, faulty, ingot, verdict):
    assert accuracy.judge_log_probabilities([0.0], [control], [faulty], [ingot])["verdict"] == verdict


def test_an_fp8_checkpoints_logits_follow_those_of_its_values_in_16_bits(gpu, folder):
    save_in_fp8(folder)
    options = {"dtype": torch.bfloat16, "quantization_config": transformers.FineGrainedFP8Config(dequantize=True)}
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, **options).cuda().requires_grad_(False)
    model = load(str(folder), random_weights=False, device="cuda")
    assert serve_experts(model) == 2
    tokens = torch.randint(SMALL["vocab_size"], (4, 50), device="cuda")
    assert Difference.between(model(tokens).logits, reference(tokens).logits).median < MOST_MEDIAN_DIFFERENCE


def test_logits_follow_the_unmodified_models_and_would_not_with_the_wrong_experts(gpu, folder):
    model = load(str(folder), random_weights=False, device="cuda")
    tokens = torch.randint(SMALL["vocab_size"], (4, 50), device="cuda")
    round_experts(model)
    wanted = model(tokens).logits
    quantize_experts(model)
    assert serve_experts(model) == 2
    assert Difference.between(model(tokens).logits, wanted).median < MOST_MEDIAN_DIFFERENCE
    assert Difference.between(model(tokens[:, :1]).logits, wanted[:, :1]).median < MOST_MEDIAN_DIFFERENCE
    router = model.model.layers[0].mlp.gate.weight
    router.copy_(router.roll(1, 0))
    assert Difference.between(model(tokens).logits, wanted).median > 3 * MOST_MEDIAN_DIFFERENCE


def test_generation_draws_from_the_top_k_and_repeats_with_its_seed(gpu, folder):
    model = load(str(folder), random_weights=False, device="cuda")
    quantize_experts(model)
    serve_experts(model)
    prompts = torch.ones(4, 3, dtype=torch.long, device="cuda")

    def generate():
        torch.manual_seed(3)
        options = {"output_logits": True, "return_dict_in_generate": True, "logits_processor": [IngotSampler(1, 5, 1)]}
        return model.generate(prompts, attention_mask=prompts, max_new_tokens=30, do_sample=False, **options)

    result = generate()
    logits = torch.stack(result.logits, 1)
    ranks = (logits > logits.gather(2, result.sequences[:, 3:, None])).sum(2)
    assert ranks.unique().tolist() == [0, 1, 2, 3, 4]
    assert torch.equal(generate().sequences, result.sequences)


def test_the_command_reports_both_speeds_the_logits_and_the_text(gpu, folder, monkeypatch, capsys):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(SMALL["vocab_size"])}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    monkeypatch.setattr(sys, "argv", ["", str(folder), "--prompt", "w7 w8", "--new-tokens", "9", "--batch", "1", "3"])
    runpy.run_path(str(CLIENT), run_name="__main__")
    report = json.loads(capsys.readouterr().out)
    assert report["logits"]["median"] < MOST_MEDIAN_DIFFERENCE
    assert {each["verdict"] for each in report["accuracy"].values()} == {"pass"}
    for model in ("unmodified", "ingot"):
        assert list(report["tokens_per_second_by_batch"][model]) == ["1", "3"]
        assert report["text"][model].split()[:2] == ["w7", "w8"] and len(report["text"][model].split()) == 11
