"""The built-in sm_90 tables, the times that they come from, and the shapes that were timed."""

import hashlib
import json
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from timings import read_timings

ROOT = Path(__file__).resolve().parents[2]
TIMINGS = ROOT / "tools/tune/timings"
OPERATORS = sorted(table.stem for table in (ROOT / "routes/sm_90").glob("*.json"))
each_operator = pytest.mark.parametrize("op", OPERATORS)
# Their kernels have changed since they were timed, and only a GPU can mend that: see docs/routes.md.
STALE = {"mm_fp4", "sampling", "allreduce_fusion"}
STALE_MARK = pytest.mark.xfail(strict=True, raises=AssertionError, reason="the table must be tuned again")
# In percent, by the kept times of held-out models, rounded up.
WORST_REGRET = {"grouped_fp8_gemm": 7, "mm_fp4": 36, "sampling": 11, "allreduce_fusion": 5}
CHANGED = "the kernels have changed"


def model_shapes(*words):
    command = [sys.executable, ROOT / "tools/model_shapes", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def shapes_in(text):
    return {json.dumps(json.loads(line) | {"name": ""}, sort_keys=True) for line in text.splitlines()}


@each_operator
def test_a_table_is_what_the_tuner_writes_from_the_kept_times(ingot, op):
    ingot("tune", "--offline", "--extrapolate", "--timings", TIMINGS / f"{op}.timings", "-o", "table.json")
    assert (ingot.home / "table.json").read_text() == (ROOT / f"routes/sm_90/{op}.json").read_text()


def measured_rules(ingot, op, *options):
    (table,) = ingot.json("routes", "dump", "--op", op, *options)["tables"]
    return [rule for rule in table["rules"] + table.get("launch_rules", []) if rule["id"].startswith("tuned_")]


@pytest.mark.parametrize("op", [pytest.param(op, marks=[STALE_MARK] * (op in STALE)) for op in OPERATORS])
def test_a_table_was_tuned_on_todays_machine_code(ingot, op):
    assert {CHANGED in rule["evidence"].get("stale", []) for rule in measured_rules(ingot, op)} == {False}


@each_operator
def test_users_are_told_of_a_stale_table(ingot, op):
    assert (f"stale     {CHANGED}" in ingot("routes", "dump", "--op", op, "-v").stdout) == (op in STALE)


def test_a_rule_is_stale_unless_it_has_the_digest_of_the_recorded_machine_code(ingot):
    manifest = json.loads((ROOT / "kernels/moe_routing/manifest.json").read_text())
    records = json.loads((ROOT / "kernels/proof.json").read_text())["records"]
    codes = {
        each["program"]: each["code"] for each in records if (each["op"], each["target"]) == ("moe_routing", "sm_90a")
    }
    today = hashlib.sha256("".join(codes[program["id"]] for program in manifest["programs"]).encode()).hexdigest()[:16]
    for code, stale in ((today, None), ("0" * 16, [CHANGED])):
        rule = {"id": "tuned_1", "use": [manifest["programs"][0]["id"]], "evidence": {"kind": "measured", "code": code}}
        mine = ingot.write("mine.json", json.dumps({"schema": 1, "op": "moe_routing", "rules": [rule]}))
        (dumped,) = measured_rules(ingot, "moe_routing", "--routes", mine)
        assert dumped["evidence"].get("stale") == stale


@each_operator
def test_held_out_shapes_were_not_tuned_on_and_can_be_audited_without_a_gpu(ingot, op):
    held_out = TIMINGS / f"{op}.held.timings"
    held, tuned = ([frozenset(row["words"]) for row in read_timings(f)] for f in (held_out, TIMINGS / f"{op}.timings"))
    assert not set(held) & set(tuned)
    # The table goes first, since the kept times lack any newer programs.
    options = (
        "--timings",
        held_out,
        "--routes",
        ROOT / f"routes/sm_90/{op}.json",
        "--threshold",
        str(WORST_REGRET[op]),
    )
    audit = ingot.json("tune", "--offline", "--audit", *options)
    regrets = [row["regret"] for row in audit["shapes"] if not row["boundary"]]
    assert len(regrets) == len(held)
    assert sum(regret <= 5 for regret in regrets) >= 0.95 * len(held) and statistics.mean(regrets) <= 1.5


@each_operator
def test_model_shapes_are_legal_and_a_longer_list_has_a_shorter_one(ingot, op):
    short, long = model_shapes(op, 20), model_shapes(op, 200)
    assert len(long.splitlines()) == 200 and shapes_in(short) < shapes_in(long)
    for text in (long, model_shapes(op, 200, "--held-out")):
        ingot("routes", "diff", "built-in", "built-in", "--arch", "sm_90", "--shapes", ingot.write("all.jsonl", text))
