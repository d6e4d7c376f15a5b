"""The all-reduce's table: its algorithms, and the launch shapes that a second list of rules picks."""

import pytest


def explain(ingot, arch, *options, **shape):
    words = [f"{key}={value}" for key, value in ({"hidden": 7168, "world": 8} | shape).items()]
    return ingot.json("routes", "explain", "--op", "allreduce_fusion", "--arch", arch, *options, *words)


def table(ingot, *launch_rules, op="allreduce_fusion"):
    return ingot.write("mine.json", {"schema": 1, "op": op, "rules": [], "launch_rules": launch_rules})


@pytest.mark.parametrize("arch", ["sm_100", "sm_103", "sm_107"])
def test_blackwells_fp4_preference_ends_at_16_tokens_for_two_shot(ingot, arch):
    def launch(tokens, algorithm, pattern=3, **more):
        return explain(ingot, arch, tokens=tokens, pattern=pattern, algorithm=algorithm, **more)["launch"]

    few = launch(16, "twoshot")
    assert (few["threads"], few["cluster"], few["evidence"]["kind"]) == (128, 7, "reported")
    assert launch(17, "twoshot")["shape"] == launch(16, "twoshot", pattern=1)["shape"] == "224x4"
    assert {"rule": "blackwell_fp4_few_tokens", "reason": "needs tokens <= 16, but it is 17"} in launch(17, "twoshot")[
        "passed_over"
    ]
    assert launch(17, "oneshot")["shape"] == launch(17, "auto")["shape"] == "128x7"
    assert [launch(1, "auto", hidden=hidden)["shape"] for hidden in (5120, 6144, 4096)] == ["160x4", "192x4", "128x4"]


@pytest.mark.parametrize(
    ("arch", "world", "oneshot_mib", "fused_mib"),
    [
        ("sm_90", 2, 32, 64),
        ("sm_90", 4, 2, 2),
        ("sm_90", 8, 0.5, 0.5),
        ("sm_100", 4, 4, 32),
        ("sm_100", 8, 1, 1),
        ("sm_103", 8, 2, 4),
        ("sm_107", 4, 4, 64),
        ("sm_107", 8, 2, 2),
    ],
)
def test_the_algorithms_end_at_the_reported_thresholds(ingot, arch, world, oneshot_mib, fused_mib):
    def around(mib, **more):
        last = int(mib * 128)
        routes = [explain(ingot, arch, world=world, hidden=4096, tokens=tokens, **more) for tokens in (last, last + 1)]
        assert all(route["evidence"]["kind"] == "reported" for route in routes)
        return [route["program"].removesuffix("_bf16") for route in routes]

    assert around(oneshot_mib) == ["oneshot", "twoshot"]
    assert around(fused_mib, transport="both") == ["twoshot" if fused_mib > oneshot_mib else "oneshot", "nccl"]
    assert explain(ingot, arch, world=world, tokens=1, transport="nccl", type="fp16")["program"] == "nccl_fp16"


def test_a_users_launch_rule_comes_first_and_is_shown(ingot):
    mine = table(ingot, {"id": "mine", "when": {"tokens": {"max": 4}}, "use": ["128x1", "320x3"]})
    assert explain(ingot, "sm_90", "--routes", mine, tokens=4)["launch"]["shape"] == "320x3"
    assert explain(ingot, "sm_90", "--routes", mine, tokens=5)["launch"]["rule"] != "mine"
    options = "--op", "allreduce_fusion", "--routes", mine
    assert ingot.json("routes", "dump", *options)["tables"][0]["launch_rules"][0]["use"] == ["128x1", "320x3"]
    assert "launch rules\n  mine " in ingot("routes", "dump", "-v", *options).stdout
    text = ingot("routes", "explain", *options, "--arch", "sm_90", "tokens=1", "hidden=7168", "world=2").stdout
    assert "with 320 threads x 3 blocks" in text


@pytest.mark.parametrize(
    ("rules", "op", "cause"),
    [
        ([{"id": "a", "use": ["128x9"]}], "allreduce_fusion", "unknown launch shape '128x9'"),
        ([{"id": "a", "use": ["oneshot_bf16"]}], "allreduce_fusion", "THREADSxBLOCKS"),
        ([{"id": "a", "use": ["256x2"]}, {"id": "b", "use": ["128x4"]}], "allreduce_fusion", "shadowed"),
        ([{"id": "a", "use": ["128x1"]}], "sampling", "takes no 'launch_rules'"),
    ],
)
def test_a_bad_launch_rule_is_refused_with_its_line(ingot, rules, op, cause):
    error = ingot("routes", "check", table(ingot, *rules, op=op), status=1).stderr
    assert "mine.json:" in error and cause in error
