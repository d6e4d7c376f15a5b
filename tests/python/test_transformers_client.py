"""tools/examples/qwen3_moe, on a small model with random weights."""

import json
import runpy
import sys

import pytest
import torch
from fake_gpu import OnGpu0
from places import ROOT

transformers = pytest.importorskip("transformers")
CLIENT = ROOT / "tools/examples/qwen3_moe"
sys.path.append(str(CLIENT))
from loading import load, round_experts  # noqa: E402
from measuring import Difference  # noqa: E402
from served import IngotSampler, moe_blocks, serve_experts  # noqa: E402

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


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "llama"}, "of the type llama"),
        ({"hidden_act": "gelu"}, "activation is gelu"),
        ({"moe_intermediate_size": 96}, "moe_intermediate_size, 96"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised with gptq"),
    ],
)
def test_a_model_that_cannot_be_served_is_refused(tmp_path, changes, cause):
    transformers.Qwen3MoeConfig(**SMALL).save_pretrained(tmp_path)
    reconfigure(tmp_path, **changes)
    with pytest.raises(ValueError, match=cause):
        load(str(tmp_path), random_weights=False, device="cpu")


def test_an_fp8_checkpoint_loads_as_its_values(folder):
    from safetensors.torch import load_file, save_file

    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if "_proj." in name]:
        tensors[name + "_scale_inv"] = torch.full([side // 128 for side in tensors[name].shape], 2.0**-10)
        tensors[name] = (tensors[name] * 2**10).to(torch.float8_e4m3fn)
    save_file(tensors, folder / "model.safetensors")
    reconfigure(folder, quantization_config={"quant_method": "fp8", "weight_block_size": [128, 128]})
    gate_up = moe_blocks(load(str(folder), random_weights=False, device="cpu"))[1].experts.gate_up_proj
    assert gate_up.dtype == torch.bfloat16
    assert torch.equal(gate_up[5, 256:].float() * 2**10, tensors["model.layers.1.mlp.experts.5.up_proj.weight"].float())


def test_the_served_model_generates_through_ingots_kernels(fake, allocated, folder):
    model = load(str(folder), random_weights=False, device="cpu")
    for block in moe_blocks(model):
        for name, weights in list(block.experts.named_parameters()):
            setattr(block.experts, name, torch.nn.Parameter(weights.as_subclass(OnGpu0), requires_grad=False))
    serve_experts(model)
    prompts = torch.zeros(2, 5, dtype=torch.long).as_subclass(OnGpu0)
    before = fake.launches
    model.generate(prompts, attention_mask=torch.ones_like(prompts), min_new_tokens=3, max_new_tokens=3)
    assert fake.launches - before == 3 * SMALL["num_hidden_layers"] * 4
    assert fake.last.kernel == b"ingot_moe_routing_combine"


def test_logits_follow_the_unmodified_models_and_would_not_with_the_wrong_experts(gpu, folder):
    model = load(str(folder), random_weights=False, device="cuda")
    tokens = torch.randint(SMALL["vocab_size"], (4, 50), device="cuda")
    round_experts(model)
    wanted = model(tokens).logits
    serve_experts(model)
    assert Difference.between(model(tokens).logits, wanted).median < MOST_MEDIAN_DIFFERENCE
    assert Difference.between(model(tokens[:, :1]).logits, wanted[:, :1]).median < MOST_MEDIAN_DIFFERENCE
    moe_blocks(model)[0].gate.weight.copy_(moe_blocks(model)[0].gate.weight.roll(1, 0))
    assert Difference.between(model(tokens).logits, wanted).median > 3 * MOST_MEDIAN_DIFFERENCE


def test_generation_draws_from_the_top_k_and_repeats_with_its_seed(gpu, folder):
    model = load(str(folder), random_weights=False, device="cuda")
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
    for model in ("unmodified", "ingot"):
        assert list(report["tokens_per_second_by_batch"][model]) == ["1", "3"]
        assert report["text"][model].split()[:2] == ["w7", "w8"] and len(report["text"][model].split()) == 11
