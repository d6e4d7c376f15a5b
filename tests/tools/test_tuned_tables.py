"""The built-in sm_90 tables, the times that they come from, and the shapes that were timed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from timings import read_timings

ROOT = Path(__file__).resolve().parents[2]
TIMINGS = ROOT / "tools/tune/timings"
each_operator = pytest.mark.parametrize("op", ["grouped_fp8_gemm", "mm_fp4", "sampling", "allreduce_fusion"])


def model_shapes(*words):
    command = [sys.executable, ROOT / "tools/model_shapes", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def shapes_in(text):
    return {json.dumps(json.loads(line) | {"name": ""}, sort_keys=True) for line in text.splitlines()}


@each_operator
def test_a_table_is_what_the_tuner_writes_from_the_kept_times(ingot, op):
    ingot("tune", "--offline", "--extrapolate", "--timings", TIMINGS / f"{op}.timings", "-o", "table.json")
    assert (ingot.home / "table.json").read_text() == (ROOT / f"routes/sm_90/{op}.json").read_text()


@each_operator
def test_held_out_shapes_were_not_tuned_on_and_can_be_audited_without_a_gpu(ingot, op):
    held_out = TIMINGS / f"{op}.held.timings"
    held, tuned = ([frozenset(row["words"]) for row in read_timings(f)] for f in (held_out, TIMINGS / f"{op}.timings"))
    assert not set(held) & set(tuned)
    rows = ingot.json("tune", "--offline", "--audit", "--timings", held_out, "--threshold", "100")["shapes"]
    assert sum(not row["boundary"] for row in rows) == len(held)


@each_operator
def test_model_shapes_are_legal_and_a_longer_list_has_a_shorter_one(ingot, op):
    short, long = model_shapes(op, 20), model_shapes(op, 200)
    assert len(long.splitlines()) == 200 and shapes_in(short) < shapes_in(long)
    for text in (long, model_shapes(op, 200, "--held-out")):
        ingot("routes", "diff", "built-in", "built-in", "--arch", "sm_90", "--shapes", ingot.write("all.jsonl", text))
