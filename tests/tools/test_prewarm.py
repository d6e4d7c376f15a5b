import json
import os
import pty
import signal
import subprocess
from subprocess import PIPE

import pytest
from conftest import BUILD, ROOT
from hopper import PROGRAMS, PROGRAMS_OF
from shared_cache import copy_programs

DECODE = {"op": "grouped_fp8_gemm", "m": 65152, "n": 512, "k": 4096, "groups": 512, "valid_rows": 10}


def by_depth(ingot):
    """A table that does not depend on the hint, so that a shape needs one program."""
    deep = {"id": "deep", "when": {"k": {"min": 4096}}, "use": ["few_rows_n64"]}
    return "--routes", ingot.table("depth.json", deep, {"id": "rest", "use": ["many_rows"]})


def counts(report):
    return report["compiled"], report["cached"], report["failed"]


def test_prewarm_fills_the_cache_with_no_gpu_and_shows_progress(ingot):
    assert counts(ingot.json("prewarm", "--arch", "sm_90", "--check", status=1)) == (0, 0, PROGRAMS)
    assert not ingot.cache.exists()
    copy_programs(ingot.cache, but_op="moe_routing")
    missing = PROGRAMS_OF["moe_routing"]
    first = ingot("prewarm", "--arch", "sm_90", "-j", 2, "--json")
    assert counts(json.loads(first.stdout)) == (missing, PROGRAMS - missing, 0)
    assert f"/{PROGRAMS}] moe_routing/" in first.stderr and len(first.stderr.splitlines()) <= missing
    assert ingot("prewarm", "--arch", "sm_90").stderr == ""
    assert ingot("prewarm", "--arch", "sm_90", "-v").stderr.count(": cached in ") == PROGRAMS
    assert counts(ingot.json("prewarm", "--arch", "9.0a")) == (0, PROGRAMS, 0)
    assert counts(ingot.json("prewarm", "--arch", "sm_90", "--check", INGOT_NVRTC="/absent")) == (0, PROGRAMS, 0)


def test_a_terminal_gets_a_bar_which_is_erased_at_the_end(ingot):
    screen, terminal = pty.openpty()
    only = "--operators", ROOT / "tools/examples/rms_norm", "--op", "rms_norm", "--arch", "sm_90"
    env = ingot.env | {"TERM": "xterm"}
    subprocess.run([BUILD / "bin/ingot", "prewarm", *only], env=env, stdout=PIPE, stderr=terminal, check=True)
    shown = os.read(screen, 4096).decode()
    assert f"[{'#' * 12:24}] 1/2 rms_norm/" in shown and "\n" not in shown and shown.endswith("\r\x1b[K")


def test_eight_ranks_at_once_compile_a_program_once(ingot):
    shapes = ingot.write("shapes.json", [DECODE])
    routes = by_depth(ingot)
    ranks = [ingot.start("prewarm", "--arch", "sm_90", "--shapes", shapes, *routes, "--json") for _ in range(8)]
    reports = [json.loads(rank.communicate(timeout=120)[0]) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * 8
    assert sorted(map(counts, reports)) == [(0, 1, 0)] * 7 + [(1, 0, 0)]
    assert [path for path in ingot.cache.rglob("*") if path.is_file()] == ingot.entries()


def test_an_interrupted_prewarm_fails_and_a_rerun_does_the_rest(ingot):
    prewarm = "prewarm", "--arch", "sm_90", "--op", "allreduce_fusion"
    programs = PROGRAMS_OF["allreduce_fusion"]
    with ingot.start(*prewarm, "-j", 1) as process:
        assert any("[1/" in line for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        assert process.communicate(timeout=120)[0] == ""
    assert process.returncode != 0
    done = len(ingot.entries())
    assert 0 < done < programs
    assert counts(ingot.json(*prewarm)) == (programs - done, done, 0)


def test_shapes_select_the_programs_that_explain_names(warm, workload):
    for shape in json.loads(workload.read_text()):
        words = [f"{key}={value}" for key, value in shape.items()]
        explained = warm.json("routes", "explain", "--arch", "sm_90", *words)
        report = warm.json("prewarm", "--arch", "sm_90", "--shapes", warm.write("one.json", [shape]))
        built = [row["id"] for row in report["programs"]]
        # Others serve it with no hint, or with one between that and its own.
        assert explained["program"] in built and not any(each.startswith("swiglu") for each in built)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(DECODE) + "\n\n" + json.dumps(DECODE),
        "\ufeff// one layer\r\n[" + json.dumps(DECODE) + "]\r\n",
        json.dumps([{**DECODE, "m": 65152.0, "valid_rows": None, "name": "x"}]),
        json.dumps([{"op": "sampling", "vocab": 5}, {k: v for k, v in DECODE.items() if k != "op"}]),
    ],
)
def test_shape_files_are_read_as_people_write_them(warm, text):
    shapes = warm.write("shapes", text)
    report = warm.json("prewarm", "--arch", "sm_90", "--op", "grouped_fp8_gemm", "--shapes", shapes, *by_depth(warm))
    assert [row["id"] for row in report["programs"]] == ["few_rows_n64"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 100}, "shapes.json:6: 'k' must be a multiple of 16, not 100"),
        ({"n": "512"}, "shapes.json:5: 'n' must be a number"),
        ({"m": 1.5}, "shapes.json:4: 'm' must be a whole number"),
        ({"groups": None}, "'groups' is missing"),
        ({"grups": 1}, "unknown key 'grups' (did you mean 'groups'?)"),
        ({"scales": "int4"}, "unknown value 'int4'"),
        ({"op": "gemm"}, "shapes.json:3: 'op' names an unknown operator 'gemm'"),
    ],
)
def test_a_bad_shape_is_named_with_its_line(ingot, change, message):
    shapes = ingot.write("shapes.json", [{**DECODE, **change}])
    for command in (["prewarm", "--arch", "sm_90"], ["bench"]):
        assert message in ingot(*command, "--shapes", shapes, status=2).stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["prewarm"], "--arch sm_90"),
        (["prewarm", "--arch", "sm_80"], "sm_90, sm_100, sm_103, sm_107"),
        (["prewarm", "--arch", "sm_90", "--op", "nope"], "unknown operator 'nope'"),
        (["prewarm", "--arch", "sm_90", "--shapes", "absent.json"], "absent.json"),
        (["prewarm", "--arch", "sm_90", "--shapes", "/dev/null"], "holds no shapes"),
        (["prewarm", "--arch", "sm_90", "--shapes", ""], "--shapes"),
        (["prewarm", "--arch", "sm_90", "--cache-dir", ""], "--cache-dir"),
        (["prewarm", "--arch", "sm_90", "-j", "0"], "--jobs"),
        (["bench", "--program", "many_row"], "did you mean 'many_rows'"),
        (["bench", "--name", "dsv3_dwn"], "did you mean 'dsv3_down'"),
        (["routes"], "subcommand"),
        (["prewrm"], "prewrm"),
    ],
)
def test_bad_usage_exits_with_2(ingot, args, message):
    assert message in ingot(*args, status=2).stderr


