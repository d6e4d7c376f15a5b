"""`ingot tune --offline` on times from a made-up GPU, whose best choices are known."""

import json
import os
import random
import re

import pytest

SETTING = {
    "device": "sm_90",
    "gpu": "Made-up GPU",
    "sm_count": 132,
    "versions": {"cuda": "13.0"},
    "code": "0",
    "seeds": 3,
    "repeats": 5,
}
SAMPLERS = ["probs_pair", "probs_four", "probs_eight", "probs_eight_wide", "probs_eight_long"]
TUNE = "tune", "--offline", "-o", "mine.json"
AUDIT = "tune", "--offline", "--audit", "--timings", "mine.json.timings"


def line(shape, us, **more):
    """A number stands for three seeds that agree."""
    us = {name: times if isinstance(times, list) else [[times] * 3] for name, times in us.items()}
    libraries = {"versions": {"cuda": "13.0", "cudnn": "9.19"}} if shape["op"] == "mm_fp4" else {}
    return {"schema": 1, "shape": shape, "setting": SETTING | libraries, "us": us} | more


def keep(ingot, lines):
    return ingot.write("mine.json.timings", "".join(json.dumps(each) + "\n" for each in lines))


def sampling(batch, vocab=129280, source="probs"):
    return {"op": "sampling", "input": source, "batch": batch, "vocab": vocab}


def winner(name, by=1.3):
    return {other: 10 if other == name else 10 * by for other in SAMPLERS}


def rules_of(ingot, key="rules"):
    ingot("routes", "check", "mine.json")
    return json.loads((ingot.home / "mine.json").read_text())[key]


def explain(ingot, shape):
    words = (f"{key}={value}" for key, value in shape.items())
    return ingot.json("routes", "explain", "--arch", "sm_90", "--routes", "mine.json", *words)


def best_sampler(batch, vocab):
    return "probs_eight_long" if batch <= 8 else "probs_pair" if vocab < 50000 else "probs_eight"


def keep_three_regions(ingot):
    grid = [(batch, vocab) for batch in (1, 4, 8, 16, 64, 256) for vocab in (16000, 32000, 128000, 256000)]
    keep(ingot, [line(sampling(*point), winner(best_sampler(*point))) for point in grid])


def test_only_a_table_as_the_tuner_left_it_is_replaced_unless_forced(ingot):
    keep_three_regions(ingot)
    table = ingot.write("mine.json", "")
    for _ in range(2):
        ingot(*TUNE)
    tuned = table.read_text()
    unsealed = re.sub(r" Digest: \w+\.", "", tuned)
    ingot.write("mine.json", unsealed)
    ingot(*TUNE)
    for other in (
        json.dumps(sampling(1, 16000)),
        json.dumps({"schema": 1, "op": "sampling", "rules": []}),
        tuned.replace('"max": 8', '"max": 9'),
        unsealed.replace('"op": "sampling"', '"op": "mm_fp4"'),
        "notes",
    ):
        ingot.write("mine.json", other)
        assert "--force" in ingot(*TUNE, status=2).stderr
        assert table.read_text() == other
        ingot(*TUNE, "--force")
        assert table.read_text() == tuned


def test_an_output_is_followed_through_links_and_is_never_a_special_file(ingot):
    keep_three_regions(ingot)
    tune = "tune", "--offline", "--timings", "mine.json.timings", "-o", "link.json"
    shapes = ingot.write("shapes.json", sampling(1, 16000))
    (ingot.home / "link.json").symlink_to(shapes)
    ingot(*tune, "--shapes", shapes, status=2)
    ingot(*tune, "--shapes", shapes, "--force")
    assert "rules" in json.loads(shapes.read_text())
    shapes.unlink()
    os.mkfifo(shapes)
    assert "not a regular file" in ingot(*tune, "--force", status=2).stderr


