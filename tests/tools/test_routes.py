import json
import re

import jsonschema
import pytest
from conftest import ROOT
from timings import read_timings

SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "routes/schema/route_table.schema.json").read_text()))
EXPLAIN = ("routes", "explain", "--arch", "sm_90", "--op", "grouped_fp8_gemm")
LAYER = ("m=300000", "n=1024", "k=2048", "groups=100")
PIN = {"id": "pin", "when": {"k": {"in": [2048]}}, "use": ["many_rows"]}


TUNED = json.loads((ROOT / "routes/sm_90/grouped_fp8_gemm.json").read_text())


def test_the_shapes_in_a_built_in_rules_evidence_take_that_rule(ingot):
    rows = read_timings(ROOT / "tools/tune/timings/grouped_fp8_gemm.timings")
    for rule in TUNED["rules"]:
        example = rule["evidence"]["times"][0]
        # A model's call may have been drawn in several layouts.
        name, unhinted, _ = example["shape"].partition(" with no hint")
        words = [row["words"] for row in rows if row["name"] == name]
        reports = [
            ingot.json(*EXPLAIN, *(word for word in each if not (unhinted and word.startswith("valid_rows="))))
            for each in words or [name.split()]
        ]
        assert (rule["id"], next(iter(example["us"]))) in [(each["rule"], each["program"]) for each in reports]


def test_explain_says_why_every_other_program_lost(ingot):
    report = ingot.json(*EXPLAIN, *LAYER, "valid_rows=1050")
    assert (report["features"]["rows_per_group"], report["features"]["tiles"]) == (10.5, 800)
    assert re.search(r"needs tiles <= \d+, but it is 800", str(report["passed_over"]))
    losers = {program for row in report["passed_over"] for program in row["programs"]}
    assert losers | {report["program"]} >= {"few_rows_n64", "few_rows_n128", "many_rows", "many_rows_pair"}
    text = ingot(*EXPLAIN, *LAYER, "valid_rows=1050", "-v").stdout
    assert all(row["reason"] in text for row in report["passed_over"])


def test_explain_leads_with_the_answer_and_marks_what_it_estimated(ingot):
    report, text = ingot.json(*EXPLAIN, *LAYER), ingot(*EXPLAIN, *LAYER).stdout
    assert text.startswith(f"grouped_fp8_gemm runs {report['program']} for sm_90a\n")
    assert report["estimated"] == ["valid_rows"] and "estimated  valid_rows=287300 " in text
    assert len(text.splitlines()) <= 30
    assert "estimated" not in ingot(*EXPLAIN, *LAYER, "valid_rows=1050").stdout


def test_explain_lists_the_allowed_values_of_every_missing_key(ingot):
    error = ingot("routes", "explain", "--arch", "sm_90", "--op", "sampling", "batch=1", status=2).stderr
    assert "'input' is missing: give one of probs, logits" in error
    assert "'vocab' (a whole number from 1" in error and "'batch'" not in error


def test_explain_marks_another_gpu_untuned(ingot, fake_gpu):
    assert ingot.json(*EXPLAIN, *LAYER, "sm_count=132")["evidence"]["kind"] == "measured"
    assert ingot.json(*EXPLAIN, *LAYER, "sm_count=114")["evidence"]["kind"] == "untuned"
    here = ingot.json(*EXPLAIN, *LAYER, **fake_gpu("9.0"))
    assert (here["evidence"]["kind"], here["features"]["cuda"]) == ("untuned", "13.0")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (LAYER[1:], "'m' is missing"),
        ((*LAYER, "m=1"), "'m' is given twice"),
        ((*LAYER, "alignment=48"), "multiple of 32"),
        ((*LAYER, "valid_rows=ten"), "must be a number"),
        ((*LAYER, "valid_row=1"), "did you mean 'valid_rows'"),
        ((*LAYER, "rows_per_group=1"), "computed from the other keys"),
        ((*LAYER, "128"), "expected key=value"),
        ((*LAYER, "--arch", "sm_100"), "one architecture"),
    ],
)
def test_explain_refuses_a_bad_shape(ingot, words, message):
    assert message in ingot(*EXPLAIN, *words, status=2).stderr


