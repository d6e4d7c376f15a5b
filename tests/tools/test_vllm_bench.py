"""The client of tools/vllm_bench, against made-up replies. Its probes are tested inside vLLM, by test_plugins.py."""

import importlib.util
import itertools
import json
import sys

import pytest
from conftest import ROOT

pytest.importorskip("torch")
sys.path.append(str(ROOT / "tools/examples/qwen3_moe"))
spec = importlib.util.spec_from_file_location("vllm_bench", ROOT / "tools/vllm_bench/__main__.py")
bench = importlib.util.module_from_spec(spec)
spec.loader.exec_module(bench)


class Server:
    """Its requests join and leave the batch one step apart, and every step but a full decode is slow."""

    def __init__(self, step_ms, distance, decode_distance=0.5):
        self.decode_distance = decode_distance
        self.step_ms, self.distance, self.changes, self.steps = step_ms, distance, [], []

    def reply(self, method=None, args=(), prompt=None, max_tokens=0, seed=None, **_):
        if prompt:
            batch = len(prompt)
            kinds = [(batch, sum(map(len, prompt)), 9)] + [(batch, batch, 1)] * (max_tokens - 1)
            kinds += [(batch - 1, batch - 1, 3)] * 60 * (batch > 1)
            ends = itertools.accumulate(self.step_ms * kind[2] for kind in kinds)
            self.steps = [
                {"requests": n, "tokens": t, "start": end - self.step_ms + 4, "end": end}
                for (n, t, _), end in zip(kinds, ends, strict=True)
            ]
            logprob = self.distance + sum({"harmless": 1, "fault": 2}[each] for each in self.changes)
            drawn = {"token_logprobs": [self.decode_distance], "top_logprobs": [{"a": self.decode_distance}]}
            choice = {"prompt_logprobs": [None, {"7": {"logprob": logprob}}], "logprobs": drawn, "token_ids": [seed]}
            return {"choices": [choice] * batch}
        if method.endswith("_change"):
            self.changes = list(args)
        return {"results": [{"end_step_times": self.steps, "expert_errors": [0.04]}.get(method)]}


@pytest.fixture
def run(monkeypatch, capsys):
    def run(part, ingot):
        servers = {"stock": Server(11, 0.0), "ingot": ingot}
        monkeypatch.setattr(bench, "post", lambda server, _, **body: servers[server].reply(**body))
        monkeypatch.setattr(sys, "argv", ["", *servers, "--only", part])
        return bench.main(), [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run


def test_only_steps_in_which_the_whole_batch_decodes_are_timed(run):
    _, rows = run("times", Server(10, 0))
    assert [(row["stock_ms"], row["ingot_ms"]) for row in rows] == [(11, 10)] * 4 + [(99, 90), (7, 6)]
    with pytest.raises(RuntimeError, match="only 0 steps decoded 9 requests"):
        bench.decode_step([{"requests": 8, "tokens": 8, "end": end} for end in range(50)], 9)


def test_a_drift_of_the_clocks_between_rounds_cancels():
    drifting = bench.summary([{"stock": 11, "Ingot": 10}, {"stock": 22, "Ingot": 20}])
    assert (drifting["ratio"], drifting["margin"]) == (1.1, 0)


@pytest.mark.parametrize(("distance", "status"), [(1.2, 0), (1.3, 1)])
def test_the_exit_status_is_the_verdict_on_accuracy(run, distance, status):
    result, rows = run("accuracy", Server(10, distance))
    assert result == status and rows[0]["distances"] == pytest.approx({"control": 1, "faulty": 2, "ingot": distance})


def test_a_fault_that_only_decode_has_fails_the_run(run):
    result, rows = run("accuracy", Server(10, 0.5, decode_distance=1.3))
    assert result == 1 and [row["verdict"] for row in rows[:3]] == ["pass", "fail", "fail"]