def test_three_regions_become_three_rules_that_hold_between_the_timed_shapes(ingot):
    keep_three_regions(ingot)
    report = ingot.json(*TUNE)
    assert (report["rules"], report["worst_regret"], report["worst_tuned_regret"]) == (3, 30, 0)
    first = rules_of(ingot)[0]
    assert first["env"] == {"device": ["sm_90"]} and first["use"] == ["probs_eight_long"]
    assert first["when"] == {
        "input": {"in": ["probs"]},
        "batch": {"min": 1, "max": 8},
        "vocab": {"min": 16000, "max": 256000},
    }
    evidence = first["evidence"]
    assert (evidence["gpu"], evidence["sm_count"], evidence["versions"]) == ("Made-up GPU", 132, {"cuda": "13.0"})
    assert list(evidence["times"][0]["us"].values()) == [10, 13]
    for point in [(2, 20000), (7, 200000), (9, 40000), (100, 100000)]:
        assert explain(ingot, sampling(*point))["program"] == best_sampler(*point)
    assert "probs_eight_long 10 us" in ingot("routes", "dump", "-v", "--routes", "mine.json").stdout


def test_rules_stop_at_the_timed_sizes_and_types_unless_told_otherwise(ingot):
    keep_three_regions(ingot)
    beyond, other_type = sampling(1000, 8000), sampling(4, source="logits")
    ingot(*TUNE)
    assert explain(ingot, beyond)["file"].startswith("built-in")
    assert explain(ingot, other_type)["file"].startswith("built-in")
    ingot(*TUNE, "--extrapolate")
    assert explain(ingot, beyond)["file"] == "mine.json"
    assert explain(ingot, other_type)["program"] == "logits_eight_long"


@pytest.mark.parametrize(("times", "rules"), [([9.4, 9.4, 9.4], 2), ([8.8, 9.4, 10.1], 1), ([9.4, 9.4, 15], 2)])
def test_only_a_difference_beyond_the_noise_splits_a_rule(ingot, times, rules):
    close = winner("probs_eight") | {"probs_four": [times]}
    keep(ingot, [line(sampling(batch), close if batch > 50 else winner("probs_eight")) for batch in (1, 8, 64, 256)])
    assert ingot.json(*TUNE)["rules"] == rules


def test_ratios_that_differ_by_a_millionth_get_a_boundary(ingot):
    def timed(rows, best):
        shape = {"op": "grouped_fp8_gemm", "m": rows, "n": 128, "k": 128, "groups": 1000, "valid_rows": rows}
        return line(shape, {name: 10 if name == best else 13 for name in ("many_rows", "many_rows_pair")})

    keep(ingot, [timed(3000001, "many_rows"), timed(3000002, "many_rows_pair")])
    assert ingot.json(*TUNE)["worst_tuned_regret"] == 0


def test_a_layout_that_was_not_timed_with_swiglu_does_not_choose_for_it(ingot):
    def shape(rows, layout, epilogue):
        sizes = {"m": 8192, "n": 256, "k": 128, "groups": 8, "valid_rows": rows}
        return {"op": "grouped_fp8_gemm", "layout": layout, "epilogue": epilogue} | sizes

    timed = [
        ("contiguous", "none", {"few_rows_n128": 10, "many_rows": 13}),
        ("contiguous", "swiglu", {"swiglu_few_rows_n128": 10, "swiglu_many_rows": 13}),
        ("indptr", "none", {"few_rows_n128": 13, "many_rows": 10}),
    ]
    keep(ingot, [line(shape(rows, layout, epilogue), us) for layout, epilogue, us in timed for rows in (8, 16)])
    assert ingot.json(*TUNE, "--extrapolate")["worst_tuned_regret"] == 0
    assert explain(ingot, shape(8, "indptr", "swiglu"))["program"] == "swiglu_few_rows_n128"


def test_neighbours_with_one_choice_share_a_rule(ingot):
    # The losers differ so much that the first division is by vocabulary, which the small batches do not need.
    def us(batch, vocab):
        best = "probs_eight_long" if batch <= 2 else "probs_pair" if vocab < 50000 else "probs_eight"
        return winner(best, 1.1 if batch <= 2 else 2)

    grid = [(batch, vocab) for batch in (1, 2, 8, 16, 64, 256) for vocab in (16000, 32000, 128000, 256000)]
    keep(ingot, [line(sampling(*point), us(*point)) for point in grid])
    assert ingot.json(*TUNE, "--extrapolate")["worst_tuned_regret"] == 0
    assert [rule["when"].keys() - {"input"} for rule in rules_of(ingot) if "probs_eight_long" in rule["use"]] == [
        {"batch"}
    ]