def test_explain_fails_where_there_is_no_program(ingot):
    shape = ("tokens=1", "experts=2048", "top_k=1", "hidden=128", "intermediate=128", "router=on")
    result = ingot("routes", "explain", "--arch", "sm_107a", "--op", "moe_layer", *shape, status=1)
    assert "no program of moe_layer can run device=sm_107" in result.stderr


def test_tables_from_flags_go_before_those_from_the_environment(ingot):
    flag = ingot.table("flag.json", PIN)
    variable = ingot.table("variable.json", {"id": "everything", "use": ["few_rows_n64"]})
    assert ingot.json(*EXPLAIN, *LAYER, INGOT_ROUTES=variable)["rule"] == "everything"
    assert ingot.json(*EXPLAIN, "--routes", flag, *LAYER, INGOT_ROUTES=variable)["rule"] == "pin"
    rules = ingot.json("--routes", flag, "routes", "dump", "--routes", variable)["tables"][0]["rules"]
    assert [rule["id"] for rule in rules[:3]] == ["pin", "everything", "tuned_1"]
    assert (rules[0]["file"], rules[0]["evidence"]) == (str(flag), {"kind": "untuned"})


def test_the_dump_is_the_built_in_table(ingot):
    source = json.loads((ROOT / "routes/grouped_fp8_gemm.json").read_text())
    SCHEMA.validate(source)
    SCHEMA.validate(TUNED)
    rules = ingot.json("routes", "dump")["tables"][0]["rules"]
    for rule in rules:
        rule["evidence"].pop("stale", None)
    as_written = [{k: v for k, v in rule.items() if k not in ("file", "line")} for rule in rules]
    assert as_written == TUNED["rules"] + source["rules"]
    for_one = ingot.json("routes", "dump", "--arch", "sm_103")["tables"][0]["rules"]
    assert for_one == [rule for rule in rules if "sm_103" in rule["env"]["device"]]
    assert "rows_per_group <= 16" in ingot("routes", "dump", "-v").stdout


def test_the_dump_is_a_summary_with_the_users_rules_until_more_is_asked_for(ingot):
    dump = "routes", "dump", "--arch", "sm_90", "--routes", ingot.table("mine.json", PIN)
    summary = ingot(*dump).stdout
    assert re.search(rf"routes/sm_90/grouped_fp8_gemm.json +{len(TUNED['rules'])}  measured( but stale)?\n", summary)
    assert re.search(r"\npin +many_rows +untuned +k in \[2048\]\n", summary)
    assert "tuned_1" not in summary and len(summary.splitlines()) < 30
    listed = ingot(*dump, "--op", "grouped_fp8_gemm").stdout
    assert all(f"\n{rule['id']} " in listed for rule in TUNED["rules"]) and " us" not in listed.replace(" use", "")


@pytest.mark.parametrize(
    ("change", "sound"),
    [
        ({}, True),
        ({"env": {"device": ["sm_90"], "sm_count": {"max": 114}, "cuda": {"min": "12.9"}}}, True),
        ({"when": {"scales": {"in": ["fp32"]}, "rows_per_group": {"max": 0.5}, "n": {"multiple_of": 256}}}, True),
        ({"evidence": {"kind": "reported", "note": "n", "gpu": "g", "sm_count": 1}}, True),
        ({"id": ""}, False),
        ({"use": []}, False),
        ({"use": ["many_rows", "many_rows"]}, False),
        ({"priority": 1}, False),
        ({"when": {"k": {}}}, False),
        ({"when": {"k": {"max": "4"}}}, False),
        ({"when": {"k": {"multiple_of": 0}}}, False),
        ({"env": {"device": "sm_90"}}, False),
        ({"env": {"device": ["sm_90a", "SM100A", "10.3", "compute_100f"]}}, True),
        ({"env": {"device": ["sm_90f"]}}, False),
        ({"env": {"cuda": {"min": 13}}}, False),
        ({"evidence": {"note": "n"}}, False),
    ],
)
def test_the_schema_and_the_loader_agree(ingot, change, sound):
    table = ingot.table("table.json", {**PIN, **change})
    assert SCHEMA.is_valid(json.loads(table.read_text())) == sound
    assert (ingot.json("routes", "check", table, status=0 if sound else 1)["errors"] == []) == sound


