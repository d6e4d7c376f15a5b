"""Compares a stock vLLM server with one that runs Ingot, over HTTP, in lines of JSON. See docs/performance.md."""

import argparse
import contextlib
import json
import random
import statistics
import sys
import urllib.request
from collections import Counter
from collections.abc import Iterator
from typing import Any

from accuracy import judge_layers, judge_log_probabilities

Row = dict[str, Any]
Prompts = list[list[int]]

SAMPLING = {"temperature": 0.6, "top_k": 20, "top_p": 0.95}
NEW_TOKENS = 48
# About 8 ms, which is more than the host needs for a step.
LEAD_CYCLES = 16_000_000


def post(server: str, path: str, **body: Any) -> Any:
    request = urllib.request.Request(server + path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=120) as response:
        return json.load(response)


def complete(server: str, prompts: Prompts, new_tokens: int, **options: Any) -> list[Row]:
    body = {"prompt": prompts, "max_tokens": new_tokens, "ignore_eos": True, **SAMPLING, **options}
    return list(post(server, "/v1/completions", **body)["choices"])


def probe(server: str, method: str, *arguments: str) -> Any:
    return post(server, "/collective_rpc", method=method, args=arguments)["results"][0]


def random_prompts(count: int, tokens: int, seed: int = 0) -> Prompts:
    generator = random.Random(seed)
    return [generator.choices(range(1000, 30000), k=tokens) for _ in range(count)]


def decode_step(steps: list[Row], batch: int, from_start: bool = False) -> float:
    """The median time to a step's end from the last one's, or from its own start, while all requests decode."""
    decoding = [(step["requests"], step["tokens"]) == (batch, batch) for step in steps]
    periods = [
        steps[i]["end"] - (steps[i]["start"] if from_start else steps[i - 1]["end"])
        for i in range(1, len(steps))
        if decoding[i - 1] and decoding[i]
    ]
    if len(periods) < NEW_TOKENS // 4:
        raise RuntimeError(f"only {len(periods)} steps decoded {batch} requests together: see --max-num-seqs")
    return float(statistics.median(periods))


def summary(rounds: list[dict[str, float]]) -> Row:
    """The ratio is the mean of the rounds' own, with two standard errors, so a drift of the clocks cancels."""
    ratios = [each["stock"] / each["Ingot"] for each in rounds]
    stock, ingot = (statistics.median(each[name] for each in rounds) for name in ("stock", "Ingot"))
    margin = 2 * statistics.stdev(ratios) / len(ratios) ** 0.5
    return {"stock_ms": stock, "ingot_ms": ingot, "ratio": statistics.mean(ratios), "margin": margin, "rounds": rounds}


def times(servers: dict[str, str], options: argparse.Namespace) -> Iterator[Row]:
    def measure(server: str, seed: int, batch: int, prefill: bool = False, lead: int = 0) -> float:
        probe(server, "begin_step_times", str(lead))
        prompts = random_prompts(batch, 4096 if prefill else 128, seed)
        complete(server, prompts, 1 if prefill else NEW_TOKENS, **({"temperature": 0} if options.greedy else {}))
        steps = probe(server, "end_step_times")
        return float(steps[-1]["end"]) if prefill else decode_step(steps, batch, lead != 0)

    works: dict[str, Row] = {f"decode step, batch {batch}": {"batch": batch} for batch in (1, 8, 32, 128)}
    works["prefill of 4096 tokens"] = {"batch": 1, "prefill": True}
    works["decode step, batch 1, with the host ahead"] = {"batch": 1, "lead": LEAD_CYCLES}
    for work, how in works.items():
        # The first round warms up, and the servers take turns to lead.
        rounds = [
            {name: measure(servers[name], turn, **how) for name in list(servers)[:: (-1) ** turn]}
            for turn in range(options.repeats + 1)
        ]
        yield {"work": work, **summary(rounds[1:])}


def scored(server: str, prompts: Prompts, change: str | None = None) -> list[float]:
    """The log-probabilities of the prompts' tokens but the first."""
    with contextlib.ExitStack() as stack:
        if change:
            probe(server, "begin_change", change)
            stack.callback(probe, server, "end_change")
        choices = complete(server, prompts, 1, prompt_logprobs=0)
    return [top["logprob"] for each in choices for place in each["prompt_logprobs"][1:] for top in place.values()]