def test_the_architecture_defaults_to_the_gpus_here(warm, fake_gpu):
    assert counts(warm.json("prewarm", **fake_gpu("9.0"))) == (0, PROGRAMS, 0)
    assert "Imagined GPU is sm_86" in warm("prewarm", status=2, **fake_gpu("8.6")).stderr


def test_programs_that_lack_a_target_are_named_and_skipped(ingot):
    folder = ROOT / "tools/examples/rms_norm"
    only = ["--operators", folder, "--op", "rms_norm", "--arch", "sm_100a"]
    result = ingot("prewarm", *only, "--json")
    assert counts(json.loads(result.stdout)) == (0, 0, 0)
    assert "rms_norm/warp_per_row has no code for sm_100a" in result.stderr
    assert "rms_norm has no program for sm_100a" in result.stderr
    assert counts(ingot.json("prewarm", *only, "--check", status=1)) == (0, 0, 1)
    shapes = ingot.write("shapes.json", [{"rows": 1, "width": 8}])
    assert counts(ingot.json("prewarm", *only, "--shapes", shapes, status=1)) == (0, 0, 1)


def test_sm_107a_is_demanded_but_sm_107_may_fall_back(ingot):
    one = ["--shapes", ingot.write("shapes.json", [{**DECODE, "scales": "ue8m0"}])]
    assert ingot.json("prewarm", *one, "--arch", "sm_107")["compiled"] == 1
    newer = os.environ.get("INGOT_TEST_NEWER_NVRTC")
    if newer:
        assert ingot.json("prewarm", *one, "--arch", "sm_107a", "--nvrtc", newer)["programs"][0]["target"] == "sm_107a"
    if "needs NVRTC" not in ingot("doctor").stdout:
        pytest.skip("the usual NVRTC knows sm_107a")
    assert "sm_107a needs NVRTC 13.4 or later" in ingot("prewarm", "--arch", "sm_107a", status=1).stderr


def test_a_missing_compiler_or_an_unwritable_cache_fails(ingot):
    args = ("prewarm", "--arch", "sm_90", "--shapes", ingot.write("shapes.json", [DECODE]))
    assert "/absent.so" in ingot(*args, "--nvrtc", "/absent.so", status=1).stderr
    assert "compiling is forbidden" in ingot(*args, status=1, INGOT_NO_COMPILE=1).stderr
    assert "INGOT_NO_COMPILE" in ingot(*args, status=2, INGOT_NO_COMPILE="maybe").stderr
    assert "cannot create" in ingot(*args, "--cache-dir", ingot.write("a-file", ""), status=1).stderr


def test_a_complete_cache_needs_no_nvrtc_but_a_wrong_name_is_pointed_out(warm):
    assert warm("prewarm", "--arch", "sm_90", "--nvrtc", "/typo.so").stderr.count("/typo.so") == 1


def test_output_that_cannot_be_written_fails(ingot):
    with open("/dev/full", "w") as full:
        result = subprocess.run([BUILD / "bin/ingot", "routes", "check"], env=ingot.env, stdout=full, stderr=PIPE)
    assert (result.returncode, b"No space left" in result.stderr) == (1, True)


def test_programs_lists_resources_and_status(warm):
    rows = warm.json("programs", "--arch", "sm_90")["programs"]
    assert len(rows) == PROGRAMS
    for row in rows:
        assert (row["target"], row["spill_bytes"]) == ("sm_90a", 0)
        assert 0 < row["threads"] * row["registers"] <= 65536
        assert row["status"] in ("ran", "modelled", "compiled")
    assert "many_rows_pair" in warm("programs", "--arch", "sm_90").stdout


def test_bench_without_a_gpu_says_so(ingot):
    assert ingot.json("bench", status=1)["error"]["code"] == "driver_unavailable"
