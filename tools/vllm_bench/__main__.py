"""Compares a stock vLLM server with one that runs Ingot, over HTTP, in lines of JSON. See docs/performance.md."""

import argparse
import json
import random
import statistics
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

Row = dict[str, Any]
Prompts = list[list[int]]

SAMPLING = {"temperature": 0.6, "top_k": 20, "top_p": 0.95}
# A step is timed as the difference of two requests, which takes out the prompt and HTTP.
SHORT, LONG = 16, 80


def post(server: str, path: str, **body: Any) -> Any:
    request = urllib.request.Request(server + path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=120) as response:
        return json.load(response)


def complete(server: str, prompts: Prompts, new_tokens: int, **options: Any) -> list[Row]:
    body = {"prompt": prompts, "max_tokens": new_tokens, "ignore_eos": True, **SAMPLING, **options}
    return list(post(server, "/v1/completions", **body)["choices"])


def probe(server: str, method: str, *arguments: str) -> Any:
    return post(server, "/collective_rpc", method=method, args=arguments)["results"][0]


def random_prompts(count: int, tokens: int) -> Prompts:
    generator = random.Random(count)
    return [generator.choices(range(1000, 30000), k=tokens) for _ in range(count)]


def milliseconds(server: str, prompts: Prompts, new_tokens: int) -> float:
    start = time.perf_counter()
    complete(server, prompts, new_tokens)
    return (time.perf_counter() - start) * 1e3


def times(servers: dict[str, str], repeats: int) -> Iterator[Row]:
    def compare(work: str, measure: Callable[[str], float]) -> Row:
        rounds = [[measure(server) for server in servers.values()] for _ in range(repeats + 1)][1:]
        stock, ingot = map(statistics.median, zip(*rounds, strict=True))
        return {"work": work, "stock_ms": stock, "ingot_ms": ingot, "ratio": stock / ingot, "rounds": rounds}

    def step(server: str) -> float:
        return (milliseconds(server, prompts, LONG) - milliseconds(server, prompts, SHORT)) / (LONG - SHORT)

    for batch in (1, 8, 32, 128):
        prompts = random_prompts(batch, 128)
        yield compare(f"decode step, batch {batch}", step)
    yield compare("prefill of 4096 tokens", lambda server: milliseconds(server, random_prompts(1, 4096), 1))


def accuracy(servers: dict[str, str], _: int) -> Iterator[Row]:
    def log_probabilities(server: str, prompts: Prompts) -> list[float]:
        choices = complete(server, prompts, 1, prompt_logprobs=0)
        return [top["logprob"] for each in choices for place in each["prompt_logprobs"][1:] for top in place.values()]

    prompts = random_prompts(4, 256)
    stock, ingot = (log_probabilities(server, prompts) for server in servers.values())
    distances = [abs(x - y) for x, y in zip(stock, ingot, strict=True)]
    yield {
        "work": "log-probabilities of a prompt",
        "median_distance": statistics.median(distances),
        "worst_distance": max(distances),
        "deviation": statistics.stdev(stock),
    }
    for name, server in servers.items():
        (greedy,) = complete(server, prompts[:1], 32, temperature=0, logprobs=1)
        chosen = zip(greedy["logprobs"]["token_logprobs"], greedy["logprobs"]["top_logprobs"], strict=True)
        texts = [complete(server, prompts[:1], 32, seed=seed)[0]["text"] for seed in (1, 1, 2)]
        yield {
            "work": f"{name}'s sampling",
            "greedy_takes_the_greatest": all(taken == max(top.values()) for taken, top in chosen),
            "the_seed_decides": texts[0] == texts[1] != texts[2],
        }
        for tokens in (1, 64):
            errors = probe(server, "expert_errors", str(tokens))
            yield {"work": f"{name}'s experts, {tokens} tokens", "mean": statistics.mean(errors), "worst": max(errors)}


def profile(servers: dict[str, str], _: int) -> Iterator[Row]:
    def kernel_times(server: str, batch: int, new_tokens: int) -> Counter[str]:
        probe(server, "begin_kernel_times")
        complete(server, random_prompts(batch, 1), new_tokens)
        return Counter(probe(server, "end_kernel_times"))

    for batch in (1, 32):
        for name, server in servers.items():
            added = kernel_times(server, batch, 12) - kernel_times(server, batch, 4)
            us = {kernel: round(total / 8, 1) for kernel, total in added.most_common()}
            yield {"work": f"{name}'s step by kernel, batch {batch}", "us": us}


def main() -> None:
    parts = {part.__name__: part for part in (times, accuracy, profile)}  # the profiler slows what follows it
    parser = argparse.ArgumentParser(prog="vllm_bench", description=__doc__)
    parser.add_argument("stock", help="the stock server's URL")
    parser.add_argument("ingot", help="the URL of the server with INGOT_SERVE")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for part in [parts[options.only]] if options.only else parts.values():
        for row in part({"stock": options.stock, "Ingot": options.ingot}, options.repeats):
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
