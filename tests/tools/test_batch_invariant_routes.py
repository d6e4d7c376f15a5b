"""How the command takes `batch_invariant`: from a shape, a flag or the variable."""

import pytest

SHAPE = {"op": "mm_fp4", "m": 1, "n": 512, "k": 512}
EXPLAIN = ("routes", "explain", "--arch", "sm_90", *(f"{key}={value}" for key, value in SHAPE.items()))


@pytest.mark.parametrize(
    ("words", "env"),
    [
        (["batch_invariant=on"], {}),
        (["--batch-invariant"], {}),
        (["batch_invariant=off"], {"INGOT_BATCH_INVARIANT": 1}),
    ],
)
def test_explain_says_what_a_batch_invariant_call_runs_and_why(ingot, words, env):
    usual = ingot.json(*EXPLAIN)
    assert usual["features"]["batch_invariant"] == "off" and usual["program"].startswith("few_")
    report = ingot.json(*EXPLAIN, *words, **env)
    assert report["features"]["batch_invariant"] == "on" and report["program"].startswith("many_")
    reasons = [row["reason"] for row in report["passed_over"] if usual["program"] in row["programs"]]
    assert "needs batch_invariant in [off], but it is on" in reasons


@pytest.mark.parametrize(("keys", "flags"), [({"batch_invariant": "on"}, []), ({}, ["--batch-invariant"])])
def test_prewarm_builds_what_batch_invariant_calls_run(ingot, keys, flags):
    shapes = ingot.write("shapes.json", [SHAPE | keys])
    report = ingot.json("prewarm", "--arch", "sm_90", "--check", "--shapes", shapes, *flags, status=1)
    assert {row["id"].split("_")[0] for row in report["programs"]} == {"many", "expand", "align"}


def test_the_setting_reaches_the_shapes_that_commands_route(ingot):
    shapes = ingot.write("shapes.json", [SHAPE])
    rule = {"id": "ours", "when": {"batch_invariant": {"in": ["on"]}}, "use": ["many_nvfp4_fp16_m128_n256"]}
    table = ingot.write("table.json", {"schema": 1, "op": "mm_fp4", "rules": [rule]})
    diff = ("routes", "diff", "built-in", table, "--arch", "sm_90", "--shapes", shapes)
    assert rule["use"][0] not in ingot(*diff).stdout
    assert rule["use"][0] in ingot(*diff, INGOT_BATCH_INVARIANT=1).stdout


def test_a_bad_value_is_refused_by_name(ingot):
    assert "'INGOT_BATCH_INVARIANT' must be 1 or 0" in ingot(*EXPLAIN, status=2, INGOT_BATCH_INVARIANT="maybe").stderr
    assert "'batch_invariant' has an unknown value" in ingot(*EXPLAIN, "batch_invariant=1", status=2).stderr