def test_a_layer_that_was_timed_only_on_small_batches_does_not_choose_for_large_ones(ingot):
    small = [line(sampling(batch, 1000), winner("probs_pair")) for batch in (1, 2)]
    keep(ingot, small + [line(sampling(batch), winner("probs_eight")) for batch in (1, 2, 4, 512)])
    assert ingot.json(*TUNE)["worst_tuned_regret"] == 0
    assert [explain(ingot, sampling(batch, 1000))["program"] for batch in (2, 512)] == ["probs_pair", "probs_eight"]


def test_a_drift_that_all_programs_share_is_not_noise(ingot):
    def drifting(name):
        return {other: [[us, 1.2 * us, 1.4 * us]] for other, us in winner(name, 1.06).items()}

    keep(ingot, [line(sampling(1), drifting("probs_four")), line(sampling(64), drifting("probs_eight"))])
    assert ingot.json(*TUNE)["rules"] == 2


def test_both_expert_loads_count(ingot):
    shape = {"op": "grouped_fp8_gemm", "m": 4096, "n": 512, "k": 512, "groups": 8, "valid_rows": 800}
    keep(ingot, [line(shape, {"few_rows_n64": [[10] * 3, [20] * 3], "many_rows": [[11] * 3, [12] * 3]})])
    ingot(*TUNE)
    (rule,) = rules_of(ingot)
    assert rule["use"] == ["many_rows"] and "m" not in rule["when"]


def test_each_type_gets_a_program_that_can_run_it_and_a_library_wins_only_where_it_was_faster(ingot):
    lines = []
    for form in ("nvfp4", "mxfp4"):
        for m in (1, 16, 1024, 4096):
            us = {f"few_{form}_bf16_m16_w4": m, f"many_{form}_bf16_m64_n128": 20 + m / 4, "cudnn_16bit": 400 + m / 16}
            lines.append(line({"op": "mm_fp4", "m": m, "n": 512, "k": 512, "format": form, "activations": "bf16"}, us))
    keep(ingot, lines)
    assert ingot.json(*TUNE)["worst_tuned_regret"] == 0
    assert [sorted(rule["use"]) for rule in rules_of(ingot)] == [
        ["few_mxfp4_bf16_m16_w4", "few_nvfp4_bf16_m16_w4"],
        ["many_mxfp4_bf16_m64_n128", "many_nvfp4_bf16_m64_n128"],
        ["cudnn_16bit"],
    ]


def fp4(**sizes):
    return {"op": "mm_fp4", "m": 4096, "n": 2048, "k": 2048, "activations": "bf16"} | sizes


def test_a_shape_that_a_library_declined_is_not_sent_to_it(ingot):
    own = {"many_nvfp4_bf16_m128_n256": 20}
    keep(ingot, [line(fp4(n=n), own | ({} if n == 1001 else {"cudnn_16bit": 10})) for n in (512, 1001, 2048)])
    ingot(*TUNE)
    audited = ingot.json(*AUDIT, "--routes", "mine.json")["shapes"]
    assert [row["present"] for row in audited] == ["cudnn_16bit", *own, "cudnn_16bit"]


def test_times_of_a_pinned_back_end_say_nothing_of_calls_that_leave_it_open(ingot):
    keep(ingot, [line(fp4(m=m, backend="cudnn"), {"cudnn_16bit": 100}) for m in (1, 4096)])
    ingot(*TUNE)
    assert [rule["when"]["backend"] for rule in rules_of(ingot)] == [{"in": ["cudnn"]}]


def test_a_bound_between_distant_batches_lies_near_their_geometric_middle(ingot):
    keep(ingot, [line(fp4(m=m), {"few_nvfp4_bf16_m8_w8": m, "many_nvfp4_bf16_m64_n128": 30}) for m in (1, 1024)])
    ingot(*TUNE)
    assert rules_of(ingot)[0]["when"]["m"] == {"min": 1, "max": 32}


