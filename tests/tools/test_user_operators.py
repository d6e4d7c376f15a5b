import shutil
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "tools/examples/rms_norm"


def test_every_command_takes_a_users_operator(ingot):
    ingot.env["INGOT_OPERATORS"] = EXAMPLE
    only = ["--op", "rms_norm", "--arch", "sm_90,sm_107"]
    ingot("prewarm", *only, "--check", status=1)
    assert ingot.json("prewarm", *only)["compiled"] == 4
    assert ingot.json("prewarm", *only, "--check", "--operators", EXAMPLE)["cached"] == 4
    assert {(p["target"], p["status"], p["spill_bytes"]) for p in ingot.json("programs", *only)["programs"]} == {
        ("sm_90a", "compiled", 0),
        ("sm_100f", "compiled", 0),
    }
    assert [rule["id"] for rule in ingot.json("routes", "dump", *only)["tables"][0]["rules"]] == ["narrow", "wide"]
    why = ingot.json("routes", "explain", "--arch", "sm_103", "--op", "rms_norm", "rows=64", "width=1025")
    assert (why["program"], why["target"], why["passed_over"][0]["rule"]) == ("block_per_row", "sm_100f", "narrow")
    assert "rms_norm" in ingot("doctor").stdout

    shapes = ingot.write("shapes.json", [{"op": "rms_norm", "rows": 1, "width": 8}])
    assert [p["id"] for p in ingot.json("prewarm", "--arch", "sm_90", "--shapes", shapes)["programs"]] == [
        "warp_per_row"
    ]
    assert "no reference" in ingot("bench", "--shapes", shapes, status=2).stderr


def test_a_broken_folder_is_reported_with_its_place(ingot):
    folder = shutil.copytree(EXAMPLE, ingot.home / "mine")
    source, manifest = folder / "rms_norm.cuh", folder / "manifest.json"
    source.write_text(source.read_text().replace("args.eps", "args.esp"))
    said = ingot("prewarm", "--operators", "mine", "--op", "rms_norm", "--arch", "sm_90", status=1).stderr
    assert "rms_norm/block_per_row" in said and "rms_norm.cuh(" in said and "esp" in said

    manifest.write_text(manifest.read_text().replace("written", "writen"))
    assert (
        "mine/manifest.json:11: unknown key 'writen'"
        in ingot("routes", "check", "--operators", "mine", status=1).stderr
    )
    assert "writen" in ingot("doctor", "--operators", "mine", status=1).stdout
    assert "nowhere/manifest.json" in ingot("routes", "dump", "--operators", "nowhere", status=2).stderr


def test_a_gap_in_a_folders_table_is_found_by_the_check_and_refuses_only_its_own_calls(ingot):
    table = shutil.copytree(EXAMPLE, ingot.home / "mine") / "routes.json"
    table.write_text(table.read_text().replace('"wide",', '"wide", "when": {"rows": {"max": 9}},'))
    ingot.env["INGOT_OPERATORS"] = table.parent
    assert "mine/routes.json: there is a gap" in ingot("routes", "check", status=1).stderr
    assert "there is a gap" in ingot("doctor", status=1).stdout
    explain = "routes", "explain", "--arch", "sm_90", "--op", "rms_norm", "width=4096"
    assert ingot.json(*explain, "rows=9")["rule"] == "wide"
    assert "rule 'wide' needs rows <= 9, but it is 10" in ingot(*explain, "rows=10", status=1).stderr


def test_the_command_never_records(ingot):
    ingot("routes", "dump", INGOT_RECORD_SHAPES="served.jsonl")
    assert not (ingot.home / "served.jsonl").exists()