def decoded(server: str, batch: int) -> tuple[Prompts, list[float]]:
    """Sequences that start with one given token, and the log-probabilities that the server drew the others with."""
    starts = random_prompts(4, 1, seed=batch)
    options = {"temperature": 1, "top_k": 0, "top_p": 1, "seed": 1, "logprobs": 0}
    options |= {"return_token_ids": True, "return_tokens_as_token_ids": True}
    choices = [each for i in range(0, 4, batch) for each in complete(server, starts[i : i + batch], 255, **options)]
    sequences = [start + each["token_ids"] for start, each in zip(starts, choices, strict=True)]
    return sequences, [value for each in choices for value in each["logprobs"]["token_logprobs"]]


def accuracy(servers: dict[str, str], _: argparse.Namespace) -> Iterator[Row]:
    def judged(sequences: Prompts, ingot: list[float]) -> Row:
        stock = [scored(servers["stock"], sequences, change) for change in (None, "harmless", "fault")]
        return judge_log_probabilities(stock[0], stock[1], stock[2], ingot)

    prompts = random_prompts(16, 256)
    yield {"work": "log-probabilities", **judged(prompts, scored(servers["Ingot"], prompts))}
    # A few tokens take other kernels, in graphs of their own.
    for batch in (1, 4):
        yield {"work": f"log-probabilities of decode, batch {batch}", **judged(*decoded(servers["Ingot"], batch))}
    for tokens in (1, 64):
        errors = [probe(server, "expert_errors", str(tokens)) for server in servers.values()]
        yield {"work": f"experts, {tokens} tokens", **judge_layers(*errors)}
    for name, server in servers.items():
        (greedy,) = complete(server, prompts[:1], 32, temperature=0, logprobs=1, return_tokens_as_token_ids=True)
        chosen = zip(greedy["logprobs"]["token_logprobs"], greedy["logprobs"]["top_logprobs"], strict=True)
        drawn = [
            complete(server, prompts[:1], 32, seed=seed, return_token_ids=True)[0]["token_ids"] for seed in (1, 1, 2)
        ]
        checks = {
            "greedy_takes_the_greatest": all(taken == max(top.values()) for taken, top in chosen),
            "the_seed_decides": drawn[0] == drawn[1] != drawn[2],
        }
        yield {"work": f"{name}'s sampling", **checks, "verdict": "pass" if all(checks.values()) else "fail"}


def profile(servers: dict[str, str], _: argparse.Namespace) -> Iterator[Row]:
    def kernel_times(server: str, batch: int, new_tokens: int) -> Counter[str]:
        probe(server, "begin_kernel_times")
        complete(server, random_prompts(batch, 1), new_tokens)
        return Counter(probe(server, "end_kernel_times"))

    for batch in (1, 32):
        for name, server in servers.items():
            added = kernel_times(server, batch, 12) - kernel_times(server, batch, 4)
            us = {kernel: round(total / 8, 1) for kernel, total in added.most_common()}
            yield {"work": f"{name}'s step by kernel, batch {batch}", "us": us}


def main() -> int:
    parts = {part.__name__: part for part in (times, accuracy, profile)}  # the profiler slows what follows it
    parser = argparse.ArgumentParser(prog="vllm_bench", description=__doc__)
    parser.add_argument("stock", help="the stock server's URL")
    parser.add_argument("ingot", help="the URL of the server with INGOT_SERVE")
    parser.add_argument("--repeats", type=int, default=8, help="timed rounds; default: %(default)s")
    parser.add_argument("--greedy", action="store_true", help="time steps without top-k and top-p")
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    if options.repeats < 2:
        parser.error("--repeats must be at least 2")
    passed = True
    for part in [parts[options.only]] if options.only else parts.values():
        for row in part({"stock": options.stock, "Ingot": options.ingot}, options):
            print(json.dumps(row), flush=True)
            passed &= row.get("verdict", "pass") == "pass"
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