def test_a_grouped_gemm_with_no_hint_is_timed_with_the_rows_that_routes_estimate(ingot):
    shape = {"op": "grouped_fp8_gemm", "m": 66024, "n": 512, "k": 4096, "groups": 512}
    keep(ingot, [line(shape | {"valid_rows": rows}, {"few_rows_n64": rows}) for rows in (1000, 66024)])
    (row,) = ingot.json(*TUNE, "--shapes", ingot.write("shapes.json", [shape]))["shapes"]
    assert row["best_us"] == 1000


def test_a_small_batch_also_chooses_for_the_call_that_gives_no_hint(ingot):
    layer = {"op": "grouped_fp8_gemm", "m": 65152, "n": 512, "k": 4096, "groups": 512}
    times = {10: (10, 13), 400: (100, 98), 2000: (400, 300)}
    keep(
        ingot,
        [line(layer | {"valid_rows": rows}, {"few_rows_n64": x, "few_rows_n128": y}) for rows, (x, y) in times.items()],
    )
    assert len(ingot.json(*TUNE)["shapes"]) == 3
    assert explain(ingot, layer)["program"] == "few_rows_n64"


def test_the_all_reduce_gets_launch_rules_and_keeps_its_algorithms(ingot):
    def shape(tokens):
        return {"op": "allreduce_fusion", "tokens": tokens, "hidden": 7168, "world": 2, "sms": 66}

    keep(ingot, [line(shape(tokens), {"128x7": 5 + tokens, "896x1": 12}) for tokens in (1, 4, 16, 64)])
    ingot(*TUNE)
    assert rules_of(ingot) == []
    assert [explain(ingot, shape(tokens))["launch"]["shape"] for tokens in (2, 32)] == ["128x7", "896x1"]


def test_a_launch_rule_has_a_larger_cluster_for_rows_that_the_timed_one_cannot_hold(ingot):
    shape = {"op": "allreduce_fusion", "tokens": 4, "hidden": 7168, "world": 2, "sms": 66}
    keep(ingot, [line(shape, {"128x7": 12, "896x1": 5})])
    ingot(*TUNE, "--extrapolate")
    launch = explain(ingot, shape | {"hidden": 12288})["launch"]
    assert (launch["shape"], launch["file"]) == ("768x2", "mine.json")


@pytest.mark.parametrize("seed", range(8))
def test_on_random_times_the_table_is_valid_and_gives_the_regret_that_was_reported(ingot, seed):
    draw = random.Random(seed)
    lines = []
    for batch in draw.sample(range(1, 70), 12):
        for source in ("probs", "logits"):
            us = {name.replace("probs", source): draw.uniform(10, 12) for name in SAMPLERS}
            lines.append(line(sampling(batch, draw.choice([7, 8, 50257]), source), us))
    keep(ingot, lines)
    tuned = ingot.json(*TUNE, *["--extrapolate"] * (seed % 2))["shapes"]
    rules_of(ingot)
    audited = ingot.json(*AUDIT, "--routes", "mine.json", "--threshold", "100")["shapes"]
    assert [row["regret"] for row in audited] == [row["tuned_regret"] for row in tuned]
    assert all(row["rule"].startswith("tuned_") for row in audited)


def test_a_program_that_was_wrong_once_is_in_no_rule_and_fails_the_run(ingot):
    others = {name: us for name, us in winner("probs_four").items() if name != "probs_four"}
    keep(ingot, [line(sampling(1), winner("probs_four")), line(sampling(64), others, wrong=["probs_four"])])
    assert "probs_four gave a wrong result" in ingot(*TUNE, status=1).stderr
    assert all("probs_four" not in rule["use"] for rule in rules_of(ingot))
    assert ingot.json(*AUDIT, "--threshold", "100", status=1)["failed"] == 1


def test_an_audit_fails_above_its_threshold(ingot):
    keep(ingot, [line(sampling(64), winner("probs_four", 1.08))])
    (row,) = ingot.json(*AUDIT, status=1)["shapes"]
    assert (row["present"], row["best"], row["regret"], row["ok"]) == ("probs_eight", "probs_four", 8, False)
    assert "0 of 1 shapes fail" in ingot(*AUDIT, "--threshold", "8.5").stdout