def test_check_reports_file_rule_and_cause_and_a_shadowed_rule_stops_nothing_else(ingot):
    assert ingot.json("routes", "check") == {"errors": []}
    table = ingot.table("table.json", PIN, {**PIN, "id": "again"})
    (error,) = ingot.json("routes", "check", table, status=1)["errors"]
    assert (error["file"], error["rule"]) == (str(table), "again")
    assert table.read_text().splitlines()[error["line"]].strip() == '"id": "again",'
    assert "shadowed" in error["cause"] and "'pin'" in error["cause"]
    assert ingot.json(*EXPLAIN, "--routes", table, *LAYER)["rule"] == "pin"
    assert "No such file" in ingot("routes", "check", "absent.json", status=2).stderr


def test_a_table_that_is_too_intricate_to_search_serves_and_passes_with_a_warning(ingot):
    primes = [n for n in range(2, 174) if all(n % divisor for divisor in range(2, n))]
    rules = [{"id": f"r{n}", "when": {"m": {"multiple_of": n}}, "use": ["many_rows"]} for n in primes]
    table = ingot.table("table.json", *rules, {"id": "rest", "use": ["few_rows_n64"]})
    assert ingot.json(*EXPLAIN, "--routes", table, "m=173", *LAYER[1:])["rule"] == "r173"
    report = ingot.json("routes", "check", table)
    assert report["errors"] == [] and "gave up" in report["warnings"][0]["cause"]


def test_the_tables_in_the_manual_are_sound(ingot):
    blocks = (ROOT / "docs/routes.md").read_text().split("```json")[1:]
    assert blocks
    for block in blocks:
        text = block.split("```")[0]
        SCHEMA.validate(json.loads(text))
        ingot("routes", "check", ingot.write("table.json", text))


def test_explain_passes_over_built_in_rules_of_other_devices_in_silence(ingot):
    mine = ingot.table("mine.json", PIN | {"env": {"device": ["sm_90"]}})
    report = ingot.json("routes", "explain", "--arch", "sm_100", "--op", "grouped_fp8_gemm", "--routes", mine, *LAYER)
    rules = {row["rule"] for row in report["passed_over"]}
    assert "pin" in rules and "tuned_1" not in rules


def test_explain_and_dump_say_where_each_cost_comes_from(ingot):
    rule = {"id": "ours", "when": {"m": {"max": 64}}, "costs": {"exchange": 4}}
    mine = ingot.write("mine.json", {"schema": 1, "op": "mm_fp4", "rules": [], "cost_rules": [rule]})
    options = ("--routes", mine, "--arch", "sm_90", "--op", "mm_fp4")
    for m, exchange in ((64, (4, "ours")), (65, (6, "hopper_splits"))):
        rows = ingot.json("routes", "explain", *options, f"m={m}", "n=4096", "k=4096")["costs"]
        costs = {row["cost"]: (row["value"], row["rule"]) for row in rows}
        assert (costs["exchange"], costs["second_exchange"]) == (exchange, (7, "hopper_splits"))
    dumped = ingot.json("routes", "dump", *options)["tables"][0]["cost_rules"]
    assert [each["id"] for each in dumped] == ["ours", "hopper_splits"] and dumped[0]["costs"] == rule["costs"]
