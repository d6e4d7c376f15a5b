"""Generates with a Qwen3-MoE model as it is, and then with Ingot's experts and sampling, and compares the two."""

import argparse
import dataclasses
import json

import torch
from comparing import measure_stock
from ingot_plugins.transformers import IngotSampler, serve_experts
from loading import load, quantize_experts, round_experts
from measuring import Difference, generate
from transformers import AutoTokenizer


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="qwen3_moe", description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--random-weights", action="store_true", help="read only its configuration")
    parser.add_argument("--prompt", help="text for its tokenizer; by default, random tokens")
    parser.add_argument("--prompt-tokens", type=positive, default=128, help="of a random prompt; default: %(default)s")
    parser.add_argument("--new-tokens", type=positive, default=64, help="default: %(default)s")
    parser.add_argument("--batch", type=positive, nargs="+", default=[1], help="one or more sizes; default: 1")
    parser.add_argument("--temperature", type=float, default=0.6, help="default: %(default)s")
    parser.add_argument("--top-k", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--top-p", type=float, default=0.95, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "qwen3_moe: PyTorch finds no GPU\n")
    torch.manual_seed(arguments.seed)
    try:
        tokenizer = AutoTokenizer.from_pretrained(arguments.model) if arguments.prompt else None
        model = load(arguments.model, random_weights=arguments.random_weights, device="cuda")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if tokenizer:
        prompts = tokenizer([arguments.prompt] * max(arguments.batch), return_tensors="pt").input_ids.cuda()
    else:
        prompts = torch.randint(model.config.vocab_size, (max(arguments.batch), arguments.prompt_tokens), device="cuda")
    filters = {"temperature": arguments.temperature, "top_k": arguments.top_k, "top_p": arguments.top_p}

    def run(**options: object) -> tuple[torch.Tensor, dict[int, float]]:
        runs = {size: generate(model, prompts[:size], arguments.new_tokens, **options) for size in arguments.batch}
        return runs[arguments.batch[0]][0][:1].cuda(), {size: round(speed, 1) for size, (_, speed) in runs.items()}

    round_experts(model)
    sequence, unmodified_speeds = run(do_sample=True, **filters) if arguments.temperature else run(do_sample=False)
    wanted = model(sequence).logits
    judge = measure_stock(model, torch.randint(model.config.vocab_size, (16, 256), device="cuda"))

    quantize_experts(model)
    if not serve_experts(model):
        parser.exit(1, "qwen3_moe: Ingot serves none of this model's experts\n")
    own_sequence, speeds = run(do_sample=False, logits_processor=[IngotSampler(**filters)])
    # Both read the same tokens, since two samplers' sequences soon part.
    difference = Difference.between(model(sequence).logits, wanted)

    report: dict[str, object] = {
        "gpu": torch.cuda.get_device_name(),
        "tokens_per_second_by_batch": {"unmodified": unmodified_speeds, "ingot": speeds},
        "logits": dataclasses.asdict(difference),
        "accuracy": judge(),
    }
    if tokenizer:
        report["text"] = {"unmodified": tokenizer.decode(sequence[0]), "ingot": tokenizer.decode(own_sequence[0])}
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