def test_an_audit_finds_a_boundary_that_is_misplaced_between_the_given_shapes(ingot):
    rules = [
        {"id": "few", "when": {"batch": {"max": 37}}, "use": ["probs_four"]},
        {"id": "rest", "use": ["probs_pair"]},
    ]
    table = ingot.write("old.json", {"schema": 1, "op": "sampling", "rules": rules})
    keep(ingot, [line(sampling(b), winner("probs_four" if b < 10 else "probs_pair")) for b in (1, 36, 37, 38, 100)])
    shapes = ingot.write("shapes.json", [sampling(1), sampling(100)])
    rows = ingot.json(*AUDIT, "--routes", table, "--shapes", shapes, status=1)["shapes"]
    assert [(row["boundary"], row["ok"]) for row in rows] == [(False, True), (False, True), (True, False), (True, True)]
    assert "batch=37 " in rows[2]["shape"] and "batch=38 " in rows[3]["shape"]


def test_only_the_latest_settings_times_are_used(ingot):
    other_gpu = line(sampling(1), winner("probs_pair"), setting=SETTING | {"gpu": "Another"})
    keep(ingot, [other_gpu, line(sampling(2), winner("probs_four"))])
    assert [row["best"] for row in ingot.json(*TUNE)["shapes"]] == ["probs_four"]
    shapes = ingot.write("shapes.json", [sampling(1)])
    assert "has no times for" in ingot(*TUNE, "--shapes", shapes, status=2).stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"us": {"probs_four": [[0]]}}, "above 0"),
        ({"us": {"probs_four": [[]]}}, "a list of times"),
        ({"schema": 3}, "newer Ingot"),
        ({"shape": sampling(-1)}, "batch"),
        ({"seting": {}}, "did you mean 'setting'"),
    ],
)
def test_a_bad_line_of_times_is_named_and_nothing_is_written(ingot, change, cause):
    good = line(sampling(1), winner("probs_four"))
    file = keep(ingot, [good, good | change])
    before = file.read_bytes()
    error = ingot(*TUNE, status=2).stderr
    assert "mine.json.timings:2:" in error and cause in error
    assert file.read_bytes() == before and not (ingot.home / "mine.json").exists()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (["", "input=probs batch=1 vocab=9"], "a name, a shape and its times"),
        (["", "input=probs vocab=9", {}], "'batch' is missing"),
        (["", "input=probs batch=1 vocab=9", {"1": [[1]]}], "'1' is not a position"),
        (["", "input=probs batch=1 vocab=9", {"probs_four": [[1]]}], "'probs_four' is not a position"),
        (["", "input=probs batch=1 vocab=9", {"0": [[0]]}], "the times of 'probs_four' must be above 0"),
    ],
)
def test_a_bad_row_of_times_is_named(ingot, row, cause):
    keep(ingot, [{"schema": 2, "op": "sampling", "setting": SETTING, "ids": ["probs_four"]}, row])
    error = ingot(*TUNE, status=2).stderr
    assert "mine.json.timings:2:" in error and cause in error
    keep(ingot, [row])
    assert "needs a heading" in ingot(*TUNE, status=2).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["tune"], "--audit"),
        (["tune", "--audit", "--offline"], "--timings"),
        (["tune", "-o", "a.json"], "one operator"),
        (["tune", "-o", "a.json", "--timings", "./a.json"], "own file"),
        (["tune", "-o", "a.json", "--offline"], "no times"),
        (["tune", "-o", "a.json", "--seeds", "1"], "--seeds"),
    ],
)
def test_bad_usage_names_its_cause(ingot, words, cause):
    assert cause in ingot(*words, status=2).stderr


def test_a_layer_is_tuned_when_named_or_alone_and_yields_to_an_operator_with_a_choice(ingot):
    layer = {"op": "moe_layer", "experts": 8, "top_k": 2, "hidden": 256, "intermediate": 128}
    layers = [line(layer | {"tokens": tokens}, {"grouped_fp8": 20}) for tokens in (1, 64)]
    sampler = line(sampling(1), winner("probs_pair"))
    for lines, options, program in (
        (layers, (), "grouped_fp8"),
        ([*layers, sampler], ("--op", "moe_layer"), "grouped_fp8"),
        ([*layers, sampler], (), "probs_pair"),
    ):
        keep(ingot, lines)
        ingot(*TUNE, "--force", *options)
        assert [rule["use"] for rule in rules_of(ingot)] == [[program]]
